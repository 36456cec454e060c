"""Tells a curve that ends in NaN, which pandas and JavaScript write as empty cells or nulls, from one with gaps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from sweeps.metrics.steps import Row, counter_named, is_measured, labels_of, position_of


class Gaps:
    """Follows rows, to find the keys that had a number in every row, and are empty in the last ones."""

    def __init__(self) -> None:
        self._first: dict[str, Row] = {}  # this and the next: by key, rows in which it has a value
        self._latest: dict[str, Row] = {}
        # The keys that are empty since then, each with the last such row that goes on with the curve.
        self._empty: dict[str, Row | None] = {}
        self._sparse: set[str] = set()

    def see(self, row: Row) -> None:
        for key, value in row.items():
            if value is not None:
                if key in self._empty:
                    self._sparse.add(key)
                self._latest[key] = row
                self._first.setdefault(key, row)
            elif key in self._latest and key not in self._sparse and _goes_on(self._latest[key], row):
                self._empty[key] = row
            else:
                self._empty.setdefault(key, None)

    def lost(self) -> dict[str, Row]:
        """Return the keys whose curves end in empty cells, each with the last row that lacks it."""
        ended = {key: row for key, row in self._empty.items() if row and key not in self._sparse}
        return {key: row for key, row in ended.items() if self._was_a_curve(key, row)}

    def _was_a_curve(self, key: str, end: Row) -> bool:
        """Tell whether a key was a curve.

        One with a single value may be logged only now and then, if its like goes on.
        """
        if not is_measured(key) or type(self._latest[key][key]) not in (int, float):
            return False
        others = (name for name, value in end.items() if is_measured(name) and type(value) is float)
        alike = (name for name in others if "loss" not in key.lower() or "loss" in name.lower())
        return self._first[key] is not self._latest[key] or not any(alike)


def _goes_on(before: Row, row: Row) -> bool:
    """Tell whether a row is a further one of the same kind, and no summary."""
    if any(value is not None and before.get(key) is None for key, value in row.items()):
        return False
    then, now = position_of(before), position_of(row)
    return labels_of(row) == labels_of(before) and (not then or bool(now and now > then))


def undisguised(row: Row) -> Row:
    """Return the row with NaN for a loss that Hugging Face's Trainer logs as 0. Its gradient's norm gives that away."""
    for loss, norm in (("loss", "grad_norm"), ("train/loss", "train/grad_norm")):
        if row.get(loss) == 0 and type(row.get(norm)) is float and not math.isfinite(row[norm]):
            return {**row, loss: math.nan}
    return row


def with_lost_values(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows and, if any curves end in empty cells, one more row that has NaN for all of those keys."""
    gaps = Gaps()
    for row in rows:
        gaps.see(row)
        yield row
    if lost := gaps.lost():
        last = [*lost.values()][-1]
        kept = {key: value for key, value in last.items() if counter_named(key) or type(value) is str}
        yield kept | dict.fromkeys(lost, math.nan)
