"""Turns the moment at which a row was written into the seconds that its stage had worked by then."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from sweeps.metrics.steps import STAMP, TIME, Row


class Clock:
    """Times attempts that continued each other, each given by its start and seconds. Waits between them don't count.

    One that was lost has no seconds, and is taken to have worked until its last row.
    """

    def __init__(self, attempts: Sequence[tuple[float | None, float | None]]) -> None:
        self._starts = [start or 0 for start, _ in attempts]
        self._seconds = [seconds or 0 for _, seconds in attempts]

    def timed(self, row: Row, attempt: int | None = None) -> Row:
        """Return the row with `TIME` in place of any `STAMP`. The stamp tells the `attempt` index if none is given."""
        if type(stamp := row.get(STAMP)) is not float:
            return row
        index = max(bisect.bisect(self._starts, stamp) - 1, 0) if attempt is None else attempt
        own = max(stamp - self._starts[index], 0.0)
        self._seconds[index] = max(self._seconds[index], own)
        row = {**row, TIME: round(sum(self._seconds[:index]) + own, 3)}
        del row[STAMP]
        return row
