"""Tasks, folds and crossed seeds; failed runs; samples without spread; and the scale of a verdict."""

import math

import numpy as np
import pytest
from report.folders import failed
from report.test_table import cells
from scipy import stats

from sweeps import SweepError
from sweeps.report.best_points import best_points, verdicts

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
NOISE = np.random.default_rng(1).normal(size=(2, 5, 5))
TASKS = {"task": [0, 1, 2], "method": ["a", "b"], "seed": [0, 1, 2, 3, 4]}
AS_TASKS = {"roles": {"task": "task"}}
# By method, task and seed. The second method is much better on the two small tasks, and a little worse on the large.
LOSS = np.array([[1, 2, 1000], [0.5, 0.8, 1100]])[:, :, None] * np.exp(NOISE[:, :3] / 100)


def by_task(task, method, seed, **_):
    return {"loss": LOSS["ab".index(method), task, seed]}


def declared(key, **more):
    said = {"name": "score", "stage": "train", "key": key, "goal": "max", "label": None, "identity": "x"}
    return {"metrics": [said | more]}


def with_score(results, key):
    results.runs["score"] = results.runs[f"train.{key}"]
    return results


@pytest.mark.parametrize("over", ["task", ["task", "seed"]])
def test_tasks_give_one_overall_row_whose_samples_are_the_seeds(sweep, over):
    (row,) = sweep(TASKS, by_task, intent=AS_TASKS).compare("loss", over=over).to_dict("records")
    ratios = np.log(LOSS[1] / LOSS[0])
    assert (row["samples"], row["tasks"], row["verdict"], row["tasks_verdict"]) == (5, 3, "lower", "unclear")
    for prefix, axis in (("ci", 0), ("tasks", 1)):
        expected = np.exp(stats.ttest_1samp(ratios.mean(axis), 0).confidence_interval())
        assert (row[f"{prefix}_low"], row[f"{prefix}_high"]) == pytest.approx(expected)
    assert row["mean"] < row["baseline_mean"]


def test_tasks_are_never_averaged_raw_nor_ranked(sweep):
    results = sweep(TASKS, by_task, intent=AS_TASKS)
    assert results.summary("loss", "method")["mean"].tolist() == pytest.approx(LOSS.mean(2).T.ravel())
    assert results.compare("loss")["verdict"].tolist() == ["lower", "lower", "higher"]
    assert results.best("loss")[["task", "method"]].to_numpy().tolist() == [[0, "b"], [1, "b"], [2, "a"]]
    assert len(best_points(results.dir, 1).points) == 3
    bold = [[False, False, True], [True, True, False]]
    assert cells(results.table("loss", "method"))[0] == ["method", "task=0", "task=1", "task=2"]
    assert [["**" in cell for cell in row[1:]] for row in cells(results.table("loss", "method"))[1:]] == bold
    turned = cells(results.table("loss", "task", "method"))[1:]
    assert [["**" in cell for cell in row[1:]] for row in turned] == np.transpose(bold).tolist()
    assert "**" not in results.table("loss", "task", "method", bold="column")
    assert verdicts(results.dir)[0].startswith(
        "On these 3 tasks, train.loss is lower with method=b than with method=a"
    )
    assert len(results.plot("loss", x="method").axes[0].get_legend().get_texts()) == 3
    for mistake in ({"baseline": {"task": 0}}, {"tune": "task"}):
        with pytest.raises(SweepError, match="task"):
            results.compare("loss", **mistake)


def test_without_the_role_no_two_views_name_different_winners(sweep):
    results = sweep(TASKS, by_task)
    (row,) = results.compare("loss", {"method": "a"}, over="task").to_dict("records")
    assert (row["samples"], row["verdict"]) == (5, "unclear") and "the means disagree" in row["notes"]
    assert "**" not in results.table("loss", "method")
    half = stats.sem(LOSS[0].mean(0)) * stats.t.ppf(0.975, 4)
    summary = results.summary("loss", "method").iloc[0]
    assert summary["ci_high"] - summary["mean"] == pytest.approx(half)
    assert cells(results.table("loss", "method"))[1][1] == f"{summary['mean']:.1f} ± {half:.1f}"
    assert results.table("loss", "task", "method", bold="row").count("**") == 6
    assert "**" not in results.table("loss", "task", "method", bold="none")


def test_a_setting_that_one_side_lacks_is_left_out_of_both(sweep):
    results = sweep(TASKS, by_task, edit=lambda points: points[:-5])
    row = results.compare("loss", {"method": "a"}, over="task").iloc[0]
    assert row["ratio"] == pytest.approx(stats.gmean((LOSS[1] / LOSS[0])[:2].ravel()))


def test_folds_are_the_samples_and_allow_for_their_shared_data(sweep):
    results = sweep(
        {"method": [0, 1], "fold": [0, 1, 2, 3, 4], "seed": [0, 1, 2]},
        lambda method, fold, seed, **_: {"accuracy": NOISE[method, fold, seed]},
    )
    row, gaps = results.compare("accuracy").iloc[0], (NOISE[1] - NOISE[0])[:, :3].mean(1)
    expected = stats.t.interval(0.95, 4, gaps.mean(), math.sqrt(gaps.var(ddof=1) * (1 / 5 + 1 / 4)))
    assert row["samples"] == 5 and (row["difference_low"], row["difference_high"]) == pytest.approx(expected)
    assert "the mean over 5 folds" in results.table("accuracy")


