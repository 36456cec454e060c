"""Tells a launch with `until_clear` where more samples are needed, by the comparison that the report shows."""

import numpy as np

from sweeps.stats.design.data import Data
from sweeps.stats.inference import comparison
from sweeps.stats.inference.judging import judge
from sweeps.stats.inference.tuning import tuned
from sweeps.stats.inference.verdicts import NO_BASELINE


def unclear_runs(data: Data) -> set[str]:
    """Return the ids of the runs of each point whose verdict is `unclear`, and of its baseline.

    More would not help where a side has no value at all, has failed runs or had fewer trials, nor searches that
    ignore their seed.
    """
    until = data.grid.intent.until_clear
    assert until is not None
    data = tuned(data, until["metric"])
    baseline = comparison.default_baseline(data, None)
    samples, groups, bases = comparison.match(data, data.metric(until["metric"]), baseline, None)
    judged, valued = judge(samples, groups, bases), samples.values.group
    needy = np.isin(groups, valued) & np.isin(bases, valued) & (bases != NO_BASELINE)
    needy &= (judged.columns["verdict"] == "unclear") & ~np.isin(
        judged.withheld, ["failed", "ineligible", "budgets"]
    )
    needy &= not samples.ignores_seed
    return set(data.runs["run_id"][np.isin(samples.run_group, [*groups[needy], *bases[needy]])])
