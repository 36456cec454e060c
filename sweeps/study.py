"""What the journal and the manifest record of a launch and of its study. `plan` writes it, and `stats` reads it.

These are the types of JSON objects. A key that is not required is missing from the records of earlier releases.
"""

from typing import Any, Literal, TypedDict

Goal = Literal["min", "max"]
Scale = Literal["ratio", "difference"]

SEARCH, CONFIRM = "search", "confirm"  # the phases of a search's runs
REPEATS, SEARCHES = "repeats", "searches"  # what `until_clear` can add, besides a parameter's values

# The built-in columns of the table of runs.
RUN_COLUMNS = ("run", "run_id", "repeat", "status", "reference_run_id", "stale", "error")
SEARCH_COLUMNS = INDEX, TRIAL, PHASE = ("search.index", "search.trial", "search.phase")
ELIGIBLE = (
    "search.eligible"  # with `require` or `time`: whether a trial's run may win. Null in a confirmation
)
STAGE_FACTS = ("returncode", "node", "device")  # each after a stage's name, as is the metric `wall_seconds`


class AxisRecord(TypedDict):
    name: str
    kind: str
    keys: list[str]  # the parameters that say which point of the axis a run is at
    sets: list[str]  # the parameters that follow from those
    values: list[str]  # the names of its cases or rungs


class MetricRecord(TypedDict, total=False):
    """An entry of the spec's `metrics`, with the fields of `Declared`."""

    name: str
    stage: str
    key: str
    take: str
    goal: Goal | None
    label: str | None
    scale: Scale | None
    if_failed: float | None
    expr: str | None  # of other metrics and parameters. Then `stage` is the last of those that it needs
    identity: str  # a digest of all that its value depends on


class SearchRecord(TypedDict, total=False):
    arms: list[str]  # the parameters that tell arms apart
    order: dict[str, list[Any]]  # their values, as the spec lists them
    pooled: list[str]  # the seeds and folds
    space: dict[str, dict[str, Any]]  # every parameter that any arm may draw, with the first of its ranges
    ranges: list[tuple[dict[str, Any], dict[str, dict[str, Any]]]]  # with `space_when`: each arm, and its own
    stages: list[str]  # those whose jobs belong to one trial alone
    require: str | None
    time: float | None  # seconds for each search
    metric: str | None  # a search that learns nothing from its trials needs none
    goal: Goal | None
    method: str
    trials: int
    searches: int  # in each arm, at first
    runs: int | None  # in all of those, with the confirmations; None if `time` or the user decides
    sizes: list[tuple[dict[str, Any], int]]  # arms that have only so many points to try
    stop_early: dict[str, Any] | None
    confirm: dict[str, Any] | None
    first_verdict: dict[str, int]  # the `trials` and `searches` with which the folder first had a verdict


class UntilClearRecord(TypedDict):
    metric: str
    over: str
    max: int
    margin: float | None
    looks: list[int]  # with those that earlier launches may have taken


class Study(TypedDict, total=False):
    """The key `grid` of a launch: all that the analysis must know of the spec."""

    stages: list[str]
    axes: list[AxisRecord]
    derived: list[str]
    repeats: int
    order: str
    reference: dict[str, Any] | None
    metrics: list[MetricRecord]
    roles: dict[str, str]
    search: SearchRecord
    until_clear: UntilClearRecord
    columns: dict[str, str]  # only in the manifest: each parameter's column


class LaunchLine(TypedDict):
    """The journal's line that begins a launch."""

    event: Literal["launch"]
    time: float
    holder: dict[str, Any]  # the launcher's process
    name: str
    spec: dict[str, Any]
    provenance: dict[str, Any]
    definitions: dict[str, dict[str, Any]]  # each stage's keys, by their digest
    grid: Study


class Launch(LaunchLine):
    last_seen: float
    finished: float | None
    cut_short: bool
