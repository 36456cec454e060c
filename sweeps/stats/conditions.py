"""Under what conditions each run was measured, from the table of attempts."""

import numpy as np
import pandas as pd

from sweeps.stats.grid import SWEEP, Grid, first_rows, group_ids


def identity(grid: Grid) -> list[str]:
    return [SWEEP, "run_id"] if grid.joined else ["run_id"]


def conditions(runs: pd.DataFrame, stages: pd.DataFrame, grid: Grid, stage: str | None) -> pd.DataFrame:
    """By run: `hardware`, `unpinned`, `resumed` and `launch`, of one stage or of all together."""
    ids = identity(grid)
    current = ~stages["superseded"].to_numpy(dtype=bool, na_value=False)
    rows = stages[current & (stages["status"] == "ok")]
    rows = rows if stage is None else rows[rows["stage"] == stage]
    run = group_ids(rows, ids)
    worst = {"unpinned": "any", "resumed": "any", "launch": "max", "seconds": "max"}
    found = rows.assign(unpinned=rows["cpus"].isna()).groupby(run).agg(worst)
    found[[*ids, "node"]] = rows[[*ids, "node"]].iloc[first_rows(run)].to_numpy()
    found["hardware"] = _all_hardware(rows["hardware"], run)
    return _as_shared(found, runs, ids, str(stage)) if stage in grid.shared else found


def _all_hardware(hardware: "pd.Series", run: np.ndarray) -> np.ndarray:
    """Replicas and stages of one run may differ. That is rare, so only those runs are joined one by one."""
    pairs = pd.DataFrame({"run": run, "hardware": hardware.fillna("unknown").to_numpy()}).drop_duplicates()
    joined = pairs.drop_duplicates("run")["hardware"].to_numpy(dtype=object, copy=True)
    several = pairs[pairs["run"].duplicated(keep=False)].sort_values("hardware")
    kinds = several.groupby("run")["hardware"].agg(" with ".join)
    joined[kinds.index.to_numpy()] = kinds.to_numpy()
    return joined


def _as_shared(found: pd.DataFrame, runs: pd.DataFrame, ids: list[str], stage: str) -> pd.DataFrame:
    """A `per` stage's attempts have ids of their own. A run names the one that it shares by node and time."""
    marks = [*ids[:-1], "node", "seconds"]
    own = runs[ids].assign(node=runs[f"{stage}.node"], seconds=runs[f"{stage}.wall_seconds"])
    executions = found.drop(columns="run_id").drop_duplicates(marks, keep="last")
    return own.merge(executions.astype(dict(own[marks].dtypes)), on=marks)
