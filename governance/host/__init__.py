"""The helper, which runs the reads that need root, with its definitions and its client.

It is the only privileged code, so it uses the standard library alone. Whoever owns the server, its database
and the worker can do no more through it than this machine's definitions declare.
"""

from governance.host._client import Helper
from governance.host._definitions import PROGRAM_FOLDERS, SHIPPED, Read, choose, load_reads
from governance.host._protocol import Refused
from governance.host._server import main

__all__ = ["PROGRAM_FOLDERS", "SHIPPED", "Helper", "Read", "Refused", "choose", "load_reads", "main"]
