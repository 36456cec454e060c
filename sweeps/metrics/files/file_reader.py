"""`read`: the rows of all the files that a stage wrote, over the attempts that continued each other."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sweeps.metrics import counting, steps
from sweeps.metrics.counting import Part
from sweeps.metrics.doubts import Doubts
from sweeps.metrics.files import logger_files
from sweeps.metrics.files.logger_files import File
from sweeps.metrics.files.read_hints import files_held, generic
from sweeps.metrics.files.tensorboard import EventFile
from sweeps.metrics.rows import METRICS_FILE, Row
from sweeps.metrics.sources import IN_CHECKPOINT

NO_MATCH = "matches no file"

_MOST_AT_ONCE = 50_000  # rows of an event file, in one look at a running stage
_SUMMARY = re.compile(r"(?i)\.json$|(summary|final|best)[^/]*$")


@dataclass
class _Source:
    file: File
    is_whole: bool
    flaws: set[str] = field(default_factory=set)
    keys: dict[str, bool] = field(default_factory=dict)  # with whether it comes by steps
    names: Mapping[str, str] = field(default_factory=dict)  # for keys that another series has too
    count: int = 0

    def rows(self) -> Iterator[Row]:
        for number, row in enumerate(logger_files.rows_of(self.file, self.is_whole, self.flaws), 1):
            self.count = max(self.count, number)
            yield _renamed(row, self.names) if self.names else row

    def scan(self) -> None:
        for row in self.rows():
            _note_keys(self.keys, row)
        if self.is_summary:
            self.keys = dict.fromkeys(self.keys, False)

    @property
    def is_summary(self) -> bool:
        return _is_summary(self.file, self.count)

    def parts(self, restarts: int) -> list[Part]:
        """Return what each start of the stage wrote to it. Only the checkpoint folder's files are shared."""
        if not restarts or not self.file.name.startswith(IN_CHECKPOINT):
            return [self.rows]
        if not (parts := counting.split_at_restarts(self.rows, restarts)):
            self.flaws.add("repeats its steps, so those that the resumed stage did again may count twice")
        return parts or [self.rows]


