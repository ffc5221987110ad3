"""The helper, which runs repairs and the reads that need root, with its definitions and its client.

It is the only privileged code, so it uses the standard library alone. Whoever owns the server, its database
and the worker can do no more through it than this machine's definitions declare, and no more often.
"""

from machine.helper.client import Helper
from machine.helper.definitions import PROGRAM_FOLDERS, SHIPPED, Read, choose, find_program
from machine.helper.loading import Definitions, load_definitions, load_reads
from machine.helper.protocol import Action, Order, Progress, Refused
from machine.helper.repairing import changed_since
from machine.helper.repairs import EMPTY, PARTS, PLACEHOLDER, RESTORE_ARGUMENTS, Repair, fill
from machine.helper.server import SYSTEM_STATE, main

__all__ = [
    "EMPTY",
    "PARTS",
    "PLACEHOLDER",
    "PROGRAM_FOLDERS",
    "RESTORE_ARGUMENTS",
    "SHIPPED",
    "SYSTEM_STATE",
    "Action",
    "Definitions",
    "Helper",
    "Order",
    "Progress",
    "Read",
    "Refused",
    "Repair",
    "changed_since",
    "choose",
    "fill",
    "find_program",
    "load_definitions",
    "load_reads",
    "main",
]
