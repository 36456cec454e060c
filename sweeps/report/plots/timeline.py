"""When each core and GPU was busy, and with what."""

import heapq
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sweeps.errors import SweepError
from sweeps.report.plots.drawing import DENSE, FAILED, MUTED, RULE, add_legend, colour, label, new_plot
from sweeps.stats.design.grid_columns import SWEEP, first_rows, group_ids
from sweeps.stats.intervals import Floats
from sweeps.status import Status
from sweeps.wording import counted

MOST_LABELS = 40
MOST_BARS = 1000
PIXELS = 1000
LANE = ["node", "kind", "unit"]


def spans(stages: pd.DataFrame) -> pd.DataFrame:
    """Return the timed or running attempts, with `start` and `end` in seconds. Launches are laid end to end."""
    rows = stages[stages["started_utc"].notna()].sort_values("started_utc")
    so_far = (pd.Timestamp.now("UTC") - rows["started_utc"]).dt.total_seconds()
    seconds = rows["seconds"].astype(float).fillna(so_far.where(rows["status"] == Status.RUNNING))
    # One that has only just started has yet to tell its cores.
    is_known = seconds.notna() & ((rows["status"] != Status.RUNNING) | rows["device"].notna())
    rows, seconds = rows[is_known], seconds[is_known]
    launch = group_ids(rows, [column for column in (SWEEP, "launch") if column in rows])
    start = (rows["started_utc"] - rows["started_utc"].groupby(launch).transform("min")).dt.total_seconds()
    lengths = (start + seconds).groupby(launch).max().to_numpy()
    origin = (np.cumsum(lengths) - lengths)[launch]
    return rows.assign(origin=origin, start=start + origin, end=start + origin + seconds)


