"""The tables of runs and of stages, built from the state."""

import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa

from sweeps.store.journal.declared_values import declarations, value_named
from sweeps.store.journal.eligibility import eligible_runs
from sweeps.store.journal.state import Attempt, Replica, RunRow, State
from sweeps.store.tables.columns import array_of, column_names, text_array, typed_array
from sweeps.study import ELIGIBLE, INDEX, PHASE, RUN_COLUMNS, SEARCH_COLUMNS, STAGE_FACTS, TRIAL, MetricRecord

_BATCH_ROWS = 10_000


class Process(NamedTuple):
    """A row of the stages table."""

    run: str
    run_id: str
    repeat: int
    stage: str
    rank: int
    superseded: bool
    attempt: Attempt
    replica: Replica
    key: str  # its job's


def _stages_of(runs: list[RunRow]) -> list[str]:
    return list(dict.fromkeys(stage for run in runs for stage in run.stages))


def _built_in(stages: list[str]) -> set[str]:
    return {*RUN_COLUMNS, *(f"{stage}.{name}" for stage in stages for name in ("wall_seconds", *STAGE_FACTS))}


def parameter_columns(runs: list[RunRow]) -> dict[str, str]:
    names = dict.fromkeys(name for run in runs for name in run.params)
    search = (*SEARCH_COLUMNS, ELIGIBLE) if _is_search(runs) else ()
    return column_names(names, {*_built_in(_stages_of(runs)), *search}, "params.")


def _is_search(runs: list[RunRow]) -> bool:
    return any(run.phase for run in runs)


def runs_table(state: State, runs: list[RunRow]) -> pa.Table:
    outcomes = [state.run_outcome(run) for run in runs]
    columns = {
        "run": text_array([run.name for run in runs]),
        "run_id": text_array([run.id for run in runs]),
        "repeat": pa.array([run.repeat for run in runs], pa.int64()),
        "status": text_array([status for status, _ in outcomes]),
    }
    if _is_search(runs):
        columns[INDEX] = pa.array([run.search_index if run.phase else None for run in runs], pa.int64())
        columns[TRIAL] = pa.array([run.trial for run in runs], pa.int64())
        columns[PHASE] = text_array([run.phase for run in runs])
        study = state.launches[-1]["grid"]
        if "search" in study and (study["search"].get("require") or study["search"].get("time")):
            columns[ELIGIBLE] = pa.array(eligible_runs(state, study, runs), pa.bool_())
    for name, column in parameter_columns(runs).items():
        columns[column] = typed_array([run.params.get(name) for run in runs])
    stages = _stages_of(runs)
    for declared in declarations(state):
        columns.update(_declared_columns(state, runs, declared, taken=columns))
    for stage in stages:
        attempts = [state.last(run.key(stage)) for run in runs]
        columns.update(_stage_columns(stage, attempts, taken={*columns, *_built_in(stages)}))
    columns["reference_run_id"] = text_array([run.reference for run in runs])
    columns["stale"] = pa.array(map(state.is_stale, runs), pa.bool_())
    columns["error"] = text_array([error for _, error in outcomes])
    return pa.table(columns)


def _declared_columns(
    state: State, runs: list[RunRow], declared: MetricRecord, taken: Collection[str]
) -> dict[str, pa.Array]:
    """Return a declared metric's columns, under a free name: a run that left the grid may have such a parameter."""
    name = column_names([declared["name"]], taken, "metrics.")[declared["name"]]
    metrics = {each["name"]: each for each in declarations(state)}
    found = [value_named(state, metrics, declared["name"], run.params, run.key) for run in runs]
    columns = {name: typed_array([value for value, _ in found])}
    if any(diverged for _, diverged in found):
        columns[f"{name}.diverged"] = pa.array([diverged for _, diverged in found], pa.bool_())
    return columns


