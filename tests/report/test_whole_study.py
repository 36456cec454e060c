"""Several methods on many tasks: overall values, profiles, fronts, panels, and parameters that only some arms have."""

import csv
import io

import numpy as np
import pytest
import typer
from report.folders import Ended, failed, write_sweep
from report.test_page import words
from report.test_table import cells
from scipy import stats
from typer.testing import CliRunner

import sweeps
from sweeps import SweepError
from sweeps.cli.plot_command import plot
from sweeps.report.best_points import best_points
from sweeps.report.page import write_report
from sweeps.report.paper import paper_table
from sweeps.stats.inference.overall import unbeaten

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
GRID = {"method": ["a", "b", "c"], "task": ["x", "y", "z"], "seed": [0, 1, 2, 3]}
ROLES = {"roles": {"task": "task"}}
# By method, task and seed. On the first task, a and b tie.
LOSS = np.array([[1, 20, 400], [1, 10, 100], [3, 40, 200]])[:, :, None] * np.array([1, 1.1, 0.9, 1.04])


def train(method, task, seed, **_):
    loss = LOSS["abc".index(method), "xyz".index(task), seed]
    log = [{"step": step, "loss": loss * (5 - step)} for step in range(1, 5)]
    return Ended({"reward": loss - 5, "seconds": {"a": 1, "b": 2, "c": 3}[method] + seed / 50}, log=log)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweeps.load(write_sweep(tmp_path_factory.mktemp("tasks"), GRID, train, intent=ROLES))


def searched(folder, tasks=2, methods=("sgd", "adam"), searches=3, trials=6):
    """Only sgd draws `momentum`; `clip` may really be null; `lr` alone matters."""
    rng = np.random.default_rng(0)

    def points(_):
        for index, task, method in np.ndindex(searches, tasks, len(methods)):
            arm, drawn = {"method": methods[method], "task": f"t{task}"}, []
            for number in range(trials):
                own = {
                    "lr": float(10 ** rng.uniform(-4, 0)),
                    "clip": None if method else [None, 0.5][number % 2],
                }
                drawn.append(arm | own | ({} if method else {"momentum": float(rng.uniform())}))
                yield drawn[-1] | {"seed": 1000 * index, "trial": (number, "search", index)}
            best = min(drawn, key=lambda point: abs(np.log10(point["lr"]) + 2))
            for seed in (100, 101, 102):
                yield best | {"seed": 1000 * index + seed, "trial": (0, "confirm", index)}

    def stage(method, task, lr, **_):
        loss = (1 + int(task[1:])) * (3 + abs(np.log10(lr) + 2) - methods.index(method) / 3) + rng.normal(
            0, 0.01
        )
        return {"loss": float(loss), "seconds": float(rng.uniform(1, 2))}

    space = {"lr": {"from": 1e-4, "to": 1, "log": True}, "momentum": {"from": 0, "to": 1}}
    said = {
        "arms": ["method", "task"],
        "pooled": ["seed"],
        "space": space | {"clip": {"values": [None, 0.5]}},
    }
    said |= {
        "metric": "train.loss",
        "goal": "min",
        "confirm": {"seed": [100, 101, 102]},
        "searches": searches,
    }
    grid = {"method": [*methods], "task": [f"t{task}" for task in range(tasks)], "seed": [0]}
    return sweeps.load(write_sweep(folder, grid, stage, edit=points, intent=ROLES | {"search": said}))


def overall_cells(results, metric, kind):
    table = paper_table(results._folders.data(), [metric], None, None, None, None, None, None, None, kind)
    return list(table.columns[-1].cells.values())


@pytest.mark.parametrize("metric", ["loss", "reward"])
def test_the_overall_mean_is_that_of_compare_with_an_interval_over_seeds(results, metric):
    by_seed = stats.gmean(LOSS, axis=1) if metric == "loss" else (LOSS - 5).mean(axis=1)
    found, compared = overall_cells(results, metric, "mean"), results.compare(metric, over="task")
    assert [cell.mean for cell in found] == pytest.approx(by_seed.mean(axis=1))
    assert [cell.mean for cell in found] == pytest.approx([compared["baseline_mean"][0], *compared["mean"]])
    assert (found[1].low, found[1].high) == pytest.approx(
        stats.ttest_1samp(by_seed[1], 0).confidence_interval()
    )


