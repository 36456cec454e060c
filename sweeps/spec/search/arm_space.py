"""The space of one arm, in which a parameter may be drawn only if others came out a certain way."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweeps.expressions import Expression
from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import describe
from sweeps.spec.problems import BadValue, Key
from sweeps.spec.search.space import Dimension, Outside, nth_point, size_of
from sweeps.values import as_text, canonical

MOST_LISTED = 100_000  # points of a conditional space that are counted
_MOST_CASES = 5_000  # combinations that are put to the conditions before anything starts


@dataclass(frozen=True, eq=False)
class Range:
    """A parameter's values where a condition of `space_when` holds, or with no condition, those under `space`."""

    name: str
    dimension: Dimension
    key: Key  # its place in the spec
    when: Expression | None = None


class ArmSpace:
    """The `ranges` that can apply to an arm whose other parameters are `given`. Its methods raise BadValue."""

    def __init__(self, ranges: Sequence[Range], given: Params) -> None:
        self._given, self._optional = given, {each.name for each in ranges}
        self.ranges: list[Range] = []
        self.conditional: set[Range] = set()  # those that depend on what is drawn
        for each in ranges:
            if each.when and any(other.name in each.when.names for other in self.ranges):
                self.conditional.add(each)
            if each in self.conditional or self._holds(each, {}):
                self.ranges.append(each)
        # One case for each set of ranges that can apply together, with the values that lead to it.
        self.cases = list(
            {tuple(case): case for case in itertools.islice(self._walk(self._telling), _MOST_CASES)}.values()
        )

    def _holds(self, each: Range, point: Params) -> bool:
        if each.when is None:
            return True
        try:
            holds = each.when.or_else(False, self._given | point, self._optional)
        except ValueError as error:
            raise BadValue(each.key[:3], f"cannot be computed: {error}.") from None
        if not isinstance(holds, int | None):
            raise BadValue(
                each.key[:3], f"this gives {as_text(holds)}, not true or false. Write a comparison."
            )
        return bool(holds)

    def _applies(self, each: Range, chosen: dict[Range, Any]) -> bool:
        if each in self.conditional and not self._holds(each, point_of(chosen)):
            return False
        if other := next((other for other in chosen if other.name == each.name), None):
            where = f"under `{other.when.text}`" if other.when else "under `space`"
            known = self._given | point_of(chosen)
            names = sorted(
                {name for one in (each, other) if one.when for name in one.when.names} & known.keys()
            )
            case = describe({name: known[name] for name in names})
            raise BadValue(
                each.key, f"for {case}, this has a range {where} too. Make the two exclude each other."
            )
        return True

    def choose(self, value_of: Callable[[Range], Any]) -> dict[Range, Any]:
        """Return the ranges that apply, each with the value that `value_of` gives it, in the spec's order."""
        chosen: dict[Range, Any] = {}
        for each in self.ranges:
            if self._applies(each, chosen):
                chosen[each] = value_of(each)
        return chosen

    def point(self, value_of: Callable[[Range], Any]) -> Params:
        return point_of(self.choose(value_of))

    def _walk(
        self,
        values_of: Callable[[Range], Sequence[Any]],
        start: int = 0,
        chosen: dict[Range, Any] | None = None,
    ) -> Iterator[dict[Range, Any]]:
        chosen = chosen or {}
        for index, each in enumerate(self.ranges[start:], start):
            if self._applies(each, chosen):
                if len(values := values_of(each)) > 1:
                    for value in values:
                        yield from self._walk(values_of, index + 1, chosen | {each: value})
                    return
                chosen = chosen | {each: values[0]}
        yield chosen

    def _telling(self, each: Range) -> Sequence[Any]:
        """Return values that may make a condition come out either way; one value, if no condition names it."""
        dimension = each.dimension
        if not (tests := [one.when for one in self.ranges if one.when and each.name in one.when.names]):
            return dimension.extremes()[:1]
        if dimension.size and dimension.size <= 100:
            return [dimension.nth(index) for index in range(dimension.size)]
        values = [dimension.at(step / 50) for step in range(51)]
        for number in (sign * number for test in tests for number in test.numbers for sign in (1, -1)):
            with contextlib.suppress(Outside):
                values.append(dimension.adopt(number))
        return values

    def extremes(self) -> Iterator[Params]:
        """Yield the points that are tried on the stages before anything starts: each case, and each range's ends."""
        seen: set[Range] = set()
        for case in self.cases:
            yield point_of(case)
            for each in (each for each in case if each not in seen):
                seen.add(each)
                others = (
                    value for value in each.dimension.extremes() if canonical(value) != canonical(case[each])
                )
                yield from (self._near(case | {each: value}) for value in others)

    def _near(self, case: dict[Range, Any]) -> Params:
        return self.point(lambda each: case[each] if each in case else each.dimension.extremes()[0])

    @cached_property
    def _flat(self) -> dict[str, Dimension]:
        return {each.name: each.dimension for each in self.ranges}

    @cached_property
    def _listed(self) -> list[Params] | None:
        def values_of(each: Range) -> list[Any]:
            if not (size := each.dimension.size) or size > MOST_LISTED:
                raise Outside
            return [*map(each.dimension.nth, range(size))]

        try:
            points = list(map(point_of, itertools.islice(self._walk(values_of), MOST_LISTED + 1)))
        except Outside:
            return None
        return points if len(points) <= MOST_LISTED else None

    @cached_property
    def size(self) -> int | None:
        """The number of points; None if there is no end to them, or too many conditional ones to count."""
        return (len(self._listed or ()) or None) if self.conditional else size_of(self._flat)

    def nth(self, index: int) -> Params:
        """Return a point of a space that has a `size`. The last parameter varies fastest."""
        return self._listed[index] if self.conditional and self._listed else nth_point(self._flat, index)


def point_of(chosen: dict[Range, Any]) -> Params:
    return {each.name: value for each, value in chosen.items()}
