"""`sweeps status`."""

from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.display.results_table import print_results
from sweeps.cli.display.text import make_console, say, short_path

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]


def status(
    folder: Folder,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show the running stages until the launch ends.")
    ] = False,
) -> None:
    """Show how far a sweep is, and what has failed. Works while it runs."""
    from sweeps.slurm.queue_watch import QueueWatch
    from sweeps.slurm.submission import Submission
    from sweeps.store.lock import is_gone
    from sweeps.store.snapshot import Snapshot

    console = make_console()
    if watch:
        from sweeps.cli.steer import watch_launch

        watch_launch(folder.expanduser(), console)
    snapshot = Snapshot(folder)
    print_results(console, snapshot)
    launch = snapshot.state.launches[-1] if Submission.read(snapshot.folder) else None
    if launch and "slurm" in launch["provenance"]:
        say(console, "\n".join(QueueWatch(Path(short_path(snapshot.folder)).expanduser()).lines()))
    elif not snapshot.header["finished_utc"]:
        holder = snapshot.state.launches[-1]["holder"]
        alive = f"The launch is under way: pid {holder['pid']} on {holder['host']}."
        dead = "The launcher died before it finished. Launch again to resume."
        say(console, dead if is_gone(holder) else alive)
