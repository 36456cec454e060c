"""`sweeps clean`."""

import contextlib
import fnmatch
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sweeps.cli.display.text import make_console, say
from sweeps.cli.status_command import Folder
from sweeps.errors import SweepError
from sweeps.wording import and_more, counted

if TYPE_CHECKING:
    from sweeps.store.cleaning import Spare
    from sweeps.store.journal.state import State


def clean(
    folder: Folder,
    keep_best: Annotated[
        int | None, Option(metavar="N", min=0, help="Also the large files of all but the N best points.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete. Without this, only say what would go.")] = False,
) -> None:
    """Free the space that superseded attempts take. Logs, metrics, kept code and the journal stay."""
    from rich.filesize import decimal

    from sweeps.slurm.submission import refuse_if_under_way
    from sweeps.store import cleaning, lock
    from sweeps.store.snapshot import Snapshot

    console, folder = make_console(), Snapshot(folder).folder
    if yes:
        refuse_if_under_way(folder)
    with lock.locked(folder) if yes else contextlib.nullcontext():
        best: set[str] | None = None if keep_best is None else set()
        if keep_best:
            from sweeps.report.best_points import best_points

            metric, mode, points = best_points(folder, keep_best)
            best, names = {run for runs in points.values() for run in runs}, list(points)
            heading = f"keeping the {counted(len(names), 'point')} with the {'highest' if mode == 'max' else 'lowest'}"
            say(console, f"{heading} {metric}: {'; '.join(names[:5])}{and_more(len(names) - 5)}")
        files = _spare(folder, Snapshot(folder).state, best)
        kinds = {True: "of superseded attempts", False: "of over 1 MB, of the other points"}
        for is_superseded, what in kinds.items():
            if group := [file for file in files if file.is_superseded == is_superseded]:
                largest = max(group, key=lambda file: file.size)
                size = decimal(sum(file.size for file in group))
                example = f"{largest.folder}/{largest.name}"
                say(console, f"{counted(len(group), 'file')} {what}: {size}, such as {example}")
        total = decimal(sum(file.size for file in files))
        if not files or not yes:
            offer = f"That would free {total}. Add --yes to delete them."
            say(console, offer if files else "Nothing to free.")
            return
        try:
            cleaning.remove(folder, files)
        except OSError as error:
            raise SweepError(f"cannot remove {error.filename}: {error.strerror}.") from None
        say(console, f"Freed {total}.")


def _spare(folder: Path, state: "State", best: set[str] | None) -> list["Spare"]:
    from sweeps.metrics.files.logger_files import may_hold_metrics
    from sweeps.metrics.sources import Sources
    from sweeps.store import cleaning

    stages = (keys for launch in state.launches for keys in launch["spec"]["stages"].values())
    globs = {glob for keys in stages for glob in Sources.of(keys).to_collect()}

    def holds_metrics(name: str) -> bool:
        return may_hold_metrics(os.path.basename(name)) or any(
            fnmatch.fnmatchcase(name, glob) for glob in globs
        )

    linked = cleaning.link_targets(folder, state)
    files = cleaning.spare_files(folder, state, best, holds_metrics)
    paths = ((file, Path(os.path.realpath(folder), file.folder, file.name)) for file in files)
    return [file for file, path in paths if linked.isdisjoint(map(str, (path, *path.parents)))]
