"""A plan as a graph of jobs: one for each stage of each run, or of the runs that share it."""

from collections.abc import Iterable
from dataclasses import dataclass

from sweeps.spec.model import Plan, Run, StageSpec
from sweeps.spec.problems import BadValue
from sweeps.spec.stages.resolve import invocation_of, setup_of, stand_ins, unit_of
from sweeps.spec.stages.stage_keys import sees
from sweeps.store.journal.state import job_key


@dataclass(slots=True, eq=False)
class Job:
    key: str
    stage: StageSpec
    unit: Run
    priority: int  # lower goes first
    own: tuple["Job", ...]  # the earlier stages that it reads
    reference: tuple["Job", ...] | None  # the same of its reference
    after: list["Job"] | None = None  # for a shared stage: what comes before it, but it cannot read

    @property
    def needs(self) -> tuple["Job", ...]:
        return tuple(dict.fromkeys(self.own + self.reference)) if self.reference else self.own

    @property
    def name(self) -> str:
        return f"{self.unit.name}:{self.stage.name}"


def build_jobs(plan: Plan, behind: int = 0) -> tuple[list[Job], dict[str, tuple[Job, ...]]]:
    """Return all jobs, each after those that it needs; and for each run's id, the job of each of its stages.

    They queue behind that many other runs.
    """
    jobs: dict[str, Job] = {}
    chains: dict[str, tuple[Job, ...]] = dict.fromkeys((run.id for run in plan.order), ())
    for index, stage in enumerate(plan.stages):
        longer = {}
        for position, run in enumerate(plan.order, behind):
            unit, chain = unit_of(plan.grid, stage, run), chains[run.id]
            key = job_key(unit.id, stage.name)
            if key not in jobs:
                own = chain if stage.per is None else tuple(job for job in chain if sees(stage, job.stage))
                reference = chains[unit.reference] if unit.reference else None
                jobs[key] = Job(key, stage, unit, position * len(plan.stages) + index, own, reference)
            job = jobs[key]
            if stage.per is not None:
                job.after = job.after or []
                job.after += (earlier for earlier in chain if earlier not in job.own)
            longer[run.id] = (*chain, job)
        chains = longer
    return list(jobs.values()), chains


def jobs_of(runs: Iterable[Run], chains: dict[str, tuple[Job, ...]]) -> set[Job]:
    return {job for run in runs for job in chains[run.id]}


def check_drawn(plan: Plan, jobs: Iterable[Job]) -> None:
    """Raise BadValue for a job that cannot be started: reading the spec checked only a few points of a search."""
    for job in jobs:
        try:
            setup_of(job.stage, job.unit.params)
            invocation_of(plan.grid, job.stage, job.unit, stand_ins(job.stage))
        except ValueError as error:
            key = ("stages", job.stage.name, *(error.key if isinstance(error, BadValue) else ()))
            raise BadValue(key, f"in the run {job.unit.name[:200]}, {error}") from None
