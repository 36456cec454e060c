"""One launch at a time in a results folder.

The kernel drops the lock when its holder dies. But a lock may not reach other machines (NFS with `nolock`, Lustre with
`localflock`), so the holder also keeps changing a note in the file, and a note is dead only once it stands still.
"""

import contextlib
import errno
import fcntl
import getpass
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.node.process.descendants import birth_of
from sweeps.store import layout
from sweeps.store.journal import journal_file
from sweeps.store.safe_files import open_own, refresh, remove_drafts
from sweeps.values import printable

_BEAT_SECONDS = 2.0
SILENCE_SECONDS = 15.0


class InUse(SweepError):
    """Another process holds the folder."""


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "birth": birth_of(os.getpid())}


def is_gone(holder: dict[str, Any]) -> bool:
    """Tell whether that process is known to have ended. Of one on another machine nothing is known."""
    return bool(holder["host"] == socket.gethostname() and birth_of(holder["pid"]) != holder["birth"])


def holder_of(folder: Path) -> dict[str, Any] | None:
    """Return the lock's note (host, pid, user) or None. It does not wait, so a holder elsewhere may have died."""
    holder = _read_note(folder) if folder.is_dir() else None
    return None if holder is None or is_gone(holder) else holder


def signature(path: str) -> str:
    """Return the text in a lock file that names its holder. Unlike the beat that follows it, it never changes."""
    return Path(path).read_text().partition(', "beat": ')[0].strip()


def check_usable(folder: Path) -> None:
    refresh(folder, layout.JOURNAL)
    if (folder / layout.JOURNAL).exists():
        journal_file.check_format(folder)
    elif folder.exists() and not folder.is_dir():
        raise SweepError(f"{folder} is a file. Give --out a new or empty folder.")
    elif folder.exists() and (others := sorted(p.name for p in folder.iterdir() if p.name[0] != ".")):
        raise SweepError(
            f"{folder} holds other files ({', '.join(others[:3])}{', ...' if others[3:] else ''}) and no "
            f"{layout.JOURNAL}, so it is not a results folder. Give --out a new or empty folder."
        )


@contextlib.contextmanager
def locked(folder: Path, say: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Make the folder and lock it; raise SweepError if it is in use or holds other files. `say` hears of waits."""
    check_usable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with open(
        folder / layout.LOCK, "r+b", 0, opener=lambda p, flags: open_own(p, flags | os.O_CREAT)
    ) as file:
        fd, released = file.fileno(), threading.Event()
        _acquire(fd, folder, say)
        note = {**this_process(), "user": _user(), "since": time.strftime("%Y-%m-%d %H:%M:%S %Z"), "beat": 0}
        _write_note(fd, note)
        if (holder := _read_note(folder)) and holder != note:  # two machines at the same moment
            raise _in_use(folder, holder)
        beating = threading.Thread(target=_keep_beating, args=(fd, folder, note, released), daemon=True)
        beating.start()
        try:
            remove_drafts(folder)
            yield
        finally:
            released.set()
            beating.join()
            with contextlib.suppress(OSError):
                if _read_note(folder) == note:
                    _write_note(fd, None)


def _acquire(fd: int, folder: Path, say: Callable[[str], None]) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise _in_use(folder, _read_note(folder)) from None
    holder = _read_note(folder)
    if holder is None or is_gone(holder):
        return
    say(f"waiting up to {SILENCE_SECONDS:g} s for a sign of life from {_described(holder)}")
    deadline = time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 4)
        if (now := _read_note(folder)) is None:
            return
        if now != holder:
            raise _in_use(folder, now)


def _keep_beating(fd: int, folder: Path, note: dict[str, Any], released: threading.Event) -> None:
    while not released.wait(_BEAT_SECONDS):
        with contextlib.suppress(OSError):
            holder = _read_note(folder)
            if holder and (holder["host"], holder["pid"]) != (note["host"], note["pid"]):
                return  # taken over while this process was frozen
            note["beat"] += 1
            _write_note(fd, note)


def _write_note(fd: int, note: dict[str, Any] | None) -> None:
    # Always one size, which other machines may remember.
    os.pwrite(fd, json.dumps(note).encode().ljust(512), 0)
    os.fsync(fd)


def _read_note(folder: Path) -> dict[str, Any] | None:
    """Return the note in the lock file. That is opened anew each time: only that makes NFS ask the server."""
    refresh(folder, layout.LOCK)
    try:
        note = json.loads((folder / layout.LOCK).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return note if isinstance(note, dict) and note.keys() >= {*this_process(), "user", "since"} else None


def _described(holder: dict[str, Any]) -> str:
    return printable(
        f"a launch by {holder['user']} (pid {holder['pid']} on {holder['host']}, since {holder['since']})"
    )


def _in_use(folder: Path, holder: dict[str, Any] | None) -> InUse:
    who = _described(holder) if holder else "another launch"
    return InUse(f"{folder} is in use by {who}. Wait for it, stop it, or choose another --out.")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run under an id that has no name
        return str(os.getuid())
