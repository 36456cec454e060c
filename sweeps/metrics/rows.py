"""The rows of an attempt's metrics file, a JSON object a line: those that the stage logged, then those of `parse`."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Union

from sweeps.metrics.screen import LONGEST_LINE
from sweeps.values import flatten, from_json_line, kind_of, plain

METRICS_FILE = "metrics.jsonl"
MOST_KEYS = 10_000
PARSED = "\t"  # begins the line of a row that `parse` found

Row = dict[str, Any]
PathLike = Union[str, os.PathLike[str]]


@dataclass
class Survey:
    """What a metrics file holds: its counts of rows and broken lines, and each key's last value and kinds."""

    rows: int = 0
    broken: int = 0
    last: Row = field(default_factory=dict)
    kinds: dict[str, list[str]] = field(default_factory=dict)

    def add(self, row: Row) -> Row:
        self.rows += 1
        for key, value in row.items():
            if key not in self.kinds and len(self.kinds) >= MOST_KEYS:
                continue
            kinds = self.kinds.setdefault(key, [])
            if (kind := kind_of(value)) not in kinds:
                kinds.append(kind)
            self.last[key] = value
        return row


def as_row(metrics: Mapping[Any, Any]) -> Row:
    """What stage code logs or returns, in JSON's types, with nested keys joined. An array of one is its element."""
    return flatten(plain(_without_single_arrays(metrics)))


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
    """Each line in bounded memory; None for one that is too long."""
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


def append_parsed(path: PathLike, rows: Iterable[Row]) -> None:
    """Add the rows of `parse`, once the stage has ended. They are marked, so that they can be parsed anew."""
    with open(path, "a", encoding="utf-8") as file:
        if file.tell():
            file.write("\n\n")  # the stage may have left its last line open
        file.writelines(f"{PARSED}{json.dumps(row)}\n" for row in rows)


def own_rows(path: PathLike, has_ended: bool = True) -> Iterator[Row]:
    """Only the rows that a stage with `parse` logged itself."""
    end = None
    if has_ended:  # an empty line follows them, which is all that format 1 has to tell them by
        end = max((number for number, line in enumerate(read_lines(path)) if line == ""), default=0)
    lines = itertools.takewhile(lambda line: not (line or "").startswith(PARSED), read_lines(path))
    return filter(None, map(json_row, itertools.islice(lines, end)))


def survey(path: PathLike) -> Survey:
    found = Survey()
    for line in read_lines(path):
        if row := json_row(line):
            found.add(row)
        else:
            found.broken += row is None and (line is None or bool(line.strip()))
    return found
