"""`best(by=)`, and `compare` with `tune`, `select` and `margin`."""

import math

import numpy as np
import pytest
from report.folders import Ended, failed, write_sweep
from scipy import stats

import sweeps
from sweeps import SweepError

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
GRID = {"method": ["a", "b"], "lr": [1, 2, 3, 4], "seed": [0, 1, 2, 3, 4]}
NOISE = {"a": np.array([0.03, -0.02, 0.0, 0.01, -0.01]), "b": np.array([-0.02, 0.02, 0.01, 0.0, 0.03])}


def loss(method, lr, seed):
    """`a` is best at 2 and `b` at 3, where it is the better. At 2 it is the worse."""
    return {"a": 1 + (lr - 2) ** 2, "b": 0.8 + (lr - 3) ** 2}[method] + NOISE[method][seed]


def train(method, lr, seed, **_):
    return {
        "loss": loss(method, lr, seed),
        "val_acc": 1 / (1 + abs(lr - 1.9)),
        "score": -loss(method, lr, seed),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweeps.load(write_sweep(tmp_path_factory.mktemp("tuning"), GRID, train))


def test_each_arm_is_compared_at_its_own_best_and_the_interval_allows_for_the_choice(results):
    (row,) = results.compare("loss", tune=["lr"]).to_dict("records")
    a, b = (np.log([loss(method, lr, seed) for seed in range(5)]) for method, lr in (("a", 2), ("b", 3)))
    expected = np.exp(stats.ttest_rel(b, a).confidence_interval(1 - 0.05 / 4))
    assert (row["method"], row["lr"], row["verdict"], row["paired"]) == ("b", 3, "lower", True)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected)
    assert row["notes"] == "baseline at lr=2; the best of 4 tried, so flattered"


def test_select_chooses_by_another_metric_and_mode_gives_a_direction(results):
    assert results.compare("loss", tune="lr", select="val_acc")[["lr", "verdict"]].iloc[0].tolist() == [
        2,
        "higher",
    ]
    assert results.compare("score", tune="lr", mode="max")["lr"][0] == 3
    assert results.compare("loss", tune="lr", select="score", mode="max")["lr"][0] == 3
    assert results.compare("score", tune="lr", select="loss", mode="max")["lr"][0] == 3


def test_best_gives_a_row_a_group_with_its_folder(results):
    table = results.best("loss", by=["method"])
    assert table[["method", "lr", "n"]].to_numpy().tolist() == [["a", 2, 5], ["b", 3, 5]]
    alone = results.best("loss")
    assert alone.to_dict() == table.iloc[1].to_dict() and alone["run"] == "method=b-lr=3-seed=0-rep0"
    (attempt,) = results.stages.loc[results.stages["run_id"] == alone["run_id"], "dir"]
    assert alone["dir"] == (results.dir / attempt).parent


def test_a_point_that_failed_on_a_seed_is_not_chosen_and_an_arm_without_results_keeps_its_row(sweep):
    def unlucky(method, lr, seed, **_):
        lost = method == "c" or (method, lr, seed) == ("b", 3, 0)
        return failed() if lost else {"loss": loss(method, lr, seed)}

    results = sweep({**GRID, "method": ["a", "b", "c"]}, unlucky)
    b, c = results.compare("loss", tune="lr").to_dict("records")
    assert b["lr"] == 2 and "passed over 1 point" in b["notes"]
    assert math.isnan(c["ratio"]) and "left out 5 failed" in c["notes"]
    with pytest.warns(UserWarning, match="there is no row for method=c"):
        assert results.best("loss", by="method")["lr"].tolist() == [2, 2]


def test_a_winner_at_the_end_of_its_values_is_warned_of(results):
    with pytest.warns(UserWarning, match="lr=3 is at the high end of its range"):
        results.compare("loss", tune="lr", where={"lr": [1, 2, 3]})


