"""Draws report.html: now and then while a launch runs, and at its end."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from sweeps.bundle import python_command
from sweeps.engine.view import View
from sweeps.store import follower, layout

_SECONDS = float(os.environ.get("SWEEPS_TEST_REPORT_SECONDS", 60))  # at least, between two drawings
_PACE = 50  # drawing takes at most a fiftieth of the time
_MOST_RUNS_TO_WARM_UP = 10_000  # a larger sweep has more use for the libraries' 100 MB than for their second


def _is_drawn() -> bool:
    return "SWEEPS_TEST_NO_REPORT" not in os.environ


async def keep_drawing(folder: Path, has_results: bool) -> None:
    """Draw the report now and then, in a process that yields to the stages. One that `has_results` is due at once."""
    pause = min(_SECONDS, 2) if has_results else _SECONDS
    while _is_drawn() and await asyncio.sleep(pause, True):
        began = time.monotonic()
        with subprocess.Popen(
            python_command(__name__, str(folder)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        ) as drawing:
            try:
                while drawing.poll() is None:
                    await asyncio.sleep(0.5)
            finally:
                drawing.kill()  # a half-finished page must not arrive after the final one
        pause = max(_SECONDS, min(_PACE * (time.monotonic() - began), 30 * _SECONDS))


def main() -> None:
    threading.Thread(target=follower.die_with_launcher, daemon=True).start()
    follower.lower_priority()
    from sweeps.report.page import write_report

    with contextlib.suppress(Exception):  # the final drawing says what is wrong
        write_report(Path(sys.argv[1]))
    os._exit(0)


def warm_up(runs: int) -> None:
    if _is_drawn() and runs <= _MOST_RUNS_TO_WARM_UP:
        from sweeps.report import page

        page.warm_up(runs)


def write_final_report(folder: Path, view: View) -> None:
    """Draw the report, unless it is newer than the journal. If that fails, warn, and delete the old one."""
    report = folder / layout.REPORT
    if not _is_drawn() or (
        report.exists() and report.stat().st_mtime_ns > (folder / layout.JOURNAL).stat().st_mtime_ns
    ):
        return
    gc.unfreeze()
    gc.collect()  # the report of a large sweep needs the memory that its state took
    try:
        from sweeps.report.page import write_report

        write_report(folder)
    except Exception as error:
        report.unlink(missing_ok=True)
        view.warn(f"could not draw {layout.REPORT}; the results are whole. {error!r}")
