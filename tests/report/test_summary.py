import math
import warnings

import numpy as np
import pytest
from report.folders import Ended, failed
from scipy import stats

from sweeps import SweepError

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
VALUES = [1.0, 1.4, 1.1, 2.5]


def test_a_group_has_the_textbook_interval_of_its_mean(sweep):
    results = sweep(
        {"width": [8, 16], "seed": [0, 1, 2, 3]}, lambda width, seed, **_: {"loss": width * VALUES[seed]}
    )
    table = results.summary("train.loss", by=["width"])
    low, high = stats.ttest_1samp(np.array(VALUES) * 16, 0).confidence_interval()
    assert table["width"].tolist() == [8, 16]
    expected = {
        "n": 4,
        "n_missing": 0,
        "median": 20,
        "min": 16,
        "max": 40,
        "mean": 24,
        "ci_low": low,
        "ci_high": high,
    }
    assert table.iloc[1][list(expected)].to_dict() == pytest.approx(expected)
    assert table["notes"].tolist() == ["", ""]
    assert results.summary("loss").equals(table)


def test_repeats_of_a_seed_do_not_narrow_the_interval(sweep):
    def train(seed, repeat, **_):
        return {"score": VALUES[seed] + (repeat - 2) * 1e-3}

    row = sweep({"seed": [0, 1, 2, 3]}, train, repeats=5).summary("score").iloc[0]
    assert (row["n"], row["samples"]) == (20, 4)
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(
        stats.ttest_1samp(VALUES, 0).confidence_interval()
    )


def test_the_one_seed_that_survived_is_one_sample(sweep):
    results = sweep(
        {"seed": [0, 1, 2]}, lambda seed, repeat: failed() if seed else {"x": VALUES[repeat]}, repeats=4
    )
    row = results.summary("x").iloc[0]
    assert (row["n"], row["n_missing"], row["samples"]) == (4, 8, 1)
    assert math.isnan(row["ci_low"])


@pytest.mark.parametrize(
    ("params", "metric", "values", "samples"),
    [
        ({"seed": 7}, "accuracy", VALUES, 1),  # a GPU's rounding makes repeats differ, but it is one seed
        ({"seed": 7}, "seconds", VALUES, 4),
        ({}, "accuracy", VALUES, 4),  # unseeded, so each repeat draws anew
        ({}, "score", [0.1] * 4, 1),  # seeded inside the code
        ({}, "peak_bytes", [64] * 4, 4),
    ],
)
def test_whether_repeats_are_samples_depends_on_what_they_repeat(sweep, params, metric, values, samples):
    results = sweep({}, lambda repeat, **_: {metric: values[repeat]}, params=params, repeats=4)
    row = results.summary(metric).iloc[0]
    assert row["samples"] == samples
    assert math.isnan(row["ci_low"]) == ("count as one" in row["notes"]) == (samples == 1)


def test_runs_that_share_a_stage_share_its_one_sample(sweep):
    grid = {"dataset": [1, 2], "seed": [0, 1, 2]}
    results = sweep(grid, lambda dataset, **_: {"seconds": dataset}, per=["dataset"], repeats=3)
    assert results.summary("seconds")[["n", "samples"]].to_numpy().tolist() == [[9, 1], [9, 1]]


def test_two_samples_get_a_note_instead_of_an_interval(sweep):
    row = sweep({"seed": [0, 1]}, lambda seed, **_: {"loss": VALUES[seed]}).summary("loss").iloc[0]
    assert row["mean"] == pytest.approx(1.2)
    assert row[["ci_low", "ci_high"]].isna().all()
    assert row["notes"] == "too few samples for an interval (2 of 3)"


def test_only_ok_runs_with_finite_values_count_and_the_rest_are_shown(sweep):
    endings = [
        *({"loss": value} for value in (1.0, 3.0, math.nan, -math.inf, "diverged")),
        {},
        failed(metrics={"loss": 0.0}),
        Ended(status="pending"),
    ]
    row = sweep({"seed": list(range(8))}, lambda seed, **_: endings[seed]).summary("loss").iloc[0]
    assert row[["n", "n_missing", "min", "mean"]].tolist() == [2, 6, 1.0, 2.0]
    assert "left out 4 without a finite value, 1 failed, 1 pending" in row["notes"]


def test_a_group_where_all_failed_keeps_its_row(sweep):
    table = sweep({"lr": [1, 2]}, lambda lr, **_: failed() if lr == 1 else {"loss": 1.0}).summary("loss")
    assert table[["lr", "n", "n_missing"]].to_numpy().tolist() == [[1, 0, 1], [2, 1, 0]]


def test_null_is_a_group_like_any_other(sweep):
    table = sweep({"clip": [None, 1]}, lambda clip, **_: {"loss": clip or 5}).summary("loss", by="clip")
    assert table["mean"].tolist() == [5, 1]


def test_a_group_that_spans_another_axis_says_so(sweep):
    results = sweep({"width": [1, 2], "depth": [1, 2, 3]}, lambda depth, **_: {"loss": depth})
    assert results.summary("loss", by=["width"])["notes"].tolist() == ["pools over depth"] * 2


