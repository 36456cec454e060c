import math

import numpy as np
import pytest
from report.folders import failed
from scipy import stats

from sweeps import SweepError

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
# The second is a little below the first every time, by far less than the seeds or rounds differ.
TIMES = {"a": np.array([1.0, 3.0, 2.0, 5.0, 4.0]), "b": np.array([0.9, 2.75, 1.77, 4.6, 3.58])}
SEEDS = {"kind": ["a", "b"], "seed": [0, 1, 2, 3, 4]}


def by_seed(kind, seed, **_):
    return {"loss": TIMES[kind][seed]}


def by_round(kind, repeat, **_):
    return {"seconds": TIMES[kind][repeat]}


def paired_bounds(keep=slice(None), level=0.95):
    test = stats.ttest_rel(np.log(TIMES["b"][keep]), np.log(TIMES["a"][keep]))
    return pytest.approx(np.exp(test.confidence_interval(level)))


def bounds(row):
    return np.array([row["ci_low"], row["ci_high"]])


def test_seeds_are_paired(sweep):
    table = sweep(SEEDS, by_seed).compare("train.loss", baseline={"kind": "a"}, over=["seed"])
    (row,) = table.to_dict("records")
    assert row["ratio"] == pytest.approx(stats.gmean(TIMES["b"] / TIMES["a"]))
    assert bounds(row) == paired_bounds()
    assert (row["kind"], row["verdict"], row["samples"], row["paired"], row["notes"]) == (
        "b",
        "lower",
        5,
        True,
        "",
    )
    gap = stats.ttest_rel(TIMES["b"], TIMES["a"]).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(gap)
    assert (row["mean"], row["baseline_mean"]) == pytest.approx((TIMES["b"].mean(), 3))


def test_swapping_the_baseline_inverts_the_ratio(sweep):
    row = sweep(SEEDS, by_seed).compare("loss", {"kind": "b"}).iloc[0]
    assert 1 / bounds(row)[::-1] == paired_bounds()
    assert row["verdict"] == "higher"


def test_pairs_go_by_the_seed_and_not_by_position(sweep):
    results = sweep(SEEDS, by_seed, edit=lambda points: points[:5] + points[:4:-1])
    assert bounds(results.compare("loss").iloc[0]) == paired_bounds()


def test_rotated_rounds_are_paired(sweep):
    row = sweep({"kind": ["a", "b"]}, by_round, repeats=5).compare("seconds").iloc[0]
    assert bounds(row) == paired_bounds()


def test_repeats_in_another_order_are_not_paired(sweep):
    row = sweep({"kind": ["a", "b"]}, by_round, repeats=5, order="shuffled").compare("seconds").iloc[0]
    a, b = np.log(TIMES["a"]), np.log(TIMES["b"])
    expected = stats.t.interval(0.95, 4, b.mean() - a.mean(), math.hypot(stats.sem(a), stats.sem(b)))
    assert bounds(row) == pytest.approx(np.exp(expected))
    assert (row["verdict"], row["paired"]) == ("unclear", False)


def test_points_with_seeds_of_their_own_are_unpaired_and_the_smaller_side_sets_the_width(sweep):
    def own_seeds(points):
        return points[:5] + [{**point, "seed": point["seed"] + 5} for point in points[5:8]]

    row = (
        sweep(SEEDS, lambda kind, seed, **_: by_seed(kind, seed % 5), edit=own_seeds).compare("loss").iloc[0]
    )
    a, b = np.log(TIMES["a"]), np.log(TIMES["b"][:3])
    expected = stats.t.interval(0.95, 2, b.mean() - a.mean(), math.hypot(stats.sem(a), stats.sem(b)))
    assert bounds(row) == pytest.approx(np.exp(expected))


def test_one_seed_in_common_is_not_worth_the_others(sweep):
    def shifted(points):
        return points[:5] + [{**point, "seed": point["seed"] + 4} for point in points[5:]]

    row = sweep(SEEDS, lambda kind, seed, **_: by_seed(kind, seed % 5), edit=shifted).compare("loss").iloc[0]
    assert (row["paired"], row["samples"]) == (False, 5)


def test_a_round_is_never_paired_with_a_seed(sweep):
    results = sweep(
        SEEDS, lambda repeat, seed, **_: {"seconds": 1 + seed + repeat}, repeats=3, edit=lambda p: p[:6]
    )
    assert not results.compare("seconds")["paired"][0]


def test_a_seed_can_be_the_baseline(sweep):
    table = sweep(SEEDS, by_seed).compare("loss", {"seed": 0}, where={"kind": "a"})
    assert table["ratio"].tolist() == pytest.approx([3, 2, 5, 4])


