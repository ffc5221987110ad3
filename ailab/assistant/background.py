import time

from ailab.assistant import asking, diagnosis
from ailab.assistant.chat import writer
from ailab.assistant.diagnosis import triage
from ailab.core.process.background import in_background

# While a diagnosis waits for its commands.
_GLANCE = 0.15

# Each web process holds its own turns.
in_background(every=0.5, otherwise=writer.flush, at_exit=True)(writer.flush)


@in_background(every=1, when_idle=10)
def attend_incidents() -> bool:
    triage.run_waiting()
    triage.withdraw_outdated()
    if is_reading := diagnosis.advance_all():
        time.sleep(_GLANCE)
    return is_reading


in_background(every=10)(diagnosis.look_again)
in_background(every=1, when_idle=30)(asking.answer_the_next)
