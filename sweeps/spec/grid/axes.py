"""The kinds of axis, each reduced to a sequence of points."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from sweeps.values import KeptFloat, as_text, canonical

Params = dict[str, Any]


@dataclass
class Axis:
    name: str
    kind: str
    keys: list[str]  # the parameters that identify a point: for cases and ladders, the label
    size: int
    point: Callable[[int], Params]  # by index, so that a huge axis is refused before it is built
    labels: dict[str, Params] = field(default_factory=dict)  # what each label brings along
    counts: bool = False  # a range of integers: its points are distinct, and all of one kind

    @property
    def sets(self) -> list[str]:
        return list(dict.fromkeys(key for values in self.labels.values() for key in values))

    def points(self) -> list[Params]:
        """Return all the axis's points. Raises ValueError if one is there twice."""
        if self.counts:
            return list(map(self.point, range(self.size)))
        points: dict[Any, Params] = {}
        for point in map(self.point, range(self.size)):
            if (identity := point[self.name] if self.kind == "range" else canonical(point)) in points:
                shown = ", ".join(map(as_text, point.values()))
                raise ValueError(f"{shown} is there twice. To run a point again, use `repeats`.")
            points[identity] = point
        return list(points.values())


def read_axis(name: str, definition: Any) -> Axis:
    """Return the axis for a definition that has passed the schema. Raises ValueError for what that cannot see."""
    if isinstance(definition, dict):
        ((kind, body),) = definition.items()
        return _KINDS[kind](name, body)
    if isinstance(definition, str) and re.search(r"[,\s]|\d\.\.\d", definition):
        raise ValueError(
            f"'{definition}' would be a single value. Write several as a list, [a, b], or one as [\"{definition}\"]."
        )
    values = definition if isinstance(definition, list) else [definition]
    return Axis(name, "list", [name], len(values), lambda index: {name: values[index]})


def _exact(number: float) -> Fraction:
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(f"{number} is not a finite number.")
    return Fraction(repr(number))


def _range(name: str, body: Params) -> Axis:
    given = (body["from"], body["to"], body.get("step", 1))
    start, stop, step = map(_exact, given)
    if step == 0 or (stop - start) * step < 0:
        raise ValueError("steps of {2} never lead from {0} to {1}. Change `step`.".format(*given))
    if start != stop and "step" not in body and stop - start < 1:
        raise ValueError("steps of 1 never reach from {} to {}. Give a `step`.".format(*given))
    size = (stop - start) // step + 1
    if all(isinstance(value, int) for value in given):
        return Axis(name, "range", [name], size, lambda n: {name: given[0] + n * given[2]}, counts=True)
    number = _float_type(given)
    return Axis(name, "range", [name], size, lambda index: {name: number(start + index * step)})


def _float_type(bounds: Iterable[float]) -> type[float]:
    return KeptFloat if any(isinstance(bound, KeptFloat) for bound in bounds) else float


def _logspace(name: str, body: Params) -> Axis:
    low, high, size = math.log10(_exact(body["from"])), math.log10(_exact(body["to"])), int(body["count"])
    number = _float_type((body["from"], body["to"]))

    def point(index: int) -> Params:
        return {name: number(f"{10 ** (low + (high - low) * index / (size - 1)):.6g}")}

    return Axis(name, "logspace", [name], size, point)


def labelled(name: str, kind: str, labels: dict[str, Params]) -> Axis:
    if any(name in values for values in labels.values()):
        raise ValueError(f"'{name}' holds this axis's label, so its points cannot set it. Rename the axis.")
    order = list(labels)
    return Axis(name, kind, [name], len(order), lambda index: {name: order[index]}, labels)


def _cases(name: str, body: Params) -> Axis:
    return labelled(name, "cases", {label: values or {} for label, values in body.items()})


def _ladder(name: str, body: Params) -> Axis:
    so_far: Params = {}
    return labelled(
        name, "ladder", {label: (so_far := so_far | (values or {})) for label, values in body.items()}
    )


def _zip(name: str, body: Params) -> Axis:
    lengths = {key: len(values) for key, values in body.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{key} has {length}" for key, length in lengths.items())
        raise ValueError(f"the lists of a `zip` must be equally long, but {found}.")
    size = max(lengths.values())
    return Axis(name, "zip", list(body), size, lambda index: {key: body[key][index] for key in body})


def _one_at_a_time(name: str, body: Params) -> Axis:
    first = {key: values[0] for key, values in body.items()}
    changes = [{}, *({key: value} for key, values in body.items() for value in values[1:])]
    return Axis(name, "one_at_a_time", list(body), len(changes), lambda index: first | changes[index])


_KINDS = {
    "range": _range,
    "logspace": _logspace,
    "cases": _cases,
    "ladder": _ladder,
    "zip": _zip,
    "one_at_a_time": _one_at_a_time,
}
