"""One launch at a time in a results folder. The kernel drops the lock when its holder dies."""

import contextlib
import errno
import fcntl
import getpass
import json
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.node.tree import birth_of
from sweeps.store import journal, layout


def this_process() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "birth": birth_of(os.getpid())}


def is_gone(holder: dict[str, Any]) -> bool:
    """Whether that process is known to have ended. Of one on another machine nothing is known."""
    return bool(holder["host"] == socket.gethostname() and birth_of(holder["pid"]) != holder["birth"])


def check_usable(folder: Path) -> None:
    if (folder / layout.JOURNAL).exists():
        journal.check_format(folder)
    elif folder.exists() and not folder.is_dir():
        raise SweepError(f"{folder} is a file. Give --out a new or empty folder.")
    elif folder.exists() and (others := sorted(p.name for p in folder.iterdir() if p.name[0] != ".")):
        raise SweepError(
            f"{folder} holds other files ({', '.join(others[:3])}{', ...' if others[3:] else ''}) and no "
            f"{layout.JOURNAL}, so it is not a results folder. Give --out a new or empty folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    check_usable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    fd = os.open(folder / layout.LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _acquire(fd, folder)
        note = {**this_process(), "user": _user(), "since": time.strftime("%Y-%m-%d %H:%M:%S %Z")}
        os.pwrite(fd, json.dumps(note).encode().ljust(512), 0)
        os.fsync(fd)  # other machines read it
        try:
            yield
        finally:
            os.ftruncate(fd, 0)
    finally:
        os.close(fd)


def _acquire(fd: int, folder: Path) -> None:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return
    except OSError as error:
        can_lock = error.errno in (errno.EAGAIN, errno.EACCES)
    try:
        holder = json.loads(os.pread(fd, 4096, 0))
    except ValueError:
        holder = None
    # On a file system without locks, the holder's note is all there is to go by.
    if not can_lock and (holder is None or is_gone(holder)):
        return
    who = "another launch"
    if holder:
        who = (
            f"a launch by {holder['user']} (pid {holder['pid']} on {holder['host']}, since {holder['since']})"
        )
    advice = "" if can_lock else f" If it has ended, remove {folder / layout.LOCK}."
    raise SweepError(f"{folder} is in use by {who}. Wait for it, stop it, or choose another --out.{advice}")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run under an id that has no name
        return str(os.getuid())