def test_with_one_seed_the_mean_is_still_geometric_and_has_no_interval(sweep):
    results = sweep(GRID | {"seed": [0]}, train, intent=ROLES)
    found, expected = overall_cells(results, "loss", "mean"), stats.gmean(LOSS[:, :, 0], axis=1)
    assert [cell.mean for cell in found] == pytest.approx(expected) and np.isnan(found[0].low)
    assert results.compare("loss", over="task")["mean"].tolist() == pytest.approx(expected[1:])


def test_ranks_go_by_the_goal_share_ties_and_stand_on_the_side_of_the_tasks(results):
    wide = cells(results.table("loss", overall=["mean", "rank"]))
    assert wide[0][-2:] == ["geometric mean", "mean rank"]
    assert [row[-1] for row in wide[1:]] == ["2.17", "1.17", "2.67"]
    assert ["**" in row[-2] for row in wide[1:]] == [False, True, False]
    assert cells(results.table("reward", "task", "method", overall="rank"))[-1] == [
        "mean rank",
        "1.83",
        "2.83",
        "1.33",
    ]
    assert cells(results.table("loss", ["task", "method"], overall="rank"))[-1] == ["mean rank", "c", "2.67"]
    assert "\\midrule\n    mean rank & $2.17$" in results.table(
        "loss", "task", "method", "latex", overall="rank"
    )
    text = results.table("loss", "task", "method", "csv", overall="rank")
    assert list(csv.reader(io.StringIO(text)))[-1][:2] == ["mean rank", "2.17"]
    for wrong in ({"overall": "median"}, {"overall": "mean", "where": {"task": "x"}}):
        with pytest.raises(SweepError, match="overall: "):
            results.table("loss", **wrong)


def test_a_method_that_lacks_a_task_has_no_overall_value(sweep):
    results = sweep(
        GRID, lambda **p: failed() if (p["method"], p["task"]) == ("b", "z") else train(**p), intent=ROLES
    )
    text = results.table("loss", overall=["mean", "rank"])
    assert [row[-1] for row in cells(text)[1:]] == ["1.33", "\N{EN DASH}", "1.67"]
    assert cells(text)[2][-2] == "\N{EN DASH}" and "lacks a task" in text
    assert results.plot_profile("loss").axes[0].lines[1].get_ydata()[-1] == pytest.approx(2 / 3)


def test_a_profile_has_the_share_of_tasks_within_each_factor(results):
    line = results.plot_profile("loss").axes[0].lines[0]
    assert line.get_xydata()[:3] == pytest.approx(np.array([[1, 1 / 3], [2, 2 / 3], [4, 1]]))
    line = results.plot_profile("loss", mode="max").axes[0].lines[0]
    assert line.get_xydata()[:3] == pytest.approx(np.array([[1, 1 / 3], [2, 2 / 3], [3, 1]]))
    with pytest.raises(SweepError, match="positive values"):
        results.plot_profile("reward")


def test_the_front_is_found_on_each_task(results):
    panels = results.plot_front("seconds", "loss").axes
    fronts = [line.get_xdata() for panel in panels for line in panel.lines if line.get_label() == "front"]
    assert [np.round(x).tolist() for x in fronts] == [[1], [1, 2], [1, 2]]
    x, y = np.array([[1, 1, 1, 2, 3, np.nan], [5, 5, 6, 5, 1, 0]])
    assert unbeaten(x, y).tolist() == [True, True, False, False, True, False]


@pytest.mark.parametrize("band", [False, True])
def test_curves_have_a_panel_a_task_and_can_be_smoothed(results, band):
    figure = results.plot_curves("loss", smooth=2, band=band)
    assert [panel.get_title() for panel in figure.axes] == ["task=x", "task=y", "task=z"]
    size = LOSS[0, 1].mean() if band else LOSS[0, 1, 0]
    assert figure.axes[1].lines[0].get_ydata() == pytest.approx(size * np.array([4, 3.5, 2.5, 1.5]))
    assert "last 2 rows" in " ".join(figure.get_supxlabel().split())
    assert len(results.plot_curves("loss", panels=[], band=band).axes) == 1
    assert results.plot_curves("loss", panels="method", band=band).axes[2].get_title() == "method=c"


