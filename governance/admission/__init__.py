"""How a command line gets in: its checks, its edits, and the limits on refusals."""

from governance.admission.checking import Draft, check

__all__ = ["Draft", "check"]
