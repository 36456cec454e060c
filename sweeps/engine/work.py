"""A plan held against the journal: which of its jobs are to be executed."""

from pathlib import Path
from typing import NamedTuple

from sweeps.bundle import bundle_root
from sweeps.engine import disk
from sweeps.engine.options import Options
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job, build_jobs, jobs_of
from sweeps.project import kept
from sweeps.project.staleness import Assessment, DiskView, assess
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.store.state import State


class Work(NamedTuple):
    plan: Plan
    jobs: list[Job]
    chains: dict[str, tuple[Job, ...]]  # each run's jobs
    wanted: set[Job]
    assessment: Assessment


def paths_for(project: Path, folder: Path) -> Paths:
    return Paths(str(project), str(bundle_root()), str(folder))


def work_for(
    plan: Plan, options: Options, state: State, on_disk: DiskView, pinned: kept.Version | None = None
) -> Work:
    jobs, chains = build_jobs(plan)
    wanted, rerun = jobs_of(select(plan, options.only), chains), options.stages_to_rerun(plan)
    assessment = assess(
        plan, jobs, wanted, state, on_disk, None if options.stale == "pin" else options.stale, rerun
    )
    # What an edit in mid-sweep has made is executed again. Any other change is still the user's to decide.
    codes = {attempt.code for job in assessment.undecided if (attempt := state.last(job.key))}
    if pinned and codes and not any(kept.agrees(pinned, state, code) for code in codes):
        assessment = assess(plan, jobs, wanted, state, on_disk, "rerun", rerun)
    return Work(plan, jobs, chains, wanted, assessment)


def current_staleness(plan: Plan, state: State, paths: Paths, accepted: set[str]) -> Assessment:
    """Which results are stale now, with no job to execute."""
    jobs = build_jobs(plan)[0]
    return assess(
        plan, jobs, {job for job in jobs if job.key in accepted}, state, disk.view_of(paths), "keep"
    )
