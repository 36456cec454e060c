"""Overwrites the secrets that a stage has printed or logged. Of its own files, only Hydra's records are touched."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
from collections.abc import Iterable
from urllib.parse import quote

from sweeps.metrics.own_files import HIDDEN, LOG_FILES, own_file
from sweeps.metrics.rows import METRICS_FILE
from sweeps.redaction import is_distinct

_BLOCK_BYTES = 1 << 20
_HYDRAS = (".hydra/config.yaml", ".hydra/hydra.yaml", ".hydra/overrides.yaml")  # they repeat the command line


class Scrubber:
    """Overwrites secrets in an attempt's logs and rows, in place and with as many letters.

    So the stage can go on appending, readers keep their offsets, and a pattern's `\\w+` or `\\S+` still matches.
    """

    def __init__(self, folder: str, secrets: Iterable[str]) -> None:
        forms: set[str] = set()
        for text in filter(is_distinct, secrets):
            forms |= {text, json.dumps(text)[1:-1], repr(text)[1:-1], quote(text, safe="", errors="replace")}
        self._needles = sorted((form.encode(errors="replace") for form in forms), key=len, reverse=True)
        self._folder, self._done = folder, dict[str, int]()

    def scrub(self) -> None:
        """Go through what has been written since the last call."""
        for name in (*LOG_FILES, HIDDEN + METRICS_FILE, *_HYDRAS) if self._needles else ():
            self.scrub_from(own_file(self._folder, name))

    def scrub_from(self, path: str, offset: int | None = None) -> None:
        """Go through one file, from an offset or from where the last call ended."""
        done = self._done.get(path, 0) if offset is None else offset
        with contextlib.suppress(OSError):
            if self._needles and os.lstat(path).st_size != done:
                self._scrub(path, done)

    def _scrub(self, path: str, done: int) -> None:
        overlap = len(self._needles[0])
        with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            for start in range(max(done - overlap, 0) if done <= size else 0, size, _BLOCK_BYTES):
                block = bytearray(os.pread(file.fileno(), _BLOCK_BYTES + overlap, start))
                for needle in self._needles:
                    at = block.find(needle)
                    while at >= 0:
                        _overwrite(file.fileno(), start + at, b"REDACTED".ljust(len(needle), b"x"))
                        block[at : at + len(needle)] = bytes(len(needle))
                        at = block.find(needle, at)
            self._done[path] = size


def _overwrite(fd: int, offset: int, data: bytes) -> None:
    """Write through a mapping where possible: the record of the logs' order would take a `write` for the stage's."""
    page = offset - offset % mmap.ALLOCATIONGRANULARITY
    try:
        with mmap.mmap(fd, offset - page + len(data), offset=page) as mapped:
            mapped[offset - page :] = data
    except ValueError:  # the stage has cut its log short
        return
    except OSError:
        os.pwrite(fd, data, offset)
