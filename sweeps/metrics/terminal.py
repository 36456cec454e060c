"""A stage's output, as a terminal would have left it."""

import os
import re

COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_LAST_BYTES = 4096


def last_lines(path: str | os.PathLike[str], count: int) -> list[str]:
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_BYTES))
            text = file.read(_LAST_BYTES).decode(errors="replace")
    except OSError:
        return []
    # A progress bar redraws its line; only the last state of it counts.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in COLOUR.sub("", text).split("\n")]
    return [line for line in lines if line.strip()][-count:]
