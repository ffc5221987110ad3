from ailab.assistant import recorder
from ailab.core.followers import follower

# Each web process holds its own turns.
follower(every=0.5, otherwise=recorder.flush, at_exit=True)(recorder.flush)
