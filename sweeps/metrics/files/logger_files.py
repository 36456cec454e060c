"""The files that `read` names: finding them, telling which continue each other, and the rows of one."""

from __future__ import annotations

import csv
import glob
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from sweeps.metrics.csv_tables import csv_rows
from sweeps.metrics.files.json_files import CUT, json_rows
from sweeps.metrics.files.tensorboard import EventFile
from sweeps.metrics.gaps import with_lost_values
from sweeps.metrics.output.order import LOGS, ORDER_FILE
from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.rows import METRICS_FILE, Row
from sweeps.metrics.sources import IN_CHECKPOINT
from sweeps.metrics.steps import counters_of

TRAINER_STATE = "trainer_state.json"
OUR_FILES = frozenset({METRICS_FILE, ORDER_FILE, *LOGS.values(), "params.json", "environment.json"})

_KEPT = f"{HIDDEN}checkpoint"
_BY_LINE = (".jsonl", ".ndjson")
_SUFFIXES = (".csv", ".tsv", ".json", *_BY_LINE)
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
        """Return a name shared by files that continue each other, such as Lightning's `version_0` and `version_1`."""
        return _RESTART.sub("", _HPARAMS.sub("hparams/", self.name))


def may_hold_metrics(name: str) -> bool:
    base = os.path.basename(name)
    return "tfevents" in base or base.lower().endswith(_SUFFIXES)


def find(folder: str, checkpoint: str | None, pattern: str) -> list[File]:
    """Return a glob's files by series, then by their names' numbers. A folder or last * gives metric files only."""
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
    """Return the globs' files except ours, each once, though a link such as `latest` may lead to it too."""
    found: dict[str, File] = {}
    for file in (file for pattern in patterns for file in find(folder, checkpoint, pattern)):
        real = os.path.realpath(file.path)
        is_direct = real.endswith(file.name.removeprefix(IN_CHECKPOINT))
        if file.name not in OUR_FILES and (real not in found or is_direct):
            found[real] = file
    return list(found.values())


def _by_listing(pattern: str) -> str:
    """Return `[m]etrics.csv` for `metrics.csv`: NFS remembers that a name was absent, but lists a folder anew."""
    return re.sub(r"(?<![^/])(\w)", r"[\1]", pattern)


def _age(file: File) -> tuple[Any, ...]:
    """Return a key that sorts files by age.

    It goes by names, which outlast a copy. An event file's own has the time.
    """
    text = f"{os.path.basename(file.name) * file.is_events} {file.name}"
    parts = re.split(r"(\d+)", text)
    return file.series, [int(part) if index % 2 else part for index, part in enumerate(parts)]


def rows_of(file: File, is_whole: bool, flaws: set[str]) -> Iterator[Row]:
    """Yield the rows that can be read; errors go to `flaws`. Unless `is_whole`, a CSV's open last line is dropped."""
    try:
        if file.is_events:
            events = EventFile(file.path)
            yield from events.rows()
            flaws.update([CUT] * events.is_cut + ["has damaged records"] * bool(events.broken))
            return
        with open(file.path, encoding="utf-8-sig", errors="replace") as text:
            rows = _text_rows(file.name.lower(), text, is_whole, flaws)
            yield from _with_counters(with_lost_values(rows) if is_whole else rows)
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


def _with_counters(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows without their empty cells. One with its step under another name gets `step` as well."""
    for row in rows:
        if row := {key: value for key, value in row.items() if value is not None}:
            yield row | counters_of(row)


def keep_as_they_are(checkpoint: str, folder: str, patterns: Iterable[str]) -> None:
    """Copy the checkpoint's text files that `patterns` match into `folder`, before a retry begins them anew."""
    for file in find_all(folder, checkpoint, (each for each in patterns if each.startswith(IN_CHECKPOINT))):
        if not file.is_events:  # those are never written over
            copy = os.path.join(folder, _KEPT, file.name.removeprefix(IN_CHECKPOINT))
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copy(file.path, copy)


def of_attempts(folders: Sequence[str], checkpoint: str | None, patterns: list[str]) -> list[list[File]]:
    """Return the files of attempts that shared a checkpoint. An earlier one has those that were begun anew."""
    found = [find_all(folders[-1], checkpoint, patterns)]
    following = {file.name: file for file in found[0]}
    for folder in reversed(folders[:-1]):
        own = find_all(folder, os.path.join(folder, _KEPT), patterns)
        found.insert(0, [file for file in own if not _is_continued(file, following.get(file.name))])
        following |= {file.name: file for file in own}
    return found


def _is_continued(file: File, later: File | None) -> bool:
    if not later or not file.name.startswith(IN_CHECKPOINT):
        return False
    old, new = (
        [sorted(row.items()) for row in itertools.islice(rows_of(f, False, set()), 2)] for f in (file, later)
    )
    return repr(old) == repr(new[: len(old)])
