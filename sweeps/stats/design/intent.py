"""What a spec says it is after: its declared metrics, its search, and `until_clear`. Read from the manifest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sweeps.spec.parameter_names import default_role
from sweeps.study import Goal, MetricRecord, SearchRecord, Study, UntilClearRecord


@dataclass(frozen=True)
class SearchColumns:
    """The searches of one sweep or several, in terms of the columns of the table of runs."""

    space: dict[str, Mapping[str, Any]]  # by column
    overrides: tuple[str, ...]  # the columns that `confirm` gives another value
    metric: str | None  # a search that learns nothing from its trials needs none
    goal: Goal | None
    confirms: bool
    searches: int  # in each arm, at first
    stops_early: bool
    sizes: list[tuple[dict[str, Any], int]]  # arms, by column, that have only so many points to try
    order: dict[str, list[Any]]  # by column: the arms' values, as the spec lists them
    ranges: list[
        tuple[dict[str, Any], dict[str, Any]]
    ]  # with `space_when`: each arm and its own space, by column
    time: float | None  # seconds for each search
    most_trials: int
    require: str | None
    was_raised: bool  # whether the budget is larger than one that had given a verdict

    @property
    def columns(self) -> list[str]:
        """Return the columns that differ between the points of one arm."""
        return [*self.space, *self.overrides]


@dataclass(frozen=True)
class Intent:
    declared: dict[str, MetricRecord]  # by column, in the spec's order
    search: SearchColumns | None
    until_clear: UntilClearRecord | None
    roles: dict[str, str]  # by column: `seed`, `fold`, `task` or `factor`

    @property
    def metrics(self) -> list[str]:
        """Return the columns that the spec names as its metrics, in its order."""
        aims = (self.search and self.search.metric, self.until_clear and self.until_clear["metric"])
        return list(dict.fromkeys([*self.declared, *(aim for aim in aims if isinstance(aim, str))]))


def read_intent(studies: Sequence[Study], columns: Mapping[str, str]) -> Intent:
    """Join the studies of several sweeps, in terms of these columns. The first that says a thing is followed."""
    declared: dict[str, MetricRecord] = {}
    roles: dict[str, str] = {}
    for study in studies:
        for metric in study.get("metrics", ()):
            declared.setdefault(metric["name"], metric)
        roles = _roles(study) | roles
    searches = [study["search"] for study in studies if "search" in study]
    untils = [study["until_clear"] for study in studies if "until_clear" in study]
    until = untils[0] | {"looks": max((each["looks"] for each in untils), key=len)} if untils else None
    by_column = {column: roles.get(name) or default_role(name) for name, column in columns.items()}
    return Intent(declared, _search(searches, columns) if searches else None, until, by_column)


def _roles(study: Study) -> dict[str, str]:
    """Return the roles that do not follow from the names. A folder that recorded none shows them by its search."""
    search = study.get("search", SearchRecord())
    roles = dict.fromkeys(search.get("pooled", ()), "seed")
    if "until_clear" in study:
        roles[study["until_clear"]["over"]] = "seed"
    roles |= dict.fromkeys([*search.get("arms", ()), *search.get("space", ())], "factor")
    return roles | study.get("roles", {})


def _search(searches: Sequence[SearchRecord], columns: Mapping[str, str]) -> SearchColumns:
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
        ranges=[
            (by_column(arm), by_column(own)) for search in searches for arm, own in search.get("ranges", ())
        ],
        time=searches[0].get("time") if len({search.get("time") for search in searches}) == 1 else None,
        most_trials=max(search["trials"] for search in searches),
        require=searches[0].get("require"),
        was_raised=any(
            cast(float, search.get(key) or math.inf) > then
            for search in searches
            for key, then in search.get("first_verdict", {}).items()
        ),
    )
