"""Tells a stage that saves a project file and loads it again whether another run has replaced it meanwhile.

Whoever is about to write a file adds a claim to that file's list, with the fingerprint of what it is replacing.
Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from typing import NamedTuple

from sweeps.node.tracing.fingerprints import fingerprint, same_contents

_MOST_CLAIMS = 200  # files, of one process
_SETTLED_SECONDS = 2


class Claim(NamedTuple):
    job: str
    host: str
    pid: int
    replaced: str | None  # None if that is not known to have been whole


class Claims:
    """One process's part in the lists, which are files in `folder`."""

    def __init__(self, folder: str, job: str) -> None:
        self._folder, self._job = folder, job
        self.names: set[str] = set()  # of the files that it has claimed

    def claim(self, name: str, path: str) -> None:
        if name not in self.names and len(self.names) >= _MOST_CLAIMS:
            return
        self.names.add(name)
        last = next(iter(self._claims(name)[-1:]), None)
        own = Claim(self._job, os.uname().nodename, os.getpid(), None)
        if last and last[:3] == own[:3]:
            return
        if last and last.job != self._job and not _is_still_writing(last, path):
            own = own._replace(replaced=fingerprint(path))
        os.makedirs(self._folder, exist_ok=True)
        with open(self._list_of(name), "a") as file:
            file.write(json.dumps(own) + "\n")

    def is_anothers(self, name: str, path: str) -> bool:
        """Tell whether this job has written the file, and another has since given it other contents."""
        claims = self._claims(name)
        own = [index for index, claim in enumerate(claims) if claim.job == self._job]
        left = claims[own[-1] + 1].replaced if own and own[-1] + 1 < len(claims) else None
        return bool(left and os.path.exists(path) and not same_contents(left, fingerprint(path)))

    def is_own(self, name: str) -> bool:
        """Tell whether this process has written the file, and no other job since."""
        return name in self.names and [claim.job for claim in self._claims(name)[-1:]] == [self._job]

    def _claims(self, name: str) -> list[Claim]:
        with contextlib.suppress(OSError, ValueError), open(self._list_of(name)) as file:
            return [Claim(*json.loads(line)) for line in file]
        return []

    def _list_of(self, name: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(os.fsencode(name)).hexdigest()[:32])


def _is_still_writing(claim: Claim, path: str) -> bool:
    """Tell whether a claim's holder still writes. Two runs may fetch the same data, and half a file looks different."""
    with contextlib.suppress(OSError):
        if claim.host != os.uname().nodename or not os.path.isdir("/proc/self/fd"):
            return time.time() - os.stat(path).st_mtime < _SETTLED_SECONDS
        folder, real = f"/proc/{claim.pid}/fd", os.path.realpath(path)
        return any(os.path.realpath(f"{folder}/{fd}") == real for fd in os.listdir(folder))
    return False
