"""Rows by their step: joining those of one step, and counting a step once that a resumed stage did twice."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.metrics.rows import Row

COUNTERS = ("step", "epoch")

Position = tuple[float, float]  # epoch and step; 0 for one that a row lacks
Spans = dict[str, tuple[Position, Position]]  # for each key, from where to where it has values


class Part(NamedTuple):
    """Rows that one start of a stage wrote."""

    start: int  # the index of the first
    spans: Spans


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


def parts_of(
    rows: Iterable[Row], restarts: int = 0, stepless: set[str] | None = None, strict: bool = False
) -> list[Part]:
    """A new part begins where a key's steps go back or, unless `strict`, stand still.

    No part is given if that happens more often than the stage had `restarts`: then it is for another reason.
    `stepless` gets the keys of rows without a position.
    """
    parts, is_back = [Part(0, {})], operator.lt if strict else operator.le
    for index, row in enumerate(rows):
        if not (position := position_of(row)):
            if stepless is not None:
                stepless.update(row)
            continue
        spans = parts[-1].spans
        if restarts and any(
            key in spans and is_back(position, spans[key][1]) for key in row.keys() - COUNTERS
        ):
            if len(parts) > restarts:
                return []
            parts.append(Part(index, {}))
        _extend(parts[-1].spans, row, position)
    return parts


def _replaces(span: tuple[Position, Position], position: Position) -> bool:
    """A curve replaces all from its start on, which was abandoned. A single value, as of a test, only its own step."""
    return position == span[0] or (span[0] < span[1] and span[0] < position)


def _extend(spans: Spans, row: Row, position: Position) -> None:
    for key in row:
        first, last = spans.get(key) or (position, position)
        spans[key] = (position if position < first else first, position if position > last else last)


def once(rows: Iterable[Row], parts: Sequence[Part], later: Sequence[Spans]) -> Iterator[Row]:
    """The rows without the values that a later part has again, of these rows' own `parts` or of `later`."""
    starts, own = {part.start for part in parts[1:]}, [part.spans for part in parts[1:]]
    later = [*own, *later]
    for index, row in enumerate(rows):
        later = later[1:] if index in starts else later
        if later and (position := position_of(row)):
            keys = row.keys() - COUNTERS or {"epoch" if "epoch" in row else "step"}
            again = {key for s in later for key in keys if key in s and _replaces(s[key], position)}
            if again == keys:
                continue
            row = {key: value for key, value in row.items() if key not in again}
        yield row


def without_overlap(attempts: Sequence[Callable[[], Iterable[Row]]]) -> Iterator[Row]:
    """The rows of attempts that continued each other. Where steps overlap, the later wins, key by key."""
    spans = [parts_of(rows())[0].spans for rows in attempts[1:]]
    for index, rows in enumerate(attempts):
        yield from once(rows(), (), spans[index:])
