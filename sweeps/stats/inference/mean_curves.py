"""Learning curves as a mean over seeds, with its interval at each step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sweeps.stats.design.data import Data
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.intervals import Floats, Mask, interval, mean_of_samples
from sweeps.status import Status

MOST_STEPS = 1000

Line = tuple[Floats, Floats]  # a run's steps, rising, and its values


@dataclass(frozen=True)
class Band:
    steps: Floats
    mean: Floats
    low: Floats
    high: Floats
    interpolated: bool


def band_of(lines: dict[int, Line], samples: Samples, chances: float = 1) -> Band:
    """Return the mean of these runs' lines where all have values: one over fewer would speak only for survivors."""
    steps = np.unique(np.concatenate([x for x, _ in lines.values()]))
    start, end = max(x[0] for x, _ in lines.values()), min(x[-1] for x, _ in lines.values())
    steps = steps[(steps >= start) & (steps <= end)]
    interpolated = not all(np.isin(steps, x).all() for x, _ in lines.values())
    if len(steps) > MOST_STEPS:
        steps = steps[np.linspace(0, len(steps) - 1, MOST_STEPS).astype(int)]
    design, values = samples.design, np.concatenate([np.interp(steps, x, y) for x, y in lines.values()])
    runs, step = np.repeat([*lines], len(steps)), np.tile(np.arange(len(steps)), len(lines))
    step, key, values, _ = design.average(runs, step, values)
    estimate = mean_of_samples(values, step, key, len(steps), design.margins)
    is_noise = design.unit != "setting" and not estimate.is_flat.all()
    low, high = np.where(is_noise, interval(estimate, np.full(len(steps), chances)), np.nan)
    return Band(steps, estimate.center, low, high, interpolated)


class MeanCurves(NamedTuple):
    samples: Samples
    counts: Mask  # the runs that are in a mean
    members: dict[int, dict[int, Line]]  # by group, and then by run
    bands: dict[int, Band]  # by group


def mean_curves(
    data: Data, stage: str, key: str, lines: Mapping[int, Line], by: Sequence[str], broken: Mask
) -> MeanCurves:
    """Average the runs' lines in groups. Runs that are ok, running or stopped early count, unless they are `broken`."""
    ends = np.array([lines[run][1][-1] if run in lines else np.nan for run in range(len(data.runs))])
    samples = take_samples(data, data.metric_of(f"{stage}.{key}", ends), by)
    going = data.runs["status"].isin([Status.RUNNING, Status.STOPPED]).to_numpy()
    counts, group = (going | data.counted[stage]) & ~broken & ~np.isnan(ends), samples.run_group
    members = {
        index: {run: lines[run] for run in np.flatnonzero(counts & (group == index)).tolist()}
        for index in np.unique(group[counts]).tolist()
    }
    bands = {index: band_of(own, samples, samples.chances[index]) for index, own in members.items()}
    return MeanCurves(samples, counts, members, bands)
