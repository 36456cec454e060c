"""The files that `read` names: finding them, telling which continue each other, and the rows of one."""

from __future__ import annotations

import csv
import glob
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from sweeps.metrics.csv_files import csv_rows
from sweeps.metrics.json_files import CUT, json_rows
from sweeps.metrics.order import LOGS, ORDER_FILE
from sweeps.metrics.rows import METRICS_FILE, Row
from sweeps.metrics.sources import IN_CHECKPOINT
from sweeps.metrics.steps import COUNTERS, position_of
from sweeps.metrics.tensorboard import EventFile

TRAINER_STATE = "trainer_state.json"
OUR_FILES = frozenset({METRICS_FILE, ORDER_FILE, *LOGS.values(), "params.json", "environment.json"})

_BY_LINE = (".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", ".json", *_BY_LINE)
_COUNTERS = {
    "step": re.compile(
        r"(?i)_?step|(\w+/)?global[_ ]?step|iter(ation)?|(time/)?(total_)?timesteps?|episode|update"
    ),
    "epoch": re.compile(r"(?i)epoch"),
}
# What a logger puts in a path to tell one start from the next: a version, a checkpoint, a time.
_RESTART = re.compile(
    r"(?<![^/])(version_\d+|checkpoint-\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d(_[^/]*)?)/?"
    r"|(?<=tfevents)[^/]*$|\d{4}-?\d\d-?\d\d[-_T/ ]\d\d[-:_]?\d\d([-:_]?\d\d)?|\d{10,}"
)
_HPARAMS = re.compile(r"(?<![^/])\d{10}\.\d+/")  # the folder that `add_hparams` makes


class File(NamedTuple):
    path: str
    name: str  # from the attempt's folder, or after `IN_CHECKPOINT`

    @property
    def is_events(self) -> bool:
        return "tfevents" in os.path.basename(self.name)

    @property
    def series(self) -> str:
        """Equal for files that continue each other, such as Lightning's `version_0` and `version_1`."""
        return _RESTART.sub("", _HPARAMS.sub("hparams/", self.name))


def may_hold_metrics(name: str) -> bool:
    base = os.path.basename(name)
    return "tfevents" in base or base.lower().endswith(_SUFFIXES)


def find(folder: str, checkpoint: str | None, pattern: str) -> list[File]:
    """The files for one glob, oldest first. A folder, or a glob that ends in *, stands for its metric files."""
    prefix = IN_CHECKPOINT if pattern.startswith(IN_CHECKPOINT) else ""
    if (root := checkpoint if prefix else folder) is None:
        return []
    here, names = os.path.join(root, ""), set[str]()
    for match in glob.glob(glob.escape(here) + _by_listing(pattern.removeprefix(prefix)), recursive=True):
        if os.path.isdir(match) and not pattern.endswith("**"):
            inside = glob.glob(os.path.join(glob.escape(match), "**"), recursive=True)
            names.update(filter(may_hold_metrics, inside))
        elif may_hold_metrics(match) or not pattern.endswith("*"):
            names.add(match)
    files = (File(path, prefix + path[len(here) :]) for path in names if os.path.isfile(path))
    return sorted(files, key=_age)


def find_all(folder: str, checkpoint: str | None, patterns: Iterable[str]) -> list[File]:
    """Each file once, though a link such as `latest` may lead to it too. Ours are left out."""
    found: dict[str, File] = {}
    for file in (file for pattern in patterns for file in find(folder, checkpoint, pattern)):
        real = os.path.realpath(file.path)
        if file.name not in OUR_FILES and (
            real not in found or real.endswith(file.name.removeprefix(IN_CHECKPOINT))
        ):
            found[real] = file
    return list(found.values())


def _by_listing(pattern: str) -> str:
    """`[m]etrics.csv` for `metrics.csv`: NFS remembers that a name was absent, but lists a folder anew."""
    return re.sub(r"(?<![^/])(\w)", r"[\1]", pattern)


def _age(file: File) -> tuple[Any, ...]:
    """By names, which outlast a copy. An event file's own has the time."""
    text = f"{os.path.basename(file.name) * file.is_events} {file.name}"
    return file.series, [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))
    ]


def rows_of(file: File, is_whole: bool, flaws: set[str]) -> Iterator[Row]:
    """As many rows as can be read. Unless `is_whole`, its writer may have been stopped in mid-number."""
    try:
        if file.is_events:
            events = EventFile(file.path)
            yield from events.rows()
            flaws.update([CUT] * events.is_cut + ["has damaged records"] * bool(events.broken))
            return
        with open(file.path, encoding="utf-8-sig", errors="replace") as text:
            rows = _with_counters(_text_rows(file.name.lower(), text, is_whole, flaws))
            yield from _with_lost_losses(rows, flaws) if is_whole else rows
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        flaws.add(f"cannot be read: {getattr(error, 'strerror', None) or error}")


def _text_rows(name: str, text: IO[str], is_whole: bool, flaws: set[str]) -> Iterator[Row]:
    start = text.read(1000)
    if "\0" in start.rstrip("\0"):
        raise ValueError("it is not UTF-8 text, and not an event file with 'tfevents' in its name")
    text.seek(0)
    if name.endswith((".json", *_BY_LINE)) or start.lstrip().startswith("{"):
        return json_rows(text, flaws, by_line=not name.endswith(".json"))
    return csv_rows(text if is_whole else itertools.takewhile(lambda line: line[-1] == "\n", text), flaws)


def _with_lost_losses(rows: Iterable[Row], flaws: set[str]) -> Iterator[Row]:
    """pandas writes NaN as an empty cell or null. A loss that every row had, and that then ends, is taken for one."""
    first: Row = {}
    steady, ended = set[str](), set[str]()
    for row in rows:
        if not first:
            first, steady = row, {key for key in row if "loss" in key.lower()}
        elif steady:
            is_alike = row.keys() <= first.keys() and position_of(row) != position_of(first)
            steady = steady - (ended & row.keys()) if is_alike else set()
            ended |= steady - row.keys()
        yield (last := row)
    if lost := sorted(steady & ended):
        flaws.add(f"has no '{lost[0]}' in its last lines, which is taken for NaN")
        yield {key: last[key] for key in COUNTERS if key in last} | dict.fromkeys(lost, math.nan)


def _with_counters(rows: Iterable[Row]) -> Iterator[Row]:
    """A row that has its step under another name, such as `global_step`, gets `step` as well."""
    meanings: dict[str, str | None] = {}
    for row in filter(None, rows):
        for key in list(row):
            if key not in meanings:
                meanings[key] = next((name for name, rule in _COUNTERS.items() if rule.fullmatch(key)), None)
            if counter := meanings[key]:
                row.setdefault(counter, row[key])
        yield row
