from ailab.assistant import recorder, triage
from ailab.core.followers import follower

# Each web process holds its own turns.
follower(every=0.5, otherwise=recorder.flush, at_exit=True)(recorder.flush)


@follower(every=1, when_idle=10)
def follow_incidents() -> None:
    triage.run_waiting()
    triage.withdraw_outdated()
