"""The dimensions of a search space. Each turns a share from 0 to 1 into a value, and a value back into its share."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from statistics import NormalDist
from typing import Any

from sweeps.spec.floats import keep_among_fractions
from sweeps.spec.grid.axes import Params, read_axis
from sweeps.values import KeptFloat, as_text, canonical

_DIGITS = 5  # a drawn number is rounded to this many digits of its range, so that names stay short
_TAIL = 1e-9  # a normal distribution has no value at the shares 0 and 1
_NORMAL = NormalDist()


class Outside(ValueError):
    """The dimension does not have this value."""


@dataclass(frozen=True)
class Choice:
    """One of a list of values."""

    values: list[Any]
    weights: list[float]

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {canonical(value): index for index, value in enumerate(self.values)}

    @cached_property
    def _sums(self) -> list[float]:
        return list(itertools.accumulate(self.weights))

    def at(self, share: float) -> Any:
        return self.values[min(bisect.bisect(self._sums, share * self._sums[-1]), self.size - 1)]

    def nth(self, index: int) -> Any:
        return self.values[index]

    def index_of(self, value: Any) -> int:
        if canonical(value) not in self._indices:
            raise Outside
        return self._indices[canonical(value)]

    def adopt(self, value: Any) -> Any:
        """Return a recorded value as this dimension spells it. Raises Outside."""
        return self.values[self.index_of(value)]

    def extremes(self) -> Sequence[Any]:
        """Return the values that are tried on the stages before anything starts."""
        return self.values[:100]

    def described(self) -> Params:
        return {"values": self.values}


@dataclass(frozen=True)
class Numbers:
    """Numbers from a range or a distribution; `keys` are the spec's."""

    keys: Params

    @cached_property
    def step(self) -> Fraction | None:
        step = self.keys.get("step", self.keys.get("round"))
        return None if step is None else Fraction(repr(step))

    @cached_property
    def _origin(self) -> Fraction:
        """Return the value that steps count from: `step` counts from the range's start, and `round` from 0."""
        return Fraction(repr(self.keys["from"])) if "step" in self.keys else Fraction(0)

    @cached_property
    def _counts(self) -> range | None:
        """Return how many steps from the origin its values are, if there is an end to them."""
        if self.step is None or "to" not in self.keys:
            return None
        low, high = ((Fraction(repr(self.keys[end])) - self._origin) / self.step for end in ("from", "to"))
        if self.keys.get("clip", True):
            return range(math.ceil(low), math.floor(high) + 1)
        return range(round(low), round(high) + 1)

    @property
    def can_leave_range(self) -> bool:
        """Tell whether `round` would give values that the distribution lacks, if they were not clipped."""
        is_positive = "mean" in self.keys and self.keys.get("log")
        return bool(is_positive or self._counts != Numbers(self.keys | {"clip": False})._counts)

    @cached_property
    def size(self) -> int | None:
        return None if self._counts is None else max(self._counts.stop - self._counts.start, 0)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """Return the ends, on the scale where values are spread evenly; of a normal, its mean and one std more."""
        if "mean" in self.keys:
            return self.keys["mean"], self.keys["mean"] + self.keys["std"]
        low, high = self.keys["from"], self.keys["to"]
        if "step" in self.keys and self.size:  # the first and last values get as much room as the others
            half = self.keys["step"] / 2
            low, high = (low / 2 if self.keys.get("log") and low <= half else low - half), self.nth(-1) + half
        return self._scaled(low), self._scaled(high)

    def _scaled(self, value: float) -> float:
        return math.log(max(value, 1e-300)) if self.keys.get("log") else value

    def at(self, share: float) -> float:
        if "mean" in self.keys:
            share = _NORMAL.inv_cdf(min(max(share, _TAIL), 1 - _TAIL))
        elif "beta" in self.keys:
            from scipy.special import betaincinv

            share = float(betaincinv(*self.keys["beta"], share))
        low, high = self._ends
        value = low + (high - low) * share
        return self._rounded(math.exp(value) if self.keys.get("log") else value)

    def share_of(self, value: float) -> float:
        low, high = self._ends
        share = (self._scaled(value) - low) / (high - low)
        if "mean" in self.keys:
            return _NORMAL.cdf(share)
        share = min(max(share, 0.0), 1.0)
        if "beta" in self.keys:
            from scipy.special import betainc

            return float(betainc(*self.keys["beta"], share))
        return share

    def _rounded(self, value: float) -> float:
        if self.step:
            count = round((Fraction(value) - self._origin) / self.step)
            if self.keys.get("log") and "mean" in self.keys and self.keys.get("clip", True):
                count = max(count, 1)
            if self._counts:
                count = min(max(count, self._counts[0]), self._counts[-1])
            return self._stepped(count)
        width = self._ends[1] - self._ends[0]
        scale = value * min(width, 1) if self.keys.get("log") else width
        value = round(value, _DIGITS - math.floor(math.log10(scale)))
        return _as_float(min(max(value, self.keys.get("from", value)), self.keys.get("to", value)))

    def _stepped(self, count: int) -> float:
        assert self.step
        value = self._origin + count * self.step
        given = [self.keys[key] for key in (("from", "step") if "step" in self.keys else ("round",))]
        is_whole = all(number % 1 == 0 and not isinstance(number, KeptFloat) for number in given)
        return int(value) if is_whole else _as_float(value)

    def nth(self, index: int) -> float:
        assert self._counts
        return self._stepped(self._counts[index])

    def adopt(self, value: Any) -> float:
        """Return a recorded value as this dimension spells it. Raises Outside."""
        if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
            raise Outside
        if self.step:
            if (own := self._rounded(value)) != value:
                raise Outside
            return own
        lowest = self.keys.get("from", 0 if self.keys.get("log") else value)
        if not lowest <= value <= self.keys.get("to", value):
            raise Outside
        return _as_float(value)

    def extremes(self) -> Sequence[float]:
        """Return the values that are tried on the stages before anything starts."""
        return [self.at(share) for share in (0.382, 0, 1)]

    def described(self) -> Params:
        return self.keys


