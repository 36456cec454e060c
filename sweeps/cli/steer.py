"""`sweeps cancel`, `launch --update` and `status --watch`: requests to a launch that is running."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from typer import Argument, Option

from sweeps.cli.text import make_console, say

if TYPE_CHECKING:
    from sweeps.engine.options import Options
    from sweeps.engine.progress import View
    from sweeps.spec.model import Plan

_FIXED = ("cpus", "gpus", "max_failures", "wait_for_nodes", "freeze")  # options that no update can change


def cancel(
    folder: Annotated[Path, Argument(metavar="DIR", help="A results folder.")],
    only: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Cancel just the matching runs.")
    ] = None,
) -> None:
    """End a running launch as Ctrl-C would, or cancel some of its runs."""
    from sweeps.store import requests

    body: dict[str, Any] = {"do": "end"}
    if only:
        from sweeps.spec.overrides import parse_pairs

        body = {"do": "cancel", "only": parse_pairs("--only", only)}
    say(make_console(), "\n".join(requests.ask(folder.expanduser(), body)))


def hand_over(plan: "Plan", options: "Options", view: "View") -> bool:
    """Give the plan to the launch that runs in its folder. False if there is none."""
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
        deadline = time.monotonic() + lock.SILENCE_SECONDS
        while lock.holder_of(folder) and time.monotonic() < deadline:  # it is writing its last files
            time.sleep(0.1)
        return False
    return True


def watch_launch(folder: Path, console: Console) -> None:
    """Show the launch's live view for as long as there is a launch."""
    from rich.live import Live

    from sweeps.cli import view
    from sweeps.engine.progress import Picture
    from sweeps.store import requests

    def pictures(pause: float) -> Iterator[Picture]:
        with contextlib.suppress(requests.NoLaunch):
            while True:
                yield Picture(*requests.ask(folder, {"do": "look"}))
                time.sleep(pause)

    if console.is_terminal:
        with Live(console=console, transient=True, auto_refresh=False) as live:
            for picture in pictures(1):
                live.update(view.display(picture), refresh=True)
        return
    for picture in pictures(5):
        lines = [view.counts_in(picture), *map("  ".join, view.rows_in(picture)), *picture.notes]
        say(console, "\n".join(lines) + "\n")
