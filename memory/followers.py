from ailab.core.followers import follower
from memory.runtime import runtime


def follow_the_indexer() -> bool:
    return runtime.step(leading=False)


@follower(every=0.5, when_idle=3, otherwise=follow_the_indexer)
def index_memories() -> bool:
    return runtime.step()
