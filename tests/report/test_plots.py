import math
import re

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from report.folders import START, Ended, failed, write_sweep

import sweeps
from sweeps import SweepError
from sweeps.report.page import write_report
from sweeps.report.plots import drawing, timeline
from sweeps.store.snapshot import Snapshot

pytestmark = pytest.mark.filterwarnings("error")


def texts(artists):
    return [artist.get_text() for artist in artists]


def means_drawn(panel):
    return [line.get_ydata().tolist() for line in panel.lines if line.get_marker() in ("o", "s")]


def test_a_line_plot_draws_the_summary(sweep):
    grid = {"lr": ("logspace", [0.1, 0.01]), "width": [1, 2], "seed": [0, 1, 2]}
    results = sweep(grid, lambda lr, width, seed, **_: {"loss": lr + width + seed**2})
    figure, table = results.plot("loss", x="lr"), results.summary("loss").sort_values(["width", "lr"])
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    (panel,) = figure.axes
    assert panel.get_xscale() == "log"
    assert np.ravel(means_drawn(panel)) == pytest.approx(table["mean"].to_numpy())
    bars = [bar[:, 1] for lines in panel.collections for bar in lines.get_segments()]
    assert np.array(bars) == pytest.approx(table[["ci_low", "ci_high"]].to_numpy())
    assert texts(panel.get_legend().texts) == ["width=1", "width=2"]


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([32, 64, 128, 256], "log"),
        ([1, 2, 3, 4, 5], "linear"),
        ([0, 1, 10, 100], "linear"),
        ([1e-3, 3e-3, 1e-2], "log"),
        ([1e-4, 1e-3, 2e-3, 5e-3], "log"),
    ],
)
def test_a_listed_axis_is_logarithmic_where_its_values_are(sweep, values, scale):
    assert sweep({"x": values}, lambda **_: {"loss": 1}).plot("loss").axes[0].get_xscale() == scale


def test_means_over_another_axis_get_no_interval_and_say_so(sweep):
    figure = sweep({"a": [1, 2], "b": [1, 2, 3]}, lambda a, b, **_: {"loss": a * b}).plot("loss", "a", by=[])
    assert means_drawn(figure.axes[0]) == [[2, 4]] and not figure.axes[0].collections
    assert "Means over b" in figure.get_supxlabel()


def test_one_at_a_time_holds_the_other_parameters_still(sweep):
    grid = {"shape": ("one_at_a_time", {"depth": [1, 2], "loops": [1, 3]})}
    figure = sweep(grid, lambda depth, loops, **_: {"loss": depth * loops}).plot("loss")
    assert [means_drawn(panel) for panel in figure.axes] == [[[1, 2]], [[1, 3]]]


def test_a_heat_map_puts_each_mean_in_its_cell_and_shows_failures(sweep):
    def train(a, b, **_):
        return failed() if (a, b) == (10, "y") else {"loss": a + "zyx".index(b)}

    figure = sweep({"a": [20, 10], "b": ["z", "y", "x"]}, train).plot_heatmap("loss", x="b", y="a")
    (panel,) = figure.axes
    assert panel.images[0].get_array().tolist() == [[10, None, 12], [20, 21, 22]]
    assert (texts(panel.get_yticklabels()), texts(panel.get_xticklabels())) == (["10", "20"], ["z", "y", "x"])
    assert "none*" in texts(panel.texts) and "Left out: 1 run" in figure.get_supxlabel()


@pytest.mark.parametrize(("kind", "ratios"), [("ladder", ["0.500", "0.250"]), ("cases", ["0.500", "0.125"])])
def test_a_rung_is_judged_against_the_one_before_and_a_case_against_the_first(sweep, kind, ratios):
    grid = {"step": (kind, {"s0": {"cost": 8}, "s1": {"cost": 4}, "s2": {"cost": 1}})}
    results = sweep(grid, lambda cost, repeat, **_: {"seconds": cost * (1 + repeat / 100)}, repeats=3)
    (panel,) = results.plot_ladder("seconds").axes
    assert [bar.get_width() for bar in panel.patches] == pytest.approx([8.08, 4.04, 1.01])
    assert [text[:5] for text in texts(panel.texts)[3:]] == ratios


def test_curves_go_against_the_counter_that_rises(sweep):
    def train(lr, **_):
        return Ended(log=[{"step": i % 2, "iteration": 10 * i, "loss": lr / (i + 1)} for i in range(4)])

    (panel,) = sweep({"lr": [12, 24]}, train).plot_curves("loss").axes
    assert panel.get_xlabel() == "iteration"
    assert panel.lines[1].get_xydata().tolist() == [[0, 24], [10, 12], [20, 8], [30, 6]]


def test_a_curve_that_diverged_ends_in_a_cross(sweep):
    results = sweep({}, lambda **_: Ended(log=[{"loss": value} for value in (1, 2, math.nan)]))
    assert results.plot_curves("loss").axes[0].lines[-1].get_xydata().tolist() == [[1, 2]]


