"""The analysis of a search, and of `until_clear`."""

import numpy as np
import pytest
from report.folders import Ended, failed, write_sweep
from report.test_page import words
from scipy import stats

import sweeps
from sweeps import SweepError
from sweeps.report.best_points import best_points, unclear_runs
from sweeps.report.page import write_report
from sweeps.stats.inference.tuning import end_of

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
NOISE = np.array([0.01, -0.02, 0.03, 0.0, -0.01, 0.02])
# By arm, each trial's learning rate and its loss. The last two are stopped and fail, with values that would win.
TRIALS = {"sgd": {0.02: 3, 0.9: 2, 0.3: 0.1, 0.4: 0.1}, "adam": {0.001: 4, 0.01: 1, 0.002: 0.1, 0.003: 0.1}}
FRESH = [100, 101, 102, 103]


def train(optimizer, lr, seed, **_):
    number = list(TRIALS[optimizer]).index(lr)
    loss = TRIALS[optimizer][lr] + (seed >= 100) / 2 + NOISE[(seed + len(optimizer)) % 6]
    rows = [{"epoch": epoch, "score": loss * 2 / epoch} for epoch in (1, 2)]
    if number == 3:
        return failed(log=rows)
    return Ended(log=rows, status="stopped" if number == 2 and seed else "ok")


def search(folder, confirmed=("sgd", "adam"), confirm=None, stage=train, **changes):
    """`score` is a loss, which only the search's goal says."""

    def points(_):
        for arm, trials in TRIALS.items():
            for number, lr in enumerate(trials):
                own = {"optimizer": arm, "lr": lr, "epochs": 2}
                yield from ({**own, "seed": seed, "trial": (number, "search")} for seed in (0, 1, 2))
                for seed in FRESH * (number == 1 and arm in confirmed):
                    yield {**own, **(confirm or {}), "seed": seed, "trial": (number, "confirm")}

    said = {"arms": ["optimizer"], "pooled": ["seed"], "space": {"lr": {"from": 1e-4, "to": 1, "log": True}}}
    said |= {
        "metric": "train.score",
        "goal": "min",
        "confirm": confirmed and {"seed": FRESH, **(confirm or {})},
    }
    grid = {"optimizer": list(TRIALS), "seed": [0, 1, 2]}
    return sweeps.load(write_sweep(folder, grid, stage, edit=points, intent={"search": said | changes}))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return search(tmp_path_factory.mktemp("search"))


def test_the_statistics_use_the_confirmation_runs_with_no_correction_for_the_search(results):
    sgd, adam = (
        TRIALS[arm][lr] + 0.5 + NOISE[(np.array(FRESH) + len(arm)) % 6]
        for arm, lr in (("sgd", 0.9), ("adam", 0.01))
    )
    table = results.summary("score")
    assert table[["optimizer", "lr", "n"]].to_numpy().tolist() == [["sgd", 0.9, 4], ["adam", 0.01, 4]]
    assert table["mean"].tolist() == pytest.approx([sgd.mean(), adam.mean()])
    (row,) = results.compare("score").to_dict("records")
    assert (row["optimizer"], row["lr"], row["verdict"], row["paired"]) == ("adam", 0.01, "lower", True)
    expected = np.exp(stats.ttest_rel(np.log(adam), np.log(sgd)).confidence_interval())
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected)
    assert results.best("score")["mean"] == pytest.approx(adam.mean())
    assert (
        "| adam | 0.01 | **1.5" in results.table("score")
        and "On the confirmation runs, for the configurations that one search found with 4 trials."
        in results.table("score")
    )
    assert row["about"] == "configurations"
    curves = results.plot_curves("score", band=True).axes[0].lines
    assert [line.get_ydata()[-1] for line in curves] == pytest.approx([sgd.mean(), adam.mean()])


def test_a_stopped_run_is_in_no_mean_without_a_note_and_its_trial_never_wins(results):
    searched = {"search.phase": "search", "optimizer": "adam"}
    table = results.summary("score", where=searched)
    assert table["n"].tolist() == [3, 3, 1, 0] and "left out 2 stopped" in table["notes"][2]
    with pytest.warns(UserWarning, match="flattered by selection"):
        assert results.best("score", where=searched)["lr"] == 0.01
    assert "Left out: 4 runs stopped early" in results.plot("score", x="lr").get_supxlabel().replace(
        "\n", " "
    )


def test_the_best_points_to_keep_start_with_the_confirmed_winners(results):
    metric, mode, points = best_points(results.dir, 3)
    assert (metric, mode) == ("train.score", "min")
    assert [*best_points(results.dir, 1).points] == [*points][:2]
    assert {name: len(ids) for name, ids in points.items()} == {
        "optimizer=adam, lr=0.01": 7,
        "optimizer=sgd, lr=0.9": 7,
        "optimizer=sgd, lr=0.02": 3,
    }


def test_no_point_is_the_best_to_keep_without_a_direction(sweep):
    with pytest.raises(SweepError, match=r"whether a lower or a higher 'train\.score' is better"):
        best_points(sweep({"x": [1, 2]}, lambda x, **_: {"score": x}).dir, 1)


def test_the_page_of_a_search(results):
    page = write_report(results.dir).read_text()
    assert 'class="problem"' not in page
    top, section = words(page, "outcome"), words(page, "search")
    assert "is lower with optimizer=adam, lr=0.01 than with optimizer=sgd, lr=0.9 (difference -0.99" in top
    assert "this is no verdict on the methods" in top and "flattered" not in top
    assert "lr=0.9 is at the high end of its range" in top and "lr=0.01 is at" not in top
    assert "optimizer=adam lr=0.01 1.007 1.5" in section and "] 4 1 1" in section
    assert "Runs stopped early: 4." in section and "optimizer=sgd-seed=1-2-search-rep0" in section
    assert (
        'alt="train.score: the best against the budget"' in page and 'alt="train.score against each' in page
    )


