"""The append-only record of a sweep: one JSON object a line, written by one launch at a time."""

import collections
import errno
import gc
import itertools
import json
import os
import shutil
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from sweeps.errors import SweepError
from sweeps.redaction import EventFilter
from sweeps.store import layout
from sweeps.store.journal import events
from sweeps.store.journal.events import FORMAT, Event
from sweeps.store.journal.state import State
from sweeps.store.safe_files import open_own, refresh, replacing
from sweeps.values import from_json_line
from sweeps.wording import and_more

_SYNC_SECONDS = 0.05  # at least, between syncs: short stages share one, as it costs more than they do
_encode = json.JSONEncoder(separators=(",", ":")).encode
_FIRST_BYTES = b'{"event":"format","format":'
_OUR_LINES = tuple(f'{{"event":"{kind}",'.encode() for kind in ("launch", "runs", "node", "start", "end"))


def check_format(folder: Path) -> None:
    """Refuse a journal that is someone else's, or newer than this release."""
    path = folder / layout.JOURNAL
    with open(path, "rb") as file:
        line = file.readline(4096)
        if not line.endswith(b"\n") and _FIRST_BYTES.startswith(line[: len(_FIRST_BYTES)]):
            return  # the first launch died before its first line was whole
        try:
            version = int(json.loads(line)["format"])
        except (ValueError, KeyError, TypeError):
            lines = itertools.chain([line], itertools.islice(file, 1000))
            if any(line.startswith(_OUR_LINES) and _fields(line) for line in lines):
                return  # ours, with a damaged beginning
            raise SweepError(f"{path} is not the journal of a sweep. Choose another folder.") from None
    if version > FORMAT:
        _refuse(f"{folder} has results format {version}, and this release reads up to format {FORMAT}")


def _refuse(reason: str) -> NoReturn:
    raise SweepError(f"{reason}. Upgrade ray-sweeps. Nothing in the folder was touched.")


def _fields(line: bytes) -> Any:
    """Return the event on a line, or None if it is not whole. Of a kind that we do not know, any keys will do."""
    try:
        event = from_json_line(line.decode())
        kind = events.KINDS.get(event["event"])
        return event if kind is None or event.keys() >= kind.__required_keys__ else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def replay(folder: Path, size: int | None = None) -> State:
    """Return the state after the journal's first `size` bytes, or all; empty with no journal. Damage raises nothing."""
    state = State()
    if not refresh(folder, layout.JOURNAL) or not (folder / layout.JOURNAL).exists():
        return state
    check_format(folder)
    collecting = gc.isenabled()
    gc.disable()  # millions of new objects and no cycles: collecting would double the time
    try:
        collections.deque(read_on(folder, state, size), maxlen=0)
    finally:
        if collecting:
            gc.enable()
    return state


def read_on(folder: Path, state: State, size: int | None = None) -> Iterator[Event]:
    """Apply the lines that follow `state.size`, yielding each event. Damaged ones are noted in `state.damaged`.

    A last line without its end was never acknowledged, or is being written, and is left, as is all past
    `size` bytes. Unknown kinds of event are skipped, and a journal that needs a later release raises.
    """
    with open(folder / layout.JOURNAL, "rb") as file:
        file.seek(state.size)
        for line in file:
            if not line.endswith(b"\n") or (size is not None and state.size + len(line) > size):
                return
            start, event = state.size, _fields(line)
            state.size += len(line)
            try:
                if "needs" in event and (unknown := set(event["needs"]) - events.KNOWN):
                    _refuse(f"{folder} was written by a later release, and needs '{min(unknown)}' to be read")
                if event["event"] not in events.KINDS and state.format > 1:
                    continue
                state.apply(event)
            except (ValueError, KeyError, TypeError, IndexError, AttributeError):
                state.damaged += [start] if line.strip() else []
            else:
                yield event


def damage_in(folder: Path, state: State) -> str | None:
    """Return a sentence that names the first damaged line and counts the others; None if there is none."""
    if not state.damaged:
        return None
    with open(path := folder / layout.JOURNAL, "rb") as file:
        starts = itertools.accumulate(map(len, file), initial=0)
        number = next(number for number, start in enumerate(starts, 1) if start >= state.damaged[0])
    others = len(state.damaged) - 1
    return f"{path}: line {number}{and_more(others)} {'are' if others else 'is'} damaged."


def _format_line(state: State) -> Event:
    return {"event": "format", "format": FORMAT, "sweep_id": state.sweep_id or uuid.uuid4().hex}


