"""Declared metrics: from a stage's rows to the one value that the researcher means. It reads no file."""

from __future__ import annotations

import math
import struct
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from sweeps.metrics.gaps import undisguised
from sweeps.metrics.numerals import plain_number
from sweeps.metrics.rows import Row
from sweeps.metrics.steps import COUNTERS, TIME, counters_of, joined
from sweeps.values import digest
from sweeps.wording import suggest

TAKES = ("last", "first", "min", "max", "mean", "median")

_PICKS_A_ROW = TAKES[:4]
_MOST_KEPT = 4096  # values, where all but one can be forgotten


class Condition(Protocol):
    text: str
    names: set[str]

    def __call__(self, params: Mapping[str, Any]) -> Any: ...


class Declared(NamedTuple):
    """One entry of a spec's `metrics`."""

    name: str
    stage: str
    key: str
    take: str = "last"
    last: int | None = None
    when: Condition | None = None
    at: Declared | None = None  # of this stage or an earlier one
    goal: str | None = None
    label: str | None = None
    scale: str | None = None  # `ratio` or `difference`: what a verdict is on
    if_failed: float | None = None  # what a failed or diverged run counts as in the analysis
    expr: Condition | None = (
        None  # computes it from `parts` and parameters; `stage` is then the last that it needs
    )
    parts: tuple[Declared, ...] = ()

    @property
    def leaves(self) -> list[Declared]:
        """The metrics that are taken from rows, and that this one is, or is computed from."""
        return [leaf for part in self.parts for leaf in part.leaves] if self.expr else [self]

    def value(self, taken: Mapping[str, Taken], params: Mapping[str, Any]) -> Taken:
        """Return its value, given those of its `leaves` by name."""
        if not self.expr:
            return taken[self.name]
        return computed(self.expr, params, {part.name: part.value(taken, params) for part in self.parts})

    @property
    def identity(self) -> str:
        """Return a digest of all that its value depends on."""
        if self.expr:
            return digest([self.expr.text, [part.identity for part in self.parts]])
        when, at = self.when and self.when.text, self.at and self.at.identity
        return digest([self.stage, self.key, self.take, self.last, when, at])

    @property
    def picks_a_row(self) -> bool:
        return self.take in _PICKS_A_ROW

    def described(self) -> dict[str, Any]:
        """Return the declaration as the journal and the manifest record it."""
        when, at = self.when and self.when.text, self.at and self.at.name
        fields = {**self._asdict(), "when": when, "at": at, "identity": self.identity}
        del fields["parts"], fields["expr"]
        return {**fields, "expr": self.expr.text} if self.expr else fields


class Taken(NamedTuple):
    value: Any = None
    diverged: bool = False  # the value looks fine, but its key went on to NaN or infinity


def computed(expr: Condition, params: Mapping[str, Any], parts: Mapping[str, Taken]) -> Taken:
    """Return an `expr` metric's value: none if a part has none, and NaN if a part or the result is no real number."""
    values = {name: part.value for name, part in parts.items()}
    if not all(isinstance(value, (int, float)) for value in values.values()):
        return Taken()
    try:
        value = expr({**params, **values}) if all(map(math.isfinite, values.values())) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    return Taken(
        value if isinstance(value, (int, float)) else math.nan, any(part.diverged for part in parts.values())
    )


class _Seen(NamedTuple):
    value: Any
    row: int
    step: Any
    epoch: Any


