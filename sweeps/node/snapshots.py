"""Takes a picture of a checkpoint folder while its stage goes on saving, to be copied at leisure."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import signal
import time
from collections.abc import Collection
from typing import NamedTuple

from sweeps.node.mirror import Entry, entry_of, is_log, listing, remove
from sweeps.node.process.descendants import LINUX

SNAPSHOT = ".snapshot"  # the ending of its folder

_TRIES, _PAUSE_SECONDS = 100, 0.02
_MOST_COPIED_BYTES = 16 << 20  # a larger file is linked, as long as nothing writes such files in place
_IDLE_SECONDS = 10  # a file that has been open and unchanged for so long, as a database is, counts as written
_DRAFT = re.compile(r"(?i)(^|[/._-])(te?mp|part|partial|incomplete|draft)|~$")


class CheckpointSnapshot(NamedTuple):
    entries: list[Entry]
    is_whole: bool  # False if it leaves out a file that is being written


def take(
    root: str, known: Collection[Entry], copies_all: bool, ending: str = SNAPSHOT
) -> CheckpointSnapshot | None:
    """Fill `root + ending` with the files that are not `known`. None if the folder was never at rest.

    Logs may grow meanwhile. A file that is being written is left out, unless an earlier version of it is known.
    """
    known, known_paths = set(known), {entry.path for entry in known}
    for tries in range(_TRIES):
        remove([root + ending])
        with contextlib.suppress(FileNotFoundError):
            entries = listing(root) or []
            new = [entry for entry in entries if entry not in known and entry.size >= 0 and not entry.link]
            busy = {entry.path for entry in new if _is_being_written(root, entry)}
            needed = {path for path in busy if not _DRAFT.search(path)}
            if not needed or (tries >= _TRIES // 2 and needed.isdisjoint(known_paths)):
                kept = {
                    entry: _keep(root, root + ending, entry, copies_all)
                    for entry in new
                    if entry.path not in busy
                }
                if _at_rest(entries, busy) == _at_rest(listing(root) or [], busy):
                    taken = [kept.get(entry, entry) for entry in entries if entry.path not in busy]
                    return CheckpointSnapshot(taken, not needed)
        time.sleep(_PAUSE_SECONDS)
    return None


def _at_rest(entries: list[Entry], busy: set[str]) -> set[Entry]:
    others = (entry for entry in entries if entry.size >= 0 and entry.path not in busy)
    return {entry for entry in others if not is_log(entry.path) and not _DRAFT.search(entry.path)}


def _keep(root: str, into: str, entry: Entry, copies_all: bool) -> Entry:
    source, target = os.path.join(root, entry.path), os.path.join(into, entry.path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if entry.size > _MOST_COPIED_BYTES and not copies_all:
        with contextlib.suppress(PermissionError):  # as on a file system without links
            os.link(source, target)
            return entry
    shutil.copy2(source, target)
    return entry_of(into, entry.path)


def _is_being_written(root: str, entry: Entry) -> bool:
    age = time.time() - entry.mtime_ns / 1e9
    if (is_log(entry.path) and entry.size) or age > _IDLE_SECONDS:
        return False
    if not LINUX:
        return age < 0.5
    with open(os.path.join(root, entry.path), "rb") as file:
        try:
            # Linux refuses a lease on a file that anyone has open for writing. SIGURG does nothing, should one come.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False
