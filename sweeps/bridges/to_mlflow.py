"""`sweeps export --to mlflow`. A sweep is an experiment, and tags tell which of its runs are there already."""

import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from sweeps import Results, SweepError
from sweeps.bridges.exported_runs import ExportedCurve, ExportedRun, runs_of, sweep_id_of
from sweeps.values import as_argument, digest

_STATUSES = {
    "ok": "FINISHED",
    "stopped": "KILLED",
    "cancelled": "KILLED",
    "running": "RUNNING",
    "pending": "SCHEDULED",
}
# MLflow's limits. A request has at most a megabyte, so long parameters go few at a time.
_NAME_LENGTH, _VALUE_LENGTH, _METRICS_AT_ONCE, _PARAMS_AT_ONCE = 250, 5000, 1000, 15

_Item = TypeVar("_Item")


def export_to_mlflow(results: Results, uri: str) -> list[bool]:
    """Bring the experiment up to date. Return, for each run, whether it had something new."""
    try:
        client, name, sweep = MlflowClient(uri), results.manifest["name"], sweep_id_of(results)
        found = client.get_experiment_by_name(name)
        if found and found.tags.get("sweeps.sweep_id", sweep) != sweep:  # another sweep has the name
            found = client.get_experiment_by_name(name := f"{name}-{sweep[:6]}")
        experiment = (
            found.experiment_id if found else client.create_experiment(name, tags={"sweeps.sweep_id": sweep})
        )
        there = {run.data.tags["sweeps.run_id"]: run for run in _runs_in(client, experiment, sweep)}
        return [_export(client, experiment, sweep, run, there.get(run.id)) for run in runs_of(results)]
    except Exception as error:  # each kind of store has its own
        said = re.sub(r"://[^/@\s]*@", "://", str(error))
        raise SweepError(f"MLflow: {said}\nExport again to go on: nothing will be doubled.") from None


def _runs_in(client: MlflowClient, experiment: str, sweep: str) -> Iterator[Run]:
    page = None
    while page is None or page.token:
        wanted = f"tags.`sweeps.sweep_id` = '{sweep}'"
        yield from (page := client.search_runs([experiment], wanted, page_token=getattr(page, "token", None)))


def _export(client: MlflowClient, experiment: str, sweep: str, run: ExportedRun, old: Run | None) -> bool:
    if old and old.data.tags.get("sweeps.digest") == run.digest:
        return False
    params = {_name(key): as_argument(value)[:_VALUE_LENGTH] for key, value in run.params.items()}
    curves = {_name(key): curve for key, curve in run.curves.items()}
    sent = _already_sent(client, old, params, curves) if old else None
    if old is None or sent is None:
        if old:  # the run was executed again, and MLflow cannot take a value back
            client.delete_run(old.info.run_id)
        tags = {"sweeps.sweep_id": sweep, "sweeps.run_id": run.id}
        old, sent = client.create_run(experiment, int(run.started * 1000), tags, run.name[:_NAME_LENGTH]), {}
    its_id = old.info.run_id
    for some in _in_batches(
        [Param(*pair) for pair in params.items() if pair[0] not in old.data.params], _PARAMS_AT_ONCE
    ):
        client.log_batch(its_id, params=some, synchronous=True)
    metrics = [metric for key, curve in curves.items() for metric in _metrics(key, curve)[sent.get(key, 0) :]]
    for batch in _in_batches(metrics, _METRICS_AT_ONCE):
        client.log_batch(its_id, metrics=batch, synchronous=True)
    status = _STATUSES.get(run.status, "FAILED")
    client.update_run(its_id, status, run.name[:_NAME_LENGTH])
    if run.ended is not None:
        with contextlib.redirect_stdout(io.StringIO()):  # where it prints two links for each run
            client.set_terminated(its_id, status, int(run.ended * 1000))
    for key, text in {"status": run.status, "error": run.error[:_VALUE_LENGTH], "digest": run.digest}.items():
        client.set_tag(its_id, f"sweeps.{key}", text, synchronous=True)
    return True


def _already_sent(
    client: MlflowClient, old: Run, params: dict[str, str], curves: dict[str, ExportedCurve]
) -> dict[str, int] | None:
    """Return how many values of each curve an exported run has; None if it has something that no longer holds."""
    if not old.data.params.items() <= params.items() or not old.data.metrics.keys() <= curves.keys():
        return None
    counts, largest = {}, np.finfo(float).max  # which a database keeps in place of infinity
    for key in old.data.metrics:
        history = sorted(client.get_metric_history(old.info.run_id, key), key=lambda metric: metric.timestamp)
        ours = _metrics(key, curves[key])[: len(history)]
        theirs, wanted = (
            [(m.step, min(max(m.value, -largest), largest)) for m in each] for each in (history, ours)
        )
        if theirs != wanted:
            return None
        counts[key] = len(history)
    return counts


def _metrics(key: str, curve: ExportedCurve) -> list[Metric]:
    """Return a curve's values, each at a later millisecond than the one before: MLflow drops a repeated one."""
    places = np.arange(len(curve.times))
    times = np.maximum.accumulate((curve.times * 1000).astype(np.int64) - places) + places
    return [
        Metric(key, *row)
        for row in zip(curve.values.tolist(), times.tolist(), curve.steps.tolist(), strict=True)
    ]


def _name(key: str) -> str:
    """Return a name that MLflow takes. One that had to be changed gets a suffix, so that no two become one."""
    parts = [re.sub(r"[^\w.\- ]|^\.+|^$", "_", part) for part in key.split("/")]
    name = "/".join(parts)
    return (
        key if name == key and len(key) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 7]}-{digest(key)[:6]}"
    )


def _in_batches(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
