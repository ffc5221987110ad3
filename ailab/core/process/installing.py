"""Whether memory's packages are being installed just now. Importing one that is half there would spoil it for good."""

import fcntl
import sys
from pathlib import Path

MEMORY_LOCK = Path(sys.prefix, ".installing-memory")


def is_memory_being_installed() -> bool:
    """It only reads the lock, which may be root's."""
    try:
        with MEMORY_LOCK.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
