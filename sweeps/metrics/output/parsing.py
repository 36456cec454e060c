"""`parse`: turns an unmodified program's output into rows, during the stage or at any time after it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from sweeps.metrics.csv_tables import Tables
from sweeps.metrics.doubts import Doubts
from sweeps.metrics.output.dicts import Dicts
from sweeps.metrics.output.order import LOGS, STDERR, STDOUT, Chunk, Replay
from sweeps.metrics.output.patterns import Patterns
from sweeps.metrics.output.screen import Line, Screen
from sweeps.metrics.own_files import hidden_file
from sweeps.metrics.rows import METRICS_FILE, Row, append_parsed
from sweeps.metrics.steps import STAMP

_MOST_BARS = 100


def parse_output(folder: str, parse: str | list[str], rank: int = 0) -> list[str]:
    """Append what `parse` finds in the logs of an attempt that has ended to its metrics file. Returns warnings."""
    parser = Parser(folder, parse)
    append_parsed(hidden_file(folder, METRICS_FILE), parser.read(final=True))
    return parser.warnings(rank)


class _Origin(NamedTuple):
    """Where a key's latest value on one stream came from."""

    place: int  # equal for lines whose order is unknown
    value: Any
    redrawn: bool


class Parser:
    """Reads the logs in an attempt's folder, and writes nothing. Each `read` gives the rows since the last."""

    def __init__(self, folder: str, parse: str | list[str]) -> None:
        self._parse = parse
        self._format = Patterns(parse) if isinstance(parse, list) else Tables() if parse == "csv" else Dicts()
        self._replay = Replay(folder) if isinstance(parse, list) else Replay(folder, STDOUT)
        self._doubts, self._found = Doubts(from_text=parse != "jsonl"), False
        self._screens = {stream: Screen() for stream in LOGS}
        self._shown: dict[tuple[str, int], Row] = {}  # what the latest rows of each screen hold
        self._sources: dict[str, dict[str, _Origin]] = {stream: {} for stream in LOGS}
        self._latest, self._place = Chunk(STDOUT, b""), 0

    def read(self, final: bool = False) -> Iterator[Row]:
        """Yield the new rows, all of which must be taken.

        `final` says that the stage has ended, so that a last open line counts.
        """
        for row in self._rows(final):
            self._found = True
            self._doubts.see(row)
            yield row

    def warnings(self, rank: int = 0) -> list[str]:
        """Return warnings about all that was read so far.

        They name no value, so that runs with the same flaw say the same.
        """
        if rank and not self._found:  # most programs print from their first replica alone
            return []
        found = self._format.warnings() + self._doubts.warnings() + list(self._doubts_of_order())
        if isinstance(self._parse, str) and not self._found:
            found.append(f"`parse: {self._parse}` found no rows in the standard output")
        return found

    def _rows(self, final: bool) -> Iterator[Row]:
        for chunk in self._replay.read(final):
            if not chunk.data:
                continue
            if chunk.stream != (stream := self._latest.stream):
                # Buffered stdout may be cut in mid-number. Nobody buffers stderr, so its open line is whole so far.
                screen = self._screens[stream]
                yield from self._rows_of(stream, screen.finish() if stream == STDERR else screen.pause())
            self._place += chunk.in_order or self._latest.in_order
            self._latest = chunk
            yield from self._rows_of(chunk.stream, self._screens[chunk.stream].feed(chunk.data))
        if final:
            for stream in (STDERR, STDOUT):
                yield from self._rows_of(stream, self._screens[stream].finish())
            if isinstance(self._format, Tables):
                yield from self._format.finish()

    def _rows_of(self, stream: str, lines: list[Line]) -> Iterator[Row]:
        for line in lines:
            rows, time = self._format.read(line.text), self._latest.time
            for row in rows:
                if not isinstance(self._format, Patterns) or self._is_news(stream, line, row):
                    is_this_lines = line.text and row is rows[-1]  # a table may have held back the others
                    yield {**row, STAMP: time} if time and is_this_lines else row

    def _is_news(self, stream: str, line: Line, row: Row) -> bool:
        """Tell whether a row is new.

        A bar redrawn with the same values, as tqdm's is at exit, must not outlast a result.
        """
        before = self._shown.pop((stream, line.row), None)
        if len(self._shown) >= _MOST_BARS:
            self._shown.clear()
        self._shown[stream, line.row] = row
        if before is not None and repr(before) == repr(row):  # nan is not equal to itself
            return False
        for key, value in row.items():
            self._sources[stream][key] = _Origin(self._place, value, line.redrawn)
        return True

    def _doubts_of_order(self) -> Iterator[str]:
        for key, out in self._sources[STDOUT].items():
            if not (err := self._sources[STDERR].get(key)) or repr(err.value) == repr(out.value):
                continue
            if out.place == err.place:
                yield f"`parse` finds '{key}' on both streams, in an unknown order, and takes stdout's as the last"
            elif err.place > out.place and err.redrawn and not out.redrawn:
                yield (
                    f"`parse` takes the last '{key}' from a progress bar, which was drawn after the last line on "
                    "stdout. For that line's value, make the pattern match only such lines"
                )
