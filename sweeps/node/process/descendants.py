"""Finding and ending every process that a stage has started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable

# The tests set the variable to exercise, on Linux, what runs on macOS.
LINUX = sys.platform == "linux" and "SWEEPS_TEST_PORTABLE" not in os.environ
LIBC = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Become the parent of descendants whose own parent ends, so that no session or double fork hides them."""
    if LINUX:
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if LINUX:
        LIBC.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def _stat(pid: int | str) -> list[str] | None:
    """Return the fields of /proc/PID/stat from the state on; None for a process that is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split() or None
    except OSError:
        return None


def _ps(*options: str) -> str:
    return subprocess.run(["ps", *options], capture_output=True, text=True, check=False).stdout


def birth_of(pid: int) -> str | None:
    """Return a mark that tells a live process from a later one with the same pid; None if there is none."""
    if sys.platform != "linux":
        return _ps("-o", "lstart=", "-p", str(pid)).strip() or None
    fields = _stat(pid)
    return fields[19] if fields and fields[0] != "Z" else None


def _table() -> list[tuple[int, int, int]]:
    """Return the pid, parent and process group of everything that is alive."""
    if LINUX:
        stats = ((int(name), _stat(name)) for name in os.listdir("/proc") if name.isdigit())
        # A zombie leader may still have threads, which hold its memory and its GPU.
        return [(pid, int(f[1]), int(f[2])) for pid, f in stats if f and (f[0] != "Z" or int(f[17]) > 1)]
    with subprocess.Popen(["ps", "-axo", "pid=,ppid=,pgid=,stat="], stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split() for line in ps.communicate()[0].splitlines()]
    return [(int(r[0]), int(r[1]), int(r[2])) for r in rows if r[3][0] != "Z" and int(r[0]) != ps.pid]


def descendants(root: int | None, *, group: int | None = None, spare: set[int] | None = None) -> set[int]:
    """Return the live pids below `root` or in `group`, with their descendants, but for `spare` and all below those."""
    table = _table()
    children: dict[int, list[int]] = {}
    for pid, parent, _ in table:
        children.setdefault(parent, []).append(pid)
    found: set[int] = set()
    pending = [pid for pid, parent, pgid in table if parent == root or pgid == group]
    while pending:
        pid = pending.pop()
        if pid not in found and pid not in (spare or ()):
            found.add(pid)
            pending += children.get(pid, [])
    return found


def send(pids: set[int], signum: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signum)


def kill_all(find: Callable[[], set[int]], patience: float = 60) -> bool:
    """Send SIGKILL until `find` finds nothing. False if something outlasts it, as one stuck in a driver can."""
    deadline = time.monotonic() + patience
    while pids := find():
        if time.monotonic() > deadline:
            return False
        send(pids, signal.SIGKILL)
        time.sleep(0.005)
    return True


def reap() -> bool:
    """Collect the children that have ended. True if any child remains."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def oom_kills() -> str | None:
    """Return the machine's count of kills for want of memory as a raw line, `oom_kill N`; None where unknown."""
    with contextlib.suppress(OSError), open("/proc/vmstat") as file:
        return next((line for line in file if line.startswith("oom_kill ")), None)
    return None
