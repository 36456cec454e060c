"""When each core and GPU was busy, and with what."""

import heapq

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from sweeps.errors import SweepError, counted
from sweeps.report.drawing import DENSE, FAILED, MUTED, RULE, Plot, add_legend, colour, label, new_plot
from sweeps.report.grid import first_rows, group_ids
from sweeps.report.intervals import Floats
from sweeps.report.tables import SWEEP

MOST_LABELS = 40
LANE = ["node", "kind", "unit"]


def spans(stages: pd.DataFrame) -> pd.DataFrame:
    """Attempts with `start` and `end` in seconds. Launches are laid end to end, as days may lie between."""
    rows = stages[stages["started_utc"].notna()].sort_values("started_utc")
    so_far = (pd.Timestamp.now("UTC") - rows["started_utc"]).dt.total_seconds()
    seconds = rows["seconds"].astype(float).fillna(so_far.where(rows["status"] == "running"))
    rows, seconds = rows[seconds.notna()], seconds.dropna()
    launch = group_ids(rows, [column for column in (SWEEP, "launch") if column in rows])
    start = (rows["started_utc"] - rows["started_utc"].groupby(launch).transform("min")).dt.total_seconds()
    lengths = (start + seconds).groupby(launch).max().to_numpy()
    origin = (np.cumsum(lengths) - lengths)[launch]
    return rows.assign(origin=origin, start=start + origin, end=start + origin + seconds)


def lanes(attempts: pd.DataFrame) -> pd.DataFrame:
    """A row for each attempt and each core or GPU that it held, in the order of the lanes."""
    common = attempts[["node", "stage", "status", "start", "end"]].reset_index(drop=True)
    held = [
        common.assign(kind=kind, unit=attempts[column].to_numpy()).explode("unit").dropna(subset="unit")
        for kind, column in (("GPU", "gpus"), ("core", "cpus"))
    ]
    unpinned = common[~common.index.isin(held[1].index)]
    held += [
        rows.assign(kind="unpinned", unit=_pack(rows)) for _, rows in unpinned.groupby("node", dropna=False)
    ]
    rows = pd.concat(held, ignore_index=True).astype({"unit": str})
    return rows.assign(digits=rows["unit"].str.len()).sort_values(["node", "kind", "digits", "unit", "start"])


def _pack(rows: pd.DataFrame) -> list[int]:
    """As few lanes as keep these attempts from overlapping."""
    ends: list[tuple[float, int]] = []
    chosen = []
    for start, end in zip(rows["start"].tolist(), rows["end"].tolist(), strict=True):
        chosen.append(heapq.heappop(ends)[1] if ends and ends[0][0] <= start else len(ends))
        heapq.heappush(ends, (end, chosen[-1]))
    return chosen


def busy_seconds(rows: pd.DataFrame) -> Floats:
    """By lane. Attempts that share a GPU overlap, and that time counts once."""
    lane = group_ids(rows, LANE)
    covered = rows["end"].groupby(lane).cummax().groupby(lane).shift().fillna(0)
    fresh = (rows["end"] - np.maximum(rows["start"], covered)).clip(lower=0)
    return np.bincount(lane, fresh).astype(float)


def timeline(stages: pd.DataFrame) -> Plot:
    if stages.empty or (attempts := spans(stages)).empty:
        raise SweepError("plot_timeline: no attempt has been timed yet.")
    rows = lanes(attempts)
    lane, total = group_ids(rows, LANE), max(attempts["end"].max(), 1e-9)
    busy = busy_seconds(rows) / total
    unit, per = ("hours", 3600) if total > 10_800 else ("minutes", 60) if total > 300 else ("seconds", 1)
    origins = attempts["origin"].unique()
    caption = [
        f"Grey is idle. From first start to last end, these were busy {busy.mean():.0%} of the time.",
        f"{len(origins)} launches are laid end to end." if len(origins) > 1 else "",
        f"Not drawn: {counted(len(stages) - len(attempts), 'attempt')} of unknown length."
        * (len(stages) > len(attempts)),
    ]
    figure, (panel,) = new_plot("Attempts by node, GPU and core", caption, min(1.5 + 0.26 * len(busy), 9))
    left, right = rows["start"].to_numpy() / per, rows["end"].to_numpy() / per
    panel.add_collection(
        _bars(np.zeros(len(busy)), np.full(len(busy), total / per), np.arange(len(busy)), RULE)
    )
    fine = rows["status"].isin(["ok", "running"]).to_numpy()
    kinds = {
        str(stage): (fine & (rows["stage"] == stage).to_numpy(), colour(index))
        for index, stage in enumerate(attempts["stage"].unique())
    }
    kinds = {name: kind for name, kind in {**kinds, "not ok ": (~fine, FAILED)}.items() if kind[0].any()}
    for chosen, shade in kinds.values():
        bars = _bars(left[chosen], right[chosen], lane[chosen], shade)
        if len(rows) <= DENSE:
            # A thin border parts neighbours, and would wipe out an attempt that is thinner still.
            bars.set(
                edgecolor=np.where((right - left)[chosen] > total / per / 250, "white", shade), linewidth=0.5
            )
        panel.add_collection(bars)
    panel.vlines(origins[1:] / per, -0.5, len(busy) - 0.5, MUTED, "dashed", lw=1)
    add_legend(panel, [Patch(color=shade) for _, shade in kinds.values()], list(kinds))
    names = rows[LANE].iloc[first_rows(lane)]
    if len(names) <= MOST_LABELS:
        texts = [f"{node} {kind} {n}" for node, kind, n in names.itertuples(index=False)]
        panel.set_yticks(
            range(len(names)), [f"{label(t, 36)} ({b:.0%})" for t, b in zip(texts, busy, strict=True)]
        )
    else:
        tops = first_rows(group_ids(names, ["node"]))
        tops = tops[:: len(tops) // MOST_LABELS + 1]
        panel.set_yticks(tops, [label(str(node), 30) for node in names["node"].iloc[tops]])
    panel.set(xlim=(0, total / per), ylim=(len(busy) - 0.5, -0.5))
    panel.set_xlabel(unit, fontsize=9.5)
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
    return figure


def _bars(left: Floats, right: Floats, lane: np.ndarray, shade: str) -> PolyCollection:
    top, bottom = lane - 0.4, lane + 0.4
    corners = np.stack([left, top, right, top, right, bottom, left, bottom], axis=1).reshape(-1, 4, 2)
    return PolyCollection(corners, facecolors=shade, linewidths=0, snap=False, rasterized=len(left) > DENSE)  # type: ignore[arg-type]