class Reader:
    """Reads the files of a chain of attempts.

    `folders` are the attempts', oldest first. `is_whole` says that the last one ended by itself, and well.
    """

    def __init__(
        self, folders: Sequence[str], checkpoint: str | None, globs: list[str], is_whole: bool
    ) -> None:
        self._folders, self._checkpoint, self._globs = folders, checkpoint, globs
        found = logger_files.of_attempts(folders, checkpoint, globs)
        self._attempts = [[_Source(file, is_whole and own is found[-1]) for file in own] for own in found]
        self._doubts = Doubts(from_text=True, key="read")

    def rows(self, attempts: slice = slice(None)) -> Iterator[Row]:
        """Yield the rows that count: of each attempt its curves, by their steps, and then its results."""
        sources = [source for attempt in self._attempts for source in attempt]
        if len(sources) > 1 or len(self._folders) > 1:
            self._tell_apart(sources)
        has_text, pieces = not all(source.file.is_events for source in sources), self._counted(sources)
        for attempt in self._attempts[attempts]:
            curves: dict[str, list[Iterable[Row]]] = defaultdict(list)
            results: list[Iterable[Row]] = []
            for source in attempt:
                group = curves[source.file.series] if any(source.keys.values()) else results
                group.extend(pieces[source.file])
            merged = heapq.merge(*(itertools.chain(*series) for series in curves.values()), key=_step)
            for row in steps.joined(_then_results(merged, itertools.chain(*results), bool(results))):
                if has_text:
                    self._doubts.see(row)
                yield row

    def _tell_apart(self, sources: list[_Source]) -> None:
        """Rename the keys that several files of one attempt have. A series keeps its names through all attempts."""
        for source in sources:
            source.scan()
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for attempt in self._attempts:
            for series, new in distinct_names((s.file, s.keys) for s in attempt).items():
                names[series] |= new
        for source in sources:
            source.names = names[source.file.series]
            if len(self._folders) > 1 and source.count > 1 and not any(source.keys.values()):
                source.flaws.add(
                    "has no step or epoch, so rows that the resumed stage did again may count twice"
                )

    def _counted(self, sources: list[_Source]) -> dict[File, list[Iterable[Row]]]:
        """Return each file's rows that count, in pieces. A result gives way to a later attempt's in the same file."""
        pieces: dict[File, list[Iterable[Row]]] = defaultdict(list)
        curves = [source for source in sources if any(source.keys.values())]
        if len(self._folders) > 1 or len({source.file.series for source in curves}) < len(curves):
            parts = [(s.file, part) for s in curves for part in s.parts(len(self._folders) - 1)]
            judged = counting.what_counts([part for _, part in parts], len(self._folders) > 1)
            for (file, _), rows in zip(parts, judged):
                pieces[file].append(counting.counted(rows))
        latest = {source.file.name: source for source in sources}
        for source in (source for source in sources if source.file not in pieces):
            if source.count > 1 or latest[source.file.name] is source:
                pieces[source.file].append(source.rows())
        return pieces

    def unmatched(self) -> list[str]:
        """Return the globs that match no file."""
        return [
            pattern
            for pattern in self._globs
            if not any(logger_files.find_all(each, self._checkpoint, [pattern]) for each in self._folders)
            and METRICS_FILE
            not in (f.name for f in logger_files.find(self._folders[-1], None, pattern))  # read anyway
        ]

    def warnings(self) -> list[str]:
        """Return up to ten warnings on files, then those on values, alike for like flaws. Take all rows first."""
        folder, sources = self._folders[-1], self._attempts[-1]
        found = [f"'{pattern}' {NO_MATCH}" for pattern in self.unmatched()]
        found += [f"{generic(s.file.name)} {flaw}" for s in sources for flaw in sorted(s.flaws)]
        if sources and not found and not any(s.count for attempt in self._attempts for s in attempt):
            found.append(f"{generic(sources[0].file.name)} holds no metrics")
        held = files_held(folder, self._checkpoint) if found else ""
        if len(self._folders) == 1 and (again := _started_over(sources)):
            found.append(
                f"several files {generic(again.name)} begin at the same step, and only the last counts where "
                "they overlap. To keep all, give each a folder with a name of its own"
            )
        found = [f"`read`: {text}{'' if index else held}" for index, text in enumerate(dict.fromkeys(found))]
        return found[:10] + self._doubts.warnings()


def _step(row: Row) -> float:
    step = row.get("step", row.get("epoch"))
    return step if isinstance(step, (int, float)) else -math.inf


def _renamed(row: Row, names: Mapping[str, str]) -> Row:
    return {names.get(key, key): value for key, value in row.items()}


def _note_keys(keys: dict[str, bool], row: Row) -> None:
    if steps.position_of(row):
        keys.update(dict.fromkeys(row, True))
    else:
        keys.update(dict.fromkeys(row.keys() - keys.keys(), False))


def _is_summary(file: File, count: int) -> bool:
    """Tell whether a file with so many rows holds final results, even if it says at which step they were taken."""
    return (
        count == 1 and bool(_SUMMARY.search(file.name)) and not file.name.endswith(logger_files.TRAINER_STATE)
    )


def _then_results(curves: Iterable[Row], results: Iterable[Row], has_results: bool) -> Iterator[Row]:
    """Yield both, without the results that only repeat the end of a curve, step and all."""
    ends: dict[str, Row] = {}
    for row in curves:
        if has_results:
            ends.update(dict.fromkeys(row, row))
        yield row
    for row in results:
        counters = steps.counters_of(row).items()
        again = {
            key
            for key, value in row.items()
            if counters and key in ends and steps.is_measured(key)
            if repr(ends[key][key]) == repr(value) and counters <= ends[key].items()
        }
        if not again or any(steps.is_measured(key) for key in row.keys() - again):
            yield {key: value for key, value in row.items() if key not in again}


