"""A checked spec and its runs, as plain data."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from sweeps.expressions import Expression
from sweeps.metrics.declared import Declared
from sweeps.redaction import Secrets
from sweeps.spec.grid.axes import Axis, Params
from sweeps.spec.parameter_names import Role
from sweeps.spec.search.space import Space
from sweeps.spec.templates import Field, fields_in
from sweeps.study import MetricRecord
from sweeps.values import canonical

if TYPE_CHECKING:
    from sweeps.spec.search.arm_space import ArmSpace

ENDLESS = 100_000  # trials, for a search that is to go on until it is cancelled, or its `time` is spent


class Need(NamedTuple):
    """What one replica asks of a node."""

    cpus: float = 1
    gpus: float | None = 0  # None is `auto`
    memory: int = 0
    resources: tuple[tuple[str, float], ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    node: str | None = None
    gpu_memory: int = 0  # bytes on each of its GPUs; `schedule` fills it in from `Setup.gpu_memory`
    cpus_by_gpus: bool = False  # with a GPU, it gets as large a share of the node's cores

    @property
    def amounts(self) -> dict[str, float]:
        """Return the amounts that are not zero, by Ray's names for the resources."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus or 0, "memory": self.memory, **dict(self.resources)}
        return {name: amount for name, amount in amounts.items() if amount}


class Setup(NamedTuple):
    """The keys of a stage that must be known before it can be placed, with one run's values in them."""

    needs: tuple[Need, ...]
    weights: tuple[float, ...]
    exclusive: bool
    timeout: float | None
    retries: int
    call: str | None
    preload: tuple[str, ...] | None
    python: str | None = None  # as typed: an interpreter or an environment's folder, from the project or `~`
    pass_env: tuple[str, ...] = ()
    grace: float | None = None
    gpu_memory: int | Literal["auto"] | None = None  # bytes for each replica


@dataclass
class StageSpec:
    name: str
    keys: dict[str, Any]  # as written, but `command` is a list of words, and so are the keys that take lists
    per: list[str] | None
    setup_params: list[str]  # the parameters that its `Setup` depends on
    command: list[str] | None = None  # `keys` has its `1.0` as `1`, as results folders record it
    shared: list[str] = field(default_factory=list)  # with `per`: the constants that reach its code
    reads_params_file: bool = False  # as far as reading its code can tell
    is_bundled: bool = False  # whether its function runs from the bundled project
    setups: dict[str, Setup] = field(default_factory=dict)

    @cached_property
    def fields(self) -> list[tuple[str, Field]]:
        """Return each placeholder, with the key that holds it. Raises ValueError for a brace that is not closed."""
        return [
            (key, f) for key in self.keys if key not in ("parse", "per") for f in fields_in(self.keys[key])
        ]

    @cached_property
    def placeholders(self) -> set[str]:
        return {f.name for _, f in self.fields}


@dataclass
class Grid:
    params: Params
    axes: list[Axis]
    derive: dict[str, Expression]
    where: Expression | None
    exclude: list[Params]
    include: list[Params]
    implied: Params
    repeats: int
    run_name: str | None
    reference: Params | None
    order: str
    cost: Expression | None
    drawn: list[str] = field(default_factory=list)  # the parameters of a search's space
    secrets: Secrets = field(default_factory=Secrets, compare=False)  # of the whole spec

    @cached_property
    def labels(self) -> dict[str, Axis]:
        return {axis.name: axis for axis in self.axes if axis.labels}

    @cached_property
    def in_run_name(self) -> set[str]:
        return {field.name for field in fields_in(self.run_name)}

    @cached_property
    def constants(self) -> set[str]:
        varying = {name for axis in self.axes for name in (*axis.keys, *axis.sets)}
        return self.params.keys() - varying.union(self.drawn, *self.include)


class Run(NamedTuple):
    id: str
    name: str
    repeat: int
    params: Params
    reference: str | None  # a run's id
    trial: int | None = None  # in a search: from 0 in each arm
    phase: str | None = None  # and `search` or `confirm`
    search_index: int = 0  # and which of its arm's searches it is in


class Halving(NamedTuple):
    """The rule of `stop_early`: when `by` reaches `after`, and each `factor` times that, the best 1/`factor` go on."""

    by: str | None  # None: the number of times that the metric has been logged
    after: float | None  # None: a third of the way through the first trial that finishes
    factor: float

    @property
    def unit(self) -> str:
        return self.by or "logged value"


