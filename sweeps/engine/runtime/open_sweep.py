"""What a launch is to do, and the journal's record of that."""

import time

from sweeps.engine.control.consistency import Consistency
from sweeps.engine.options import Options
from sweeps.engine.prepare import disk, launch_lines, notices
from sweeps.engine.prepare.growth import may_grow
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import Preparation, work_for
from sweeps.engine.prepare.rereading import Rereading
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs, jobs_of
from sweeps.plan.source import with_drawn
from sweeps.project.staleness import DiskView, assess
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.store import cleaning, layout
from sweeps.store.journal.journal_file import Journal, replay


class OpenSweep:
    """Making it opens the journal, and raises SweepError if stale results need a decision. Hold the folder's lock."""

    def __init__(self, spec_plan: Plan, options: Options, code: LaunchCode) -> None:
        self.code, self.folder, self.view = code, code.folder, code.view
        self.is_recorded = self.was_updated = False
        self.excused: set[str] = set()  # jobs told to go on from older code's checkpoints
        self._began = time.time()
        self.journal = Journal(self.folder, replay(self.folder), self.view.warn)
        self.state = self.journal.state
        launch_lines.wait_for_abandoned(self.state, self.folder, self.view.say)
        launch_lines.close_abandoned(self.journal, self.folder)
        rereading = Rereading(spec_plan, self.state, self.folder)
        code.take_pin(spec_plan, options, self.state)
        work = work_for(spec_plan, options, self.state, self.on_disk, code.pinned)
        if work.assessment.undecided:
            raise SweepError(notices.stale_refusal(work.assessment, self.state, code))
        self._take(spec_plan, options, work, rereading)

    def _take(self, spec_plan: Plan, options: Options, work: Preparation, rereading: Rereading) -> None:
        self.spec_plan = spec_plan  # without the runs that a search draws
        self.options, self.work, self._rereading = options, work, rereading
        self.excused |= {job.key for job in work.assessment.continued}

    @property
    def plan(self) -> Plan:
        """With the runs drawn so far."""
        return with_drawn(self.spec_plan, self.state)

    @property
    def on_disk(self) -> DiskView:
        return disk.view_of(self.code.paths, self.code.frozen)

    def announce(self) -> bool:
        """Say what is to be done. True if that is anything."""
        grows = may_grow(self.work.plan, self.state, self.folder, self.options)
        notices.announce(self.work, self.state, self.view, grows, bool(self.options.only))
        self._rereading.announce(self.view)
        return bool(self.work.assessment.todo) or grows

    def checks(self) -> Consistency:
        cleaned = cleaning.removed_from(self.folder)
        return Consistency(
            self.state, self.work.assessment.standing_code, self.excused, self.code.unserved, cleaned
        )

    def record(self) -> None:
        """Keep the code, and begin a launch in the journal. After an update, the same write ends the one before."""
        kept = self.code.keep(self.spec_plan)
        lines = launch_lines.launch_events(self.state, self.work, self.folder, kept, self._began)
        self.journal.write_together([launch_lines.finish_event(), *lines] if self.is_recorded else lines)
        self.journal.append(*self._rereading.events)  # the state has them already
        self.is_recorded = True
        self._remove_outdated()

    def update(self, spec_plan: Plan, options: Options, work: Preparation, rereading: Rereading) -> None:
        """Go on with an edited spec."""
        self._take(spec_plan, options, work, rereading)
        self._began, self.was_updated = time.time(), True
        self.code.read_again()
        rereading.announce(self.view)
        self.record()

    def record_staleness(self) -> set[str]:
        """Mark the results that have gone stale during the launch. Returns all that are stale."""
        jobs = build_jobs(plan := self.plan)[0]
        accepted = {job for job in jobs if job.key in self.excused}
        assessment = assess(plan, jobs, accepted, self.state, self.on_disk, "keep")
        self.journal.write_together(launch_lines.stale_events(self.state, assessment))
        return assessment.stale

    def close(self) -> None:
        """End the journal. A launch with nothing to execute is recorded only if it changes what the folder says."""
        if not self.is_recorded and (
            self._rereading.events or not launch_lines.says_nothing_new(self.state, self.work)
        ):
            self.record()
        if self.was_updated:  # an attempt that was just ending may have been read by the old spec
            self.journal.append(*Rereading(self.spec_plan, self.state, self.folder).events)
        if self.is_recorded:
            self.journal.write(launch_lines.finish_event())
            self._remove_outdated()  # `sweeps report` may have drawn a half-finished sweep
        self.journal.close()

    def is_fulfilled(self) -> bool:
        """Whether all runs that were asked for are settled, those that this launch has drawn included."""
        wanted = self.work.wanted
        if self.spec_plan.grows:
            wanted = jobs_of(select(plan := self.plan, self.options.only), build_jobs(plan)[1])
        return all(self.state.is_settled(job.key) for job in wanted)

    def _remove_outdated(self) -> None:
        for name in (layout.SUMMARY, layout.REPORT):
            (self.folder / name).unlink(missing_ok=True)
