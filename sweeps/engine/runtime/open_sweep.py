"""A results folder that a launch holds open: its journal, and the work that is prepared for it."""

import time

from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.orders import Replan
from sweeps.engine.options import Options
from sweeps.engine.prepare import launch_lines
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import Preparation, prepare
from sweeps.engine.prepare.rereading import Rereading
from sweeps.engine.runtime import recovery
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs, jobs_of
from sweeps.plan.source import with_drawn
from sweeps.project.staleness import assess
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.store import cleaning, layout
from sweeps.store.journal.journal_file import Journal, replay


class OpenSweep:
    """Opens the journal and prepares the work, or raises SweepError if that is refused. Hold the folder's lock."""

    def __init__(self, spec_plan: Plan, options: Options, code: LaunchCode) -> None:
        self.code, self.folder, self.view = code, code.folder, code.view
        self.is_recorded = self.was_updated = False
        self._began = time.time()
        self.journal = Journal(self.folder, replay(self.folder), self.view.warn)
        self.state = self.journal.state
        recovery.wait_for_abandoned(self.state, self.folder, self.view.say)
        recovery.close_abandoned(self.journal, self.folder)
        code.take_pin(spec_plan, options, self.state)
        self.work = prepare(spec_plan, options, self.state, code, code.disk)
        if self.work.refusal:
            raise SweepError(self.work.refusal)
        self.excused = {job.key for job in self.work.assessment.continued}  # told to go on from older code

    @property
    def plan(self) -> Plan:
        """Return the plan with the runs that have been drawn so far."""
        return with_drawn(self.work.spec_plan, self.state)

    def replan(self) -> Replan:
        """Return the event that gives the controller the work, once that is recorded."""
        work, cleaned = self.work, cleaning.removed_from(self.folder)
        consistency = Consistency(
            self.state, work.assessment.standing_code, self.excused, self.code.unserved, cleaned
        )
        return Replan(work.plan, work.jobs, work.assessment.todo, work.options, consistency)

    def record(self) -> None:
        """Keep the code, begin a launch in the journal (ending any before an update), and delete summary and report."""
        kept = self.code.keep(self.work.spec_plan)
        lines = launch_lines.launch_events(self.state, self.work, self.folder, kept, self._began)
        self.journal.write(*[launch_lines.finish_event()] * self.is_recorded, *lines)
        self.is_recorded = True
        self._remove_outdated()

    def update(self, work: Preparation) -> None:
        """Go on with an edited spec, and `record` it as a new launch. The controller still needs `replan`'s event."""
        self.work, self._began, self.was_updated = work, time.time(), True
        self.excused |= {job.key for job in work.assessment.continued}
        self.code.read_again()
        self.record()

    def record_staleness(self) -> set[str]:
        """Record the results that have gone stale during the launch. Return the keys of all stale jobs."""
        jobs = build_jobs(plan := self.plan)[0]
        accepted = {job for job in jobs if job.key in self.excused}
        assessment = assess(plan, jobs, accepted, self.state, self.code.disk, "keep")
        self.journal.write(*launch_lines.stale_events(self.state, assessment))
        return assessment.stale

    def close(self, is_cut_short: bool) -> None:
        """End the journal. A launch with nothing to execute is recorded only if it changes what the folder says."""
        if not self.is_recorded and not launch_lines.says_nothing_new(self.state, self.work):
            self.record()
        if self.was_updated:  # an attempt that was just ending may have been read by the old spec
            self.journal.write(*Rereading(self.work.spec_plan, self.state, self.folder).events)
        if self.is_recorded:
            self.journal.write(launch_lines.finish_event(is_cut_short))
            self._remove_outdated()  # `sweeps report` may have drawn a half-finished sweep
        self.journal.close()

    def is_fulfilled(self) -> bool:
        """Tell whether all jobs asked for, those drawn since included, are ok or ended by an early stop."""
        wanted = self.work.wanted
        if self.work.plan.grows:
            wanted = jobs_of(select(plan := self.plan, self.work.options.only), build_jobs(plan)[1])
        return all(self.state.is_settled(job.key) for job in wanted)

    def _remove_outdated(self) -> None:
        for name in (layout.SUMMARY, layout.REPORT):
            (self.folder / name).unlink(missing_ok=True)
