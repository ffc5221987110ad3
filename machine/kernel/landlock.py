"""Builds Landlock rulesets, which limit the files, ports and processes that a stage can reach."""

import os
import stat
import struct
import sys
from collections.abc import Iterable
from enum import IntFlag
from functools import cache

from machine.kernel.launcher import call

CREATE_RULESET, ADD_RULE = 444, 445
ASK_VERSION = 1
RULE_PATH, RULE_PORT = 1, 2
TCP_BIND, TCP_CONNECT = 1, 2
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2


class Right(IntFlag):
    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_DIR = 1 << 7
    MAKE_FILE = 1 << 8
    MOVE = 1 << 13
    TRUNCATE = 1 << 14
    DEVICE_IOCTL = 1 << 15
    CONNECT_UNIX = 1 << 16


READ = Right.READ_FILE | Right.READ_DIR
RUN = READ | Right.EXECUTE
REDIRECT = Right.WRITE_FILE | Right.MAKE_FILE | Right.TRUNCATE
WRITE = READ | REDIRECT | Right.MAKE_DIR | Right.REMOVE_DIR | Right.REMOVE_FILE | Right.MOVE
DEVICE = READ | REDIRECT | Right.DEVICE_IOCTL
FOR_FILES = (
    Right.EXECUTE
    | Right.READ_FILE
    | Right.WRITE_FILE
    | Right.TRUNCATE
    | Right.DEVICE_IOCTL
    | Right.CONNECT_UNIX
)
# How many file rights, counted from the lowest bit, each version of the interface knows.
RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
PORTS_SINCE, SCOPES_SINCE, UNIX_SOCKETS_SINCE = 4, 6, 9


@cache
def kernel_abi() -> int:
    """The version of Landlock that this kernel offers, or 0."""
    try:
        return ask_version() if sys.platform == "linux" else 0
    except OSError:
        return 0


def ask_version() -> int:
    return call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)


def ruleset(abi: int, paths: Iterable[tuple[str, Right]], ports: Iterable[int]) -> int:
    """A descriptor for a ruleset that denies all that this version can, except what is listed."""
    handled = (1 << max(bits for since, bits in RIGHTS_SINCE.items() if since <= abi)) - 1
    network = TCP_BIND | TCP_CONNECT if abi >= PORTS_SINCE else 0
    scopes = SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS if abi >= SCOPES_SINCE else 0
    attributes = struct.pack("QQQ", handled, network, scopes)
    descriptor = call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, rights in paths:
            allow_path(descriptor, path, rights & handled)
        for port in ports if network else ():
            call("syscall", ADD_RULE, descriptor, RULE_PORT, struct.pack("QQ", TCP_CONNECT, port), 0)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def allow_path(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= FOR_FILES
        if rights:
            call("syscall", ADD_RULE, ruleset, RULE_PATH, struct.pack("=Qi", rights, target), 0)
    finally:
        os.close(target)
