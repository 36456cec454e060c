"""What a spec says it is after: its declared metrics, its search, and `until_clear`. Read from the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweeps.spec.parameter_names import default_role
from sweeps.stats.design.metric_names import Mode, Scale

TRIAL, PHASE, INDEX = "search.trial", "search.phase", "search.index"
SEARCH, CONFIRM = "search", "confirm"
REPEATS = "repeats"


@dataclass(frozen=True)
class Declared:
    """An entry of `metrics:`."""

    stage: str
    key: str  # the logged or returned metric that it is made from
    goal: Mode | None
    label: str | None
    scale: Scale | None
    if_failed: float | None
    is_extreme: bool  # whether it is the best of a run's own values, by `take: min` or `max`


@dataclass(frozen=True)
class SearchColumns:
    space: dict[str, Mapping[str, Any]]  # by column
    overrides: tuple[str, ...]  # the columns that `confirm` gives another value
    metric: str | None  # a search that learns nothing from its trials needs none
    goal: Mode | None
    confirms: bool
    searches: int  # in each arm, at first
    stops_early: bool
    sizes: list[tuple[dict[str, Any], int]]  # arms, by column, that have only so many points to try
    order: dict[str, list[Any]]  # by column: the arms' values, as the spec lists them
    was_raised: bool  # whether the budget is larger than one that had given a verdict

    @property
    def columns(self) -> list[str]:
        """What differs between the points of one arm."""
        return [*self.space, *self.overrides]


@dataclass(frozen=True)
class UntilClear:
    metric: str
    over_repeats: bool
    margin: float | None
    looks: int


@dataclass(frozen=True)
class Intent:
    declared: dict[str, Declared]  # by column, in the spec's order
    search: SearchColumns | None
    until_clear: UntilClear | None
    roles: dict[str, str]  # by column: `seed`, `fold`, `task` or `factor`

    @property
    def metrics(self) -> list[str]:
        """The columns that the spec names as its metrics, in its order."""
        aims = (aim.metric for aim in (self.search, self.until_clear) if aim and aim.metric)
        return list(dict.fromkeys([*self.declared, *aims]))


def read_intent(grids: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> Intent:
    """Read the `grid` of each manifest. Of joined sweeps, the first that says a thing is followed."""
    declared: dict[str, Declared] = {}
    roles: dict[str, str] = {}
    for grid in grids:
        for said in grid.get("metrics", ()):
            declared.setdefault(said["name"], _declared(said))
        roles = _roles(grid) | roles
    searches, untils = ([grid[key] for grid in grids if grid.get(key)] for key in ("search", "until_clear"))
    until_clear = None
    if untils:
        looks = max(len(until["looks"]) for until in untils)
        until_clear = UntilClear(
            untils[0]["metric"], untils[0]["over"] == REPEATS, untils[0]["margin"], looks
        )
    by_column = {column: roles.get(name) or default_role(name) for name, column in columns.items()}
    return Intent(declared, _search(searches, columns) if searches else None, until_clear, by_column)


def _declared(said: Mapping[str, Any]) -> Declared:
    is_extreme = said.get("take") in ("min", "max") and said["goal"] in (None, said["take"])
    meaning = said["goal"], said["label"], said.get("scale"), said.get("if_failed")
    return Declared(said["stage"], said["key"], *meaning, is_extreme)


def _roles(grid: Mapping[str, Any]) -> dict[str, str]:
    """Return the roles that do not follow from the names. A folder that recorded none shows them by its search."""
    search, until = grid.get("search") or {}, grid.get("until_clear") or {}
    drawn = [*search.get("pooled", ()), *filter(None, [until.get("over")])]
    roles = dict.fromkeys(drawn, "seed")
    roles |= dict.fromkeys([*search.get("arms", ()), *search.get("space", ())], "factor")
    return roles | dict(grid.get("roles", {}))


def _search(searches: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> SearchColumns:
    def by_column(values: Mapping[str, Any]) -> dict[str, Any]:
        return {columns[name]: value for name, value in values.items() if name in columns}

    pooled = {name for search in searches for name in search["pooled"]}
    overrides = {name: None for search in searches for name in search["confirm"] or () if name not in pooled}
    return SearchColumns(
        space=by_column({name: span for search in searches for name, span in search["space"].items()}),
        overrides=tuple(by_column(overrides)),
        metric=searches[0]["metric"],
        goal=searches[0]["goal"],
        confirms=bool(searches[0]["confirm"]),
        searches=max(search.get("searches", 1) for search in searches),
        stops_early=any(search.get("stop_early") for search in searches),
        sizes=[(by_column(arm), size) for arm, size in searches[0].get("sizes", ())],
        order=by_column(searches[0].get("order", {})),
        was_raised=any(
            search[key] > then for search in searches for key, then in search.get("first_verdict", {}).items()
        ),
    )