def lanes(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each attempt and core or GPU that it held, by lane. Unpinned attempts get lanes of their own."""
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
    """Return a lane for each unpinned attempt, using as few as keep them from overlapping."""
    ends: list[tuple[float, int]] = []
    chosen = []
    for start, end in zip(rows["start"].tolist(), rows["end"].tolist(), strict=True):
        chosen.append(heapq.heappop(ends)[1] if ends and ends[0][0] <= start else len(ends))
        heapq.heappush(ends, (end, chosen[-1]))
    return chosen


def busy_seconds(rows: pd.DataFrame) -> Floats:
    """Return how long each lane was busy. Attempts that share a GPU overlap, and that time counts once."""
    lane = group_ids(rows, LANE)
    covered = rows["end"].groupby(lane).cummax().groupby(lane).shift().fillna(0)
    fresh = (rows["end"] - np.maximum(rows["start"], covered)).clip(lower=0)
    return np.bincount(lane, fresh).astype(float)


def timeline(stages: pd.DataFrame, ax: Axes | None = None) -> Figure:
    if stages.empty or (attempts := spans(stages)).empty:
        raise SweepError("plot_timeline: no attempt has been timed yet.")
    rows, total = lanes(attempts), max(attempts["end"].max(), 1e-9)
    busy, origins = busy_seconds(rows) / total, attempts["origin"].unique()
    unknown = len(stages) - len(attempts)
    caption = [
        f"Grey is idle. From first start to last end, these were busy {busy.mean():.0%} of the time.",
        f"{len(origins)} launches are laid end to end." * (len(origins) > 1),
        f"Not drawn: {counted(unknown, 'attempt')} of unknown length." * bool(unknown),
    ]
    height = min(1.5 + 0.26 * len(busy), 9)
    figure, (panel,) = new_plot("Attempts by node, GPU and core", caption, height, ax=ax)
    unit, per = ("hours", 3600) if total > 10_800 else ("minutes", 60) if total > 300 else ("seconds", 1)
    rows = rows.assign(lane=group_ids(rows, LANE), start=rows["start"] / per, end=rows["end"] / per)
    fine = rows["status"].isin([Status.OK, Status.RUNNING, Status.STOPPED])
    shades = {stage: colour(index) for index, stage in enumerate(attempts["stage"].unique())}
    shades = {stage: shade for stage, shade in shades.items() if (rows["stage"][fine] == stage).any()}

    extent = (0, total / per, len(busy) - 0.5, -0.5)
    if len(rows) <= MOST_BARS:
        idle = pd.DataFrame({"lane": range(len(busy)), "start": 0, "end": extent[1]})
        _draw_bars(panel, idle, RULE, extent[1])
        for stage, shade in shades.items():
            _draw_bars(panel, rows[fine & (rows["stage"] == stage)], shade, extent[1])
    else:
        image = _blend(rows[fine], shades, len(busy), extent[1])
        panel.imshow(image, aspect="auto", interpolation="none", extent=extent)
        if len(busy) <= MOST_LABELS:
            panel.hlines(np.arange(len(busy)) - 0.5, 0, extent[1], "white", lw=3)
    if not fine.all():
        _draw_bars(panel, rows[~fine], FAILED, extent[1])
        shades["not ok"] = FAILED
    panel.vlines(origins[1:] / per, *extent[2:], MUTED, "dashed", lw=1)
    add_legend(panel, [Patch(color=shade) for shade in shades.values()], list(shades))
    _name_lanes(panel, rows[LANE].iloc[first_rows(rows["lane"].to_numpy())], busy)
    panel.set(xlim=extent[:2], ylim=extent[2:])
    panel.set_xlabel(unit)
    return figure


def _draw_bars(panel: Axes, rows: pd.DataFrame, shade: str, total: float) -> None:
    left, right, top, bottom = rows["start"], rows["end"], rows["lane"] - 0.4, rows["lane"] + 0.4
    corners: Any = np.stack([left, top, right, top, right, bottom, left, bottom], axis=1).reshape(-1, 4, 2)
    # A white border parts neighbours, and would wipe out a bar that is thinner still.
    edges = np.where(right - left > total / 250, "white", shade)
    bars = PolyCollection(corners, facecolors=shade, edgecolors=edges, linewidths=0.4, snap=False)
    panel.add_collection(bars).set_rasterized(len(rows) > DENSE)


def _blend(rows: pd.DataFrame, shades: dict[str, str], lanes: int, total: float) -> Floats:
    """Return an image of attempts too many to draw as bars: a pixel mixes the colours by their share of its time."""
    height = min(lanes, PIXELS // 2)
    image, covered = np.zeros((height, PIXELS, 3)), np.zeros((height, PIXELS, 1))
    lanes_in_row = np.bincount(np.arange(lanes) * height // lanes)[:, None]
    for stage, shade in shades.items():
        own, steps = rows[rows["stage"] == stage], np.zeros((height, PIXELS + 2))
        row = own["lane"].to_numpy() * height // lanes
        for edge, sign in (("start", 1), ("end", -1)):
            fraction, pixel = np.modf(own[edge].to_numpy() / total * PIXELS)
            np.add.at(steps, (row, pixel.astype(int)), sign * (1 - fraction))
            np.add.at(steps, (row, pixel.astype(int) + 1), sign * fraction)
        share = (steps.cumsum(axis=1)[:, :PIXELS] / lanes_in_row)[..., None]
        image, covered = image + share * to_rgb(shade), covered + share
    mixed: Floats = (image + np.maximum(1 - covered, 0) * to_rgb(RULE)) / np.maximum(covered, 1)
    return mixed.clip(0, 1)


def _name_lanes(panel: Axes, names: pd.DataFrame, busy: Floats) -> None:
    if len(names) <= MOST_LABELS:
        texts = [label(f"{node} {kind} {unit}", 36) for node, kind, unit in names.itertuples(index=False)]
        panel.set_yticks(range(len(names)), [f"{t} ({b:.0%})" for t, b in zip(texts, busy, strict=True)])
    else:
        tops = first_rows(group_ids(names, ["node"]))
        tops = tops[:: len(tops) // MOST_LABELS + 1]
        panel.set_yticks(tops, [label(str(node), 30) for node in names["node"].iloc[tops]])
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
