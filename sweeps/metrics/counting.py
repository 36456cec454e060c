"""Decides which rows count where a stage did steps again. All that is made from rows goes by `what_counts`.

A part is what one start of the stage wrote to one place. A series is one key's values in one kind of row.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sweeps.metrics.steps import Position, Row, counter_named, is_measured, labels_of, position_of

Part = Callable[[], Iterable[Row]]  # gives the same rows each time
Judged = Iterator[tuple[Row, bool]]  # with whether the row counts
Series = tuple[tuple[str, ...], str]  # the row's labels, and the key

_START = (0, 0)


@dataclass
class Span:
    """Where a series has values in one part."""

    first: Position
    latest: Position
    second: Position | None = None  # None while all its values are at one position
    rises_from: int = 0  # the index of the row from which its positions no longer go back
    last_row: int = 0
    goes_on: bool = False  # it begins further on than before
    opens_astray: bool = False  # its first values come from before the counter was restored


def what_counts(parts: Sequence[Part], was_resumed: bool = True) -> list[Judged]:
    """Return each part's rows, with whether they count. A row of which only some values do comes as two.

    A later curve replaces an earlier one from its own start on, and with it what was logged in between. Unless
    the stage `was_resumed`, a single value, as of a test, replaces only its own step.
    An evaluation at step 0 before resumed training replaces
    nothing, and does not count.
    """
    if len(parts) < 2:
        return [zip(part(), itertools.repeat(True)) for part in parts]
    spans = [spans_in(part()) for part in parts]
    for index, own in enumerate(spans):
        pairs = [
            (span, before[series])
            for series, span in own.items()
            for before in spans[:index]
            if series in before
        ]
        goes_on = any(span.first > before.first for span, before in pairs)
        for span, before in pairs:
            span.goes_on |= was_resumed and span.first > before.first
            starts_over = goes_on and span.first == before.first == _START
            span.opens_astray |= _jumps_ahead(span, before) or starts_over
    return [_judged(part(), spans[index], spans[index + 1 :]) for index, part in enumerate(parts)]


def counted(rows: Judged) -> Iterator[Row]:
    return (row for row, counts in rows if counts)


def split_at_restarts(rows: Part, most: int) -> list[Part] | None:
    """Split what several attempts have appended to one file: where a series stands still, or else where it goes back.

    Returns None if its steps repeat more often than the stage was restarted, `most` times, and so for another reason.
    """
    for is_back in (operator.le, operator.lt):
        starts = list(itertools.islice(_restarts(rows(), is_back), most + 1))
        if len(starts) <= most and (starts or is_back is operator.le):
            return [_slice_of(rows, start, end) for start, end in zip([0, *starts], [*starts, None])]
    return None


def _slice_of(rows: Part, start: int, end: int | None) -> Part:
    return lambda: itertools.islice(rows(), start, end)


def _restarts(rows: Iterable[Row], is_back: Callable[[Position, Position], bool]) -> Iterator[int]:
    latest: dict[Series, Position] = {}
    for index, row in enumerate(rows):
        if position := position_of(row):
            series = _series_in(row)
            if any(each in latest and is_back(position, latest[each]) for each in series):
                latest.clear()
                yield index
            latest.update(dict.fromkeys(series, position))


def spans_in(rows: Iterable[Row]) -> dict[Series, Span]:
    spans: dict[Series, Span] = {}
    for index, (row, position) in enumerate(_placed(rows)):
        for series in _series_in(row) if position else ():
            assert position
            span = spans.get(series) or spans.setdefault(series, Span(position, position))
            if position < span.latest:
                span.rises_from = index
            if not span.second and position != span.first:
                span.second = position
            span.latest, span.last_row = position, index
    return spans


def _placed(rows: Iterable[Row]) -> Iterator[tuple[Row, Position | None]]:
    """Yield each row with its position. One without a counter has that of the row before."""
    position = None
    for row in rows:
        position = position_of(row) or position
        yield row, position


def _series_in(row: Row) -> list[Series]:
    keys = [
        key for key, value in row.items() if is_measured(key) and not isinstance(value, (str, type(None)))
    ]
    labels = labels_of(row)
    return [(labels, key) for key in keys or itertools.islice(filter(counter_named, row), 1)]


def _jumps_ahead(span: Span, before: Span) -> bool:
    """Tell whether a series begins at the very start, and then jumps over steps that it had before."""
    if span.first != before.first and not (span.first < before.first and max(span.first) <= 0):
        return False
    following = before.second if span.first == before.first else before.first
    return bool(before.second and following and (not span.second or span.second > following))


def _replaced_in(
    series: Series, later: Sequence[dict[Series, Span]]
) -> tuple[Position | None, set[Position]]:
    """Return the position from which later parts have a series again, and the single ones at which they do."""
    starts, singles = [], set()
    for span in (each[series] for each in later if series in each):
        if span.second or span.goes_on:
            starts.append(span.second if span.second and span.opens_astray else span.first)
        elif not span.opens_astray:
            singles.add(span.first)
        if span.rises_from:  # it has begun to count anew, as for another fold
            break
    return min(starts, default=None), singles


def _judged(rows: Iterable[Row], spans: dict[Series, Span], later: Sequence[dict[Series, Span]]) -> Judged:
    replaced = {series: _replaced_in(series, later) for series in spans}
    continued = {series for each in later for series in each}
    fork: Position | None = None  # where the abandoned branch begins
    end: Span | None = None  # the series that reaches furthest into it
    for index, (row, position) in enumerate(_placed(rows)):
        # A file that is still growing has rows that `spans` lacks.
        own = [series for series in _series_in(row) if series in spans] if position else []
        void = set()
        for series in own:
            assert position
            span, (start, singles) = spans[series], replaced[series]
            is_opening = position == span.first and (not span.rises_from or index < span.rises_from)
            if (span.opens_astray and is_opening) or (index >= span.rises_from and position in singles):
                void.add(series)
            elif index >= span.rises_from and start and position >= start:
                void.add(series)
                fork, end = fork or position, span if not end or span.last_row > end.last_row else end
        if end and position != fork and (index <= end.last_row or position == end.latest):
            void.update(continued.intersection(own))
        if not void or len(void) == len(own):
            yield row, not void
            continue
        for counts in (False, True):
            others = {series[1] for series in own if (series in void) == counts}
            yield {key: value for key, value in row.items() if key not in others}, counts
