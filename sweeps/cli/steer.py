"""`sweeps cancel`, `launch --update` and `status --watch`: requests to a launch that is running."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

from sweeps.cli.display.text import make_console, say

if TYPE_CHECKING:
    from sweeps.engine.options import Options
    from sweeps.engine.view import View
    from sweeps.spec.model import Plan

_ENDING_SECONDS = 120
_FIXED = ("cpus", "gpus", "max_failures", "wait_for_nodes", "freeze")  # options that no update can change


def cancel(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Cancel just the matching runs.")
    ] = None,
) -> None:
    """End a running launch as Ctrl-C would and wait for that, or cancel some of its runs."""
    from sweeps.store import requests

    body: dict[str, Any] = {"do": "end"}
    if only:
        from sweeps.spec.overrides import parse_pairs

        body = {"do": "cancel", "only": parse_pairs("--only", only)}
    console, folder = make_console(), folder.expanduser()
    say(console, "\n".join(requests.ask(folder, body)))
    if not only:
        ended = "It has ended. Launch again to resume."
        say(console, ended if _await_end(folder, _ENDING_SECONDS) else "It is still writing its results.")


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
    try:
        view.say("\n".join(requests.ask(folder, body)))
    except requests.NoLaunch:
        _await_end(folder, lock.SILENCE_SECONDS)  # it may be writing its last files
        return False
    return True


def watch_launch(folder: Path, console: Console) -> None:
    """Show the launch's live view for as long as there is a launch."""
    from rich.live import Live

    from sweeps.cli.display import terminal_view
    from sweeps.engine.control.progress import LiveStatus
    from sweeps.store import requests

    def statuses(pause: float) -> Iterator[LiveStatus]:
        with contextlib.suppress(requests.NoLaunch):
            while True:
                yield LiveStatus(*requests.ask(folder, {"do": "look"}))
                time.sleep(pause)

    if console.is_terminal:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            for status in statuses(1):
                live.update(terminal_view.display(status), refresh=True)
        return
    for status in statuses(5):
        rows = map("  ".join, terminal_view.rows_in(status))
        say(console, "\n".join([terminal_view.counts_in(status), *rows, *status.notes]) + "\n")
