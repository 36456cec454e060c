"""Which files of a results folder can go, and the record of those that went."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sweeps.metrics.output.order import ORDER_FILE
from sweeps.node.mirror import LOGS
from sweeps.node.own_names import ENVIRONMENT_FILE, PARAMS_FILE
from sweeps.status import Status
from sweeps.store import layout
from sweeps.store.journal.state import State
from sweeps.store.safe_files import replacing

LARGE_BYTES = 1_000_000

_RECORDS = {*LOGS, ORDER_FILE, PARAMS_FILE, ENVIRONMENT_FILE}


class Spare(NamedTuple):
    """A file that can be removed."""

    folder: str  # an attempt's or a checkpoint's, from the results folder
    name: str
    size: int
    is_superseded: bool
    result: str | None = None  # for a checkpoint's file: the folder of the result that it belongs to


def spare_files(
    results: Path, state: State, best: Collection[str] | None, holds_metrics: Callable[[str], bool]
) -> Iterator[Spare]:
    """Yield the files of attempts that a newer result replaces and, given the `best` runs' ids, others' large ones."""
    wanted = _consumed_by_last_results(state)
    needed = None if best is None else _needed_jobs(state, best)
    for key, history in state.jobs.items():
        stands = history.last is not None and history.last.status == Status.OK
        current = history.attempts[history.superseded() :]
        in_use = {attempt.checkpoint for attempt in current}
        groups = [(history.attempts[: history.superseded()], 0)] * (stands and key not in wanted)
        groups += [(current, LARGE_BYTES)] * (needed is not None and key not in needed)
        for attempts, least in groups:
            folders = {replica.dir for attempt in attempts for replica in attempt.replicas}
            folders |= {a.checkpoint for a in attempts if least or a.checkpoint not in in_use}
            for folder in sorted(folders):
                last = history.attempts[-1]
                result = last.replicas[0].dir if stands and folder == last.checkpoint else None
                for name, size in _plain_files(results, folder):
                    if size >= least and name not in _RECORDS and not holds_metrics(name):
                        yield Spare(folder, name, size, not least, result)


def _consumed_by_last_results(state: State) -> set[str]:
    """Return the jobs with an older attempt that some job's newest ok result was made from."""
    results = (
        next((attempt for attempt in history.attempts[::-1] if attempt.status == Status.OK), None)
        for history in state.jobs.values()
    )
    return {
        key
        for result in filter(None, results)
        for key, number in result.consumed.items()
        if key in state.jobs and number != state.jobs[key].attempts[-1].number
    }


def _needed_jobs(state: State, best: Collection[str]) -> set[str]:
    """Return the jobs of the best runs, of references, and of unfinished runs, which may yet read their files."""
    references = {run.reference for run in state.grid}
    runs = [run for run in state.grid if run.id in best or run.id in references]
    runs += state.former.values()  # they were not ranked, and may be the best of all
    runs += (run for run in state.grid if not all(state.is_settled(run.key(stage)) for stage in run.stages))
    return {run.key(stage) for run in runs for stage in run.stages}


def _plain_files(results: Path, folder: str) -> Iterator[tuple[str, int]]:
    """Yield a folder's files with their sizes: none that is a link or lies behind one, or outside the runs' folders."""
    path = os.path.join(os.path.realpath(results), folder)
    if os.path.realpath(path) != path or not folder.startswith(("runs/", "shared/")):
        return
    for inner, _, names in os.walk(path):
        for file in (os.path.join(inner, name) for name in names if name[0] != "."):
            if not os.path.islink(file) and os.path.isfile(file):
                yield os.path.relpath(file, path), os.path.getsize(file)


def link_targets(results: Path, state: State) -> set[str]:
    """Return where links in current results lead outside their own folder: a rerun may link to an older attempt."""
    attempts = [a for history in state.jobs.values() for a in history.attempts[history.superseded() :]]
    folders = {a.checkpoint for a in attempts} | {replica.dir for a in attempts for replica in a.replicas}
    paths = (f"{inner}/{n}" for f in folders for inner, a, b in os.walk(results / f) for n in a + b)
    links = {path: os.path.realpath(path) for path in paths if os.path.islink(path)}
    # `last.ckpt -> epoch9.ckpt` beside it protects nothing.
    return {
        to for path, to in links.items() if not to.startswith(os.path.realpath(os.path.dirname(path)) + "/")
    }


def remove(results: Path, files: list[Spare]) -> None:
    """Remove the files, first recording those that are not superseded in cleaned.json. Hold the folder's lock."""
    record = removed_from(results)
    for file in (file for file in files if not file.is_superseded):
        # A later stage is told of what its earlier ones have lost, and finds that under their own folders.
        for folder in filter(None, (file.folder, file.result)):
            name = os.path.relpath(f"{file.folder}/{file.name}", folder)
            record[folder] = sorted({*record.get(folder, ()), name})
    if record:
        with replacing(results / layout.CLEANED) as draft:
            draft.write_text(json.dumps(record, indent=1) + "\n")
    for file in files:
        (results / file.folder / file.name).unlink(missing_ok=True)


def removed_from(results: Path) -> dict[str, list[str]]:
    """Return the files that `sweeps clean` took from current results, by folder; empty if the record is unreadable."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((results / layout.CLEANED).read_bytes()))
    return {}
