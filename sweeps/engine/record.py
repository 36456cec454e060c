"""Puts what happens in a launch into the journal's words."""

import hashlib
import json
import re
import time
from pathlib import Path
from typing import Any

from sweeps.metrics.rows import METRICS_FILE, survey
from sweeps.node.outcome import never_started
from sweeps.node.sources import read_trace
from sweeps.plan.jobs import Job
from sweeps.project.provenance import provenance
from sweeps.project.staleness import Verdict, definition_of, is_bundled
from sweeps.spec.model import Plan
from sweeps.store.journal import Journal
from sweeps.store.lock import this_process
from sweeps.store.snapshot import ABANDONED
from sweeps.store.state import Attempt, State
from sweeps.values import digest

Event = Any
_PEER_LOSS = re.compile(
    r"(closed|reset) by peer|broken pipe|remote process exited|DistNetworkError", re.IGNORECASE
)


def runs_event(plan: Plan, chains: dict[str, tuple[Job, ...]]) -> Event:
    rows = []
    for run in plan.runs:
        shared = {job.stage.name: job.unit.id for job in chains[run.id] if job.stage.per is not None}
        rows.append([run.id, run.name, run.repeat, run.params, run.reference, shared])
    body = {"stages": [stage.name for stage in plan.stages], "rows": rows}
    return {"event": "runs", "digest": hashlib.sha256(json.dumps(body).encode()).hexdigest()[:16], **body}


def says_nothing_new(state: State, plan: Plan, runs: Event, verdict: Verdict) -> bool:
    return bool(
        state.launches
        and state.launches[-1]["finished"]
        and state.grid_digest == runs["digest"]
        and json.dumps(state.launches[-1]["spec"]) == json.dumps(plan.document)
        and not (verdict.reset or verdict.accept or verdict.stale != state.stale)
    )


def close_abandoned(journal: Journal, folder: Path) -> None:
    """Attempts that a dead launcher left open are lost. Their traces tell which code wrote their checkpoints."""
    for key, attempt in list(journal.state.running.items()):
        outcome = never_started("lost", ABANDONED) | remains(str(folder / attempt.replicas[0].dir))
        write_end(journal, key, attempt, [outcome] * len(attempt.replicas), outcome["files"], now=None)


def remains(folder: str) -> dict[str, Any]:
    """What the folder tells of an attempt that never reported."""
    return {"files": read_trace(folder, None)[0], "metrics": survey(f"{folder}/{METRICS_FILE}").last}


def write_launch(
    journal: Journal, plan: Plan, folder: Path, runs: Event, verdict: Verdict, began: float
) -> None:
    grid = plan.grid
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
    journal.write(
        {
            "event": "launch",
            "time": began,
            "holder": this_process(),
            "name": plan.name,
            "spec": plan.document,
            "provenance": provenance(plan.project, folder, is_bundled(plan)),
            "definitions": {digest(definition): definition for definition in definitions},
            "grid": {
                "stages": runs["stages"],
                "axes": axes,
                "derived": list(grid.derive),
                "repeats": grid.repeats,
                "order": grid.order,
                "reference": grid.reference,
            },
        }
    )
    if verdict.reset:
        journal.write({"event": "reset", "jobs": verdict.reset})
    write_stale(journal, verdict)
    if journal.state.grid_digest != runs["digest"]:
        journal.write(runs)


def write_stale(journal: Journal, verdict: Verdict) -> None:
    if verdict.accept:
        journal.write({"event": "accept", "jobs": verdict.accept})
    if verdict.stale != journal.state.stale:
        journal.write({"event": "stale", "jobs": sorted(verdict.stale)})


def first_cause(outcomes: list[dict[str, Any]]) -> int:
    """The rank whose end explains the others'. Those that merely lost a peer may well be quicker to fail."""

    def blame(rank: int) -> tuple[Any, ...]:
        process = outcomes[rank]["process"]
        order = ("lost", "timeout", "failed", "cancelled", "ok").index(process["status"])
        if process["status"] == "failed":
            return (order, bool(_PEER_LOSS.search(process["error"])), outcomes[rank]["failed_at"] or 0)
        return (order,)

    return min(range(len(outcomes)), key=blame)


def write_end(
    journal: Journal,
    key: str,
    attempt: Attempt,
    outcomes: list[dict[str, Any]],
    files: dict[str, str],
    now: float | None,
) -> None:
    attempts, metrics = journal.state.jobs[key].attempts, outcomes[0]["metrics"]
    if attempt.resumed and len(attempts) > 1:
        # Its result rests on the code that wrote the checkpoint too, and on what that logged.
        files = files | journal.state.code.get(attempts[-2].code or "", {})
        metrics = (attempts[-2].metrics or {}) | metrics
    code = digest(files) if files else None
    if code and code not in journal.state.code:
        journal.write({"event": "code", "digest": code, "files": files}, sync=False)
    replicas = [{name: value for name, value in o["process"].items() if value is not None} for o in outcomes]
    journal.write(
        {
            "event": "end",
            "job": key,
            "attempt": attempt.number,
            "time": now,
            "cause": first_cause(outcomes),
            "replicas": replicas,
            "metrics": metrics or None,
            "code": code,
            "wrote": outcomes[0].get("wrote") or {},
        }
    )


def write_finish(journal: Journal) -> None:
    journal.write({"event": "finish", "time": time.time()})
