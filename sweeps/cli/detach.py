"""`--detach`: the launch goes on in a process of its own, once it has got under way."""

import os
import select
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from sweeps.cli.display.terminal_view import TerminalView
from sweeps.cli.display.text import short_path
from sweeps.engine.launch import launch
from sweeps.engine.options import Options
from sweeps.spec.model import Plan
from sweeps.store import layout
from sweeps.store.safe_files import open_own


def launch_detached(plan: Plan, options: Options, finish: Callable[[Callable[[], int]], None]) -> int:
    """Fork the launch, show its output until its first stages start, and return 0; or its status, if it ends before.

    In the new process, `finish` gets the work, reports its errors and exits. Call this before any thread starts.
    """
    folder, (ready, tell_ready) = options.results_folder(plan), os.pipe()
    with tempfile.TemporaryFile("a+b", buffering=0) as early:

        def move_output() -> None:
            with open(folder / layout.OUTPUT, "ab", buffering=0, opener=open_own) as log:
                log.write(os.pread(early.fileno(), early.tell(), 0))
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
            os.write(tell_ready, b".")  # this process has the other end too, so it succeeds whoever has gone

        if not (pid := os.fork()):
            os.setsid()
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            nothing = os.open(os.devnull, os.O_RDONLY)
            for stream, source in enumerate((nothing, early.fileno(), early.fileno())):
                os.dup2(source, stream)
            finish(lambda: launch(plan, options, TerminalView(), move_output))
        os.close(tell_ready)
        signal.signal(signal.SIGINT, lambda signum, _: os.kill(pid, signum))
        shown, has_word = 0, False
        while not has_word:
            has_word = bool(select.select([ready], [], [], 0.1)[0])
            shown += sys.stdout.buffer.write(os.pread(early.fileno(), 1 << 24, shown))
            sys.stdout.flush()
    if not os.read(ready, 1):
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return status if status >= 0 else 128 - status
    print(
        f"The sweep goes on by itself, as pid {pid}. Its output is in {short_path(folder / layout.OUTPUT)}."
    )
    print(how_to_watch(folder))
    return 0


def how_to_watch(folder: Path) -> str:
    where = shlex.quote(short_path(folder))
    return (
        f"  to watch it: sweeps status {where} --watch\n"
        f"  in a page:   sweeps ui {where}\n"
        f"  to end it:   sweeps cancel {where}"
    )
