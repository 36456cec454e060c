"""Figures for print: bands, the user's own axes, grey and fonts."""

import io
import itertools
import math

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from report.folders import Ended, failed, write_sweep
from scipy import stats

import sweeps
from sweeps import SweepError
from sweeps.report.plots import drawing

pytestmark = pytest.mark.filterwarnings("error")


def log(steps, value):
    return [{"step": step, "loss": value(step)} for step in steps]


def band(panel, step, index=0):
    corners = panel.collections[index].get_paths()[0].vertices
    return np.unique(corners[corners[:, 0] == step, 1])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    def train(method, lr, seed, repeat):
        return Ended(
            log=log([1, 2], lambda step: (method + (lr - 2) ** 2 + seed**2 / 10 + repeat / 100) / step)
        )

    grid = {"method": [1, 2], "lr": [1, 2, 3], "seed": [0, 1, 2, 3, 4]}
    return sweeps.load(write_sweep(tmp_path_factory.mktemp("figures"), grid, train, repeats=2))


def test_a_band_is_the_interval_over_all_the_seeds_however_many_runs_there_are(results):
    (panel,) = results.plot_curves("loss", band=True).axes
    table = results.summary("loss")
    assert [line.get_ydata()[-1] for line in panel.lines] == pytest.approx(table["mean"].tolist())
    assert [band(panel, 2, row) for row in range(6)] == pytest.approx(table[["ci_low", "ci_high"]].to_numpy())
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("step", "train.loss")


def test_a_tuned_band_shows_each_arm_at_its_best_and_allows_for_the_choice(results):
    figure = results.plot_curves("loss", by="method", band=True, tune="lr")
    (panel,) = figure.axes
    expected = stats.ttest_1samp([1.005 + seed**2 / 10 for seed in range(5)], 0).confidence_interval(
        1 - 0.05 / 3
    )
    assert band(panel, 1) == pytest.approx(expected)
    assert [text.get_text() for text in panel.get_legend().texts] == ["method=1, lr=2", "method=2, lr=2"]
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()


def test_runs_with_other_steps_are_interpolated_and_the_mean_ends_with_the_shortest(sweep):
    steps = [[0, 2, 4, 6], [0, 3, 6, 9], [0, 1, 5]]

    def train(seed, **_):
        if seed > 2:
            rows = log([0, 1], lambda step: math.nan if step and seed == 4 else 1000)
            return failed(log=rows) if seed == 3 else Ended(log=rows)
        return Ended(log=log(steps[seed], lambda step: 10 * (seed + 1) - step))

    figure = sweep({"x": [1], "seed": [0, 1, 2, 3, 4]}, train).plot_curves("loss", by="x", band=True)
    mean, *tails = figure.axes[0].lines
    assert mean.get_xydata().tolist() == [[step, 20 - step] for step in range(6)]
    assert [tail.get_xydata().tolist() for tail in tails] == [[[5, 5], [6, 4]], [[5, 15], [6, 14], [9, 11]]]
    assert figure.axes[0].get_legend().texts[0].get_text() == "x=1 (3 of 5 runs)"
    caption = figure.get_supxlabel().replace("\n", " ")
    assert all(said in caption for said in ("interpolated", "ends where its shortest", "Left out: 2 runs"))


def test_on_a_logarithmic_axis_a_band_stays_above_zero(sweep):
    results = sweep({"seed": [0, 1, 2]}, lambda seed, **_: Ended(log=log([0, 3], lambda s: 5**seed / 10**s)))
    (panel,) = results.plot_curves("loss", band=True).axes
    low, high = band(panel, 0)
    assert panel.get_yscale() == "log" and low > 0 and math.sqrt(low * high) == pytest.approx(31 / 3)


def test_each_plot_draws_into_the_users_axes_and_warns_of_what_a_caption_would_say(results, sweep):
    figure = Figure()
    panels = figure.subplots(1, 5)
    drawn = [
        results.plot("loss", x="lr", ax=panels[0]),
        results.plot_curves("loss", band=True, ax=panels[1]),
        results.plot_heatmap("loss", ax=panels[2]),
        results.plot_ladder("loss", "method", ax=panels[3]),
        results.plot_timeline(ax=panels[4]),
    ]
    assert all(one is figure for one in drawn) and all(panel.has_data() for panel in panels)
    assert not figure.texts and panels[0].get_ylabel() == "train.loss"
    with pytest.raises(SweepError, match="it holds one panel"):
        results.plot("loss", ax=panels[0])
    lacking = sweep({"x": [1, 2]}, lambda x, **_: failed() if x == 1 else {"loss": 1})
    with pytest.warns(UserWarning, match="Left out: 1 run") as caught:
        lacking.plot("loss", ax=panels[0])
    assert caught[0].filename == __file__


def test_lines_can_be_told_apart_in_grey():
    lightness = [np.dot(to_rgb(shade), [0.299, 0.587, 0.114]) for shade in drawing.COLOURS[:4]]
    assert min(abs(a - b) for a, b in itertools.combinations(lightness, 2)) > 0.1
    styles = [(drawing.dashes(index), drawing.marker(index)) for index in range(drawing.MOST_ENTRIES)]
    assert len(set(styles)) == len(styles) and len({dashes for dashes, _ in styles[:7]}) == 7
