"""The one place that says where a process's rows come from, and checks them against the journal.

A node leaves them in the attempt's metrics file. What the launcher reads later, for `read` or for a changed `parse`,
goes into files beside it, and the replica's `reading` then lists all its logs.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.metrics import rows
from sweeps.metrics.clock import Clock
from sweeps.metrics.counting import what_counts
from sweeps.metrics.files.file_reader import Reader
from sweeps.metrics.files.logger_files import keep_as_they_are
from sweeps.metrics.gaps import with_lost_values
from sweeps.metrics.output.parsing import Parser
from sweeps.metrics.own_files import HIDDEN, own_file
from sweeps.metrics.rows import METRICS_FILE, Row, Survey, read_rows, rows_so_far
from sweeps.metrics.sources import Sources
from sweeps.redaction import known
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, Replica, State
from sweeps.store.rows.blocks import Block, blocks_of
from sweeps.store.safe_files import refresh
from sweeps.wording import counted

PARSED, READ = ".parsed.", ".read."  # how the names of those files begin
PATIENCE_SECONDS = 65.0  # NFS remembers a file's attributes for up to a minute

_ORIGINS = ("", rows.COPIED, rows.PARSED)


class RowsMissing(Exception):
    """A file does not hold what its process logged. The message says how it falls short."""


class Log(NamedTuple):
    """Rows that one process is known to have given: the first so many of a file."""

    dir: str
    file: str
    kinds: dict[str, list[str]]  # of the values under each key
    rows: int | None  # None if the journal only tells that there are some
    held: list[Block] | None = None  # in place of a file, for a process that has not reported

    @property
    def name(self) -> str:
        return f"{self.dir}/{self.file}"


def has_reported(replica: Replica) -> bool:
    """Tell whether the journal says what a process logged. Of one that is running or lost, only its files do."""
    return replica.returncode is not None


def recorded_logs(replica: Replica) -> list[Log]:
    if replica.reading and "logs" in replica.reading:
        return [Log(replica.dir, *log) for log in replica.reading["logs"]]
    return [Log(replica.dir, METRICS_FILE, replica.logged, replica.rows)] if replica.logged else []


def stage_keys(state: State, key: str, launch: int = 0) -> dict[str, Any]:
    """Return a job's stage keys as launch number `launch` had them (from 1; 0 is the latest); empty if absent."""
    return dict(state.launches[launch - 1]["spec"].get("stages", {}).get(key.partition("/")[2]) or {})


def chain_of(state: State, key: str) -> list[Attempt]:
    """Return the attempts behind a job's present result, oldest first: the last, and those that it resumed from."""
    history = state.jobs.get(key)
    return history.attempts[history.superseded() :] if history else []


def reader_for(folder: Path, chain: Sequence[Attempt], rank: int, globs: list[str], is_whole: bool) -> Reader:
    dirs = [f"{folder}/{attempt.replicas[rank].dir}" for attempt in chain if rank < len(attempt.replicas)]
    return Reader(dirs, None if rank else f"{folder}/{chain[-1].checkpoint}", globs, is_whole)


def logs_of(folder: Path, state: State, key: str, attempt: Attempt, rank: int) -> list[Log]:
    """Return one process's logs. A chain's last attempt has the rows of `read` for all, as they may share files."""
    replica, attempts = attempt.replicas[rank], state.jobs[key].attempts
    if has_reported(replica):
        is_continued = replica.reading and any(
            earlier is attempt and later.resumed and later.checkpoint == attempt.checkpoint
            for earlier, later in itertools.pairwise(attempts)
        )
        return [log for log in recorded_logs(replica) if not (is_continued and log.file.startswith(READ))]
    _refresh(folder, replica.dir, METRICS_FILE)
    sources, chain = Sources.of(stage_keys(state, key)), chain_of(state, key)
    if not any(attempt is other for other in chain):
        sources = Sources()
    so_far = unreported_rows(folder, replica, sources)
    if sources.read and attempt is chain[-1]:
        so_far = itertools.chain(so_far, reader_for(folder, chain, rank, sources.read, False).rows())
    found = Survey()
    blocks = list(blocks_of(map(found.add, map(known().hide, so_far))))
    return [Log(replica.dir, "", found.kinds, found.rows, blocks)] if blocks else []


def _refresh(folder: Path, attempt: str, name: str) -> bool:
    return refresh(folder, f"{attempt}/{HIDDEN}{name}") or refresh(folder, f"{attempt}/{name}")


def unreported_rows(
    folder: Path, replica: Replica, sources: Sources, origins: Container[str] = _ORIGINS
) -> Iterator[Row]:
    """Yield what a process that is running or lost has logged, and what `parse` finds in its output so far."""
    with contextlib.suppress(OSError):
        yield from rows_so_far(folder / replica.dir, origins)
        if sources.parse and rows.PARSED in origins:
            yield from Parser(f"{folder}/{replica.dir}", sources.parse).read()


def job_rows(folder: Path, state: State, key: str) -> Iterator[Row]:
    """Yield those of rank 0's rows that count for a job's present result."""
    return chain_rows(folder, chain_of(state, key), Sources.of(stage_keys(state, key)))


