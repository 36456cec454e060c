"""The rows of a stage that is running, as they come."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from sweeps.metrics import counting
from sweeps.metrics.files.file_reader import Growing
from sweeps.metrics.output.order import LOGS, ORDER_FILE
from sweeps.metrics.output.parsing import Parser
from sweeps.metrics.output.screen import LONGEST_LINE
from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.rows import COPIED, METRICS_FILE, PARSED, Row, json_row
from sweeps.metrics.sources import IN_CHECKPOINT, Sources
from sweeps.store.journal.state import State
from sweeps.store.rows.logged import RowsMissing, chain_of, chain_rows, clock_of, reader_for, stage_keys
from sweeps.store.safe_files import refresh

_MOST_AT_ONCE = 50_000  # rows of one source
_MOST_WATCHED = 5000  # of a resumed attempt's first rows


class Tail:
    """Follows rank 0 of a job's last attempt. Only making it looks at `state`, so `read` can be in a thread.

    Once a resumed attempt shows which steps it does again, `read` gives all rows from the start, and sets `began_anew`.
    """

    def __init__(self, folder: Path, state: State, key: str) -> None:
        *earlier, attempt = chain_of(state, key)
        self._dir, sources = folder / attempt.replicas[0].dir, Sources.of(stage_keys(state, key))
        names = (METRICS_FILE, *((ORDER_FILE, *LOGS.values()) if sources.parse else ()))
        self._folder, own = folder, attempt.replicas[0].dir
        self._followed = [f"{own}/{prefix}{name}" for name in names for prefix in (HIDDEN, "")]
        self._offsets = {HIDDEN + METRICS_FILE: 0, METRICS_FILE: 0}
        self._parser = Parser(str(self._dir), sources.parse) if sources.parse else None
        self._parsed: Iterator[Row] = iter(())
        checkpoint = f"{folder}/{attempt.checkpoint}"
        self._files = Growing(str(self._dir), checkpoint, sources.read) if sources.read else None
        shares_files = any(each.startswith(IN_CHECKPOINT) for each in sources.read or ())
        self._restarts = len(earlier) if shares_files else 0
        self._clock, self._place = clock_of([*earlier, attempt]), len(earlier)
        self._own: list[Row] | None = [] if earlier else None  # while they may yet replace earlier rows
        self._starts: object = None
        self._pending: Iterator[Row] = iter(())
        self.began_anew = False

        def before() -> Iterator[Row]:
            with contextlib.suppress(RowsMissing):
                yield from chain_rows(folder, earlier, sources, with_read=False)
            if sources.read:
                reader = reader_for(folder, [*earlier, attempt], 0, sources.read, False)
                yield from map(self._clock.timed, reader.rows(slice(-1)))

        self._before = before

    def read(self) -> list[Row]:
        """Return new rows, up to a limit; from the first again if it sets `began_anew`. Unreadable files wait."""
        rows, self.began_anew = list(itertools.islice(self._pending, _MOST_AT_ONCE)), False
        if len(rows) == _MOST_AT_ONCE:
            return rows
        new = [self._clock.timed(row, self._place) for row in self._new_rows()]
        if (own := self._own) is None or (not new and self._starts is not None):
            return rows + new
        own += new
        self._own = own if len(own) < _MOST_WATCHED else None
        starts = {series: (s.first, s.second, s.rises_from) for series, s in counting.spans_in(own).items()}
        if starts == self._starts:
            return rows + new
        self._starts, self.began_anew, so_far = starts, True, functools.partial(iter, own[:])
        parts = (self._restarts and counting.split_at_restarts(so_far, self._restarts)) or [so_far]
        self._pending = counting.counted(itertools.chain(*counting.what_counts([self._before, *parts])))
        return list(itertools.islice(self._pending, _MOST_AT_ONCE))

    def _new_rows(self) -> Iterator[Row]:
        with contextlib.suppress(OSError):
            for name in self._followed:
                refresh(self._folder, name)
            yield from self._logged()
            yield from self._parse()
            yield from self._files.read() if self._files else ()

    def _logged(self) -> Iterator[Row]:
        names = os.listdir(self._dir)  # first: NFS would remember that a name was absent
        for name in (name for name in self._offsets if name in names):
            # The node appends these to our file at the end, and they have been seen where they came from.
            added = (COPIED.encode(), PARSED.encode()) if name != METRICS_FILE else ()
            with open(self._dir / name, "rb") as file:
                file.seek(self._offsets[name])
                for _ in range(_MOST_AT_ONCE):
                    line = file.readline(LONGEST_LINE)
                    if not line.endswith(b"\n") and len(line) < LONGEST_LINE:
                        break
                    self._offsets[name] += len(line)
                    if not line.startswith(added) and (row := json_row(line.decode("utf-8-sig", "replace"))):
                        yield row

    def _parse(self) -> list[Row]:
        rows = list(itertools.islice(self._parsed, _MOST_AT_ONCE))
        if self._parser and len(rows) < _MOST_AT_ONCE:
            self._parsed = self._parser.read()
            rows += itertools.islice(self._parsed, _MOST_AT_ONCE)
        return rows