def test_a_curve_that_blows_up_or_has_no_value_leaves_the_others_readable(sweep):
    losses = {0.03: (2, 1.5), 0.3: (2, 1), 30: (2, 1e30), 1e30: (math.nan, math.nan)}
    results = sweep(
        {"lr": list(losses)},
        lambda lr, **_: Ended({"acc": 0.5}, log=[{"loss": value} for value in losses[lr]]),
    )
    figure = results.plot_curves("loss")
    assert figure.axes[0].get_ylim() == pytest.approx((0.9, 2.1))
    assert "Left out: 1 run without a value. Cut off at the top: 1 run." in figure.get_supxlabel()
    assert results.plot("acc").axes[0].get_xscale() == "log"


def test_a_long_curve_is_thinned_but_keeps_its_end_and_its_rare_rows(sweep):
    rows = [{"step": i, "val_loss" if i % 1001 == 7 else "loss": 1.0} for i in range(5000)]
    results = sweep({}, lambda **_: Ended(log=rows))
    figure = results.plot_curves("loss")
    steps = figure.axes[0].lines[0].get_xdata()
    assert len(steps) <= 501 and steps[-1] == 4999 and "thinned" in figure.get_supxlabel()
    assert len(results.plot_curves("val_loss").axes[0].lines[0].get_xdata()) == 5


def test_the_timeline_has_a_lane_for_each_core_and_gpu_and_counts_idle_time(sweep):
    placed = [
        Ended(seconds=10, replica={"cpus": [10], "gpus": ["0"]}),
        Ended(seconds=4, replica={"cpus": [2, 3], "gpus": ["0"]}),
        Ended(seconds=1, replica={"cpus": None}),
    ]
    (panel,) = sweep({"x": [0, 1, 2]}, lambda x, **_: placed[x]).plot_timeline().axes
    lanes = ["GPU 0 (100%)", "core 2 (40%)", "core 3 (40%)", "core 10 (100%)", "unpinned 0 (10%)"]
    assert texts(panel.get_yticklabels()) == [f"box {lane}" for lane in lanes]


def test_attempts_shorter_than_a_pixel_still_show_their_idle_time(sweep):
    def train(x, **_):
        return Ended(seconds=1, replica={"cpus": [0], "started": START + 4 * x})

    (panel,) = sweep({"x": list(range(1200))}, train).plot_timeline().axes
    quarter_busy = 0.25 * np.array(to_rgb(drawing.colour(0))) + 0.75 * np.array(to_rgb(drawing.RULE))
    assert np.asarray(panel.images[0].get_array()).mean(axis=(0, 1)) == pytest.approx(quarter_busy, abs=1e-3)


def test_the_day_between_two_launches_is_not_idle_time(tmp_path):
    for values in ([0], [0, 1]):
        write_sweep(tmp_path, {"x": values}, lambda **_: Ended(seconds=3))
    assert timeline.spans(sweeps.load(tmp_path).stages)[["start", "end"]].to_numpy().tolist() == [
        [0, 3],
        [3, 6],
    ]


def test_labels_are_not_read_as_formulas(sweep):
    grid = {"$a_^$": [r"$\frac$", "_b"], "_c": ["$$", "\x1b[31m" + "x" * 300]}
    results = sweep(grid, lambda **_: Ended({"$^$": 1}, log=[{"$_$": 1}] * 2))
    figures = [draw("$^$") for draw in (results.plot, results.plot_heatmap, results.plot_ladder)]
    figures += [results.plot("$^$", x="$a_^$"), results.plot_curves("$_$")]
    assert all(figure._repr_png_() for figure in figures)
    assert texts(figures[3].axes[0].get_legend().texts)[0] == r"_c=\$\$"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda results: results.plot("loss", x="y"), "x: 'y' is not a parameter"),
        (lambda results: results.plot("loss", where={"x": 1}), "no parameter varies"),
        (lambda results: results.plot_heatmap("loss"), "two different axes"),
        (lambda results: results.plot_curves("train.los"), "Did you mean 'train.loss'"),
        (lambda results: results.plot_curves("loss", x="step"), "'step' was not logged"),
    ],
)
def test_mistakes_are_named(sweep, draw, message):
    with pytest.raises(SweepError, match=message):
        draw(sweep({"x": [1, 2]}, lambda **_: Ended(log=[{"loss": 1}] * 2)))


def test_of_a_thousand_keys_only_a_few_are_read_and_the_right_ones_are_drawn(sweep, monkeypatch):
    keys = [*(f"layer{index}/loss" for index in range(1000)), "val_loss", "accuracy"]
    rows = [{"step": step, key: index + step} for step in (1, 2) for index, key in enumerate(keys)]
    results, widths, batches = sweep({}, lambda **_: Ended(log=rows)), [], Snapshot.metric_batches

    def watched(*arguments):
        for batch in batches(*arguments):
            widths.append(batch.num_columns)
            yield batch

    monkeypatch.setattr(Snapshot, "metric_batches", watched)
    figure = results.plot_curves("train.layer777/loss")
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1, 778], [2, 779]]
    assert "thinned" not in figure.get_supxlabel()
    with pytest.raises(SweepError, match=r"Did you mean 'train\.accuracy'"):
        results.plot_curves("train.acuracy")
    page = write_report(results.dir).read_text()
    assert re.findall('alt="(.*?)"', page) == ["train.val_loss", "train.accuracy"]
    assert max(widths) < 60
