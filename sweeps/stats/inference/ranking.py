"""Orders groups by their means, and finds those that are not clearly worse than the first."""

from dataclasses import dataclass

import numpy as np

from sweeps.errors import SweepError
from sweeps.stats.checks import diverged_runs
from sweeps.stats.design.data import Metric
from sweeps.stats.design.grid_columns import first_rows
from sweeps.stats.design.samples import Samples
from sweeps.stats.inference.judging import judge
from sweeps.stats.intervals import MIN_SAMPLES, Floats, Ints, Mask
from sweeps.status import Status


@dataclass(frozen=True)
class Standing:
    """How the groups stand in a ranking. Each array has an entry a group."""

    scores: Floats  # the lower the better
    spoiled: Mask  # it has a failed run or a non-finite value
    stopped: Mask  # a search gave up on it, or it cannot win by `require` or `time`
    partial: Mask  # it lacks runs for any reason, or counts one that diverged: its mean may be luck

    @property
    def whole(self) -> Mask:
        """Return the groups that can win. One that diverged on two seeds of three must not win by the third."""
        return ~(self.spoiled | self.stopped | np.isnan(self.scores))

    @property
    def waiting(self) -> Mask:
        return ~(self.spoiled | self.stopped | self.whole)

    def leaders(self, family: Ints) -> Ints:
        """Return the group to choose in each family. It is not `whole` where none is."""
        order = np.lexsort([self.scores, self.partial, ~self.whole, family])
        return order[first_rows(family[order])]


@dataclass(frozen=True)
class Ranking:
    standing: Standing
    order: Ints  # the groups that can win: family by family, best first
    winners: Ints  # of each family that has one
    close: Ints  # the other groups that are not clearly worse than their winner, in that order
    judged: Ints  # the groups whose comparison with their winner can bear a verdict
    pairs: int  # how many comparisons the intervals allow for


def goal_of(metric: Metric, mode: str | None) -> str:
    """Return `min` or `max`: as the caller says, else as the spec or the name does. Raise if none says."""
    if (mode := mode or metric.goal) not in ("min", "max"):
        raise SweepError(
            f"mode: say which is better for '{metric.column}', with mode='min' or mode='max', "
            "or with a `goal` under `metrics` in the spec."
        )
    return mode


def standing(samples: Samples, mode: str) -> Standing:
    lacking = np.isnan(samples.metric.values)
    return Standing(
        samples.estimate.center * (1 if mode == "min" else -1),
        samples.count(samples.metric.failed & lacking) > 0,
        samples.count((samples.data.has_status(Status.STOPPED) & lacking) | samples.data.ineligible) > 0,
        samples.count(lacking | diverged_runs(samples)) > 0,
    )


def rank(samples: Samples, mode: str, family: Ints | None = None, choosing: bool = False) -> Ranking:
    """Rank the groups of each `family` among themselves; by default all are one family.

    When `choosing` a point, those that are partial come after the rest.
    """
    family = np.zeros(len(samples), dtype=np.intp) if family is None else family
    found = standing(samples, mode)
    order = np.lexsort([found.scores, found.partial & choosing, family])
    order = order[found.whole[order]]
    winners = order[first_rows(family[order])]
    others = order[~np.isin(order, winners)]
    theirs = winners[np.searchsorted(family[winners], family[others])]
    # Any group could have come first, so the intervals must hold for every pair of every family.
    has_interval = (samples.estimate.fewest >= MIN_SAMPLES) | bool(samples.data.grid.intent.until_clear)
    rivals = np.bincount(family[has_interval])
    pairs = max(int((rivals * (rivals - 1) // 2).sum()), 1)
    compared = judge(samples, others, theirs, tests=pairs)
    worse = compared.columns["verdict"] == ("higher" if mode == "min" else "lower")
    # One that equals the winner cannot be worse, even where neither has any spread.
    is_tie = (compared.withheld == "no_spread") & (compared.columns["difference"] == 0)
    is_judged = compared.withheld == ""
    is_judged |= is_tie & np.isin(theirs, theirs[is_judged])
    return Ranking(found, order, winners, others[~worse], others[is_judged], pairs)
