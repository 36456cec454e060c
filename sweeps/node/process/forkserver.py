"""A warm interpreter on a node. Each Ray worker that connects gets a fork of it as its supervisor.

So the libraries are imported once a node, however many workers Ray starts and ends.
"""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback

from sweeps.bundle import python_command
from sweeps.node.attempt import DEFAULT_PRELOAD
from sweeps.node.process import descendants, forked
from sweeps.node.process.supervisor import LIFELINE, Supervisor


def main() -> None:
    """Serve forks for the `Host` that started this. `refused` has the modules that spoil forks, with the reasons."""
    scratch, listener_fd, niceness, python, project, modules, refused = settings = json.loads(sys.argv[1])
    os.nice(max(0, niceness - os.nice(0)))
    listener = socket.socket(fileno=listener_fd)
    listener.set_inheritable(False)
    # A launcher started in the background, or with nohup, passes on ignored signals.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    descendants.adopt_orphans()
    __import__("sweeps.stage")  # so that no fork has to
    environment = dict(os.environ)
    try:
        errors = forked.preload(forked.libraries_among(modules, project), refused) | refused
    except forked.Unforkable as fault:  # only a new interpreter is rid of it
        refused.update([fault.args])
        listener.set_inheritable(True)
        os.execve(sys.executable, python_command(__name__, json.dumps(settings)), environment)
    if tuple(modules) == DEFAULT_PRELOAD:
        errors = {}  # nobody asked for these, so a node may well lack them
    supervisors: set[int] = set()
    while LIFELINE not in (ready := select.select([listener.fileno(), LIFELINE], [], [], 0.2)[0]):
        if ready:
            supervisors.add(_fork_supervisor(listener, scratch, python, errors))
        _bury(supervisors)
    while supervisors:  # each gives its stage the grace
        time.sleep(0.01)
        _bury(supervisors)
    descendants.kill_all(lambda: descendants.descendants(os.getpid()))
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _fork_supervisor(
    listener: socket.socket, scratch: str, python: str | None, errors: dict[str, str]
) -> int:
    with listener.accept()[0] as connection:
        if pid := os.fork():
            return pid
        try:
            listener.close()
            Supervisor(connection, scratch, python, errors).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def _bury(supervisors: set[int]) -> None:
    """Reap the supervisors that have ended, and kill the processes that a killed one has left to us."""
    ended = {pid for pid in supervisors if os.waitpid(pid, os.WNOHANG)[0]}
    if ended:
        supervisors -= ended
        orphans = descendants.descendants(os.getpid(), spare=supervisors)
        descendants.kill_all(lambda: descendants.descendants(os.getpid(), spare=supervisors))
        for pid in orphans:
            try:
                os.waitpid(pid, os.WNOHANG)
            except ChildProcessError:
                continue
