"""A plan held against the journal: which of its jobs are to be executed."""

from typing import NamedTuple

from sweeps.engine.options import Options
from sweeps.engine.prepare.stops import lifted_stops
from sweeps.plan.jobs import Job, build_jobs, check_drawn, jobs_of
from sweeps.plan.source import refusing_bad_values, with_drawn
from sweeps.project import kept
from sweeps.project.staleness import Assessment, DiskView, assess
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.spec.stages.resolve import invocation_of, stand_ins
from sweeps.store.journal.state import State


class Preparation(NamedTuple):
    plan: Plan  # with the runs that earlier launches drew
    jobs: list[Job]
    chains: dict[str, tuple[Job, ...]]  # each run's jobs
    wanted: set[Job]
    assessment: Assessment


def work_for(
    spec_plan: Plan, options: Options, state: State, on_disk: DiskView, pinned: kept.Version | None = None
) -> Preparation:
    jobs, chains = build_jobs(plan := with_drawn(spec_plan, state))
    wanted, rerun = jobs_of(select(plan, options.only), chains), options.stages_to_rerun(plan)
    policy = None if options.stale == "pin" else options.stale
    lifted = lifted_stops(plan, state, options.results_folder(plan))
    assessment = assess(plan, jobs, wanted, state, on_disk, policy, rerun, lifted)
    # What an edit in mid-sweep has made is executed again. Any other change is still the user's to decide.
    codes = {attempt.code for job in assessment.undecided if (attempt := state.last(job.key))}
    if pinned and codes and not any(kept.agrees(pinned, state, code) for code in codes):
        assessment = assess(plan, jobs, wanted, state, on_disk, "rerun", rerun, lifted)
    with refusing_bad_values():
        check_drawn(plan, assessment.todo if plan.grows else ())
    return Preparation(plan, jobs, chains, wanted, assessment)


def inputs_of(plan: Plan, jobs: list[Job]) -> list[str]:
    """The patterns that these jobs have under `inputs`."""
    given = (job for job in jobs if "inputs" in job.stage.keys)
    invocations = (invocation_of(plan.grid, job.stage, job.unit, stand_ins(job.stage)) for job in given)
    return sorted({pattern for invocation in invocations for pattern in invocation.inputs})
