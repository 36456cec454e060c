"""A search's trials, and how they ended."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from sweeps.spec.grid.axes import Params
from sweeps.spec.model import Run


class Result(NamedTuple):
    """What a trial teaches. Whatever the goal, a lower `score` is better."""

    score: float
    stopped_at: int | None = None  # the rung, from 0


FAILED = Result(math.inf)


@dataclass(eq=False)
class Trial:
    number: int
    point: Params  # its values in the space
    runs: list[Run]
    result: Result | None = None  # None until it has ended
    mean: float | None = None  # its score, if all its runs are ok and finite: only then can it win
    seconds: float | None = None  # of its stages, once it has ended


def score_of(value: object, goal: str | None) -> float:
    """Return a metric's value as a score. What is no finite number is the worst of all."""
    if not isinstance(value, int | float) or not math.isfinite(value):
        return math.inf
    return value if goal == "min" else -value