def test_a_seed_zipped_with_a_setting_is_not_pooled(sweep):
    results = sweep({"pair": ("zip", {"lr": [1, 2], "seed": [5, 6]})}, lambda lr, **_: {"loss": lr})
    assert results.compare("loss")[["lr", "seed", "ratio"]].to_numpy().tolist() == [[2, 6, 2]]


def test_rows_without_an_interval_do_not_widen_the_others(sweep):
    results = sweep({"width": [1, 2], **SEEDS}, lambda width, **p: by_seed(**p) if width == 1 else failed())
    assert bounds(results.compare("loss", {"kind": "a"}).iloc[0]) == paired_bounds()


def test_a_failed_seed_takes_its_pair_with_it_and_is_shown(sweep):
    results = sweep(
        SEEDS, lambda kind, seed, **_: failed() if (kind, seed) == ("a", 1) else by_seed(kind, seed)
    )
    row = results.compare("loss").iloc[0]
    assert bounds(row) == paired_bounds([0, 2, 3, 4])
    assert row["mean"] == pytest.approx(TIMES["b"][[0, 2, 3, 4]].mean())
    assert (row["n_missing"], row["verdict"]) == (1, "unclear")
    assert (
        row["notes"]
        == "1 sample had no pair; no verdict, as runs failed or diverged; baseline: left out 1 failed"
    )


def test_repeats_of_each_seed_add_no_samples(sweep):
    def train(kind, seed, repeat):
        return {"loss": TIMES[kind][seed] + (repeat - 1) * 1e-3}

    row = sweep(SEEDS, train, repeats=3).compare("loss").iloc[0]
    assert bounds(row) == paired_bounds()


def test_repeats_of_one_seed_give_no_verdict_on_quality(sweep):
    def train(kind, repeat, **_):
        return {"accuracy": {"a": 0.90, "b": 0.91}[kind] + repeat * 1e-6}

    row = sweep({"kind": ["a", "b"]}, train, params={"seed": 7}, repeats=6).compare("accuracy").iloc[0]
    assert row["ratio"] == pytest.approx(0.91 / 0.90)
    assert (row["verdict"], row["samples"], math.isnan(row["ci_low"])) == ("unclear", 1, True)
    assert "too few samples" in row["notes"]


def test_intervals_widen_with_the_number_of_comparisons(sweep):
    results = sweep({"width": [1, 2, 3, 4], **SEEDS}, by_seed)
    assert bounds(results.compare("loss", {"kind": "a"}).iloc[3]) == paired_bounds(level=1 - 0.05 / 4)
    assert bounds(results.compare("loss", {"kind": "a"}, where={"width": 2}).iloc[0]) == paired_bounds()


def test_each_point_is_matched_to_the_baseline_with_its_other_values(sweep):
    def train(width, fast, **_):
        return {"seconds": width / (width + 1) if fast else width}

    grid = {"ablation": ("ladder", {"s0": {"fast": False}, "s1": {"fast": True}}), "width": [1, 3]}
    results = sweep(grid, train, derive={"twice": lambda p: 2 * p["width"]}, reference={"ablation": "s0"})
    table = results.compare("seconds")
    assert table[["ablation", "width"]].to_numpy().tolist() == [["s1", 1], ["s1", 3]]
    assert table["ratio"].tolist() == pytest.approx([1 / 2, 1 / 4])
    assert results.compare("seconds", {"fast": False}).equals(table)
    assert results.compare("seconds", {"width": 1})["ratio"].tolist() == pytest.approx([3, 1.5])


def test_seeds_stay_apart_when_nothing_is_pooled(sweep):
    table = sweep(SEEDS, by_seed).compare("loss", {"kind": "a"}, over=[])
    assert table["ratio"].to_numpy() == pytest.approx(TIMES["b"] / TIMES["a"])


def test_any_axis_can_be_pooled(sweep):
    results = sweep(
        {"kind": ["a", "b"], "size": [0, 1, 2, 3, 4]}, lambda kind, size, **_: by_seed(kind, size)
    )
    assert bounds(results.compare("loss", {"kind": "a"}, over="size").iloc[0]) == paired_bounds()


def test_one_value_names_a_point_of_a_zip(sweep):
    results = sweep({"pair": ("zip", {"lr": [1, 2], "size": [3, 6]})}, lambda lr, **_: {"loss": lr})
    assert results.compare("loss", {"lr": 1})[["lr", "size", "ratio"]].to_numpy().tolist() == [[2, 6, 2]]


