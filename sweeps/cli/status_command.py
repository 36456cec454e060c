"""`sweeps status`."""

from pathlib import Path
from typing import Annotated

import typer

from sweeps.cli.display.results_table import print_results
from sweeps.cli.display.text import make_console, say, short_path
from sweeps.wording import counted

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]


def status(
    folder: Folder,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show the running stages until the launch ends.")
    ] = False,
) -> None:
    """Show how far a sweep is, and what has failed. Works while it runs."""
    from sweeps.schedule.time_limits import CUT_OFF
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
        queue, state = QueueWatch(Path(short_path(snapshot.folder)).expanduser()), snapshot.state
        cut_off = sum(state.outcome(key)[0] in CUT_OFF for key in state.jobs.keys() - state.given_up)
        if cut_off and queue.is_under_way():
            say(console, f"{counted(cut_off, 'stage')} shown as lost or cancelled will go on in another job.")
        say(console, "\n".join(queue.lines()))
    elif not snapshot.header["finished_utc"]:
        holder = snapshot.state.launches[-1]["holder"]
        alive = f"The launch is under way: pid {holder['pid']} on {holder['host']}."
        dead = "The launcher died before it finished. Launch again to resume."
        say(console, dead if is_gone(holder) else alive)