def test_smoothing_comes_before_thinning(sweep):
    results = sweep({"n": [1]}, lambda **_: Ended(log=[{"step": s, "loss": s % 2} for s in range(2000)]))
    assert set(results.plot_curves("loss", smooth=10).axes[0].lines[0].get_ydata()[5:]) == {0.5}


def test_plots_from_the_terminal(results, tmp_path):
    app = typer.Typer()
    app.command()(plot)

    def run(*more, output=tmp_path / "new" / "figure.pdf"):
        return CliRunner().invoke(
            app, [str(results.dir), *more, "--output", str(output)], catch_exceptions=False
        )

    for kind in (["profile", "--metric", "loss"], ["front", "--x", "seconds", "--y", "loss"], ["timeline"]):
        assert run(*kind).exit_code == 0 and (tmp_path / "new" / "figure.pdf").read_bytes()[:4] == b"%PDF"
    errors = {"no plot": ["curve"], "two metrics": ["front"], "no such option": ["lines", "--smooth", "3"]}
    for message, arguments in errors.items():
        with pytest.raises(SweepError, match=message):
            run(*arguments)


def test_an_arm_is_described_by_its_own_parameters(tmp_path):
    results = searched(tmp_path, trials=20)  # enough that luck does not hide adam's lead
    adam = {"method": "adam"}
    best = results.best("loss", where={"task": "t0"})
    assert best["method"] == "adam" and "momentum" not in best and "clip" in best
    assert results.summary("loss")["momentum"].isna().tolist() == [False, True, False, True]
    assert "momentum" not in results.summary("loss", where=adam)
    text = results.table("loss", "method", where={"task": "t0"})
    assert (
        dict(zip(*cells(text)[::2], strict=True)).items()
        >= {"momentum": "\N{EN DASH}", "clip": "null"}.items()
    )
    assert "momentum" not in results.table("loss", "task", where=adam)
    assert "momentum=null" not in str(
        [results.compare("loss", adam)["notes"].tolist(), best_points(tmp_path, 1)]
    )
    assert len(results.plot("loss", where=adam | {"task": "t0"}).axes) == 1
    results.plot_heatmap("loss", where={"task": "t0"})


def test_the_page_leads_with_the_verdict_and_the_tasks_and_says_what_mattered(tmp_path):
    page = write_report(searched(tmp_path, tasks=3, trials=12).dir).read_text()
    top, search = words(page, "outcome"), words(page, "search")
    assert 'class="problem"' not in page and "momentum=null" not in page and "clip=null" in search
    assert top.index("on these 3 tasks") < top.index("on each task") < top.index("mean rank")
    shares = search.partition("method trials lr ")[2].partition("method=sgd 108 ")[2]
    assert int(shares.partition("%")[0]) > 60


def test_a_metric_with_an_expression_has_no_curve(sweep):
    record = {
        "name": "test_loss",
        "stage": "train",
        "key": "test_loss",
        "goal": "min",
        "label": None,
        "expr": "1",
    }
    results = sweep(GRID, train, intent={"metrics": [record | {"identity": "x"}]})
    with pytest.raises(SweepError, match="has no curve"):
        results.plot_curves("test_loss")


def test_joined_sweeps_are_compared_by_method(sweep):
    def one(methods, **options):
        return sweep(GRID | {"method": methods, "task": ["y"]}, train, **options).dir

    first, second = one(["a", "b"], params={"epochs": 1}), one(["c"], params={"epochs": 1})
    assert sweeps.load(first, second).compare("loss", {"method": "a"})["ratio"].tolist() == pytest.approx(
        [0.5, 2]
    )
    with pytest.raises(SweepError, match="add --baseline sweep=sweep0 or --baseline sweep=sweep2"):
        sweeps.load(first, second, one(["a"], params={"epochs": 1})).compare("loss", {"method": "a"})
    with pytest.raises(SweepError, match="differs in epochs"):
        sweeps.load(first, one(["c"], params={"epochs": 2})).compare("loss", {"method": "a"})
