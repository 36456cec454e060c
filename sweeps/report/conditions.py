"""Under what conditions each run was measured, from the table of attempts."""

import numpy as np
import pandas as pd

from sweeps.report.grid import Grid, first_rows, group_ids
from sweeps.report.tables import SWEEP


def identity(grid: Grid) -> list[str]:
    return [SWEEP, "run_id"] if grid.joined else ["run_id"]


def conditions(runs: pd.DataFrame, stages: pd.DataFrame, grid: Grid, stage: str | None) -> pd.DataFrame:
    """By run: `hardware`, `unpinned`, `resumed` and `launch`, of one stage or of all together."""
    ids = identity(grid)
    if stage in grid.shared:
        return _of_shared_stage(runs, stages, grid, str(stage))
    rows = stages[~stages["superseded"].to_numpy(dtype=bool, na_value=False)]
    rows = rows if stage is None else rows[rows["stage"] == stage]
    # An attempt that went on from an earlier one's checkpoint has timed only the rest of the work.
    several = rows.groupby(group_ids(rows, [*ids, "stage"]))["attempt"].transform("nunique") > 1
    rows = rows.assign(resumed=several, unpinned=rows["cpus"].isna())[rows["status"] == "ok"]
    run = group_ids(rows, ids)
    found = rows.groupby(run).agg({"unpinned": "any", "resumed": "any", "launch": "max"})
    found[ids] = rows[ids].iloc[first_rows(run)].to_numpy()
    found["hardware"] = _all_hardware(rows["hardware"], run)
    return found


def _all_hardware(hardware: "pd.Series", run: np.ndarray) -> np.ndarray:
    """Replicas and stages of one run may differ. That is rare, so only those runs are joined one by one."""
    pairs = pd.DataFrame({"run": run, "hardware": hardware.fillna("unknown").to_numpy()}).drop_duplicates()
    joined = pairs.drop_duplicates("run")["hardware"].to_numpy(dtype=object, copy=True)
    several = pairs[pairs["run"].duplicated(keep=False)].sort_values("hardware")
    kinds = several.groupby("run")["hardware"].agg(" with ".join)
    joined[kinds.index.to_numpy()] = kinds.to_numpy()
    return joined


def _of_shared_stage(runs: pd.DataFrame, stages: pd.DataFrame, grid: Grid, stage: str) -> pd.DataFrame:
    """Its attempts belong to no run, but each run says on which node it was."""
    ids = identity(grid)
    place = [*ids[:-1], "node"]
    done = stages[(stages["stage"] == stage) & (stages["status"] == "ok")].drop_duplicates(place, keep="last")
    own = runs[ids].assign(node=runs.get(f"{stage}.node")).astype({"node": done["node"].dtype})
    return own.merge(done[[*place, "hardware", "launch"]], on=place).assign(unpinned=False, resumed=False)
