"""Decides which whole floats keep their point for a program. To Lightning, 1.0 is all batches and 1 is one."""

from collections.abc import Callable, Iterable
from typing import Any

from sweeps.spec.problems import Key
from sweeps.spec.templates import leaves
from sweeps.values import KeptFloat


def _kept(value: Any, keeps: Callable[[Key, float], bool], place: Key = ()) -> Any:
    if isinstance(value, dict):
        return {key: _kept(item, keeps, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_kept(item, keeps, (*place, index)) for index, item in enumerate(value)]
    is_whole = isinstance(value, float) and value.is_integer()
    return KeptFloat(value) if is_whole and keeps(place, value) else value


def keep_among_fractions(points: Iterable[dict[str, Any]]) -> None:
    """Change the points in place: a whole float keeps its point if another point has a fraction there."""
    points = list(points)
    values = (leaf for point in points for leaf in leaves(point))
    places = {place for place, value in values if isinstance(value, float) and value % 1 > 0}
    for point in points if places else ():
        point.update(_kept(point, lambda place, _: place in places))


def from_python(value: Any) -> Any:
    """Copy a spec given in Python. There `1e5` and `100000.0` look alike, so only 0.0 and 1.0 keep their point."""
    return _kept(value, lambda _, number: number in (0, 1))


def kept_places(value: Any) -> list[Key]:
    """Return the places of the floats that keep their point, which JSON cannot tell from the others."""
    return [place for place, leaf in leaves(value) if isinstance(leaf, KeptFloat)]


def kept_at(value: Any, places: Iterable[Iterable[str | int]]) -> Any:
    """Copy a value, making each whole float at these places a `KeptFloat`, which programs get with its point."""
    wanted = set(map(tuple, places))
    return _kept(value, lambda place, _: place in wanted)
