"""Rows by their step: joining those of one step, and counting a step once that a resumed stage did twice."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sweeps.metrics.rows import Row

COUNTERS = ("step", "epoch")

Position = tuple[float, float]  # epoch and step; 0 for one that a row lacks
Spans = dict[str, tuple[Position, Position]]  # for each key, from where to where it has values


def position_of(row: Row) -> Position | None:
    """The epoch comes first, as some scripts count their steps anew in each."""
    epoch, step = row.get("epoch"), row.get("step")
    has_epoch, has_step = type(epoch) in (int, float), type(step) in (int, float)
    position: Any = (epoch if has_epoch else 0, step if has_step else 0)
    return position if has_epoch or has_step else None


def joined(rows: Iterable[Row]) -> Iterator[Row]:
    """Neighbours with the same `step` as one row, unless a key would lose a value by it."""
    held: Row = {}
    for row in rows:
        step = row.get("step")
        if (
            step is not None
            and step == held.get("step")
            and all(key not in held or (key in COUNTERS and held[key] == row[key]) for key in row)
        ):
            held.update(row)
            continue
        if held:
            yield held
        held = dict(row)
    if held:
        yield held


def spans_of(rows: Iterable[Row]) -> Spans:
    spans: Spans = {}
    for row in rows:
        if position := position_of(row):
            for key in row:
                first, last = spans.get(key) or (position, position)
                spans[key] = (position if position < first else first, position if position > last else last)
    return spans


def outside(rows: Iterable[Row], later: Sequence[Spans]) -> Iterator[Row]:
    """The rows without the values that lie in a later span of their key."""
    for row in rows:
        if later and (position := position_of(row)):
            done_again = {
                key
                for spans in later
                for key in row
                if key in spans and spans[key][0] <= position <= spans[key][1]
            }
            if done_again and row.keys() - done_again <= set(COUNTERS) and done_again - set(COUNTERS):
                continue
            row = {key: value for key, value in row.items() if key in COUNTERS or key not in done_again}
        yield row


def without_overlap(parts: Sequence[Callable[[], Iterable[Row]]]) -> Iterator[Row]:
    """The rows of all parts, earliest first. Where steps overlap, the later part wins, key by key."""
    spans = [spans_of(part()) for part in parts[1:]]
    for index, part in enumerate(parts):
        yield from outside(part(), spans[index:])
