from ailab.console import notifier
from ailab.core.followers import follower


@follower(every=1, when_idle=4)
def send_notifications() -> None:
    notifier.deliver_due()
