"""The analysis of several searches in each arm."""

import numpy as np
import pytest
from report.folders import Ended, failed, write_sweep
from report.test_page import words
from report.test_table import cells
from scipy import stats

import sweeps
from sweeps.report.best_points import best_points, verdicts
from sweeps.report.page import write_report

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
ARMS = ["sgd", "adam"]
# By arm, search and fresh seed.
LOSS = (
    np.array([2, 1])[:, None, None]
    + np.random.default_rng(0).normal(0, 0.05, (2, 5, 3))
    + np.arange(5)[:, None] / 9
)


def train(optimizer, lr, seed, **_):
    loss = LOSS[ARMS.index(optimizer), seed // 1000, seed % 100] + (lr >= 1) * 10
    return Ended(log=[{"epoch": epoch, "loss": loss * 2 / epoch} for epoch in (1, 2)])


def searches(
    folder, stage=train, trials=(3, 3), confirmed=lambda arm, index: True, fresh=(100, 101, 102), **changes
):
    """Each search's first trial wins, with a learning rate of its own."""

    def points(_):
        for index in range(5):
            for arm, count in zip(ARMS, trials, strict=True):
                own = {"optimizer": arm, "lr": (index + 1) / 100}
                for number in range(count):
                    lr = own["lr"] + number
                    yield {**own, "lr": lr, "seed": 1000 * index, "trial": (number, "search", index)}
                for seed in fresh * confirmed(arm, index):
                    yield {**own, "seed": seed + 1000 * index, "trial": (0, "confirm", index)}

    said = {"arms": ["optimizer"], "pooled": ["seed"], "space": {"lr": {"from": 1e-4, "to": 99, "log": True}}}
    said |= {"metric": "train.loss", "goal": "min", "confirm": {"seed": [100, 101, 102]}, "searches": 5}
    grid = {"optimizer": ARMS, "seed": [0]}
    return sweeps.load(write_sweep(folder, grid, stage, edit=points, intent={"search": said | changes}))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return searches(tmp_path_factory.mktemp("searches"), stop_early={"by": "epoch"})


def test_a_sample_is_one_whole_search(results):
    (row,) = results.compare("loss").to_dict("records")
    sgd, adam = LOSS.mean(2)
    expected = np.exp(stats.ttest_rel(np.log(adam), np.log(sgd)).confidence_interval())
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected)
    assert (row["samples"], row["verdict"], row["about"], row["lr"]) == (
        5,
        "lower",
        "methods",
        "0.01 to 0.05",
    )
    expected = stats.ttest_1samp(adam, 0).confidence_interval()
    assert results.summary("loss").iloc[1][["ci_low", "ci_high"]].tolist() == pytest.approx(expected)
    band = results.plot_curves("loss", band=True).axes[0].collections[1].get_paths()[0].vertices
    assert sorted({*band[band[:, 0] == 2, 1]}) == pytest.approx(expected)


def test_one_search_of_them_is_about_its_configurations(results):
    row = results.compare("loss", where={"search.index": 2}).iloc[0]
    assert (row["samples"], row["about"], row["lr"]) == (3, "configurations", 0.03)


def test_the_best_is_the_method_with_values_that_one_can_use(results):
    best = results.best("loss")
    assert (best["optimizer"], best["lr"], best["samples"]) == ("adam", 0.01, 5)
    assert best["mean"] == pytest.approx(LOSS[1].mean()) and "seed=100-" in best["run"]
    assert len(best_points(results.dir, 1).points) == 10


def test_the_table_and_the_page_name_the_budget_and_show_how_far_the_winners_agree(results):
    text = results.table("loss")
    assert [row[:2] for row in cells(text)[1:]] == [["sgd", "0.01 to 0.05"], ["adam", "0.01 to 0.05"]]
    assert (
        "the mean over 5 searches" in text and "when each is tuned with 3 trials and early stopping" in text
    )
    page = write_report(results.dir).read_text()
    said = "When each is tuned with 3 trials and early stopping, train.loss is lower with optimizer=adam than with"
    assert said in words(page, "outcome") and verdicts(results.dir)[0] in words(page, "outcome")
    assert "optimizer=adam lr=0.01 to 0.05" in words(page, "search") and 'class="problem"' not in page


def test_unequal_budgets_are_unclear_unless_an_arm_has_tried_all_its_values(tmp_path):
    results = searches(tmp_path / "unequal", trials=(3, 30))
    with pytest.warns(UserWarning, match="30 trials against 3"):
        assert results.compare("loss")["verdict"].tolist() == ["unclear"]
    assert "**" not in results.table("loss") and "unequal budgets" in verdicts(results.dir)[0]
    assert results.compare("loss", where={"search.phase": "confirm"})["verdict"].tolist() == ["unclear"]
    results = searches(tmp_path / "small", trials=(3, 30), sizes=[[{"optimizer": "sgd"}, 3]])
    assert results.compare("loss")["verdict"].tolist() == ["lower"]


def test_searches_that_are_not_yet_confirmed_are_no_samples(tmp_path):
    row = searches(tmp_path, confirmed=lambda _, index: index < 1).compare("loss").iloc[0]
    assert (row["samples"], row["verdict"]) == (1, "unclear")


def test_a_search_in_which_all_trials_failed_leaves_only_survivors(tmp_path):
    def some(optimizer, seed, **others):
        return failed() if (optimizer, seed) == ("adam", 4000) else train(optimizer, seed=seed, **others)

    results = searches(tmp_path, some, confirmed=lambda *own: own != ("adam", 4))
    assert results.compare("loss")["verdict"].tolist() == ["unclear"] and "†" in results.table("loss")


@pytest.mark.parametrize("fresh", [(100, 101, 102), (100,)])
def test_searches_of_a_script_that_ignores_its_seed_get_no_verdict(tmp_path, fresh):
    results = searches(tmp_path, lambda optimizer, lr, **_: {"loss": len(optimizer) + lr}, fresh=fresh)
    with pytest.warns(UserWarning, match="ignores its seed"):
        assert results.compare("loss")["verdict"].tolist() == ["unclear"]
    assert results.summary("loss")["ci_low"].isna().all() and "**" not in results.table("loss")
    assert "the noise was not measured" in verdicts(tmp_path)[0]


def test_the_baseline_is_the_first_arm_of_the_spec_whichever_ran_first(tmp_path):
    results = searches(tmp_path, order={"optimizer": ["adam", "sgd"]})
    assert results.compare("loss")[["optimizer", "verdict"]].to_numpy().tolist() == [["sgd", "higher"]]
    assert results.summary("loss")["optimizer"].tolist() == ["adam", "sgd"]


def test_a_budget_that_was_raised_after_a_verdict_is_quoted_with_the_next(tmp_path):
    results = searches(tmp_path, first_verdict={"searches": 3})
    assert "raised after an earlier verdict" in verdicts(tmp_path)[0]
    assert "raised after an earlier verdict" in results.table("loss")
