"""What the plots of a metric over the grid have in common: their axes, their numbers and their caption."""

import numpy as np

from sweeps.errors import SweepError
from sweeps.stats.checks import causes_of_missing, diverged_runs, run_conditions, unfinished_stages
from sweeps.stats.data import Data
from sweeps.stats.intervals import Floats
from sweeps.stats.samples import Samples
from sweeps.stats.summary import estimate_with_bounds
from sweeps.status import Status
from sweeps.wording import counted


def drawn_axes(data: Data) -> list[str]:
    """The axes to draw, less those that only follow an earlier one, as in a `zip`."""
    chosen: list[str] = []
    for key in data.varying(data.grid.factors) or data.varying(data.grid.keys):
        axis = data.grid.axis_of(key)
        if (axis and axis.kind == "one_at_a_time") or data.splitting(chosen, [key]):
            chosen.append(key)
    if not chosen:
        raise SweepError("plot: no parameter varies among these runs, so there is no axis to draw.")
    return chosen


def caption_of(samples: Samples, intervals: bool = True) -> list[str]:
    """Sentences on what was averaged. Some are empty."""
    data, by = samples.data, list(samples.points.columns)
    pooled = data.splitting(by, data.grid.factors)
    most = np.bincount(samples.group).max(initial=0)
    if pooled:
        said = f"Means over {', '.join(pooled)}."
    elif data.count(by) == len(data.runs):
        said = "One run a point, so no intervals." if intervals else "One run a point."
    elif intervals and most < 3:
        said = "Means, with too few independent samples for intervals."
    else:
        said = f"Means over {', '.join(data.splitting(by, data.grid.seeds)) or 'repeats'}"
        said += ", with 95% intervals." if intervals else "."
    return [said, data.choice_sentence]


def doubts_of(samples: Samples) -> list[str]:
    """Sentences on what was left out, and what to doubt. Some are empty."""
    lacking = np.isnan(samples.metric.values)
    stopped = int((causes_of_missing(samples) == Status.STOPPED.value).sum())
    missing, diverged = int(lacking.sum()) - stopped, int(diverged_runs(samples).sum())
    unfinished = dict.fromkeys(unfinished_stages(samples)[1])
    return [
        f"Left out: {counted(missing, 'run')} not ok or without a finite value." * bool(missing),
        f"Left out: {counted(stopped, 'run')} stopped early." * bool(stopped),
        f"Counts {counted(diverged, 'run')} that diverged." * bool(diverged),
        f"Counted with {', '.join(unfinished)}." * bool(unfinished),
        "Some runs are stale." * bool(samples.data.runs["stale"].any()),
        "The runs mix hardware." * (run_conditions(samples)["hardware"].nunique() > 1),
    ]


def estimates(samples: Samples) -> tuple[Floats, Floats, Floats]:
    """Each group's mean and bounds. A mean over other axes gets no bounds, as their spread is not noise."""
    estimate, low, high = estimate_with_bounds(samples)
    if samples.data.splitting(list(samples.points.columns), samples.data.grid.factors):
        low = high = np.full(len(samples), np.nan)
    return estimate.center, low, high