Dimension = Choice | Numbers
Space = dict[str, Dimension]


def _as_float(number: float | Fraction) -> float:
    return KeptFloat(number) if number % 1 == 0 else float(number)


def read_dimension(name: str, definition: Any) -> Dimension:
    """Return the dimension for a definition that has passed the schema. Raises ValueError for what that cannot see."""
    keys = {"values": definition} if isinstance(definition, list) else definition
    kinds = (
        ({"values"}, {"weights"}),
        ({"from", "to"}, {"log", "step"}),
        ({"from", "to"}, {"log", "round", "clip", "beta"}),
        ({"mean", "std"}, {"log", "round", "clip"}),
    )
    if not any(needed <= keys.keys() <= needed | optional for needed, optional in kinds):
        raise ValueError(
            f"{{{', '.join(keys)}}} do not make a dimension. Write a list, or a range such as "
            "{from: 1e-4, to: 1e-1, log: true} or {from: 1, to: 8, step: 1}."
        )
    return _choice(name, keys) if "values" in keys else _numbers(keys)


def _choice(name: str, keys: Params) -> Choice:
    points = read_axis(name, keys["values"]).points()
    keep_among_fractions(points)
    weights = keys.get("weights", [1] * len(points))
    if len(weights) != len(points) or not 0 < sum(weights) < math.inf:
        raise ValueError("`weights` needs one finite number for each value, and not all may be 0.")
    kept = [(point[name], weight) for point, weight in zip(points, weights, strict=True) if weight]
    return Choice([value for value, _ in kept], [weight for _, weight in kept])


def _numbers(keys: Params) -> Numbers:
    for number in (*(value for key, value in keys.items() if key != "beta"), *keys.get("beta", ())):
        if not (number == 0 or 1e-150 < abs(number) < 1e150):
            raise ValueError(f"{as_text(number)} is not a number from 1e-150 to 1e150 in size.")
    if "mean" in keys:
        if keys.get("log") and abs(keys["mean"]) + 6 * keys["std"] > 300:
            raise ValueError(
                "with `log`, `mean` and `std` are those of the natural logarithm. These are too large."
            )
    elif keys["from"] >= keys["to"]:
        raise ValueError("`from` must be below `to`. For one fixed value, use `params`.")
    elif keys.get("log") and keys["from"] <= 0:
        raise ValueError(
            "with `log`, `from` must be above 0. Give the values themselves, not their exponents."
        )
    numbers = Numbers(keys)
    if numbers.size in (0, 1):
        raise ValueError("this has only one value, or none. Make the steps smaller than the range.")
    if numbers._ends[0] == numbers._ends[1]:
        raise ValueError("this is too narrow for floating point to tell its values apart.")
    return numbers


def size_of(space: Space) -> int | None:
    """Return how many points a space has; None if there is no end to them."""
    sizes = [dimension.size or 0 for dimension in space.values()]
    return math.prod(sizes) or None


def nth_point(space: Space, index: int) -> Params:
    """Return the point at this index of a finite space. The last dimension varies fastest."""
    point = {}
    for name, dimension in reversed(space.items()):
        index, own = divmod(index, dimension.size or 1)
        point[name] = dimension.nth(own)
    return {name: point[name] for name in space}