def _started_over(sources: list[_Source]) -> File | None:
    """Return a file that replaces another's curve from its beginning, as a loop over seeds or folds would."""
    for old, new in zip(sources, sources[1:]):
        if old.file.series == new.file.series and not new.file.name.endswith(logger_files.TRAINER_STATE):
            before, after = (counting.spans_in(itertools.islice(s.rows(), _MOST_AT_ONCE)) for s in (old, new))
            for one, other in ((before[series], after[series]) for series in before.keys() & after.keys()):
                if one.second and other.second and one.first == other.first and other.second <= one.second:
                    return new.file
    return None


def distinct_names(found: Iterable[tuple[File, Mapping[str, bool]]]) -> dict[str, dict[str, str]]:
    """Return new names, by series, for keys that several have: `train/loss` and `validation/loss`, as Keras needs.

    Each file comes with its keys, and whether they come by steps. A curve and a final result may share a name.
    """
    owners: dict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    for file, keys in found:
        for key, by_steps in keys.items():
            owners[key, by_steps][file.series] = None
    names: dict[str, dict[str, str]] = defaultdict(dict)
    for (key, _), all_series in owners.items():
        if len(all_series) > 1 and key not in (*steps.COUNTERS, steps.STAMP):
            for series, label in zip(all_series, _labels(list(all_series))):
                names[series][key] = f"{label}/{key}" if label else key
    return names


def _labels(paths: list[str]) -> list[str]:
    """Return the parts in which the paths differ."""
    split = [os.path.splitext(path)[0].split("/") for path in paths]
    common = set(split[0]).intersection(*split)
    labels = ["/".join(part for part in parts if part not in common) for parts in split]
    return labels if len(set(labels)) == len(labels) else paths


class Growing:
    """Follows a running stage's files. Each `read` gives the new or rewritten rows, up to 50,000 of an event file."""

    def __init__(self, folder: str, checkpoint: str | None, globs: list[str]) -> None:
        self._find = functools.partial(logger_files.find_all, folder, checkpoint, globs)
        self._stamps: dict[File, tuple[int, int]] = {}
        self._events: dict[File, EventFile] = {}
        self._given: dict[str, tuple[int, Row]] = {}  # how many rows of a text file, and the last of them
        self._firsts: dict[str, str] = {}
        self._keys: dict[File, dict[str, bool]] = defaultdict(dict)

    def read(self) -> list[Row]:
        found = {file: list(self._new_rows(file)) for file in self._find()}
        for file, rows in found.items():
            for row in rows:
                _note_keys(self._keys[file], row)
            if _is_summary(file, self._given.get(file.name, (0,))[0]):
                self._keys[file] = dict.fromkeys(self._keys[file], False)
        names = distinct_names(self._keys.items())
        return list(steps.joined(_renamed(row, names[f.series]) for f, rows in found.items() for row in rows))

    def _new_rows(self, file: File) -> Iterator[Row]:
        status = os.stat(file.path)
        if file.is_events:
            events = self._events.setdefault(file, EventFile(file.path))
            if status.st_size > events.offset:
                yield from itertools.islice(events.rows(), _MOST_AT_ONCE)
        elif self._stamps.get(file) != (stamp := (status.st_size, status.st_mtime_ns)):
            # Lightning rewrites its file when a key appears, so rows are counted, never bytes.
            self._stamps[file] = stamp
            # Each has all so far.
            name = file.series if file.name.endswith(logger_files.TRAINER_STATE) else file.name
            count, last = self._given.get(name, (0, {}))
            for number, row in enumerate(logger_files.rows_of(file, False, set()), 1):
                if number == 1:
                    first, self._firsts[name] = self._firsts.get(name), repr(sorted(row.items()))
                    count *= first == self._firsts[name]  # else it has been begun anew
                if number > count or (
                    number == count and repr(sorted(row.items())) != repr(sorted(last.items()))
                ):
                    self._given[name] = number, row
                    yield row
