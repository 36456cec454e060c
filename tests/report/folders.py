"""Results folders with chosen numbers in them, written through the journal without starting Ray."""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.store import layout, lock
from sweeps.store.journal.journal_file import Journal, replay
from sweeps.store.journal.state import job_key
from sweeps.store.tables import derived
from sweeps.values import as_word, digest, kind_of

START = 1_790_000_000.0
NODE = {"hostname": "box", "cpu": "Test CPU", "cores": 2, "memory_bytes": 2**34, "gpus": [], "os": "Linux"}


@dataclass
class Ended:
    """How an attempt ended, where that is more than its metrics."""

    metrics: dict[str, Any] = field(default_factory=dict)
    status: str = "ok"  # "pending" never starts and "running" never ends
    seconds: float = 1.0
    error: str | None = None
    stderr: str = ""
    log: list[dict[str, Any]] = field(default_factory=list)
    stale: bool = False
    retried: bool = False  # after a first attempt that was lost
    resumed: bool = False  # and from its checkpoint
    replica: dict[str, Any] = field(default_factory=dict)  # other fields of the journal's record


Stage = Callable[..., Ended | dict[str, Any]]


def failed(error: str = "exit code 1", **more: Any) -> Ended:
    return Ended(status="failed", error=error, **more)


def _axis(name: str, given: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """An axis as the header describes it, and its points. `given` is a list, or (kind, content)."""
    kind, content = ("list", given) if isinstance(given, list) else given
    axis = {"name": name, "kind": kind, "keys": [name], "sets": [], "values": []}
    if kind in ("cases", "ladder"):
        sets = list(dict.fromkeys(key for values in content.values() for key in values))
        return {**axis, "sets": sets, "values": list(content)}, [{name: k, **v} for k, v in content.items()]
    if kind == "zip":
        points = [dict(zip(content, row, strict=True)) for row in zip(*content.values(), strict=True)]
    elif kind == "one_at_a_time":
        first = {key: values[0] for key, values in content.items()}
        points = [first, *({**first, key: value} for key, values in content.items() for value in values[1:])]
    else:
        return axis, [{name: value} for value in content]
    return {**axis, "keys": list(content)}, points


def write_sweep(
    folder: Path,
    grid: dict[str, Any],
    train: Stage,
    *,
    export: Stage | None = None,
    audit: Stage | None = None,
    params: dict[str, Any] | None = None,
    derive: dict[str, Callable[[dict[str, Any]], Any]] | None = None,
    edit: Callable[[list[dict[str, Any]]], list[dict[str, Any]]] = list,
    repeats: int = 1,
    order: str = "rotated",
    reference: dict[str, Any] | None = None,
    per: list[str] | None = None,
    finished: bool = True,
    intent: dict[str, Any] | None = None,
) -> Path:
    """One launch. A stage gets a run's parameters and `repeat`; `edit` changes the list of points.

    A search's points hold their `trial`, as (number, phase) or (number, phase, search). `intent` is added to the manifest's `grid`.
    Called again with the same folder, it executes only the runs that are new.
    """
    axes = [_axis(name, given) for name, given in grid.items()]
    points = [
        {key: value for part in (params or {}, *parts) for key, value in part.items()}
        for parts in itertools.product(*(points for _, points in axes))
    ]
    stages = {name: call for name, call in {"train": train, "export": export, "audit": audit}.items() if call}
    keys = [key for axis, _ in axes for key in axis["keys"]]
    rows, trials = [], []
    for point, repeat in itertools.product(edit(points), range(repeats)):
        point = dict(point)
        trials += [trial] if (trial := point.pop("trial", None)) else []
        name = "-".join(
            [*(f"{key}={as_word(point[key])}" for key in keys), *map(str, trial or ()), f"rep{repeat}"]
        )
        named = reference and next(p for p in points if all(p[k] == {**point, **reference}[k] for k in keys))
        shared = {} if per is None else {"train": digest([point[key] for key in per])}
        values = {**point, **{key: rule(point) for key, rule in (derive or {}).items()}}
        rows.append([digest([point, repeat]), name, repeat, values, named and digest([named, 0]), shared])

    folder.mkdir(parents=True, exist_ok=True)
    journal = Journal(folder, replay(folder))
    now = START + 86_400 * len(journal.state.launches)
    spec = {"stages": {name: {"call": f"study:{name}"} for name in stages}}
    spec["stages"]["train"] |= {} if per is None else {"per": per}
    shape = {
        "stages": list(stages),
        "repeats": repeats,
        "order": order,
        "reference": reference,
        **(intent or {}),
    }
    if "search" in shape:
        shape["search"] = {"trials": 1, **shape["search"]}
    launch = {
        "event": "launch",
        "time": now,
        "name": folder.name,
        "spec": spec,
        "grid": {**shape, "derived": list(derive or {}), "axes": [axis for axis, _ in axes]},
        "provenance": {
            "command": ["sweeps", "launch", "study.yaml"],
            "git": None,
            "versions": {},
            "bundled": False,
        },
        "definitions": {},
        "holder": lock.this_process(),
    }
    journal.write(launch)
    journal.write({"event": "node", "name": "box", "hardware": NODE})
    listed = {"event": "runs", "rows": rows, "stages": list(stages), "digest": digest(rows)}
    searched = {"trials": [t[:2] for t in trials], "searches": [(*t, 0)[2] for t in trials]}
    journal.write(listed | (searched if trials else {}))
    clocks, stale = [now, now], []
    for run in sorted(journal.state.grid, key=lambda run: run.repeat):
        for stage, function in stages.items():
            if journal.state.last(run.key(stage)):
                continue
            ended = function(**run.params, repeat=run.repeat)
            ended = ended if isinstance(ended, Ended) else Ended(ended)
            stale += [run.key(stage)] * ended.stale
            for attempt in [Ended(status="lost")] * ended.retried + [ended] * (ended.status != "pending"):
                _write_attempt(journal, folder, run, stage, attempt, clocks)
            if ended.status != "ok":
                break
    journal.write({"event": "stale", "jobs": stale})
    if finished:
        journal.write({"event": "finish", "time": max(clocks)})
        derived.write_all(folder, journal.state)
    journal.close()
    return folder


def _write_attempt(journal: Journal, folder: Path, run: Any, stage: str, ended: Ended, clocks: list[float]):
    job, core = job_key(run.shared.get(stage, run.id), stage), clocks.index(min(clocks))
    number = len(journal.state.jobs[job].attempts) + 1 if job in journal.state.jobs else 1
    place = layout.attempt_folder(layout.run_folder(run.name, run.id), stage, number)
    files = {
        "stderr.log": ended.stderr,
        "metrics.jsonl": "".join(json.dumps(row) + "\n" for row in ended.log),
    }
    for name, text in files.items():
        if text:
            (folder / place).mkdir(parents=True, exist_ok=True)
            (folder / place / name).write_text(text)
    start = {"event": "start", "job": job, "attempt": number, "run": run.name, "time": clocks[core]}
    start |= {"checkpoint": "", "definition": "", "values": {}, "consumed": {}, "resumed": ended.resumed}
    journal.write({**start, "replicas": [[place, "box"]]})
    if ended.status == "running":
        return
    logged: dict[str, set[str]] = {}
    last: dict[str, Any] = {}
    for row in ended.log:
        last |= row
        for key, value in row.items():
            logged.setdefault(key, set()).add(kind_of(value))
    replica = {
        "status": ended.status,
        "returncode": int(ended.status != "ok"),
        "started": clocks[core],
        "seconds": ended.seconds,
        "cpus": [core],
        "device": "cpu",
        "hardware": "Test CPU",
        "error": ended.error,
        "logged": {key: sorted(kinds) for key, kinds in logged.items()},
        **ended.replica,
    }
    clocks[core] += ended.seconds
    end = {"event": "end", "job": job, "attempt": number, "cause": 0, "code": None, "time": clocks[core]}
    journal.write({**end, "replicas": [replica], "metrics": {**last, **ended.metrics}})
