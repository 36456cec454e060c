"""Do the intervals keep their promise? Seeded noise goes through the same code as a user's comparison."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import AxisColumns, GridColumns
from sweeps.stats.design.intent import read_intent
from sweeps.stats.design.samples import take_samples
from sweeps.stats.inference.comparison import match
from sweeps.stats.inference.judging import judge
from sweeps.stats.inference.ranking import rank
from sweeps.stats.inference.tuning import tuned

TRIALS = 1000
SKEWED = {
    "lognormal": lambda rng, size: rng.lognormal(0, 0.5, size),
    "exponential": lambda rng, size: 1 + rng.exponential(0.2, size),
    "spikes": lambda rng, size: rng.lognormal(0, 0.03, size) * np.where(rng.random(size) < 0.1, 1.5, 1),
}


def data_of(runs, keys, rotated=True):
    columns = {name: name for name in keys}
    axes = tuple(AxisColumns(name, "list", (name,)) for name in columns)
    grid = GridColumns(axes, columns, ("train",), {}, rotated, False, None, read_intent([], columns))
    return Data(runs.assign(stale=False), grid, pd.DataFrame({"train": ["ok"] * len(runs)}), None)


def simulate(truths, repeats, order, noise, trials=TRIALS):
    """Each column of the comparison with point 0, as an array of trials by points.

    All trials are one sweep. Each is still corrected for its own comparisons alone.
    """
    trial, point, repeat = np.indices((trials, len(truths), repeats)).reshape(3, -1)
    seconds = np.array(truths)[point] * noise(np.random.default_rng(repeats), len(trial))
    runs = pd.DataFrame({"trial": trial, "point": point, "repeat": repeat, "seconds": seconds})
    data = data_of(runs, ["trial", "point"], order == "rotated")
    found = judge(*match(data, data.metric("seconds"), {"point": 0}, None), tests=len(truths) - 1).columns
    last = data.where({"trial": trials - 1})
    alone = judge(*match(last, last.metric("seconds"), {"point": 0}, None)).columns
    found = {name: column.reshape(trials, -1) for name, column in found.items()}
    np.testing.assert_equal({name: column[-1] for name, column in found.items()}, alone)
    return found


@pytest.mark.parametrize("order", ["rotated", "listed"])
@pytest.mark.parametrize("repeats", [3, 6, 20])
@pytest.mark.parametrize("noise", SKEWED)
def test_intervals_of_ratios_cover_the_truth(noise, repeats, order):
    found = simulate([2.0, 2.6], repeats, order, SKEWED[noise])
    assert found["paired"].all() == (order == "rotated")
    assert ((found["ci_low"] <= 1.3) & (found["ci_high"] >= 1.3)).mean() >= 0.93


@pytest.mark.parametrize("order", ["rotated", "listed"])
@pytest.mark.parametrize("repeats", [3, 6, 20])
@pytest.mark.parametrize("others", [1, 10])
def test_identical_points_are_seldom_called_different(others, repeats, order):
    found = simulate([1.0] * (others + 1), repeats, order, SKEWED["exponential"])
    assert (found["verdict"] != "unclear").any(axis=1).mean() <= 0.07


@pytest.mark.parametrize("order", ["rotated", "listed"])
@pytest.mark.parametrize("others", [0, 8])
def test_a_fifth_is_found_under_three_percent_of_noise_with_six_repeats(others, order):
    truths = [1.0, 1.2, 0.8] + [1.0] * others
    found = simulate(truths, 6, order, lambda rng, size: rng.lognormal(0, 0.03, size), trials=300)
    assert (found["verdict"][:, :2] == ["higher", "lower"]).mean() >= 0.99


def studies(truths, seeds, spreads=1.0, trials=TRIALS):
    """Many studies as one sweep, with an axis `trial`. `truths` has each arm's true losses, in standard deviations.

    `val_loss` shares half of its noise with `loss`.
    """
    points = [(arm, lr) for arm, values in enumerate(truths) for lr in range(len(values))]
    trial, point, seed = np.indices((trials, len(points), seeds)).reshape(3, -1)
    own, other = (
        np.random.default_rng(seeds).normal(size=(2, len(trial))) * np.resize(spreads, len(points))[point]
    )
    truth = 100 + np.concatenate(truths)[point]
    runs = pd.DataFrame(np.array(points)[point], columns=["arm", "lr"]).assign(
        trial=trial, seed=seed, repeat=0
    )
    runs = runs.assign(loss=truth + own, val_loss=truth + (own + other) / np.sqrt(2))
    return data_of(runs, ["trial", "arm", "lr", "seed"])


def tuned_verdicts(data, select=None, allow=True):
    data = tuned(data, "loss", "lr", select)
    data = data if allow else replace(data, choices=None)
    return judge(*match(data, data.metric("loss"), {"arm": 0}, None), tests=1).columns["verdict"]


FLAT = [0.0] * 20
EQUAL_ARMS = {
    "flat": {"truths": [FLAT[:2], FLAT]},
    "peaked": {"truths": [[0, 3], [(lr - 10) ** 2 / 10 for lr in range(20)]]},
    "unequal noise": {"truths": [FLAT[:2], FLAT], "spreads": [0.1, 0.1] + [1.0] * 20},
}


@pytest.mark.parametrize("seeds", [3, 10])
@pytest.mark.parametrize("shape", EQUAL_ARMS)
def test_an_arm_tuned_over_twenty_values_seldom_beats_its_equal_tuned_over_two(shape, seeds):
    data = studies(seeds=seeds, **EQUAL_ARMS[shape], trials=500)
    assert max((tuned_verdicts(data, select) != "unclear").mean() for select in (None, "val_loss")) <= 0.05
    assert shape != "unequal noise" or (tuned_verdicts(data, allow=False) != "unclear").mean() > 0.15


def test_a_better_arm_is_still_found_after_tuning():
    assert (tuned_verdicts(studies([[0, 3, 6, 9], [3, 0, -3, 0]], 10, trials=300)) == "lower").mean() >= 0.95


@pytest.mark.parametrize("points", [3, 12])
def test_of_equal_points_one_is_seldom_called_worse_than_the_best(points):
    data = studies([FLAT[:points]], 5)
    samples = take_samples(data, data.metric("loss"), ["trial", "lr"])
    trial = samples.points["trial"].to_numpy()
    means = samples.estimate.center.reshape(-1, points)
    best = means.argmin(axis=1)[trial] + trial * points
    others = np.flatnonzero(best != np.arange(len(best)))
    pairs = rank(take_samples(one := data.where({"trial": 0}), one.metric("loss"), ["lr"]), "min").pairs
    worse = judge(samples, others, best[others], pairs).columns["verdict"] == "higher"
    assert worse.reshape(-1, points - 1).any(axis=1).mean() <= 0.05
