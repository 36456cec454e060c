"""Keeps a stock Ray quiet. By itself it listens on the outer address and contacts cloud metadata addresses."""

import ctypes
import fcntl
import os
import secrets
import site
import socket
import struct
import sys
from pathlib import Path

_CLONE_NEWNET, _CLONE_NEWUSER = 0x40000000, 0x10000000
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def isolate():
    """Move this thread, and all that it starts, into a network with only loopback. False where not allowed."""
    if sys.platform != "linux":
        return False
    unshare, uid, gid = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(_CLONE_NEWNET) != 0:
        # Some systems grant the namespace but not its use, and there is no way back: try in a child first.
        if (pid := os.fork()) == 0:
            try:
                _isolate_unprivileged(unshare, uid, gid)
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(pid, 0)[1] != 0:
            return False
        try:
            _isolate_unprivileged(unshare, uid, gid)
        except OSError:  # a process with threads may not
            return False
    _raise_loopback()
    return True


def _isolate_unprivileged(unshare, uid, gid):
    if unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
        raise OSError
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        Path("/proc/self", name).write_text(text)
    _raise_loopback()


def _raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))


def quiet_variables(home):
    """For any process that starts Ray. `home` becomes its private home."""
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
