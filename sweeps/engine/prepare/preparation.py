"""Holds a plan against a results folder, to find what a launch, an update or a dry run would do."""

from typing import NamedTuple

from sweeps.engine.control.adding import probe_jobs
from sweeps.engine.options import Options
from sweeps.engine.prepare import refusals
from sweeps.engine.prepare.growth import may_grow
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.rereading import Rereading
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
    """The work that a plan leaves in a results folder."""

    spec_plan: Plan  # as the spec gives it
    plan: Plan  # with the runs that earlier launches drew
    options: Options
    jobs: list[Job]
    chains: dict[str, tuple[Job, ...]]  # each run's jobs
    wanted: set[Job]  # those that `--only` picks
    assessment: Assessment
    rereading: Rereading
    may_grow: bool  # whether a search or `until_clear` may add runs
    refusal: str | None  # why it must not begin

    @property
    def expected_jobs(self) -> list[Job]:
        """Return the jobs that are to be executed, and some like those that may be added."""
        return self.assessment.todo + probe_jobs(self.plan, self.options)

    @property
    def inputs(self) -> list[str]:
        """Return the patterns that the expected jobs have under `inputs`."""
        given = (job for job in self.expected_jobs if "inputs" in job.stage.keys)
        invocations = (
            invocation_of(self.plan.grid, job.stage, job.unit, stand_ins(job.stage)) for job in given
        )
        return sorted({pattern for invocation in invocations for pattern in invocation.inputs})


def prepare(
    spec_plan: Plan,
    options: Options,
    state: State,
    code: LaunchCode,
    disk: DiskView,
    *,
    is_dry: bool = False,
    excused: set[str] | None = None,
) -> Preparation:
    """Work out what is to be done. It changes neither `state`, the journal nor the tables.

    Unless `is_dry`, output that is read anew is kept in files that nothing uses before the journal names them.
    For an update, give `excused`: the jobs that were told to go on from older code's checkpoints.
    """
    rereading = Rereading(spec_plan, state, code.folder, is_dry)
    state, running = rereading.state, state.running if excused is not None else {}
    if running:  # such an attempt holds its code in memory, as a checkpoint would
        busy, has_files = {attempt.checkpoint for attempt in running.values()}, disk.has_files
        disk = disk._replace(has_files=lambda folder: folder in busy or has_files(folder))
    jobs, chains = build_jobs(plan := with_drawn(spec_plan, state))
    wanted, rerun = jobs_of(select(plan, options.only), chains), options.stages_to_rerun(plan)
    policy, lifted = None if options.stale == "pin" else options.stale, lifted_stops(plan, state, code.folder)
    assessment = assess(plan, jobs, wanted, state, disk, policy, rerun, lifted)
    # What an edit in mid-sweep has made is executed again. Any other change is still the user's to decide.
    codes = {attempt.code for job in assessment.undecided if (attempt := state.last(job.key))}
    if code.pin and excused is None and codes and not any(kept.agrees(code.version, state, c) for c in codes):
        assessment = assess(plan, jobs, wanted, state, disk, "rerun", rerun, lifted)
    with refusing_bad_values():
        check_drawn(plan, assessment.todo if plan.grows else ())
    refusal = refusals.of_running(assessment, jobs, running.keys(), excused or set())
    refusal = refusal or refusals.of_stale(assessment, state, code)
    assessment.reset = [key for key in assessment.reset if key not in running]
    grows = excused is None and not refusal and may_grow(plan, state, code.folder, options)
    return Preparation(spec_plan, plan, options, jobs, chains, wanted, assessment, rereading, grows, refusal)
