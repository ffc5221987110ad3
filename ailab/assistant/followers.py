import time

from ailab.assistant import asking, diagnosis, recorder, triage
from ailab.core.followers import follower

# While a diagnosis waits for its commands.
_GLANCE = 0.15

# Each web process holds its own turns.
follower(every=0.5, otherwise=recorder.flush, at_exit=True)(recorder.flush)


@follower(every=1, when_idle=10)
def follow_incidents() -> bool:
    triage.run_waiting()
    triage.withdraw_outdated()
    if is_reading := diagnosis.advance_all():
        time.sleep(_GLANCE)
    return is_reading


follower(every=10)(diagnosis.look_again)
follower(every=1, when_idle=30)(asking.answer_the_next)
