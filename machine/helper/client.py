import json
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ailab.core.storage.files import create_once
from ailab.core.text.phrases import Phrase, from_facts, joined, with_phrases
from machine.helper.definitions import Read
from machine.helper.protocol import (
    HEADER,
    KEY_FILE,
    SHORTEST_KEY,
    Action,
    Frame,
    Refused,
    RepairRequest,
    Request,
)

GLANCE = 0.05
PATIENCE = 2
# It may have to read every tracked file first.
PATIENCE_WITH_REPAIRS = 4


@dataclass(frozen=True)
class Helper:
    """The helper, as a worker calls it. Each instance asks for the definitions at most once."""

    socket: Path
    home: Path

    def reads(self) -> Mapping[str, Read]:
        if isinstance(self._definitions, Refused):
            raise self._definitions
        return self._definitions

    @cached_property
    def _definitions(self) -> Mapping[str, Read] | Refused:
        deadline = time.monotonic() + PATIENCE
        try:
            for _, content in self._ask(Request(self._key()), lambda: time.monotonic() > deadline):
                return {name: Read.from_table(name, table) for name, table in json.loads(content).items()}
        except Refused as refusal:
            return refusal
        except ValueError as error:
            return Refused(f"The helper is of another release ({error}). Restart it.")
        return self._unreachable("no answer")

    def run(
        self,
        read: str,
        digest: str,
        argv: Sequence[str],
        *,
        write: Callable[[int, bytes], object],
        must_end: Callable[[], bool],
        merged: bool = False,
    ) -> int | None:
        """Pass on output (1) and errors (2). Returns the exit code, or None once `must_end` says so."""
        for kind, content in self._ask(Request(self._key(), read, digest, tuple(argv), merged), must_end):
            if kind == Frame.EXIT:
                return int(content)
            write(kind, content)
        return None

    def ask(self, action: Action, **details: Any) -> Any:
        """One request about repairs, and its answer."""
        deadline = time.monotonic() + PATIENCE_WITH_REPAIRS
        request = RepairRequest(self._key(), action, **details)
        for _, content in self._ask(request, lambda: time.monotonic() > deadline):
            return with_phrases(json.loads(content))
        raise self._unreachable("no answer")

    def _key(self) -> str:
        path = self.home / KEY_FILE
        try:
            if not path.exists():
                create_once(path, secrets.token_hex(SHORTEST_KEY).encode())
            return path.read_text(errors="replace").strip()
        except OSError as error:
            raise Refused(f"Cannot use the helper's key, {path}: {error.strerror}.") from error

    def _ask(
        self, request: Request | RepairRequest, must_end: Callable[[], bool]
    ) -> Iterator[tuple[int, bytes]]:
        with socket.socket(socket.AF_UNIX) as link:
            try:
                link.settimeout(PATIENCE)
                link.connect(str(self.socket))
                link.sendall(json.dumps(asdict(request), ensure_ascii=False).encode() + b"\n")
                link.settimeout(GLANCE)
                while (header := _receive(link, HEADER.size, must_end)) is not None:
                    kind, length = HEADER.unpack(header)
                    if (content := _receive(link, length, must_end)) is None:
                        return
                    if kind == Frame.REFUSAL:
                        raise Refused(content.decode(errors="replace"))
                    if kind == Frame.PHRASED_REFUSAL:
                        raise Refused(from_facts(json.loads(content)))
                    yield kind, content
            except OSError as error:
                raise self._unreachable(error.strerror or str(error)) from error

    def _unreachable(self, cause: str) -> Refused:
        commands = "sudo systemctl restart ailab-helper; journalctl -u ailab-helper"
        fix = Phrase("The machine's owner can start it, and see why it stopped: {}.", commands)
        return Refused(joined(Phrase("The helper at {} is not answering ({}).", self.socket, cause), fix))


def _receive(link: socket.socket, size: int, must_end: Callable[[], bool]) -> bytes | None:
    received = b""
    while len(received) < size:
        if must_end():
            return None
        try:
            if not (chunk := link.recv(size - len(received))):
                raise ConnectionError("it closed the connection")
        except TimeoutError:
            continue
        received += chunk
    return received
