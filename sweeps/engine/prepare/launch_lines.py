"""The journal's lines for a launch as a whole. Those for its attempts come from the controller."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from sweeps.backends.base import LostAttempt
from sweeps.engine.control.attempts import end_events
from sweeps.engine.prepare.disk import with_remains
from sweeps.engine.prepare.preparation import Preparation
from sweeps.metrics.sources import Sources
from sweeps.node import pulse
from sweeps.node.attempt import Outcome
from sweeps.node.process.scrubbing import Scrubber
from sweeps.plan import unrecorded
from sweeps.plan.description import described
from sweeps.plan.jobs import Job
from sweeps.project.definitions import definition_of, has_spec, is_bundled
from sweeps.project.provenance import provenance
from sweeps.project.staleness import Assessment
from sweeps.redaction import known
from sweeps.spec import floats
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.events import Accept, Event, Finish, Reset, Runs, Stale
from sweeps.store.journal.journal_file import Journal
from sweeps.store.journal.state import ABANDONED, State
from sweeps.store.lock import this_process
from sweeps.store.rows.logged import stage_keys
from sweeps.values import digest
from sweeps.wording import counted

SPELLING = 2  # how values reach programs. Launches without it sent `1` for `1.0`, and no null to Hydra


def runs_event(plan: Plan, chains: dict[str, tuple[Job, ...]]) -> Runs:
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
    return cast(Runs, {"event": "runs", "digest": checksum, **body})


def says_nothing_new(state: State, work: Preparation) -> bool:
    plan, assessment = work.plan, work.assessment
    return bool(
        state.launches
        and state.launches[-1]["finished"]
        and state.grid_digest == runs_event(plan, work.chains)["digest"]
        and has_spec(state.launches[-1], plan)
        and not (assessment.reset or assessment.accept or assessment.stale != state.stale)
    )


def lost_attempts(state: State) -> list[LostAttempt]:
    """Return the lost attempts whose jobs are to go on from their checkpoints, and have not yet started again."""
    found = []
    for key, history in state.jobs.items():
        if history.last and not history.last.status.is_final and key not in state.running:
            globs = Sources.of(stage_keys(state, key)).read or []
            lost = (a for a in history.attempts[history.replaced :] if a.status == Status.LOST)
            found += [LostAttempt(a.checkpoint, [replica.dir for replica in a.replicas], globs) for a in lost]
    return found


def wait_for_abandoned(state: State, folder: Path, say: Callable[[str], None]) -> None:
    """Wait while the stages of a launcher that has just died use their grace to save."""
    folders = [replica.dir for attempt in state.running.values() for replica in attempt.replicas]
    folders += [each for attempt in lost_attempts(state) for each in attempt.dirs]
    if running := [each for each in folders if pulse.is_running(f"{folder}/{each}")]:
        say(f"waiting for {counted(len(running), 'stage')} of the last launch to save and end")
    while any(pulse.is_running(f"{folder}/{each}") for each in running):
        time.sleep(0.1)


def close_abandoned(journal: Journal, folder: Path) -> None:
    """Attempts that a dead launcher left open are lost. Their traces tell which code wrote their checkpoints."""
    for key, attempt in list(journal.state.running.items()):
        for replica in attempt.replicas:
            Scrubber(str(folder / replica.dir), known().marks).scrub()
        outcomes = [
            with_remains(Outcome(Status.LOST, ABANDONED), str(folder / r.dir)) for r in attempt.replicas
        ]
        for event in end_events(journal.state, key, outcomes, now=None):
            journal.write(event)


def launch_events(
    state: State, work: Preparation, folder: Path, code: dict[str, Any], began: float
) -> list[Event]:
    """`code` is what the provenance says of the kept code."""
    plan, grid, runs = work.plan, work.plan.grid, runs_event(work.plan, work.chains)
    axes = [
        {
            "name": axis.name,
            "kind": axis.kind,
            "keys": axis.keys,
            "sets": axis.sets,
            "values": list(axis.labels),
        }
        for axis in grid.axes
    ]
    definitions = [definition_of(plan, stage) for stage in plan.stages]
    spelling = {
        "spelling": SPELLING,
        "floats": floats.kept_places(plan.document),
        unrecorded.RECORDS_ALL: True,
    }
    launch = {
        "event": "launch",
        "time": began,
        "holder": this_process(),
        "name": plan.name,
        "spec": plan.document,
        "provenance": provenance(plan.project, folder, is_bundled(plan)) | spelling | code,
        "definitions": {digest(definition): definition for definition in definitions},
        "grid": {
            "stages": runs["stages"],
            "axes": axes,
            "derived": list(grid.derive),
            "repeats": grid.repeats,
            "order": grid.order,
            "reference": grid.reference,
            **({"metrics": [declared.described() for declared in plan.metrics]} if plan.metrics else {}),
            **described(plan, state),
        },
    }
    lines: list[Event] = [cast(Event, launch)]
    lines += [Reset(event="reset", jobs=work.assessment.reset)] if work.assessment.reset else []
    return lines + stale_events(state, work.assessment) + [runs] * (state.grid_digest != runs["digest"])


def stale_events(state: State, assessment: Assessment) -> list[Event]:
    lines: list[Event] = [Accept(event="accept", jobs=assessment.accept)] if assessment.accept else []
    return lines + [Stale(event="stale", jobs=sorted(assessment.stale))] * (assessment.stale != state.stale)


def finish_event() -> Finish:
    return Finish(event="finish", time=time.time())
