"""What the table of attempts says about each run: how far it has come, and under what conditions."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from sweeps.stats.design.grid_columns import SWEEP, GridColumns, first_rows, group_ids
from sweeps.status import Status

SharedIds = Callable[[str], list[str]]  # for a `per` stage: by run, the id of the execution that it shares

FAILURES = [status for status in Status if status.is_failure]
WAIT_SHARE = 0.1
LEAST_WAIT = 0.5  # seconds; a short stage may wait that long while its neighbours start
PAUSE_SHARE = 0.01


def identity(grid: GridColumns) -> list[str]:
    """Return the columns that name a run, in every table."""
    return [SWEEP, "run_id"] if grid.joined else ["run_id"]


def stage_statuses(
    runs: pd.DataFrame, stages: Callable[[], pd.DataFrame], shared: SharedIds, grid: GridColumns
) -> pd.DataFrame:
    """Return the status of each run (row) in each stage (column).

    A run that is ok, or has failed, has that status in all of them.
    """
    status, ids = runs["status"].to_numpy(dtype=object), identity(grid)
    table = np.repeat(status[:, None], len(grid.stages), axis=1)
    unfinished = ~runs["status"].isin([Status.OK, *FAILURES]).to_numpy()
    if len(grid.stages) > 1 and unfinished.any():
        for index, stage in enumerate(grid.stages):
            rows = _current(stages(), stage)
            rows = rows[rows["attempt"] == rows["attempt"].groupby(group_ids(rows, ids)).transform("max")]
            rows = rows.assign(ok=rows["status"] == Status.OK, failed=rows["status"].isin(FAILURES))
            found = _by_run(rows, {"ok": "all", "failed": "any"}, runs, shared, grid, stage)
            found = runs.loc[unfinished, ids].merge(found, "left", on=ids)
            ended = [found[outcome].isin([True]) for outcome in ("ok", "failed")]
            outcomes = [Status.OK.value, Status.FAILED.value]
            table[unfinished, index] = np.select(ended, outcomes, Status.PENDING.value)
        # A run's status is that of its first stage that is not ok.
        table[np.arange(len(runs)), (table != Status.OK.value).argmax(axis=1)] = status
    return pd.DataFrame(table, columns=list(grid.stages))


def conditions(
    runs: pd.DataFrame, stages: pd.DataFrame, shared: SharedIds, grid: GridColumns, stage: str | None
) -> pd.DataFrame:
    """Return `hardware`, `launch` and timing disturbances for each run with an ok attempt of `stage` (None: of any)."""
    rows = _current(stages, stage, stages["status"].isin([Status.OK]).to_numpy())
    rows = rows.assign(
        hardware=_all_hardware(rows["hardware"], group_ids(rows, identity(grid))),
        unpinned=rows["cpus"].isna(),
        gpu_shared=rows.reindex(columns=["gpu_shared"])["gpu_shared"].isin([True]),
        **_delays(rows),
    )
    worst = dict.fromkeys(["unpinned", "resumed", "waited", "paused", "gpu_shared"], "any")
    return _by_run(rows, {**worst, "launch": "max", "hardware": "first"}, runs, shared, grid, stage)


def _current(stages: pd.DataFrame, stage: str | None, among: np.ndarray | bool = True) -> pd.DataFrame:
    current = ~stages["superseded"].to_numpy(dtype=bool, na_value=False) & among
    rows: pd.DataFrame = stages[current if stage is None else current & (stages["stage"] == stage)]
    return rows


def _delays(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Tell whether each attempt `waited` for a core, or was `paused`, for a notable share of its time."""
    timings = rows.reindex(columns=["seconds", "cpu_seconds", "cpu_wait_seconds", "paused_seconds"])
    seconds, cpu, wait, paused = timings.to_numpy(dtype=float, na_value=0).T
    allotted = seconds * np.array([len(cpus or [0]) for cpus in rows["cpus"]])
    # A stage with more threads than cores waits for itself. Others can have taken only what it left unused.
    lost = np.minimum(wait, allotted - cpu)
    waited = lost > np.maximum(WAIT_SHARE * np.clip(cpu + wait, seconds, allotted), LEAST_WAIT)
    return {"waited": waited, "paused": paused > PAUSE_SHARE * seconds}


def _by_run(
    rows: pd.DataFrame,
    how: dict[str, str],
    runs: pd.DataFrame,
    shared: SharedIds,
    grid: GridColumns,
    stage: str | None,
) -> pd.DataFrame:
    """Combine the attempts' rows into one for each run, with the columns that `how` names."""
    ids = identity(grid)
    run = group_ids(rows, ids)
    firsts = first_rows(run)
    if len(firsts) == len(rows):  # one row a run, as a rule, which spares a slow aggregation
        found = rows[[*ids, *how]].reset_index(drop=True)
    else:
        named = rows[ids].iloc[firsts].reset_index(drop=True)
        found = pd.concat([named, rows.groupby(run).agg(how)], axis=1)
    if stage is None or stage not in grid.shared:
        return found
    executions = found.rename(columns={"run_id": "shared"})
    return runs[ids].assign(shared=shared(stage)).merge(executions, on=[*ids[:-1], "shared"])


def _all_hardware(hardware: "pd.Series", run: np.ndarray) -> np.ndarray:
    """Return for each row all the hardware of its run. Few runs have several kinds, so only those are joined."""
    if (hardware := hardware.fillna("unknown")).nunique() < 2:
        return hardware.to_numpy()
    pairs = pd.DataFrame({"run": run, "hardware": hardware.to_numpy()}).drop_duplicates()
    joined = pairs.drop_duplicates("run")["hardware"].to_numpy(dtype=object, copy=True)
    several = pairs[pairs["run"].duplicated(keep=False)].sort_values("hardware")
    kinds = several.groupby("run")["hardware"].agg(" with ".join)
    joined[kinds.index.to_numpy()] = kinds.to_numpy()
    return np.asarray(joined[run])
