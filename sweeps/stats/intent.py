"""What a spec says it is after: its declared metrics, its search, and `until_clear`. Read from the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sweeps.stats.names import Mode

TRIAL, PHASE = "search.trial", "search.phase"
SEARCH, CONFIRM = "search", "confirm"
REPEATS = "repeats"


@dataclass(frozen=True)
class Declared:
    """An entry of `metrics:`."""

    stage: str
    key: str  # the logged or returned metric that it is made from
    goal: Mode | None
    label: str | None


@dataclass(frozen=True)
class Search:
    space: dict[str, Mapping[str, Any]]  # by column
    overrides: tuple[str, ...]  # the columns that `confirm` gives another value
    metric: str | None  # a search that learns nothing from its trials needs none
    goal: Mode | None
    confirms: bool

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
    search: Search | None
    until_clear: UntilClear | None
    pooled: tuple[str, ...]  # columns that serve as seeds, whatever their names

    @property
    def metrics(self) -> list[str]:
        """The columns that the spec names as its metrics, in its order."""
        aims = (aim.metric for aim in (self.search, self.until_clear) if aim and aim.metric)
        return list(dict.fromkeys([*self.declared, *aims]))


def read_intent(grids: Sequence[Mapping[str, Any]], columns: Mapping[str, str]) -> Intent:
    """From the `grid` of each manifest. Of joined sweeps, the first that says a thing is followed."""
    declared: dict[str, Declared] = {}
    for grid in grids:
        for said in grid.get("metrics", ()):
            entry = Declared(said["stage"], said["key"], said["goal"], said["label"])
            declared.setdefault(said["name"], entry)
    searches, untils = ([grid[key] for grid in grids if grid.get(key)] for key in ("search", "until_clear"))
    pooled = [name for search in searches for name in search["pooled"]] + [until["over"] for until in untils]
    search = until_clear = None
    if searches:
        space = {name: span for search in searches for name, span in search["space"].items()}
        overrides = {
            name: None for search in searches for name in search["confirm"] or () if name not in pooled
        }
        search = Search(
            {columns[name]: span for name, span in space.items() if name in columns},
            tuple(columns[name] for name in overrides if name in columns),
            searches[0]["metric"],
            searches[0]["goal"],
            bool(searches[0]["confirm"]),
        )
    if untils:
        looks = max(len(until["looks"]) for until in untils)
        until_clear = UntilClear(
            untils[0]["metric"], untils[0]["over"] == REPEATS, untils[0]["margin"], looks
        )
    return Intent(declared, search, until_clear, tuple(columns[name] for name in pooled if name in columns))