class Reducer:
    """Takes in one job's rows as they come, and gives the declared values so far at any time.

    `earlier` has, by stage, the reducers of the earlier stages that an `at` refers to.
    """

    def __init__(self, declared: Iterable[Declared], earlier: Mapping[str, Reducer] | None = None) -> None:
        self._declared, self._earlier = list(declared), earlier or {}
        self._columns = {
            other.name: _Column(other)
            for own in self._declared
            for other in _with_anchors(own)
            if other.stage == own.stage
        }
        self._rows = 0
        self._last: Row = {}
        self._had_numbers: set[str] = set()

    def add(self, rows: Iterable[Row]) -> Reducer:
        for row in map(undisguised, joined(rows)):
            self._rows += 1
            if "time" in row and "time" not in self._last:  # the stage's own key, so ours gives way
                self._columns |= {
                    n: _Column(c.declared) for n, c in self._columns.items() if c.declared.key == "time"
                }
            self._last.update(row)
            self._had_numbers.update(key for key in row.keys() - self._had_numbers if _is_finite(row[key]))
            if TIME in row and "time" not in self._last:
                row["time"] = row[TIME]
            for column in self._columns.values():
                if row.get(column.declared.key) is not None:
                    column.add(row, self._rows)
        return self

    def end(self, final: Row) -> Reducer:
        """Take in `final`, the stage's `runs.parquet` columns. They count for keys without rows, or a plain `last`."""
        final = undisguised(final)
        for column in self._columns.values():
            declared = column.declared
            is_plain = declared.take == "last" and not (declared.when or declared.at)
            if (value := final.get(declared.key)) is None:
                continue
            if not column.has_rows:
                column.add(final, self._rows + 1)
            elif is_plain and repr(value) != repr(column.latest):
                column.add({declared.key: value}, self._rows + 1)
        self._last.update(final)
        return self

    def values(self) -> dict[str, Taken]:
        return {declared.name: self._taken(declared) for declared in self._declared}

    def warnings(self) -> Iterator[str]:
        """Yield the warnings for a stage that ended well.

        They name no value, so that runs with the same flaw say the same.
        """
        for declared in self._declared:
            start, column = f"`metrics.{declared.name}`", self._columns[declared.name]
            for name in (declared.key, *sorted(declared.when.names if declared.when else ())):
                if name not in self._last and not (name == "time" and TIME in self._last):
                    yield f"{start}: the stage gave no '{name}'. {suggest(name, self._last)}"
                    break
            else:
                yield from (f"{start}: {flaw}" for flaw in column.flaws())
                if declared.at and self._anchor(declared) and column.kept and not self._pick(declared):
                    yield f"{start}: no row has '{declared.key}' at the step where {declared.at.name} was taken"
            if self._taken(declared).diverged:
                yield f"{start} hides that the run diverged later; see the column {declared.name}.diverged"
        losses = (
            key for key in sorted(self._had_numbers) if "loss" in key.lower() and _is_lost(self._last[key])
        )
        if (loss := next(losses, None)) and self._declared and all(map(_looks_sound, self.values().values())):
            yield f"`metrics`: '{loss}' ends as NaN or infinity, so the run may have diverged"

    def _taken(self, declared: Declared) -> Taken:
        column = self._columns[declared.name]
        if declared.picks_a_row:
            value = seen.value if (seen := self._pick(declared)) else None
        else:
            value = _average(declared.take, [seen.value for seen in column.kept])
        by_anchor = bool(declared.at and self._owner(declared)._taken(declared.at).diverged)
        return Taken(value, _is_finite(value) and (_is_lost(column.latest) or by_anchor))

    def _owner(self, declared: Declared) -> Reducer:
        """Return the reducer of the metric that its `at` names."""
        assert declared.at
        if declared.at.stage == declared.stage:
            return self
        return self._earlier.get(declared.at.stage) or Reducer([declared.at])

    def _anchor(self, declared: Declared) -> _Seen | None:
        assert declared.at
        return self._owner(declared)._pick(declared.at)

    def _pick(self, declared: Declared) -> _Seen | None:
        kept = self._columns[declared.name].kept
        if not declared.at:
            return _picked(declared.take, kept)
        anchor = self._anchor(declared)
        if anchor is None or _is_lost(anchor.value):
            return None
        row = anchor.row if self._owner(declared) is self else math.inf
        alike = (seen for seen in reversed(kept) if seen.row == row or _same_step(seen, anchor))
        return min(alike, key=lambda seen: abs(seen.row - row), default=None)


