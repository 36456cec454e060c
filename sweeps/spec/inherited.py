"""Defaults that a results folder keeps from its earlier launches, so that resuming it starts no new work."""

from collections.abc import Sequence
from typing import NamedTuple

from sweeps.spec.parameter_names import is_surely_seed
from sweeps.study import Launch

Launches = Sequence[Launch]  # as the journal has them, oldest first


class Inherited(NamedTuple):
    """The defaults that a results folder keeps from earlier launches. Each holds until the spec names its key."""

    one_search: bool = False
    after: float | None = None  # of `stop_early`
    factors: frozenset[str] = frozenset()  # parameters whose names would now give them another role
    space: frozenset[str] = frozenset()  # the parameters that were searched last
    without_gpus: frozenset[str] = frozenset()  # the stages that have never asked for any


def inherited_from(launches: Launches) -> Inherited:
    searched = [launch for launch in launches if "search" in launch["grid"]]
    searches = [launch["grid"]["search"] for launch in searched]
    stages = [pair for launch in launches for pair in launch["spec"]["stages"].items()]
    return Inherited(
        one_search={search.get("searches", 1) for search in searches} == {1},
        after=_default_after(searched),
        factors=_factors(launches),
        space=frozenset(searches[-1]["space"] if searches else ()),
        without_gpus=frozenset(name for name, _ in stages)
        - {name for name, keys in stages if "gpus" in keys},
    )


def _default_after(searched: Launches) -> float | None:
    """Return the first rung of the last launch that stopped early, unless its spec chose it."""
    for launch in reversed(searched):
        if halving := launch["grid"]["search"]["stop_early"]:
            return None if "after" in launch["spec"]["search"]["stop_early"] else halving["after"]
    return None


def _factors(launches: Launches) -> frozenset[str]:
    """Return the factors of a search or `until_clear` that was launched before there were roles."""
    for launch in reversed(launches):
        grid = launch["grid"]
        if "roles" in launch["spec"]:
            break
        if "roles" not in grid and grid.keys() & {"search", "until_clear"}:
            axes = (axis["keys"] for axis in grid["axes"])
            return frozenset(key for keys in axes if not all(map(is_surely_seed, keys)) for key in keys)
    return frozenset()