def test_a_parameter_that_varies_without_an_axis_is_not_pooled(sweep):
    def include(points):
        return [*points, {**points[0], "steps": 5}]

    results = sweep(
        {"width": [1, 2]}, lambda steps, **_: {"loss": 1 / steps}, params={"steps": 1}, edit=include
    )
    assert results.summary("loss")[["width", "steps", "mean"]].to_numpy().tolist() == [
        [1, 1, 1],
        [2, 1, 1],
        [1, 5, 0.2],
    ]


def test_a_parameter_named_like_a_statistic_is_kept(sweep):
    table = sweep({"n": [10, 20]}, lambda n, **_: {"loss": n}).summary("loss", by=["n"])
    assert (table["params.n"].tolist(), table["n"].tolist()) == ([10, 20], [1, 1])


def test_three_successes_of_three_are_not_certainty(sweep):
    results = sweep({"k": [3, 1], "seed": [0, 1, 2]}, lambda k, seed, **_: {"solved": seed < k})
    expected = [stats.binomtest(k, 3).proportion_ci() for k in (3, 1)]
    assert results.summary("solved")[["ci_low", "ci_high"]].to_numpy() == pytest.approx(np.array(expected))


def test_a_column_that_the_user_adds_is_a_metric(sweep):
    results = sweep({"width": [1, 2]}, lambda width, **_: {"a": width})
    results.runs["double"] = results.runs["train.a"] * 2
    assert results.summary("double", where={"width": 2})["mean"].tolist() == [4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "train.los"}, "Did you mean 'train.loss'"),
        ({"metric": "loss"}, "several stages have 'loss'. Name one: train.loss, audit.loss"),
        ({"metric": "train.note"}, "holds no numbers"),
        ({"metric": "train.loss", "by": ["widht"]}, "by: 'widht' is not a parameter. Did you mean 'width'"),
        ({"metric": "train.loss", "where": {"width": [1, 3]}}, "no run has width=3"),
        ({"metric": "train.loss", "where": {"width": "1"}}, "That is text, unlike its values"),
        ({"metric": "train.loss", "where": {"width": 3}}, "no run has width=3. It takes: 1, 2"),
    ],
)
def test_mistakes_are_named(sweep, arguments, message):
    results = sweep({"width": [1, 2]}, lambda **_: {"loss": 1, "note": "hi"}, audit=lambda **_: {"loss": 1})
    with pytest.raises(SweepError, match=message):
        results.summary(**arguments)


def test_the_best_point_has_the_best_mean_not_the_luckiest_seed(sweep):
    scores = {1: [0.5, 0.5, 0.99], 2: [0.8, 0.8, 0.81]}
    results = sweep({"lr": [1, 2], "seed": [0, 1, 2]}, lambda lr, seed, **_: {"accuracy": scores[lr][seed]})
    with pytest.warns(UserWarning, match="not clearly better than lr=1"):
        best = results.best("accuracy")
    assert (best["lr"], best["n"], best["run"]) == (2, 3, "lr=2-seed=0-rep0")
    assert results.best("accuracy", "min")["lr"] == 1


def test_a_clear_winner_gets_no_warning(sweep):
    results = sweep({"lr": [2, 1], "seed": [0, 1, 2]}, lambda lr, seed, **_: {"loss": lr + seed / 100})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (results.best("loss")["lr"], results.best("loss", "max")["lr"]) == (1, 2)


@pytest.mark.parametrize("ending", [failed(metrics={"loss": 0.0}), {"loss": math.nan}, {"loss": -math.inf}])
def test_a_point_that_failed_or_diverged_on_one_seed_is_never_best(sweep, ending):
    def train(lr, seed, **_):
        return ending if (lr, seed) == (1, 0) else {"loss": lr}

    with pytest.warns(UserWarning, match="passed over 1 point"):
        assert sweep({"lr": [1, 2], "seed": [0, 1]}, train).best("loss")["lr"] == 2


def test_there_is_no_best_without_a_whole_point(sweep):
    with pytest.raises(SweepError, match="no point has a finite"):
        sweep({"lr": [1, 2]}, lambda **_: failed(metrics={"loss": 1.0})).best("loss")


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("val_loss", 1), ("loss/train", 1), ("fit_seconds", 1), ("test_accuracy", 2), ("tokens_per_second", 2)],
)
def test_a_plain_name_says_which_way_is_better(sweep, metric, expected):
    assert sweep({"x": [1, 2]}, lambda x, **_: {metric: x}).best(metric)["x"] == expected


@pytest.mark.parametrize("metric", ["score", "accuracy_drop", "neg_loss"])
def test_a_doubtful_name_needs_a_mode(sweep, metric):
    with pytest.raises(SweepError, match="mode='min' or mode='max'"):
        sweep({"x": [1, 2]}, lambda x, **_: {metric: x}).best(metric)


def test_a_list_in_where_gives_alternatives(sweep):
    results = sweep({"width": [1, 2, 3]}, lambda width, **_: {"loss": width})
    assert list(results.summary("loss", where={"width": [3, 1]})["mean"]) == [1, 3]


def test_the_best_time_to_an_accuracy_is_the_shortest(sweep):
    metrics = ["time_to_accuracy", "steps_to_accuracy", "errors_per_second", "accuracy_at_min_loss"]
    results = sweep({"x": [1, 2]}, lambda x, **_: dict.fromkeys(metrics, x))
    assert [results.best(metric)["x"] for metric in metrics] == [1, 1, 1, 2]
