"""The rows of an attempt's metrics file, a JSON object a line.

First come those that the stage logged to us, then those of a `metrics.jsonl` of its own, then those of `parse`.
"""

from __future__ import annotations

import itertools
import json
import math
import os
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Union

from sweeps.metrics.gaps import Gaps, undisguised
from sweeps.metrics.output.screen import LONGEST_LINE
from sweeps.metrics.own_files import HIDDEN, hidden_file, own_file
from sweeps.metrics.steps import STAMP
from sweeps.values import flatten, from_json_line, kind_of, plain

METRICS_FILE = "metrics.jsonl"
MOST_KEYS = 10_000
PARSED = "\t"  # begins the line of a row that `parse` found
COPIED = " "  # and of one from the stage's own file

Row = dict[str, Any]
PathLike = Union[str, os.PathLike[str]]


@dataclass
class Survey:
    """Sums up rows: counts of them and of broken lines, and the last value and kinds of the first 10,000 keys."""

    rows: int = 0
    broken: int = 0
    kinds: dict[str, list[str]] = field(default_factory=dict)
    _values: Row = field(default_factory=dict)
    _gaps: Gaps = field(default_factory=Gaps)

    @property
    def last(self) -> Row:
        return self._values | dict.fromkeys(self._gaps.lost().keys() & self._values.keys(), math.nan)

    def add(self, row: Row) -> Row:
        self.rows += 1
        for key, value in row.items():
            if key not in self.kinds and (len(self.kinds) >= MOST_KEYS or key.startswith(HIDDEN)):
                continue
            kinds = self.kinds.setdefault(key, [])
            if (kind := kind_of(value)) not in kinds:
                kinds.append(kind)
            if value is not None or key not in self._values:
                self._values[key] = value
        if len(self.kinds) < MOST_KEYS:
            if (meant := undisguised(row)) is not row:
                self._values.update((key, value) for key, value in meant.items() if value is not row[key])
            self._gaps.see(row)
        return row


def as_row(metrics: Mapping[Any, Any]) -> Row:
    """Return what stage code logs or returns, in JSON's types, with nested keys joined.

    An array of one is its element.
    """
    return flatten(plain(_without_single_arrays(metrics)))


def line_for(metrics: Mapping[Any, Any]) -> bytes:
    """Return the line for what a stage logs now."""
    row = as_row(metrics)
    return (json.dumps(row and {**row, STAMP: round(time.time(), 3)}) + "\n").encode()


def _without_single_arrays(value: Any) -> Any:
    if hasattr(value, "tolist") and not hasattr(value, "items"):  # a Series is a mapping
        shape = getattr(value, "shape", ())
        if shape and math.prod(shape) == 1:
            value = value.tolist()
            for _ in shape:
                (value,) = value
    elif hasattr(value, "items"):
        return {key: _without_single_arrays(item) for key, item in value.items()}
    return value


def read_lines(path: PathLike) -> Iterator[str | None]:
    """Yield each line without its end, or None for one of `LONGEST_LINE` or more. A missing file yields nothing."""
    try:
        file = open(path, encoding="utf-8-sig", errors="replace")  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        while line := file.readline(LONGEST_LINE):
            if len(line) < LONGEST_LINE:
                yield line.rstrip("\n")
                continue
            while line and not line.endswith("\n"):
                line = file.readline(LONGEST_LINE)
            yield None


def json_row(line: str | None) -> Row | None:
    try:
        if not line or not isinstance(row := from_json_line(line), dict):
            return None
        return flatten(row) if line.count("{") > 1 else row
    except (ValueError, RecursionError):
        return None


def read_rows(path: PathLike, limit: int | None = None) -> Iterator[Row]:
    count = 0
    for line in read_lines(path):
        if count == limit:
            return
        if row := json_row(line):
            count += 1
            yield row


def origins(path: PathLike) -> Iterator[str]:
    """Yield for each row of a metrics file where it came from: `PARSED`, `COPIED`, or "" if it was logged to us."""
    for line in read_lines(path):
        if line and json_row(line):
            yield line[0] if line[0] in (PARSED, COPIED) else ""


def append_stages_own(folder: str) -> None:
    """Add the rows of the stage's own file, once it has ended. That file is only ever read."""
    if os.path.isfile(theirs := os.path.join(folder, METRICS_FILE)):
        with open(hidden_file(folder, METRICS_FILE), "a", encoding="utf-8") as file:
            file.write("\n" * bool(file.tell()))
            file.writelines(f"{COPIED}{'...' if line is None else line}\n" for line in read_lines(theirs))


def rows_so_far(folder: PathLike, origins: Container[str] = ("", COPIED)) -> Iterator[Row]:
    """Yield what a stage that has not reported its end has logged, to us and to a file of its own."""
    lines = read_lines(hidden_file(folder, METRICS_FILE)) if "" in origins else ()
    yield from filter(None, (json_row(line) for line in lines if line and line[0] not in (COPIED, PARSED)))
    if COPIED in origins:
        yield from own_rows(os.path.join(folder, METRICS_FILE), has_ended=False)


def append_parsed(path: PathLike, rows: Iterable[Row]) -> None:
    """Add the rows of `parse`, once the stage has ended. They are marked, so that they can be parsed anew."""
    with open(path, "a", encoding="utf-8") as file:
        if file.tell():
            file.write("\n\n")  # the stage may have left its last line open
        file.writelines(f"{PARSED}{json.dumps(row)}\n" for row in rows)


def own_rows(path: PathLike, has_ended: bool = True) -> Iterator[Row]:
    """Return the rows before those of `parse`. With `has_ended`, only those before the last empty line, if any.
    So a file without an empty line then gives no rows.
    """
    end = None
    if has_ended:  # an empty line follows them, which is all that format 1 has to tell them by
        end = max((number for number, line in enumerate(read_lines(path)) if line == ""), default=0)
    lines = itertools.takewhile(lambda line: not (line or "").startswith(PARSED), read_lines(path))
    return filter(None, map(json_row, itertools.islice(lines, end)))


def survey_rows(rows: Iterable[Row]) -> Survey:
    found = Survey()
    for row in rows:
        found.add(row)
    return found


def survey_attempt(folder: PathLike) -> Survey:
    """Return what an attempt that has ended logged."""
    return survey(own_file(folder, METRICS_FILE))


def survey(path: PathLike) -> Survey:
    found = Survey()
    for line in read_lines(path):
        if row := json_row(line):
            found.add(row)
        else:
            found.broken += row is None and (line is None or bool(line.strip()))
    return found
