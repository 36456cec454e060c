"""A sweep's runs as other trackers think of them: parameters, curves, final numbers and a status."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps import Results
from sweeps.metrics.steps import TIME, counter_named
from sweeps.redaction import shown
from sweeps.stats.design.data import numbers
from sweeps.store.layout import JOURNAL
from sweeps.study import RUN_COLUMNS, SEARCH_COLUMNS, STAGE_FACTS

_OF_A_ROW = ("run", "run_id", "repeat", "stage", "attempt", "rank", "index", "superseded")


class ExportedCurve(NamedTuple):
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]  # in seconds since 1970


class ExportedRun(NamedTuple):
    id: str
    name: str
    status: str
    error: str
    params: dict[str, Any]
    curves: dict[str, ExportedCurve]  # by their column of `runs`. A final number is a curve of one value
    started: float
    ended: float | None

    @property
    def digest(self) -> str:
        """Return a text that changes whenever there is something new to export."""
        found = hashlib.sha256(json.dumps([self.name, self.status, self.params], sort_keys=True).encode())
        for name, curve in self.curves.items():
            found.update(name.encode(errors="replace") + curve.steps.tobytes() + curve.values.tobytes())
        return found.hexdigest()[:16]


def sweep_id_of(results: Results) -> str:
    """Return what tells this sweep from another of the same name. Copies of its folder share it."""
    with open(results.dir / JOURNAL, "rb") as journal:
        return str(json.loads(journal.readline())["sweep_id"])


def runs_of(results: Results) -> Iterator[ExportedRun]:
    """Yield each run that has started."""
    manifest, stages = results.manifest, results.stages.set_index("dir")
    logged = results.metrics[(results.metrics["rank"] == 0) & ~results.metrics["superseded"]]
    rows_of = logged.groupby(["run_id", "stage"], observed=True).indices
    others = {*RUN_COLUMNS, *SEARCH_COLUMNS, *manifest["grid"]["columns"].values()}
    others |= {f"{stage}.{fact}" for stage in manifest["grid"]["stages"] for fact in STAGE_FACTS}
    finals = {name: numbers(column) for name, column in results.runs.items() if name not in others}
    for place, record in enumerate(manifest["records"]):
        if not record["stages"]:
            continue
        attempts = stages.loc[[stage["dir"] for stage in record["stages"]]]
        starts = [moment.timestamp() if pd.notna(moment) else 0.0 for moment in attempts["started_utc"]]
        is_over = record["status"] not in ("running", "pending")
        ended = max(np.add(starts, attempts["seconds"].fillna(0))) if is_over else None
        curves: dict[str, ExportedCurve] = {}
        for unit, stage, start in zip(attempts["run_id"], attempts["stage"], starts, strict=True):
            curves |= _curves_in(logged.iloc[rows_of.get((unit, stage), [])], stage, start)
        for name, values in finals.items() if ended is not None else ():
            if name not in curves and not np.isnan(values[place]):
                curves[str(name)] = ExportedCurve(
                    np.zeros(1, np.int64), values[place : place + 1], np.array([ended])
                )
        params = {name: _harmless(value) for name, value in record["params"].items()}
        params |= {
            name: record[name]
            for name in (*SEARCH_COLUMNS, "repeat")
            if name in record and name not in params
        }
        error = shown(error) if isinstance(error := results.runs["error"].iloc[place], str) else ""
        yield ExportedRun(
            record["run_id"], record["run"], record["status"], error, params, curves, min(starts), ended
        )


def _harmless(value: Any) -> Any:
    if isinstance(value, (bool, int, float)):
        return value
    return shown(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _curves_in(rows: pd.DataFrame, stage: str, start: float) -> dict[str, ExportedCurve]:
    """Return each logged key's numbers. Their steps are the logged step or epoch, and without one their own count."""
    clock = TIME if TIME in rows else "time"
    keys = [key for key in rows.columns if key not in (*_OF_A_ROW, clock)]
    counters = sorted(
        filter(counter_named, keys), key=lambda key: (counter_named(key) != "step", key != "step")
    )
    times, curves = (
        start + np.nan_to_num(numbers(rows[clock])) if clock in rows else np.full(len(rows), start),
        {},
    )
    for key in (key for key in keys if key not in counters[:1]):
        values = numbers(rows[key])
        has = ~np.isnan(values)
        counted = (numbers(rows[counter])[has] for counter in counters if counter != key)
        steps = next((own for own in counted if (own % 1 == 0).all()), np.arange(has.sum()))
        if has.any():
            curves[f"{stage}.{key}"] = ExportedCurve(steps.astype(np.int64), values[has], times[has])
    return curves
