"""The one place that says where a process's logged rows come from, and checks them against the journal."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sweeps.metrics.rows import METRICS_FILE, read_rows, survey
from sweeps.store.blocks import Block, blocks_of
from sweeps.store.files import refresh
from sweeps.store.state import Replica
from sweeps.wording import counted


class RowsMissing(Exception):
    """A file does not hold what its process logged. The message says how it falls short."""


class Log(NamedTuple):
    """What one process is known to have logged."""

    dir: str
    kinds: dict[str, list[str]]  # of the values under each key
    rows: int | None  # None if the journal only tells that there are some


def has_reported(replica: Replica) -> bool:
    """Whether the journal tells what it logged. Of one that is running or lost, only its files do."""
    return replica.returncode is not None


def log_of(folder: Path, replica: Replica) -> Log | None:
    """None if it logged nothing."""
    kinds, rows = replica.logged, replica.rows
    if not has_reported(replica):
        refresh(folder / replica.dir, METRICS_FILE)
        found = survey(folder / replica.dir / METRICS_FILE)
        kinds, rows = found.kinds, found.rows
    return Log(replica.dir, kinds, rows) if kinds else None


def read_blocks(folder: Path, log: Log, deadline: float = 0) -> Iterator[Block]:
    """All of a log's rows, or those that are there and then `RowsMissing`.

    Until `deadline`, by `time.monotonic`, it waits for a file that a network file system shows late.
    """
    name, done, keys, tries = f"{log.dir}/{METRICS_FILE}", 0, set[str](), 0
    while True:
        rows = read_rows(folder / name, log.rows)
        try:
            for block in blocks_of(row for index, row in enumerate(rows, -done) if index >= 0):
                for key, column in block.columns.items():
                    if key in log.kinds and not column.kinds.issubset(log.kinds[key]):
                        raise RowsMissing(f"{name} has other values of '{key}' than were logged")
                done += block.rows
                keys.update(block.columns)
                yield block
        except OSError as error:
            raise RowsMissing(f"{name} cannot be read: {error.strerror}") from None
        if done == log.rows or (log.rows is None and done and _has_every_key(log, keys)):
            return
        exists = refresh(folder, name)
        if tries and (not exists or time.monotonic() >= deadline):
            expected = counted(log.rows, "row") if log.rows else "rows"
            raise RowsMissing(
                f"{name} has only {done:,} of the {expected} that were logged"
                if exists
                else f"{name} is gone"
            )
        time.sleep(min(0.1 * tries, 2))
        tries += 1


def _has_every_key(log: Log, keys: set[str]) -> bool:
    return all(key in keys or kinds == ["null"] for key, kinds in log.kinds.items())
