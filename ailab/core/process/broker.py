"""A kombu transport on a local folder, for installations without Redis.

kombu's own file transport shows a message before it is written, and its SQLite transport takes a
write lock at every poll. Here a message appears by a rename, and a poll only lists a folder.
"""

import json
import secrets
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual


class Channel(virtual.Channel):
    def folder(self, queue: str) -> Path:
        client: Any = self.connection.client
        return Path(client.transport_options["folder"], queue)

    def messages(self, queue: str) -> list[Path]:
        try:
            return sorted(path for path in self.folder(queue).iterdir() if path.suffix == ".json")
        except FileNotFoundError:
            return []

    def _put(self, queue: str, message: dict[str, Any], **kwargs: Any) -> None:
        folder = self.folder(queue)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = folder / f"{time.time_ns()}-{secrets.token_hex(4)}"
        draft.write_text(json.dumps(message))
        draft.rename(draft.with_suffix(".json"))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in self.messages(queue):
            # Another worker took it first, or a power cut left it empty.
            with suppress(FileNotFoundError, ValueError):
                content = path.read_bytes()
                path.unlink()
                return json.loads(content)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(self.messages(queue))

    def _purge(self, queue: str) -> int:
        messages = self.messages(queue)
        for path in messages:
            path.unlink(missing_ok=True)
        return len(messages)


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "folder"
    polling_interval = 0.04