class _Column:
    """The values that count for one declared metric."""

    def __init__(self, declared: Declared) -> None:
        self.declared = declared
        self.kept: deque[_Seen] = deque(maxlen=declared.last)
        self.latest: Any = None  # of all its values, also those that `when` passes over for their numbers
        self.has_rows = False
        self._has_begun = False  # whether it has had a value other than NaN
        self._needs_numbers = declared.take not in ("first", "last")
        self._forgets = declared.picks_a_row and not (declared.last or declared.at)
        self._was_tested = False
        self._flaws: dict[str, None] = {}

    def add(self, row: Row, number: int) -> None:
        value = row[self.declared.key]
        if self._needs_numbers and not isinstance(value, (int, float)):
            value = plain_number(value) if isinstance(value, str) else None  # strict JSON has "NaN" as text
            if value is None:
                self._flaws[f"passes over values of '{self.declared.key}' that are not numbers"] = None
                return
        self.has_rows, when = True, self.declared.when
        holds = when is None or self._holds(when, row)
        if holds or not (when and any(isinstance(row.get(name), str) for name in when.names)):
            self.latest = value
        if holds:
            # A mean reward is NaN until the first episode has ended. That is no value, and no divergence.
            if not self._has_begun and value == value:
                self._has_begun = True
                self.kept.clear()
            self.kept.append(_Seen(value, number, *map(_counters(row).get, COUNTERS)))
        if self._forgets and len(self.kept) > _MOST_KEPT:
            self.kept = deque(filter(None, [_picked(self.declared.take, self.kept)]))

    def _holds(self, when: Condition, row: Row) -> bool:
        if any(row.get(name) is None for name in when.names):
            return False
        self._was_tested = True
        try:
            return bool(when({name: _as_meant(row[name]) for name in when.names}))
        except ValueError:
            flaw = "passes over rows for which `when` cannot be worked out, as with text for a number"
            self._flaws[flaw] = None
            return False

    def flaws(self) -> list[str]:
        if self.declared.when and not self._was_tested:
            return [f"no row or step has both '{self.declared.key}' and all that `when` names"]
        return list(self._flaws)


def _with_anchors(declared: Declared) -> list[Declared]:
    return [declared, *(_with_anchors(declared.at) if declared.at else ())]


def _counters(row: Row) -> Row:
    """Return the counters to match rows by. Beside an epoch, W&B's `_step` may differ for each `log` call."""
    return counters_of(
        {key: row[key] for key in row if key != "_step"} if "_step" in row and "epoch" in row else row
    )


def _as_meant(value: Any) -> Any:
    """Return 0.9 for the 0.899999976 that a float32 makes of it, as in TensorBoard: `acc >= 0.9` must hold there."""
    if type(value) is not float or not abs(value) < 1e38:
        return value
    short = float(f"{value:.7g}")
    return short if struct.unpack("f", struct.pack("f", short))[0] == value else value


def _is_finite(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _is_lost(value: Any) -> bool:
    return type(value) is float and not math.isfinite(value)


def _looks_sound(taken: Taken) -> bool:
    return not (taken.diverged or _is_lost(taken.value))


def _picked(take: str, kept: deque[_Seen]) -> _Seen | None:
    """Return the value that `take` picks, and of equal ones the first.

    NaN and infinity are taken only where there is nothing else.
    """
    if not kept or take in ("first", "last"):
        return kept[0 if take == "first" else -1] if kept else None
    finite = (seen for seen in kept if _is_finite(seen.value))
    return (min if take == "min" else max)(finite, key=lambda seen: seen.value, default=kept[-1])


def _average(take: str, values: list[float]) -> float | None:
    """Return the mean or median, or NaN if any value is: passing over those would make a diverged run look good."""
    import statistics

    try:
        if not values or any(value != value for value in values):
            return math.nan if values else None
        return statistics.fmean(values) if take == "mean" else float(statistics.median(values))
    except (ValueError, OverflowError):  # both infinities, or a sum beyond a float
        return math.nan


def _same_step(one: _Seen, other: _Seen) -> bool:
    """Tell whether two values have a counter in common, and agree in all that they have in common."""
    common = [(a, b) for a, b in zip(one[2:], other[2:]) if a is not None and b is not None]
    return bool(common) and all(a == b for a, b in common)
