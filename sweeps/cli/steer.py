"""`sweeps cancel`, `launch --update` and `status --watch`: requests to a launch that is running."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

from sweeps.cli.display.text import make_console, say

if TYPE_CHECKING:
    from sweeps.engine.options import Options
    from sweeps.engine.view import View
    from sweeps.slurm.submission import Submission
    from sweeps.spec.model import Plan

_ENDING_SECONDS = 120
_FIXED = ("cpus", "gpus", "max_failures", "wait_for_nodes", "freeze", "mirror")  # no update can change these


def cancel(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Cancel just the matching runs.")
    ] = None,
) -> None:
    """End a running launch as Ctrl-C would and wait for that, or cancel some of its runs."""
    from sweeps.slurm.submission import Submission
    from sweeps.store import requests

    console, folder = make_console(), folder.expanduser()
    if only:
        say(console, "\n".join(_cancel_runs(folder, only)))
        return
    submission = Submission.read(folder)
    if submission and (not submission.ending() or any(submission.jobs().values())):
        has_ended = _cancel_submission(submission, console)
    else:
        say(console, "\n".join(requests.ask(folder, {"do": "end"})))
        has_ended = _await_end(folder, _ENDING_SECONDS)
    say(console, "It has ended. Launch again to resume." if has_ended else "It is still writing its results.")


def _cancel_runs(folder: Path, only: list[str]) -> list[str]:
    from sweeps.spec.overrides import parse_pairs

    pairs = parse_pairs("--only", only)

    def while_queued(submission: "Submission") -> list[str]:
        from sweeps.cli.display.terminal_view import TerminalView
        from sweeps.engine.submitted.going_on import cancel_queued

        return cancel_queued(pairs, submission, TerminalView())

    return _ask(folder, {"do": "cancel", "only": pairs}, while_queued)


def _cancel_submission(submission: "Submission", console: Console) -> bool:
    """End a submitted sweep, and tell whether that is done. A head that runs gets to stop its stages in good order."""
    from sweeps.store import requests

    running = [job.id for jobs in submission.jobs().values() for job in jobs if not job.is_waiting]
    submission.end("It was cancelled.", spare=running)
    with contextlib.suppress(requests.NoLaunch):
        say(console, "\n".join(requests.ask(submission.folder, {"do": "end"})))
        return _await_end(submission.folder, _ENDING_SECONDS)
    submission.end("It was cancelled.")
    return True


def _ask(folder: Path, body: dict[str, Any], while_queued: Callable[["Submission"], list[str]]) -> list[str]:
    """Return the running launch's answer to a request, or `while_queued`'s for a sweep that waits for its head."""
    from sweeps.slurm.submission import under_way
    from sweeps.store import lock, requests

    deadline = time.monotonic() + _ENDING_SECONDS
    while True:
        try:
            return requests.ask(folder, body)
        except requests.NoLaunch:
            if not (submission := under_way(folder)):
                raise
        try:
            return while_queued(submission)
        except lock.InUse:  # a head is just starting or ending
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _await_end(folder: Path, seconds: float) -> bool:
    """Wait for the folder's launch to end, and tell whether it has. Until then, the next would be refused."""
    from sweeps.store import lock

    def pid() -> int | None:
        return (lock.holder_of(folder) or {}).get("pid")

    deadline, ending = time.monotonic() + seconds, pid()
    while ending and pid() == ending:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def hand_over(plan: "Plan", options: "Options", view: "View") -> bool:
    """Give the plan to the launch in its folder and show the answer. If there is none, return False after a wait."""
    from sweeps.spec import floats
    from sweeps.store import lock, requests

    folder, given = options.results_folder(plan), vars(options)
    body = {
        "do": "update",
        "spec": plan.document,
        "floats": floats.kept_places(plan.document),
        "project": os.path.realpath(plan.project),
        "options": {name: given[name] for name in ("only", "stale", "rerun")},
        "fixed": {name: given[name] for name in _FIXED if given[name]},
    }

    def while_queued(submission: "Submission") -> list[str]:
        from sweeps.engine.submitted.going_on import update_queued

        return update_queued(plan, options, submission, view)

    try:
        view.say("\n".join(_ask(folder, body, while_queued)))
    except requests.NoLaunch:
        _await_end(folder, lock.SILENCE_SECONDS)  # it may be writing its last files
        return False
    return True


def watch_launch(folder: Path, console: Console) -> None:
    """Show the launch's live view for as long as there is a launch, or one is queued."""
    from rich.live import Live

    from sweeps.cli.display import terminal_view
    from sweeps.engine.control.progress import LiveStatus
    from sweeps.slurm.queue_watch import QueueWatch
    from sweeps.store import requests

    def statuses(pause: float) -> Iterator[LiveStatus]:
        queue = QueueWatch(folder)
        while True:
            try:
                live = LiveStatus(*requests.ask(folder, {"do": "look"}))
            except requests.NoLaunch:
                if not queue.is_under_way():
                    return
                live = LiveStatus({}, 0, None, [], [])
            yield live._replace(notes=live.notes + (queue.lines() if queue.is_under_way() else []))
            time.sleep(pause)

    if console.is_terminal:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            for status in statuses(1):
                live.update(terminal_view.display(status), refresh=True)
        return
    for status in statuses(5):
        rows = map("  ".join, terminal_view.rows_in(status))
        say(console, "\n".join([terminal_view.counts_in(status), *rows, *status.notes]) + "\n")
