"""Draws an arm's next point. It depends on the seed and the arm's trials so far, and on nothing else.

In one search all arms get the same random numbers, so that none wins by a luckier draw.
"""

import contextlib
import functools
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from sweeps.plan.trials import FAILED, Trial
from sweeps.spec.grid.axes import Params
from sweeps.spec.model import Search
from sweeps.spec.search.space import Outside
from sweeps.values import canonical, digest

if TYPE_CHECKING:
    from sweeps.plan.learning import Learner

STARTUP = 10  # `tpe` and `gp` draw at random until this many trials have ended
_MOST_MISSES = 1_000_000  # random points in a row that are taken or filtered out, before an arm gives up
_MOST_LISTED = 100_000  # a space up to this size is then gone through, so that its last points are found too
_MISSES_BEFORE_LISTING = 10_000
_MOST_PROPOSALS = 4
_MOST_FOR_A_START = 1000  # draws of the parameters that an entry of `start` leaves open


class Draws:
    """The source of points for one arm's search `index`. `allows` tells whether `where` and `exclude` leave a point."""

    def __init__(
        self, search: Search, arm: Params, allows: Callable[[Params], bool], shuffled: bool, index: int
    ) -> None:
        self._search, self._allows, self._shuffled = search, allows, shuffled
        self._space, self._starts = search.space_of(arm), search.starts.get(canonical(arm), [])
        self._names = list(dict.fromkeys(each.name for each in self._space.ranges))
        # Hashed, not added, so that another `search.seed` shares no search with this one.
        self._seed = int(digest([search.seed, "search", index])[:8], 16) if index else search.seed
        self._size = len(search.points) if search.points else self._space.size
        self._passed = 0  # the sequence's earlier points are all taken or filtered out

    def next(self, number: int, trials: Sequence[Trial], taken: set[str]) -> Params | None:
        """Return a point whose `canonical` is not `taken`, those of `start` first, or None. It can take seconds."""
        for start in self._starts:
            if (point := self._started_at(start, number, trials, taken)) is not None:
                return point
        results = [trial.result for trial in trials if trial.result]
        if self._search.method in ("tpe", "gp") and len(results) >= STARTUP and set(results) != {FAILED}:
            refused: list[Params] = []
            for attempt in range(_MOST_PROPOSALS):
                point = self._learner.propose(trials, refused, self._number_for(number, attempt))
                if self._is_new(taken, point):
                    return point
                # A branch that is used up looks unexplored, unless it weighs as much as all the others.
                refused += [point] * (len(trials) if self._space.conditional else 1)
        return self._next_in_sequence(number, taken)

    def _started_at(
        self, start: Params, number: int, trials: Sequence[Trial], taken: set[str]
    ) -> Params | None:
        """Return a point with these values and others drawn, unless a trial has had them."""

        def has_them(point: Params) -> bool:
            return all(name in point and canonical(point[name]) == canonical(start[name]) for name in start)

        if any(has_them(trial.point) for trial in trials):
            return None
        for shares in itertools.islice(self._random(number), _MOST_FOR_A_START):
            with contextlib.suppress(Outside):
                if has_them(point := self._at(shares, start)) and self._is_new(taken, point):
                    return point
        return None

    def _at(self, shares: list[float], fixed: Params) -> Params:
        by_name = dict(zip(self._names, shares, strict=False))
        return self._space.point(
            lambda each: (
                each.dimension.adopt(fixed[each.name])
                if each.name in fixed
                else each.dimension.at(by_name[each.name])
            )
        )

    def has_more(self, number: int, taken: set[str]) -> bool:
        return not self._size or self._next_in_sequence(number, taken) is not None

    def _is_new(self, taken: set[str], point: Params) -> bool:
        return canonical(point) not in taken and self._allows(point)

    def _next_in_sequence(self, number: int, taken: set[str]) -> Params | None:
        method, is_new = self._search.method, functools.partial(self._is_new, taken)
        # Trial n has the nth point unless earlier ones were passed over; a widened grid is walked anew.
        start = self._passed if method == "grid" else max(number, self._passed)
        for index, point in enumerate(self._sequence(start), start):
            if is_new(point):
                self._passed = 0 if method in ("tpe", "gp") else index
                return point
        if method != "grid" and self._size and self._size <= _MOST_LISTED:
            return next(filter(is_new, map(self._nth, self._mixed)), None)
        return None

    def _sequence(self, start: int) -> Iterator[Params]:
        if self._search.method == "grid":
            indices = range(start, self._size or 0)
            return (self._nth(self._mixed[index] if self._shuffled else index) for index in indices)
        is_listed = self._size and self._size <= _MOST_LISTED
        tries = min(_MISSES_BEFORE_LISTING, 10 * (self._size or 0)) if is_listed else _MOST_MISSES
        shares = self._sobol(start) if self._search.method == "sobol" else self._random(start)
        return (self._at(row, {}) for row in itertools.islice(shares, tries))

    def _random(self, start: int) -> Iterator[list[float]]:
        """Yield each point's shares, drawn by name, so that they stay the same when a parameter joins the space."""
        for index in itertools.count(start):
            yield [self._number_for(index, name) / 2**32 for name in self._names]

    def _sobol(self, start: int) -> Iterator[list[float]]:
        from scipy.stats import qmc

        sequence = qmc.Sobol(len(self._names) or 1, seed=self._number_for())
        if start:
            sequence.fast_forward(start)
        while True:
            yield sequence.random(1)[0].tolist()

    def _number_for(self, *purpose: object) -> int:
        return int(digest([self._seed, *purpose])[:8], 16)

    def _nth(self, index: int) -> Params:
        return self._search.points[index] if self._search.points else self._space.nth(index)

    @functools.cached_property
    def _mixed(self) -> list[int]:
        return random.Random(self._seed).sample(range(self._size or 0), self._size or 0)

    @functools.cached_property
    def _learner(self) -> "Learner":
        from sweeps.plan.learning import Learner

        return Learner(self._space, self._search.method)
