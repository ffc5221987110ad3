"""Tells a log from a database's file that is called one, and empties it."""

import os
import re
from pathlib import Path
from typing import BinaryIO

from ailab.core.text.phrases import Phrase
from machine.helper import files
from machine.helper.protocol import Refused

KEPT_LINES, KEPT_BYTES = 200, 64 * 1024
# What text does not hold. Colours, tabs and a progress bar's backspaces are text.
_BINARY = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_HOLE = re.compile(rb"\A\0+|(?<=\n)\0+")
_MOST_BINARY = 0.01


def is_text(file: BinaryIO) -> bool:
    """By its start, its middle and its end."""
    size = file.seek(0, os.SEEK_END)
    try:
        start, hole = file.seek(0, os.SEEK_DATA), file.seek(0, os.SEEK_HOLE)
    except OSError:  # It has no data: it is empty, or only room that a database has set aside.
        return size == 0
    for offset in (start, (start + size) // 2, max(size - KEPT_BYTES, start)):
        file.seek(offset)
        sample = file.read(KEPT_BYTES)
        if hole < size:  # A writer that does not append leaves one, once its log has been emptied.
            sample = _HOLE.sub(b"", sample)
        if len(_BINARY.findall(sample)) > _MOST_BINARY * len(sample):
            return False
    return True


def empty(path: str) -> str:
    """In place, since its writer holds it open. Its last lines stay, as they often say what filled it."""
    with files.folder_of(path) as folder, files.opened(Path(path).name, os.O_PATH, folder) as found:
        status = files.status_of(path, found)
        with files.as_owner(status, lambda: files.again(found).open("r+b")) as file:
            if not is_text(file):
                raise Refused(
                    Phrase("The file {} is not text, so it may be a database's. It is left as it is.", path)
                )
            cut = file.seek(max(file.seek(0, os.SEEK_END) - KEPT_BYTES, 0))
            lines = _HOLE.sub(b"", file.read(KEPT_BYTES)).splitlines(keepends=True)[1 if cut else 0 :][
                -KEPT_LINES:
            ]
            # Cut first: on a full disk, even overwriting can need room.
            file.truncate(len(tail := b"".join(lines)))
            file.seek(0)
            file.write(tail)
    return f"{path} had {status.st_size:,} bytes. Only its last {len(lines)} lines are left."
