"""`manifest.json`: what ran, where, with which code, and how it ended."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from sweeps.status import Status
from sweeps.store.journal.state import Attempt, RunRow, State
from sweeps.store.tables.run_tables import parameter_columns
from sweeps.values import strict

_encode = json.JSONEncoder(allow_nan=False).encode
ENDING = "\n ]\n}\n"


def _utc(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, timezone.utc).isoformat()


def header(state: State, runs: list[RunRow]) -> dict[str, Any]:
    """Return the manifest without its `code` and `records`, which grow with the number of runs."""
    latest, timed = state.launches[-1], times(state)
    launches = timed.pop("launches")
    return {
        "format": state.format,
        "journal_bytes": state.size,
        "name": latest["name"],
        **timed,
        "cut_short": latest["cut_short"],
        "counts": dict(Counter(state.run_outcome(run)[0] for run in runs)),
        "spec": strict(latest["spec"]),
        "grid": strict(
            {"stages": runs[0].stages if runs else [], **latest["grid"], "columns": parameter_columns(runs)}
        ),
        "provenance": {**latest["provenance"], "nodes": state.nodes},
        "launches": launches,
    }


def times(state: State) -> dict[str, Any]:
    """Return the header's entries that move with the clock while a launch runs."""
    latest = state.launches[-1]
    is_live = not latest["finished"] and any(a.status == Status.RUNNING for a in state.running.values())
    now = time.time() if is_live else 0
    launches = [
        {
            "started_utc": _utc(launch["time"]),
            "finished_utc": _utc(launch["finished"]),
            "wall_seconds": max(launch["last_seen"], now * (launch is latest)) - launch["time"],
            **launch["provenance"],
        }
        for launch in state.launches
    ]
    return {
        "started_utc": launches[0]["started_utc"],
        "finished_utc": launches[-1]["finished_utc"],
        "wall_seconds": sum(launch["wall_seconds"] for launch in launches),
        **_hours(state, now),
        "launches": launches,
    }


def _hours(state: State, now: float) -> dict[str, float]:
    """Return the CPU and GPU hours that all attempts have held: those that failed, were lost or run `now` too."""
    cpu = gpu = 0.0
    for attempt in (attempt for history in state.jobs.values() for attempt in history.attempts):
        for rank, replica in enumerate(attempt.replicas):
            cpus, gpus = (
                attempt.held[rank] if attempt.held else (len(replica.cpus or [0]), len(replica.gpus or ()))
            )
            so_far = max(now - (replica.started or now), 0) if replica.status == Status.RUNNING else 0
            cpu, gpu = cpu + cpus * (replica.seconds or so_far), gpu + gpus * (replica.seconds or so_far)
    return {"cpu_hours": cpu / 3600, "gpu_hours": gpu / 3600}


def records(state: State, runs: list[RunRow]) -> Iterator[dict[str, Any]]:
    for run in runs:
        attempts = ((stage, state.last(run.key(stage))) for stage in run.stages)
        yield {
            "run": run.name,
            "run_id": run.id,
            "params": strict(run.params),
            "repeat": run.repeat,
            "status": state.run_outcome(run)[0],
            **run.place_in_search,
            "stale": state.is_stale(run),
            "stages": [_stage_record(stage, attempt) for stage, attempt in attempts if attempt],
        }


def _stage_record(stage: str, attempt: Attempt) -> dict[str, Any]:
    first = attempt.replicas[0]
    return {
        "stage": stage,
        "gpu": first.gpu,
        "returncode": attempt.replicas[attempt.cause].returncode,
        "seconds": attempt.seconds,
        "status": attempt.status,
        "attempt": attempt.number,
        "launch": attempt.launch,
        "node": first.node,
        "dir": first.dir,
        "code": attempt.code,
        "metrics": strict(attempt.metrics or {}),
        "error": attempt.error,
    }


def write(path: Path, state: State, head: dict[str, Any]) -> None:
    """Write the manifest, streaming a record a line so that a hundred thousand are never in memory together."""
    with open(path, "x") as file:
        file.write(json.dumps({**head, "code": state.code}, indent=1, allow_nan=False).removesuffix("\n}"))
        file.write(',\n "records": [')
        for index, record in enumerate(records(state, state.grid)):
            file.write(f"{',' if index else ''}\n  {_encode(record)}")
        file.write(ENDING)