class Confirm(NamedTuple):
    lists: dict[str, list[Any]]  # the fresh seeds
    fixed: Params
    repeats: int

    @property
    def size(self) -> int:
        return math.prod(map(len, self.lists.values())) * self.repeats

    def repeat_numbers(self, grid: Grid) -> range:
        """Return the repeat numbers of a confirmation. Without fresh seeds, it is the repeats that must be fresh."""
        first = 0 if self.lists else grid.repeats
        return range(first, first + self.repeats)


class SeedShift(NamedTuple):
    """How searches differ: search r adds r times `stride` to these parameters, or without any to the repeat number."""

    names: tuple[str, ...] = ()
    stride: int = 0


@dataclass
class Search:
    space: Space  # every parameter that any arm may draw, with the first of its ranges
    points: list[Params] | None  # for the method grid without a `space`: those of the spec's grid
    arms: list[Params]  # each one's values on the axes that are not pooled
    samples: list[Params]  # a trial has a run for each of these values of the pooled axes, and each repeat
    metric: Declared | None  # with its goal
    method: str
    trials: int
    seed: int
    stop_early: Halving | None
    confirm: Confirm | None
    probes: list[Run] = field(default_factory=list)  # runs that it might draw, to check and size things by
    sizes: list[tuple[Params, int]] = field(default_factory=list)  # arms with at most `trials` points
    searches: int = 1  # in each arm, before `until_clear` adds any
    shift: SeedShift = field(default_factory=SeedShift)
    spaces: dict[str, "ArmSpace"] = field(default_factory=dict)  # by the arm's `canonical`
    starts: dict[str, list[Params]] = field(default_factory=dict)  # likewise: values to try first
    require: Expression | None = None
    time: float | None = None  # seconds of its trials' stages, for each search
    stages: list[str] = field(default_factory=list)  # those whose jobs belong to one trial alone

    def space_of(self, arm: Params) -> "ArmSpace":
        return self.spaces[canonical(arm)]

    @cached_property
    def confirmation_size(self) -> int:
        """Return the number of a winner's runs: each fresh seed, with each fold."""
        if not self.confirm:
            return 0
        others = ({k: v for k, v in sample.items() if k not in self.confirm.lists} for sample in self.samples)
        return self.confirm.size * len(set(map(canonical, others)))

    def runs_in_each(self, grid: Grid) -> int:
        """Count the runs of one search of every arm, with the confirmations. With only a `time`, one trial each."""
        trials = sum(size for _, size in self.sizes) + self.trials * (len(self.arms) - len(self.sizes))
        trials = len(self.arms) if self.time and self.trials == ENDLESS else trials
        return trials * len(self.samples) * grid.repeats + len(self.arms) * self.confirmation_size


class UntilClear(NamedTuple):
    metric: str
    over: str  # a parameter, `repeats` or `searches`
    margin: float | None
    looks: list[int]  # the numbers of samples at which the verdicts are looked at
    values: list[int]  # of `over`, for the last look; an earlier one has the first of them
    points: list[Params]  # the points that are compared, without `over`


@dataclass
class Plan:
    name: str
    project: Path
    document: dict[str, Any]  # the spec after `--set`
    grid: Grid
    stages: list[StageSpec]
    runs: list[Run]  # as listed
    order: list[Run]  # as launched
    max_parallel: int | None
    summary: str | None
    warnings: list[str]
    freeze: bool = False  # stages get the code as it was at launch
    metrics: list[Declared] = field(default_factory=list)
    search: Search | None = None  # then `runs` are those drawn so far: see `sweeps.plan.source`
    until_clear: UntilClear | None = None
    roles: dict[str, Role] = field(default_factory=dict)  # of each key of each axis, and of any other seed

    @property
    def taken_metrics(self) -> list[Declared]:
        """The declared metrics that are taken from a stage's rows, and not computed from others."""
        return [metric for metric in self.metrics if not metric.expr]

    @cached_property
    def metric_records(self) -> dict[str, MetricRecord]:
        return {metric.name: cast(MetricRecord, metric.described()) for metric in self.metrics}

    @property
    def is_bundled(self) -> bool:
        return any(stage.is_bundled for stage in self.stages)

    @property
    def grows(self) -> bool:
        return bool(self.search or self.until_clear)
