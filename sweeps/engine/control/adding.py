"""Puts the runs that a search draws through what the spec's own runs go through before a launch."""

from dataclasses import replace

from sweeps.engine.control.orders import AddJobs, CancelJobs, Input, Record
from sweeps.engine.options import Options
from sweeps.engine.prepare.launch_lines import runs_event
from sweeps.plan.jobs import Job, build_jobs, check_drawn
from sweeps.plan.source import Change
from sweeps.plan.trial_results import own_keys
from sweeps.project.staleness import DiskView, assess
from sweeps.spec.model import Plan, Run
from sweeps.store.journal import events
from sweeps.store.journal.state import State


class Adder:
    """`plan` has the runs that the launch began with."""

    def __init__(self, plan: Plan, state: State, options: Options, on_disk: DiskView) -> None:
        self._plan, self._state, self._options, self._on_disk = plan, state, options, on_disk
        self._assessed = {job.key for job in build_jobs(plan)[0]}
        self._queued = len(plan.runs)

    def inputs_for(self, change: Change, known: dict[str, Run]) -> list[Input]:
        """What to tell the controller, in order. `known` has the references. Raises BadValue."""
        plan = self._plan
        references = [known[run.reference] for run in change.added if run.reference]
        order = list({run.id: run for run in (*change.added, *references)}.values())
        whole, chains = build_jobs(replace(plan, order=order), self._queued)
        new = {job for job in whole if job.key not in self._assessed}
        check_drawn(plan, new)
        runs, gone = runs_event(replace(plan, runs=change.added), chains), own_keys(plan, change.dropped)
        draw = events.Draw(
            event="draw",
            stages=runs["stages"],
            rows=runs["rows"],
            trials=runs.get("trials", []),
            dropped=[run.id for run in change.dropped],
        )
        if "searches" in runs:
            draw["searches"], draw["needs"] = runs["searches"], ["draw.searches"]
        self._queued += len(order)
        self._assessed.difference_update(gone)
        self._assessed.update(job.key for job in new)
        jobs = [job for job in whole if job.stage.per is not None or job in new]
        return [Record(draw), CancelJobs(gone), *map(Record, self._staleness(whole, new)), AddJobs(jobs)]

    def _staleness(self, whole: list[Job], new: set[Job]) -> list[events.Event]:
        """An earlier launch may have run these very jobs, with other code. Unless told to keep them, they run again."""
        state, options = self._state, self._options
        known = {job for job in new if state.last(job.key) and job.key not in state.running}
        if not known:
            return []
        policy = "keep" if options.stale == "keep" else "rerun"
        assessment = assess(
            self._plan, whole, known, state, self._on_disk, policy, options.stages_to_rerun(self._plan)
        )
        keys = {job.key for job in known}
        return [
            {"event": "reset", "jobs": sorted(keys.intersection(assessment.reset))},
            {"event": "accept", "jobs": assessment.accept},
            {"event": "stale", "jobs": sorted((state.stale - keys) | (assessment.stale & keys))},
        ]
