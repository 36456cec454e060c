"""A file in an attempt's folder that tells whether its stage still runs, and if it is lost, how long it ran.

The supervisor locks it. Its first line has fields of `Outcome`, and each further one the seconds so far.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from typing import Any

from sweeps.node.own_names import PULSE_FILE


class Pulse:
    def __init__(self, folder: str) -> None:
        self._fd = os.open(os.path.join(folder, PULSE_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        self._due, self.facts = 0.5, dict[str, Any]()
        with contextlib.suppress(OSError):  # not every file system has locks
            fcntl.flock(self._fd, fcntl.LOCK_EX)

    def beat(self, seconds: float) -> None:
        """Note the seconds if due: first at 0.5, then after a second or a hundredth of them, whichever is longer."""
        if seconds >= self._due:
            lines, self.facts = [*filter(None, [self.facts]), round(seconds, 2)], {}
            self._due = seconds + max(1, seconds / 100)
            with contextlib.suppress(OSError):
                os.write(self._fd, "".join(json.dumps(line) + "\n" for line in lines).encode())

    def close(self) -> None:
        os.close(self._fd)


def is_running(folder: str) -> bool:
    try:
        with open(os.path.join(folder, PULSE_FILE), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def last_known(folder: str) -> dict[str, Any]:
    """Return the fields of `Outcome` that the file tells."""
    with contextlib.suppress(OSError, ValueError), open(os.path.join(folder, PULSE_FILE), "rb") as file:
        facts, *_, seconds = file.read().split(b"\n")[:-1]
        return {**json.loads(facts), "seconds": float(seconds)}
    return {}
