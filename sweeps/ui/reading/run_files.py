"""The files of a run that the page may show: those of its attempts, and nothing that a link or `..` leads to."""

import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sweeps.credentials import is_named_private
from sweeps.errors import SweepError
from sweeps.metrics.own_files import HIDDEN, LOG_FILES

PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp", ".svg": "svg+xml"}

_SHOWN_FOLDERS = ("runs", "shared")


class RunFile(NamedTuple):
    path: str  # from the results folder
    name: str  # from the run's
    size: int
    changed: int

    @property
    def is_picture(self) -> bool:
        return Path(self.path).suffix.lower() in PICTURES


def is_inside(folder: Path, path: str | Path, parts: tuple[str, ...] = _SHOWN_FOLDERS) -> bool:
    """Tell whether a path, with its links followed, lies in one of those parts of a results folder."""
    real, top = Path(os.path.realpath(folder / path)), Path(os.path.realpath(folder))
    return any(real.is_relative_to(top / part) for part in parts)


def _may_show(folder: Path, path: str) -> bool:
    names = os.path.basename(path), os.path.basename(os.path.realpath(folder / path))
    is_hidden = any(name.startswith(".") and name.removeprefix(HIDDEN) not in LOG_FILES for name in names)
    return is_inside(folder, path) and not is_hidden and not any(map(is_named_private, names))


def files_in(folder: Path, attempts: list[str], most: int) -> list[RunFile]:
    """List up to `most` files of these folders, which are given from the results folder."""

    def walk() -> Iterator[RunFile]:
        for attempt in (each for each in attempts if is_inside(folder, each)):
            for inner, folders, names in os.walk(folder / attempt):
                folders.sort()
                for path in (os.path.relpath(f"{inner}/{name}", folder) for name in sorted(names)):
                    if _may_show(folder, path) and os.path.isfile(folder / path):
                        about = os.stat(folder / path)
                        name = os.path.relpath(path, os.path.dirname(attempt))
                        yield RunFile(path, name, about.st_size, about.st_mtime_ns)

    return list(itertools.islice(walk(), most))


def open_shown(folder: Path, path: str) -> BinaryIO:
    """Open a run's file, or raise SweepError."""
    try:
        if _may_show(folder, path):
            fd = os.open(os.path.realpath(folder / path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            if stat.S_ISREG(os.fstat(fd).st_mode):
                return open(fd, "rb")
            os.close(fd)
    except (OSError, ValueError):
        pass
    raise SweepError("this is no file of a run.")