def _recover(folder: Path, state: State) -> str:
    """Keep the damaged file, and put one with its whole lines in its place. Returns what to tell the user."""
    path, damage = folder / layout.JOURNAL, damage_in(folder, state)
    names = (folder / layout.damaged_journal(number) for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    with replacing(kept) as draft:
        shutil.copyfile(path, draft)
    for name in layout.DERIVED:  # they go by the journal's size, which is about to mean something else
        (folder / name).unlink(missing_ok=True)
    state.apply(first := _format_line(state))
    with replacing(path) as draft, open(path, "rb") as old, open(draft, "xb") as new:
        new.write((_encode(first) + "\n").encode())
        start, damaged = 0, set(state.damaged)
        for line in old:
            if start < state.size and start not in damaged and not line.startswith(_FIRST_BYTES):
                new.write(line)
            start += len(line)
        size = new.tell()
        shutil.copymode(path, draft)
    state.size, state.damaged = size, []
    return (
        f"{damage or f'{path} has lost its first line.'} All the rest is recovered, and the damaged file is kept "
        f"as {kept.name}. A stage whose record is lost runs again, and a result whose code is unknown is stale."
    )


class Journal:
    """Appends events, and keeps `state` equal to what a replay would give. Hold the folder's lock.

    A line is in the file when `write` returns, so killing the launcher loses nothing. A thread syncs it
    to the disk straight away, or a moment later if it has just done so; lines reach the disk in order, so
    none outlives one that it depends on.
    `warn` is told when a damaged journal is recovered, and when the folder's format is raised.
    """

    def __init__(self, folder: Path, state: State, warn: Callable[[str], None] = warnings.warn) -> None:
        self.state, self._path, self._warn = state, folder / layout.JOURNAL, warn
        with open(self._path, "a+b", opener=open_own) as file:
            file.seek(state.size)
            if (rest := file.readline()).endswith(b"\n") or file.seek(0, os.SEEK_END) < state.size:
                raise SweepError(f"{self._path} changed while it was read. Is another launch using {folder}?")
            if state.damaged or (state.size and not state.sweep_id):
                warn(_recover(folder, state))
            elif rest:
                file.truncate(state.size)
        self._fd = open_own(self._path, os.O_WRONLY | os.O_APPEND)
        self._size, self._redacted = state.size, EventFilter()
        self._unsynced = threading.Event()
        self._closing = threading.Event()
        self._sync_error: OSError | None = None
        self._syncer = threading.Thread(target=self._keep_synced, daemon=True)
        self._syncer.start()
        if state.size == 0:
            self.write(_format_line(state))

    def write(self, *batch: Event) -> None:
        """Append events in one call of the system, so that a kill leaves all of them or none, and apply them."""
        self.append(*batch)
        for event in batch:
            self.state.apply(event)

    def append(self, *batch: Event, sync: bool = True) -> None:
        """Append events that the caller applies to the state itself."""
        if self._sync_error:
            raise self._sync_error
        # The last defence where locks do not reach other machines, as when a frozen launch wakes up.
        if os.lseek(self._fd, 0, os.SEEK_END) != self._size:
            raise OSError(errno.EBUSY, "another process has written to the journal", str(self._path))
        if batch and self.state.format < FORMAT:
            self._raise_format()
        line = rest = "".join(_encode(self._redacted(event)) + "\n" for event in batch).encode()
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError:
            os.ftruncate(self._fd, self._size)  # a later line must not continue half of this one
            raise
        self.state.size = self._size = self._size + len(line)
        if sync and not self._unsynced.is_set():
            self._unsynced.set()

    def _raise_format(self) -> None:
        """Change the digit in the first line, the only place where a release looks for the format."""
        with open(self._path, "r+b", opener=open_own) as file:
            position = file.readline().index(str(self.state.format).encode())
            os.pwrite(file.fileno(), str(FORMAT).encode(), position)
            os.fsync(file.fileno())
        self.state.format = FORMAT
        self._warn(
            f"{self._path.parent} is raised to results format {FORMAT}. "
            "Releases of ray-sweeps that know only older formats will refuse to open it."
        )

    def _keep_synced(self) -> None:
        while self._unsynced.wait():
            self._unsynced.clear()
            closing = self._closing.is_set()
            try:
                os.fsync(self._fd)
            except OSError as error:
                self._sync_error = error
            if closing:
                return
            self._closing.wait(_SYNC_SECONDS)

    def close(self) -> None:
        self._closing.set()
        self._unsynced.set()
        self._syncer.join()
        os.close(self._fd)
        if self._sync_error:
            raise self._sync_error