def _stage_columns(stage: str, attempts: list[Attempt | None], taken: set[str]) -> dict[str, pa.Array]:
    codes = [a and a.replicas[a.cause].returncode for a in attempts]
    columns = {
        f"{stage}.wall_seconds": pa.array([a and a.seconds for a in attempts], pa.float64()),
        f"{stage}.returncode": pa.array(codes, pa.int64()),
        f"{stage}.node": text_array([a.replicas[0].node if a else None for a in attempts]),
        f"{stage}.device": text_array([a.replicas[0].device if a else None for a in attempts]),
    }
    metrics = [(a.metrics or {}) if a else {} for a in attempts]
    keys = dict.fromkeys(key for row in metrics for key in row)
    for key, column in column_names(keys, taken, "metrics.", scope=f"{stage}.").items():
        columns[column] = typed_array([row.get(key) for row in metrics])
    return columns


def processes(state: State, runs: list[RunRow]) -> Iterator[Process]:
    shared_seen: set[str] = set()
    for run in runs:
        for stage in run.stages:
            key = run.key(stage)
            if key in shared_seen or not (history := state.jobs.get(key)):
                continue
            if shared := run.shared.get(stage):
                shared_seen.add(key)
            superseded = history.superseded()
            for index, attempt in enumerate(history.attempts):
                owner = (attempt.run, shared, 0) if shared else (run.name, run.id, run.repeat)
                for rank, replica in enumerate(attempt.replicas):
                    yield Process(*owner, stage, rank, index < superseded, attempt, replica, key)


def stages_table(state: State, runs: list[RunRow]) -> pa.Table:
    return pa.concat_tables(stage_batches(state, runs))


def stage_batches(state: State, runs: list[RunRow]) -> Iterator[pa.Table]:
    """Yield the stages table in pieces, at least one."""
    remaining = processes(state, runs)
    yield _stage_batch(list(itertools.islice(remaining, _BATCH_ROWS)))
    while rows := list(itertools.islice(remaining, _BATCH_ROWS)):
        yield _stage_batch(rows)


def _stage_batch(rows: list[Process]) -> pa.Table:
    def recorded(name: str, kind: pa.DataType) -> dict[str, pa.Array]:
        return {name: array_of([getattr(row.replica, name) for row in rows], kind)}

    started = [row.replica.started and round(row.replica.started * 1e6) for row in rows]
    return pa.table(
        {
            "run": text_array([row.run for row in rows]),
            "run_id": text_array([row.run_id for row in rows]),
            "stage": text_array([row.stage for row in rows]),
            "attempt": pa.array([row.attempt.number for row in rows], pa.int64()),
            "rank": pa.array([row.rank for row in rows], pa.int64()),
            **recorded("status", pa.string()),
            **recorded("returncode", pa.int64()),
            "started_utc": pa.array(started, pa.timestamp("us", tz="UTC")),
            **recorded("seconds", pa.float64()),
            **recorded("cpu_seconds", pa.float64()),
            **recorded("cpu_wait_seconds", pa.float64()),
            **recorded("paused_seconds", pa.float64()),
            **recorded("peak_rss_bytes", pa.int64()),
            **recorded("baseline_rss_bytes", pa.int64()),
            **recorded("peak_gpu_bytes", pa.int64()),
            **recorded("gpu_shared", pa.bool_()),
            **recorded("node", pa.string()),
            **recorded("hardware", pa.string()),
            **recorded("device", pa.string()),
            **recorded("gpu", pa.int64()),
            "gpus": pa.array([row.replica.gpus or [] for row in rows], pa.list_(pa.string())),
            **recorded("cpus", pa.list_(pa.int64())),
            **recorded("error", pa.string()),
            "warnings": pa.array([row.replica.warnings or [] for row in rows], pa.list_(pa.string())),
            **recorded("dir", pa.string()),
            "launch": pa.array([row.attempt.launch for row in rows], pa.int64()),
            "resumed": pa.array([row.attempt.resumed for row in rows], pa.bool_()),
            "superseded": pa.array([row.superseded for row in rows], pa.bool_()),
        }
    )