def test_arms_may_have_values_of_their_own_and_a_reference_names_only_the_arm(sweep):
    grid = {"pair": ("zip", {"method": list("aabbb"), "lr": [1, 2, 3, 4, 5]}), "seed": [0, 1, 2]}
    table = sweep(grid, train).compare("loss", tune="lr")
    assert table[["method", "lr", "samples"]].to_numpy().tolist() == [["b", 3, 3]]
    results = sweep({**GRID, "seed": [0]}, train, reference={"method": "b", "lr": 1})
    assert results.compare("loss", tune="lr")[["method", "lr"]].to_numpy().tolist() == [["a", 2]]


def test_pooled_arms_are_each_tuned_and_every_choice_is_allowed_for(sweep):
    def by_task(task, method, lr, seed, **_):
        return {"loss": loss(method, lr - task, seed) * (1 + task * seed / 50)}

    row = sweep({"task": [0, 1], **GRID}, by_task).compare(
        "loss", {"method": "a"}, ["task", "seed"], tune="lr"
    )
    a, b = (np.log([loss(m, lr, seed) for seed in range(5)]) for m, lr in (("a", 2), ("b", 3)))
    expected = np.exp(stats.ttest_rel(b, a).confidence_interval(1 - 0.05 / 16))
    assert row[["ci_low", "ci_high"]].iloc[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_verdict_is_same_only_when_the_whole_interval_is_within_the_margin(sweep, sign):
    def close(x, seed, **_):
        return {"reward": sign * (100 + x * (1 + NOISE["a"][seed]))}

    results = sweep({"x": [0, 1], "seed": [0, 1, 2]}, close)
    clear = "higher" if sign > 0 else "lower"
    verdicts = [results.compare("reward", margin=margin)["verdict"][0] for margin in (None, 0.0102, 0.011)]
    assert verdicts == [clear, clear, "same"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tune": "rl"}, "tune: 'rl' is not a parameter"),
        ({"tune": "seed"}, "the best seed is only the luckiest"),
        ({"tune": "lr", "baseline": {"lr": 1}}, "cannot be both tuned"),
        ({"tune": "lr", "over": "lr"}, "cannot be both tuned"),
        ({"tune": "lr", "select": "val_ac"}, "select: no run has a metric 'val_ac'. Did you mean 'val_acc'"),
        ({"tune": "lr", "select": "score"}, "say which is better for 'train.score'"),
        ({"select": "val_acc"}, "it chooses among the values of `tune`"),
        ({"margin": 5}, "such as 0.01 for 1%"),
    ],
)
def test_mistakes_are_named(results, arguments, message):
    with pytest.raises(SweepError, match=message):
        results.compare("loss", **arguments)


def test_the_default_baseline_is_the_first_arm_whichever_values_win(sweep):
    grid = {"lr": GRID["lr"], "method": ["b", "a"], "seed": [0, 1, 2]}
    assert sweep(grid, train).compare("loss", tune="lr")["method"].tolist() == ["a"]


def test_one_lucky_seed_of_an_unfinished_point_is_not_chosen(sweep):
    def lucky(method, lr, seed, **_):
        return (
            {"loss": loss(method, lr, seed)} if lr < 4 else Ended({"loss": 0.1}, "pending" if seed else "ok")
        )

    results = sweep(GRID, lucky)
    assert results.compare("loss", tune="lr")["lr"][0] == 3
    with pytest.warns(UserWarning, match="ranked last 2 points"):
        assert results.best("loss")["lr"] == 3


def test_the_survivors_of_early_stopping_get_a_warning_and_no_verdict(sweep):
    def some_stop(x, seed, **_):
        return Ended({"loss": x + seed / 100}, "stopped" if x == 1 and seed > 2 else "ok")

    results = sweep({"x": [2, 1], "seed": GRID["seed"]}, some_stop)
    with pytest.warns(UserWarning, match="left out 2 stopped. The mean is of the runs that were doing best"):
        assert results.compare("loss")["verdict"][0] == "unclear"
    assert results.plot_ladder("loss").axes[0].texts[-1].get_text().endswith("unclear")
