"""The append-only record of a sweep: one JSON object a line, written by one launch at a time."""

import gc
import json
import os
import threading
import uuid
from pathlib import Path

from sweeps.errors import SweepError
from sweeps.store import layout
from sweeps.store.events import Event
from sweeps.store.state import State
from sweeps.values import from_json_line

FORMAT = 1

_encode = json.JSONEncoder(separators=(",", ":")).encode
_FIRST_BYTES = b'{"event":"format"'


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
        raise SweepError(f"{path} is not the journal of a sweep. Choose another folder.") from None
    if version > FORMAT:
        raise SweepError(
            f"{folder} has results format {version}, and this release reads up to format {FORMAT}. "
            "Upgrade ray-sweeps. Nothing in the folder was touched."
        )


def replay(folder: Path, size: int | None = None) -> State:
    """The state after the first `size` bytes. A torn last line was never acknowledged, and is passed over."""
    state = State()
    path = folder / layout.JOURNAL
    if not path.exists():
        return state
    check_format(folder)
    size = path.stat().st_size if size is None else size
    collecting = gc.isenabled()
    gc.disable()  # millions of new objects and no cycles: collecting would double the time
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") or state.size + len(line) > size:
                    break
                try:
                    state.apply(from_json_line(line.decode()))
                except (ValueError, KeyError, TypeError, IndexError):
                    if state.size + len(line) == size:
                        break
                    raise SweepError(
                        f"{path}:{number}: this line is damaged. Restore the file from a copy, or remove "
                        "that line: a stage that it recorded will then run again."
                    ) from None
                state.size += len(line)
    finally:
        if collecting:
            gc.enable()
    return state


class Journal:
    """Appends events, and keeps `state` equal to what a replay would give. Hold the folder's lock.

    A line is in the file when `write` returns, so killing the launcher loses nothing. A thread syncs it
    to the disk straight away; lines reach the disk in order, so none outlives one that it depends on.
    """

    def __init__(self, folder: Path, state: State) -> None:
        self.state = state
        self._fd = os.open(folder / layout.JOURNAL, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        if os.fstat(self._fd).st_size != state.size:
            os.ftruncate(self._fd, state.size)
        self._unsynced = threading.Event()
        self._closing = False
        self._sync_error: OSError | None = None
        self._syncer = threading.Thread(target=self._keep_synced, daemon=True)
        self._syncer.start()
        if state.size == 0:
            self.write({"event": "format", "format": FORMAT, "sweep_id": uuid.uuid4().hex})

    def write(self, event: Event, *, sync: bool = True) -> None:
        self.append(event, sync=sync)
        self.state.apply(event)

    def append(self, event: Event, *, sync: bool = True) -> None:
        """For an event that the caller applies to the state itself."""
        if self._sync_error:
            raise self._sync_error
        line = rest = (_encode(event) + "\n").encode()
        try:
            while rest:
                rest = rest[os.write(self._fd, rest) :]
        except OSError:
            os.ftruncate(self._fd, self.state.size)  # a later line must not continue half of this one
            raise
        self.state.size += len(line)
        if sync:
            self._unsynced.set()

    def _keep_synced(self) -> None:
        while self._unsynced.wait():
            self._unsynced.clear()
            closing = self._closing
            try:
                os.fsync(self._fd)
            except OSError as error:
                self._sync_error = error
            if closing:
                return

    def close(self) -> None:
        self._closing = True
        self._unsynced.set()
        self._syncer.join()
        os.close(self._fd)
        if self._sync_error:
            raise self._sync_error
