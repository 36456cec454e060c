"""The page's parts, without a browser."""

import json
import math
import shutil
from urllib.parse import urlencode

import numpy as np
import pytest
from report.folders import Ended, failed, write_sweep

import sweeps
from support.launches import ROOT
from sweeps.engine.prepare.launch_lines import finish_event
from sweeps.errors import SweepError
from sweeps.ui.charts.parallel_chart import brushed
from sweeps.ui.reading.catalogue import Catalogue
from sweeps.ui.reading.thinning import with_spikes
from sweeps.ui.rendering import PANELS, Renderer
from sweeps.ui.run_filter import matching

FIXTURES = sorted(path.parent for path in (ROOT / "tests/fixtures").rglob("journal.jsonl"))


def train(method, lr, seed, **_):
    if (method, lr) == ("b", 1):
        return [
            failed(),
            Ended(log=[{"step": 0, "loss": 9}, {"step": 1, "loss": math.nan}]),
            Ended(status="pending"),
        ][seed]
    return Ended(log=[{"step": 10 * step, "loss": lr + seed / 7 + 1 / (step + 1)} for step in range(5)])


@pytest.fixture(scope="module", params=[True, False], ids=["from the table", "from the files"])
def page(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "grid"
    write_sweep(
        folder,
        {"method": ["a", "b"], "lr": [0.001, 0.1, 1], "seed": [0, 1, 2]},
        train,
        finished=request.param,
    )
    return Renderer(Catalogue([folder]), "token")


def panel(page, name, **view):
    made = json.loads(page.render(name, urlencode({"sweep": "grid"} | view, doseq=True)).body)
    assert "could not be made" not in made["html"]
    return made


@pytest.mark.parametrize(
    ("text", "count"),
    {
        "": 18,
        "method=a": 9,
        "method = a, b  lr < 0.5": 12,
        "lr=1e-3": 6,
        "lr=0.01..1 seed!=0,1": 4,
        "loss>=1": 3,
        "loss=none": 3,
        "FAILED": 1,
        "status=lost": 0,
        "method=a and lr=1..0.1": 6,
        "method=a,lr=1": 3,
        "method=a-lr=1-seed=0-rep0": 1,
    }.items(),
)
def test_the_filter(page, text, count):
    assert matching(page.selection("sweep=grid").data, text).sum() == count


@pytest.mark.parametrize(
    ("text", "error"),
    {
        "metod=a": "Did you mean 'method'",
        "method=A": "Did you mean 'a'",
        "lr<x": "a number",
        "'a": "not closed",
    }.items(),
)
def test_a_filter_that_cannot_be_read_says_why(page, text, error):
    with pytest.raises(SweepError, match=error):
        matching(page.selection("sweep=grid").data, text)


def test_curves_are_the_logged_values_and_a_band_is_the_summarys_interval(page):
    one = panel(page, "curves", filter="method=a lr=1 seed=0", smooth=5)["charts"]["train.loss"]["data"]
    assert one[0]["x"] == [0, 10, 20, 30, 40] and one[0]["y"][:2] == [2, 1.75]
    band, mean = panel(page, "curves", filter="method=a lr=1", group="seeds")["charts"]["train.loss"]["data"]
    folder = page.catalogue.places[0]
    row = sweeps.load(folder).summary("loss", where={"method": "a", "lr": 1}).iloc[0]
    assert [mean["y"][-1], *band["y"][4:6]] == pytest.approx([row["mean"], row.ci_high, row.ci_low])


def test_only_runs_that_failed_or_diverged_are_drawn_so(page):
    assert panel(page, "scatter", against="lr")["charts"]["scatter"]["data"][-1]["x"] == [1, 1]
    assert panel(page, "parallel")["charts"]["parallel"]["data"][1]["y"].count(1.14) == 2


def test_a_brushed_box_becomes_a_filter(page):
    seen = page.selection("sweep=grid&filter=seed%3D0+lr%3D1")
    assert brushed(seen, 0.9, 1.1, -0.05, 0.8) == "seed=0 lr=0.001..0.1"
    assert brushed(seen, -0.1, 0.1, 0.9, 1.05) == "seed=0 lr=1 method=b"
    assert brushed(seen, 1.9, 2.1, 1.1, 1.2) == "seed=0 lr=1 train.loss=none"


def test_thinning_keeps_spikes_and_gaps():
    y = np.zeros(1_000_003)
    y[[123_456, 777_777, 900_001]] = 50, -7, math.inf
    curve = with_spikes(np.arange(len(y), dtype=float), y, 100)
    assert len(curve.x) < 300 and (np.nanmax(curve.y), np.nanmin(curve.y)) == (50, -7)
    assert list(curve.x[np.isnan(curve.y)]) == [900_001] and curve.x[-1] == len(y) - 1


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: str(path.relative_to(ROOT / "tests/fixtures")))
def test_every_panel_shows_the_folders_of_earlier_releases(fixture, tmp_path):
    page = Renderer(Catalogue([shutil.copytree(fixture, tmp_path / "grid", symlinks=True)]), "token")
    ids = list(page.selection("sweep=grid").data.runs["run_id"][:2])
    for name in PANELS:
        view = {"run": ids} if name in ("run", "log", "files") else {}
        assert 'role="alert"' not in panel(page, name, **view)["html"]
    assert "Curves" in panel(page, "curves", group="seeds")["html"]


@pytest.mark.parametrize(
    ("is_cut_short", "said"), [(False, ["finished", "2 of 2"]), (True, ["interrupted", "2 of 9"])]
)
def test_a_search_that_was_halted_between_two_trials_is_not_finished(tmp_path, is_cut_short, said):
    search = {"arms": [], "pooled": [], "space": {}, "metric": None, "goal": None, "runs": 9}
    folder = write_sweep(
        tmp_path / "grid", {"x": [1, 2]}, lambda **_: {}, intent={"search": search}, finished=False
    )
    with open(folder / "journal.jsonl", "a") as journal:
        journal.write(json.dumps(finish_event(is_cut_short)) + "\n")
    html = panel(Renderer(Catalogue([folder]), "token"), "progress")["html"]
    assert all(words in html for words in said), html