@pytest.mark.parametrize("names", [("data_seed", "init_seed"), ("seed_everything", "seed_value")])
def test_crossed_seeds_take_the_widest_interval(sweep, names):
    values = NOISE + 5 * NOISE[:, :, :1]
    results = sweep(
        {"method": [0, 1], names[0]: [0, 1, 2, 3, 4], names[1]: [0, 1, 2, 3, 4]},
        lambda method, **p: {"accuracy": values[method, p[names[0]], p[names[1]]]},
    )
    (row,) = results.compare("accuracy").to_dict("records")
    expected = stats.ttest_1samp((values[1] - values[0]).mean(1), 0).confidence_interval()
    assert row["samples"] == 5 and (row["difference_low"], row["difference_high"]) == pytest.approx(expected)


@pytest.mark.parametrize("ending", [failed(), {"reward": math.nan}])
def test_survivors_get_no_verdict_unless_a_failure_has_a_worth(sweep, ending):
    def train(method, seed, **_):
        return ending if method and seed < 4 else {"reward": 10 + 2 * method + seed / 100}

    grid = {"method": [0, 1], "seed": [*range(10)]}
    results = sweep(grid, train)
    assert results.compare("reward")["verdict"].tolist() == ["unclear"] and "**" not in results.table(
        "reward"
    )
    assert "cannot be compared between method=1 and method=0, as runs failed" in verdicts(results.dir)[0]
    results = with_score(sweep(grid, train, intent=declared("reward", if_failed=-100)), "reward")
    row = results.summary("score").iloc[1]
    assert (row["mean"], row["n_missing"]) == (pytest.approx((-400 + 6 * 12.065) / 10), 0)
    assert results.compare("score")["verdict"].tolist() == ["lower"] and results.best("score")["method"] == 0
    assert "score is -100 for 4 runs that failed or diverged." in results.table("score")


def test_no_spread_is_no_evidence_but_an_exact_quantity_stands(sweep):
    def train(method, **_):
        return {"accuracy": 0.901 + method / 100, "return": 200, "peak_bytes": 1234567 * (method + 1)}

    results = sweep({"method": [0, 1], "seed": [0, 1, 2]}, train)
    assert results.summary("accuracy")["ci_low"].isna().all()
    assert cells(results.table("accuracy"))[1:] == [["0", "0.901"], ["1", "0.911"]]
    for metric in ("accuracy", "return"):
        with pytest.warns(UserWarning, match="ignores its seed"):
            assert results.compare(metric, margin=0.05)["verdict"].tolist() == ["unclear"]
    assert results.compare("peak_bytes")["verdict"].tolist() == ["higher"]
    assert cells(results.table("peak_bytes"))[1:] == [["0", "**1234567**"], ["1", "2469134"]]


def test_counts_that_differ_alike_in_every_pair_are_no_proof(sweep):
    results = sweep(
        {"method": [0, 1], "seed": [0, 1, 2]}, lambda method, seed, **_: {"solved": 3 + seed + method}
    )
    assert results.compare("solved")[["verdict", "paired"]].to_numpy().tolist() == [["unclear", False]]


def test_counts_that_tie_in_every_pair_are_not_the_same_within_any_margin(sweep):
    results = sweep(
        {"method": [0, 1], "seed": [0, 1, 2, 3]}, lambda seed, **_: {"accuracy": (70 + seed) / 75}
    )
    assert results.compare("accuracy", margin=0.001)["verdict"].tolist() == ["unclear"]


def test_the_scale_goes_by_the_name_unless_it_is_declared(sweep):
    def train(method, seed, **_):
        value = 100 + (2 * seed - 19) * (5 if method else 0.2)
        return {"reward": value, "loss": value, "seconds": value}

    grid = {"method": [0, 1], "seed": [*range(20)]}
    results = sweep(grid, train)
    assert [results.compare(m)["scale"][0] for m in ("reward", "loss", "seconds")] == [
        "difference",
        "ratio",
        "ratio",
    ]
    row = results.compare("reward").iloc[0]
    assert row["difference"] == pytest.approx(0) and row["ratio"] < 0.9 and row["verdict"] == "unclear"
    results = with_score(sweep(grid, train, intent=declared("reward", scale="ratio")), "reward")
    assert results.compare("score")["scale"][0] == "ratio"


def test_the_caption_says_what_cannot_be_cured(sweep):
    def train(method, seed, **_):
        return {"test_accuracy": (0.9 if seed % 2 or method else 0.1) + NOISE[method].ravel()[seed] / 100}

    intent = declared("test_accuracy", take="max")
    results = with_score(
        sweep({"method": [0, 1], "seed": [*range(8)]}, train, intent=intent), "test_accuracy"
    )
    assert "test set" not in results.table("score")  # each run's best is its last
    results.runs["score"] += 0.001
    assert "each run's best value on the test set" in (text := results.table("score"))
    assert ["§" in row[1] for row in cells(text)[1:]] == [True, False] and "fall into two groups" in text
    plain = sweep({"method": [0, 1], "seed": [*range(20)]}, train).table("test_accuracy")
    assert "§" not in plain and "test set" not in plain