def test_one_at_a_time_is_compared_with_its_first_point(sweep):
    grid = {"shape": ("one_at_a_time", {"depth": [1, 2], "loops": [1, 3]})}
    results = sweep(grid, lambda depth, loops, **_: {"loss": depth * loops})
    assert results.compare("loss")["ratio"].tolist() == pytest.approx([2, 3])
    assert results.compare("loss", {"depth": 1})[["depth", "loops", "ratio"]].to_numpy().tolist() == [
        [2, 1, 2]
    ]


def test_a_point_without_a_baseline_keeps_its_row(sweep):
    results = sweep({"width": [1, 2], **SEEDS}, by_seed, edit=lambda points: points[:10] + points[15:])
    table = results.compare("loss", {"kind": "a"})
    assert table["verdict"].tolist() == ["lower", "unclear"]
    assert math.isnan(table["ratio"][1]) and table["notes"][1] == "its baseline is not in the grid"


def test_negative_values_are_judged_by_their_difference(sweep):
    row = sweep(SEEDS, lambda kind, seed, **_: {"reward": -TIMES[kind][seed]}).compare("reward").iloc[0]
    assert row["verdict"] == "higher"
    assert row[["ratio", "ci_low", "ci_high"]].isna().all()
    gap = stats.ttest_rel(-TIMES["b"], -TIMES["a"]).confidence_interval()
    assert (row["difference_low"], row["difference_high"]) == pytest.approx(gap)


def test_a_zero_is_not_dropped_for_having_no_logarithm(sweep):
    row = (
        sweep(SEEDS, lambda kind, seed, **_: {"misses": seed if kind == "b" else 4}).compare("misses").iloc[0]
    )
    assert (row["ratio"], row["samples"]) == (0.5, 5)


def test_rounding_is_no_difference(sweep):
    results = sweep(SEEDS, lambda kind, **_: {"loss": 0.3 if kind == "a" else 0.1 + 0.2})
    assert results.compare("loss")["verdict"].tolist() == ["unclear"]


@pytest.mark.parametrize(("passes", "seeds"), [(3, 3), (4, 5), (5, 5), (6, 6), (9, 10), (30, 30)])
def test_passes_against_failures_are_proof_just_when_a_sign_test_says_so(sweep, passes, seeds):
    grid = {"kind": ["a", "b"], "seed": [*range(seeds)]}
    results = sweep(grid, lambda kind, seed, **_: {"solved": kind == "b" and seed < passes})
    proof = stats.binomtest(passes, passes).pvalue < 0.05
    assert results.compare("solved")["verdict"].tolist() == ["higher" if proof else "unclear"]
    assert ("| a | **" in results.table("solved", mode="max")) != proof


@pytest.mark.parametrize(
    ("values", "baseline"),
    [
        (["auto", 64], 64),
        ([True, "1", 1], 1),
        ([1, True, "1"], "1"),
        ([1, "1", True], True),
        ([2, None], None),
        ([[1], [1, 2]], [1, 2]),
        ([{"a": 0}, {"a": 1, "b": 2}], {"b": 2, "a": 1}),
        ([0.5, 1.0], 1),
        ([2**60, 2**60 + 1], 2**60 + 1),
    ],
)
def test_a_baseline_is_found_whatever_its_type(sweep, values, baseline):
    results = sweep({"x": values}, lambda x, **_: {"loss": 1 if repr(x) == repr(values[-1]) else 2})
    assert results.compare("loss", {"x": baseline})["ratio"].tolist() == pytest.approx(
        [2] * (len(values) - 1)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": {"step": "s9"}}, "no run has step=s9"),
        ({"baseline": {"seed": True}}, "no run has seed=true"),
        ({"baseline": {"stp": "s0"}}, "Did you mean 'step'"),
        ({"baseline": "s0"}, "expected a mapping"),
        ({"baseline": {"fast": True}}, "fits both step=s1 and step=s2"),
        ({"baseline": {"twice": 0}}, "'twice' is derived"),
        ({"over": ["twice"]}, "'twice' is derived"),
        ({"over": ["sead"]}, "over: 'sead' is not a parameter"),
        ({"baseline": {"seed": 0}, "over": ["seed"]}, "cannot be pooled"),
    ],
)
def test_mistakes_are_named(sweep, arguments, message):
    ladder = {"s0": {"fast": False}, "s1": {"fast": True}, "s2": {"fast": True}}
    grid = {"step": ("ladder", ladder), "seed": [0, 1]}
    results = sweep(grid, lambda **_: {"loss": 1}, derive={"twice": lambda p: 2 * p["seed"]})
    with pytest.raises(SweepError, match=message):
        results.compare("loss", **arguments)
