"""The rows of a stage that is running, as they come."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from sweeps.metrics.order import LOGS, ORDER_FILE
from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.parsing import Parser
from sweeps.metrics.reading import Growing, Reader
from sweeps.metrics.rows import COPIED, METRICS_FILE, PARSED, Row, json_row
from sweeps.metrics.screen import LONGEST_LINE
from sweeps.metrics.sources import Sources
from sweeps.store.files import refresh
from sweeps.store.logged import RowsMissing, chain_of, chain_rows, stage_keys
from sweeps.store.state import State

_MOST_AT_ONCE = 50_000  # rows of one source


class Tail:
    """Follows rank 0 of a job's last attempt. Only making it looks at `state`, so `read` can be in a thread.

    The rows are provisional: unlike `job_rows`, it cannot take back a step that a resumed stage does again.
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

        def before() -> Iterator[Row]:
            with contextlib.suppress(RowsMissing):
                yield from chain_rows(folder, earlier, sources, with_read=False)
            if earlier and sources.read:
                yield from Reader(
                    [f"{folder}/{a.replicas[0].dir}" for a in earlier], None, sources.read, False
                ).rows()

        self._before = before()

    def read(self) -> list[Row]:
        """The rows since the last call, up to a limit. Files that cannot be read just now are tried again."""
        rows = list(itertools.islice(self._before, _MOST_AT_ONCE))
        if len(rows) < _MOST_AT_ONCE:
            with contextlib.suppress(OSError):
                for name in self._followed:
                    refresh(self._folder, name)
                for row in itertools.chain(self._logged(), self._parse()):
                    rows.append(row)
                rows += self._files.read() if self._files else ()
        return rows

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