def test_without_confirmation_the_arms_are_compared_as_tuned_and_the_page_says_so(tmp_path, undrawn):
    results = search(tmp_path, confirmed=())
    (row,) = results.compare("score").to_dict("records")
    assert (row["lr"], row["samples"]) == (0.01, 3) and "the best of 4 tried, so flattered" in row["notes"]
    top = words(write_report(tmp_path).read_text(), "outcome")
    assert (
        "flattered by selection. For a value to quote, run the winners on fresh seeds with `confirm`" in top
    )


def test_a_cell_without_a_value_is_empty_in_csv(sweep):
    results = sweep({"x": [1, 2]}, lambda x, **_: {"loss": 0.5} if x == 1 else failed())
    assert results.table("loss", format="csv").splitlines()[2].startswith('2,"","","",')


def test_a_table_says_that_its_winners_are_not_confirmed(tmp_path, results):
    with pytest.warns(UserWarning, match="optimizer=adam.*: not confirmed"):
        assert "Not every winner is confirmed" in search(tmp_path, confirmed=["sgd"]).table("score")
    assert "Not every winner" not in results.table("score")


@pytest.mark.parametrize("confirmed", [(), ("sgd", "adam")])
def test_winners_that_were_chosen_over_stale_trials_are_in_doubt(tmp_path, confirmed):
    results = search(tmp_path, confirmed=confirmed)
    assert "stale" not in results.table("score")
    results.runs.loc[results.runs["lr"] == 0.02, "stale"] = True
    with pytest.warns(UserWarning, match="tuned on stale runs"):
        assert "Some runs are stale." in results.table("score")
    assert results.compare("score")["notes"][0].count("tuned on stale runs") == 1


@pytest.mark.parametrize(("confirm", "samples"), [(None, [4, 3]), ({"epochs": 20}, [3, 3])])
def test_one_arms_confirmation_is_not_weighed_against_a_shorter_trial(tmp_path, confirm, samples):
    results = search(tmp_path, confirmed=["sgd"], confirm=confirm)
    assert results.best("score", by="optimizer")["samples"].tolist() == samples
    assert results.compare("score")["verdict"].tolist() == ["lower"]


def test_a_search_without_a_metric_ranks_by_none_that_it_would_have_to_guess(tmp_path, undrawn):
    page = write_report(search(tmp_path, confirmed=(), metric=None, goal=None).dir).read_text()
    assert 'class="problem"' not in page and "lowest" not in words(page, "outcome")


@pytest.mark.parametrize(
    ("span", "values", "ends"),
    [
        ({"from": 1e-4, "to": 1, "log": True}, [1.2e-4, 1e-3, 0.7], ["low", "", "high"]),
        ({"from": 1, "to": 8, "step": 1}, [1, 2, 8], ["low", "", "high"]),
        ({"from": 1, "to": 2, "step": 1}, [1, 2], ["", ""]),
        ({"values": [4, 1, 2]}, [1, 2, 4], ["low", "", "high"]),
        ({"mean": 0, "std": 1}, [9], [""]),
    ],
)
def test_the_ends_of_a_range(span, values, ends):
    assert [end_of(span, value) for value in values] == ends


def test_until_clear_allows_for_its_looks_and_the_launcher_gets_the_same_verdicts(sweep, undrawn):
    gaps, folds = {"base": 0, "better": -5, "alike": 0, "open": 0.3, "broken": 0}, {"better": 3, "alike": 3}

    def run(x, fold, **_):
        noise = NOISE[fold] * {"base": 0, "open": 30}.get(x, 1)
        return failed() if x == "broken" else {"loss": 10 + gaps[x] + noise}

    until = {"metric": "train.loss", "over": "fold", "max": 30, "margin": 0.03, "looks": [3, 6, 12, 30]}
    results = sweep(
        {"x": list(gaps), "fold": list(range(6))},
        run,
        edit=lambda points: [point for point in points if point["fold"] < folds.get(point["x"], 6)],
        intent={"until_clear": until},
    )
    table = results.compare("loss")
    assert table["verdict"].tolist() == ["lower", "same", "unclear", "unclear"] and table["notes"][0] == ""
    expected = stats.ttest_1samp(np.log((5 + NOISE[:3]) / 10), 0).confidence_interval(1 - 0.05 / 4 / 4)
    assert table[["ci_low", "ci_high"]].iloc[0].tolist() == pytest.approx(np.exp(expected))
    assert unclear_runs(results.dir) == set(results.runs["run_id"][results.runs["x"].isin(["base", "open"])])
    assert "is lower in 1, the same within the margin in 1" in write_report(results.dir).read_text()


def test_until_clear_over_repeats_takes_them_as_paired_samples(sweep):
    until = {"metric": "train.loss", "over": "repeats", "max": 3, "margin": None, "looks": [3]}
    options = {"params": {"seed": 7}, "repeats": 3, "order": "shuffled", "intent": {"until_clear": until}}
    row = (
        sweep({"x": [1, 2]}, lambda x, repeat, **_: {"loss": x + NOISE[repeat]}, **options)
        .compare("loss")
        .iloc[0]
    )
    assert (row["verdict"], row["paired"]) == ("higher", True) and "all repeats share one seed" in row[
        "notes"
    ]
