"""Puts the runs that a search draws through what the spec's own runs go through before a launch."""

import hashlib
import json
from dataclasses import replace
from typing import Any, cast

from sweeps.engine.control.orders import AddJobs, CancelJobs, Record, Step
from sweeps.engine.options import Options
from sweeps.plan.jobs import Job, build_jobs, check_drawn
from sweeps.plan.source import Change
from sweeps.plan.trial_results import own_keys
from sweeps.project.staleness import DiskView, assess
from sweeps.spec.model import Plan, Run
from sweeps.spec.overrides import picks_search
from sweeps.store.journal import events
from sweeps.store.journal.state import State
from sweeps.values import canonical


def runs_event(plan: Plan, chains: dict[str, tuple[Job, ...]]) -> events.Runs:
    """Return the journal's line that lists a plan's runs."""
    rows, hide = [], plan.grid.secrets.hide
    for run in plan.runs:
        shared = {job.stage.name: job.unit.id for job in chains[run.id] if job.stage.per is not None}
        rows.append([run.id, run.name, run.repeat, hide(run.params), run.reference, shared])
    stages = [stage.name for stage in plan.stages]
    body: dict[str, Any] = {"stages": stages, "rows": rows}
    body |= {"trials": [[run.trial, run.phase] for run in plan.runs]} if plan.search else {}
    if any(run.search_index for run in plan.runs):
        body |= {"searches": [run.search_index for run in plan.runs], "needs": ["runs.searches"]}
    checksum = hashlib.sha256(json.dumps(body).encode()).hexdigest()[:16]
    return cast(events.Runs, {"event": "runs", "digest": checksum, **body})


class Adder:
    """Turns a change to the grid into steps for the controller. `plan` has the runs that the launch began with."""

    def __init__(self, plan: Plan, state: State, options: Options, on_disk: DiskView) -> None:
        self._plan, self._state, self._options, self._on_disk = plan, state, options, on_disk
        self._assessed = {job.key for job in build_jobs(plan)[0]}
        self._queued = len(plan.runs)

    def steps_for(self, change: Change, known: dict[str, Run]) -> list[Step]:
        """Return the steps that carry out a change, in order.

        `known` has the reference runs, by id. Raises BadValue.
        """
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
        """Return the lines for new jobs that an earlier launch ran with other code. Unless kept, they run again."""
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


def probe_jobs(plan: Plan, options: Options) -> list[Job]:
    """Return jobs like those that may be added, to size a cluster by; none without `search` or `until_clear`."""
    runs = plan.runs if plan.until_clear and not options.only else []
    if plan.search:
        indices = range(plan.until_clear.looks[-1] if plan.until_clear else plan.search.searches)
        names, every = list(plan.search.arms[0]), plan.search.arms
        arms = {canonical(a) for a in every if any(picks_search(plan, options.only, a, i) for i in indices)}
        runs = [run for run in plan.search.probes if canonical({k: run.params[k] for k in names}) in arms]
    return build_jobs(replace(plan, order=runs))[0]
