"""What the plots of a metric over the grid have in common: their axes, their numbers and their caption."""

import numpy as np

from sweeps.errors import SweepError
from sweeps.stats.checks import (
    causes_of_missing,
    diverged_runs,
    replaced_runs,
    run_conditions,
    unfinished_stages,
)
from sweeps.stats.design.data import Data
from sweeps.stats.design.samples import Samples
from sweeps.stats.inference.summary import estimate_with_bounds
from sweeps.stats.intervals import Floats
from sweeps.status import Status
from sweeps.wording import counted


def drawn_axes(data: Data) -> list[str]:
    """Return the varying factors, else seeds and folds, less any that follow an earlier one. Raise if none varies."""
    chosen: list[str] = []
    for key in data.varying(data.grid.factors) or data.varying(data.grid.keys):
        axis = data.grid.axis_of(key)
        if (axis and axis.kind == "one_at_a_time") or data.splitting(chosen, [key]):
            chosen.append(key)
    if not chosen:
        raise SweepError("plot: no parameter varies among these runs, so there is no axis to draw.")
    return chosen


def caption_of(samples: Samples, intervals: bool = True) -> list[str]:
    """Return sentences on what was averaged. Some are empty."""
    data, design = samples.data, samples.design
    if design.unit == "setting":
        said = f"Means over {', '.join(design.pooled)}."
    elif len(samples) == len(data.runs):
        said = "One run a point, so no intervals." if intervals else "One run a point."
    elif intervals and np.isnan(estimates(samples)[1]).all():
        said = "Means, with too few independent samples for intervals, or no spread."
    else:
        said = f"Means over {averaged_over(samples)}" + (", with 95% intervals." if intervals else ".")
    return [said, data.choice_sentence]


def averaged_over(samples: Samples) -> str:
    """Name what a group's mean is over, such as "depth and seed"."""
    data, design = samples.data, samples.design
    random = data.splitting(list(samples.points.columns), data.grid.random)
    if design.unit == "search":
        random = [*(key for key in random if data.grid.role(key) == "fold"), "searches"]
    return " and ".join([*design.pooled, *random]) or "repeats"


def doubts_of(samples: Samples) -> list[str]:
    """Return sentences on what was left out, and what to doubt. Some are empty."""
    lacking = np.isnan(samples.metric.values)
    stopped = int((causes_of_missing(samples) == Status.STOPPED.value).sum())
    missing, diverged = int(lacking.sum()) - stopped, int(diverged_runs(samples).sum())
    unfinished, replaced = dict.fromkeys(unfinished_stages(samples)[1]), int(replaced_runs(samples).sum())
    return [
        f"Left out: {counted(missing, 'run')} not ok or without a finite value." * bool(missing),
        f"Left out: {counted(stopped, 'run')} stopped early." * bool(stopped),
        f"Counts {counted(diverged, 'run')} that diverged." * bool(diverged),
        f"Counts {counted(replaced, 'failed run')} as {samples.metric.if_failed or 0:g}." * bool(replaced),
        f"Counted with {', '.join(unfinished)}." * bool(unfinished),
        "Some runs are stale." * bool(samples.data.runs["stale"].any()),
        "The runs mix hardware." * (run_conditions(samples)["hardware"].nunique() > 1),
    ]


def estimates(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Return each group's mean and bounds.

    Where the samples are other axes' settings there are none: that is no noise.
    """
    estimate, low, high = estimate_with_bounds(samples)
    if samples.design.unit == "setting":
        low = high = np.full(len(samples), np.nan)
    return estimate.center, low, high
