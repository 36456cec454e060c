"""Reads the lines that a stage logged."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sweeps.values import flatten, from_json_line, kind_of

METRICS_FILE = "metrics.jsonl"
LONGEST_LINE = 1 << 20
MOST_KEYS = 10_000

Row = dict[str, Any]
PathLike = str | os.PathLike[str]


@dataclass
class Survey:
    rows: int = 0
    broken: int = 0
    last: Row = field(default_factory=dict)
    kinds: dict[str, list[str]] = field(default_factory=dict)


def read_lines(path: PathLike) -> Iterator[str | None]:
    """Each line in bounded memory; None for one that is too long. A progress bar's `\\r` ends a line."""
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


def _json_row(line: str | None) -> Row | None:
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
        if row := _json_row(line):
            count += 1
            yield row


def survey(path: PathLike) -> Survey:
    found = Survey()
    for line in read_lines(path):
        row = _json_row(line)
        if not row:
            found.broken += row is None and (line is None or bool(line.strip()))
            continue
        found.rows += 1
        for key, value in row.items():
            if key not in found.kinds and len(found.kinds) >= MOST_KEYS:
                continue
            kinds = found.kinds.setdefault(key, [])
            if (kind := kind_of(value)) not in kinds:
                kinds.append(kind)
            found.last[key] = value
    return found