def chain_rows(
    folder: Path, chain: Sequence[Attempt], sources: Sources, deadline: float = 0, with_read: bool = True
) -> Iterator[Row]:
    """Yield those of rank 0's rows that count. Raises RowsMissing."""
    found = (row for _, row, counts in judged_rows(folder, chain, sources, 0, deadline, with_read) if counts)
    return with_lost_values(found) if chain and chain[-1].status == Status.OK else found


def clock_of(chain: Sequence[Attempt], rank: int = 0) -> Clock:
    return Clock([(each.started, each.seconds) for each in (attempt.replicas[rank] for attempt in chain)])


def judged_rows(
    folder: Path,
    chain: Sequence[Attempt],
    sources: Sources,
    rank: int = 0,
    deadline: float = 0,
    with_read: bool = True,
) -> Iterator[tuple[Attempt, Row, bool]]:
    """Yield a chain's rows with their times, each with its attempt and whether it counts. Raises RowsMissing.

    An earlier attempt whose folder was removed is passed over.
    """

    def rows_of(replica: Replica, origin: str | None) -> Iterator[Row]:
        if not has_reported(replica):
            yield from unreported_rows(folder, replica, sources, _ORIGINS if origin is None else [origin])
        for log in (log for log in recorded_logs(replica) if not log.file.startswith(READ)):
            found, path = log_rows(folder, log, deadline), own_file(folder / log.dir, log.file)
            marks = itertools.repeat(rows.PARSED) if log.file.startswith(PARSED) else rows.origins(path)
            yield from found if origin is None else (row for row in found if next(marks, "") == origin)

    chain = [attempt for attempt in chain if rank < len(attempt.replicas)]
    clock = clock_of(chain, rank)
    places = [i for i, a in enumerate(chain) if a is chain[-1] or refresh(folder, a.replicas[rank].dir)]
    # Each origin has its own order, and may have its own steps.
    by_origin = [
        what_counts([functools.partial(rows_of, chain[place].replicas[rank], origin) for place in places])
        for origin in (_ORIGINS if len(places) > 1 else [None])
    ]
    for place, *parts in zip(places, *by_origin, strict=True):
        yield from (
            (chain[place], clock.timed(row, place), counts) for row, counts in itertools.chain(*parts)
        )
    if not (chain and with_read):
        return
    read: Iterable[Row] = ()
    if has_reported(last := chain[-1].replicas[rank]):
        logs = (log for log in recorded_logs(last) if log.file.startswith(READ))
        read = (row for log in logs for row in log_rows(folder, log, deadline))
    elif sources.read:
        read = reader_for(folder, chain, rank, sources.read, False).rows()
    yield from ((chain[-1], clock.timed(row), True) for row in read)


def keep_shared_files(folder: Path, state: State, key: str) -> None:
    """Before a resumed attempt starts, keep what `read` finds in the checkpoint folder with the attempt before."""
    chain, globs = chain_of(state, key), Sources.of(stage_keys(state, key)).read
    if globs and len(chain) > 1 and (before := folder / chain[-2].replicas[0].dir).is_dir():
        with contextlib.suppress(OSError):  # the attempt itself reports a disk that is full
            keep_as_they_are(f"{folder}/{chain[-1].checkpoint}", str(before), globs)


def read_blocks(folder: Path, log: Log, deadline: float = 0) -> Iterator[Block]:
    """Yield a log's rows by column. It waits and raises as `log_rows` does."""
    missing: list[RowsMissing] = []

    def whole_rows() -> Iterable[Row]:
        try:
            yield from log_rows(folder, log, deadline)
        except RowsMissing as error:
            missing.append(error)

    for block in blocks_of(whole_rows()) if log.held is None else log.held:
        for key, column in block.columns.items():
            if key in log.kinds and not column.kinds.issubset(log.kinds[key]):
                raise RowsMissing(f"{log.name} has other values of '{key}' than were logged")
        yield block
    if missing:
        raise missing[0]


def log_rows(folder: Path, log: Log, deadline: float = 0) -> Iterator[Row]:
    """Yield all of a log's rows, or those that are there and then `RowsMissing`.

    Until `deadline`, by `time.monotonic`, it waits for a file that a network file system shows late.
    """
    done, keys, tries = 0, set[str](), 0
    while True:
        try:
            found = read_rows(own_file(folder / log.dir, log.file), log.rows)
            for row in itertools.islice(found, done, None):
                done += 1
                if log.rows is None:
                    keys.update(row)
                yield row
        except OSError as error:
            raise RowsMissing(f"{log.name} cannot be read: {error.strerror}") from None
        if done == log.rows or (log.rows is None and done and keys >= log.kinds.keys()):
            return
        exists = _refresh(folder, log.dir, log.file)
        if tries and (not exists or time.monotonic() >= deadline):
            expected = counted(log.rows, "row") if log.rows else "rows"
            raise RowsMissing(
                f"{log.name} has only {done:,} of the {expected} that were logged"
                if exists
                else f"{log.name} is gone"
            )
        time.sleep(min(0.1 * tries, 2))
        tries += 1
