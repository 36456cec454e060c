import html
import math
import re
import subprocess
import sys

import pytest
from report.folders import Ended, failed, write_sweep

from sweeps.report.page import write_report
from sweeps.report.plots import lines

pytestmark = pytest.mark.filterwarnings("error")


def page_of(folder, grid, train, **options):
    page = write_report(write_sweep(folder, grid, train, **options)).read_text()
    assert 'class="problem"' not in page, re.findall('class="problem">(.*)', page)
    return page


def words(page, section):
    """What one part of the page reads as."""
    part = re.search(f'id="{section}">(.*?)</(section|header)>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", part)).split())


def learning(seed=0, repeat=0, **params):
    loss = 1 + len(repr(params)) % 5 + seed / 10 + repeat / 100
    return Ended({"seconds": loss}, log=[{"epoch": epoch, "loss": loss / epoch} for epoch in (1, 2)])


def test_the_outcome_comes_first_then_failures_grouped_with_their_last_lines(tmp_path, undrawn):
    def train(lr, seed, **_):
        log = (
            "".join(f"line {number}\n" for number in range(5000)) + "10%\r99%\n\x1b[31mIt diverged.\x1b[0m\n"
        )
        return failed(f"ValueError: nan at step {seed}", stderr=log) if lr == 3 else {"loss": lr + seed / 100}

    page = page_of(tmp_path, {"lr": [3, 2, 1], "seed": [0, 1, 2]}, train)
    assert re.findall('<(?:section|header) id="(.*?)"', page) == [
        "outcome",
        "failures",
        "results",
        "runs",
        "timeline",
        "provenance",
    ]
    assert "6 of 9 runs ok, 3 failed" in words(page, "outcome")
    assert "train.loss is lowest with lr=1 (mean 1.01, over 3 seeds)" in words(page, "outcome")
    told = words(page, "failures")
    assert "3 failed train: ValueError: nan at step 0" in told
    assert "line 4999 99% It diverged." in told and "line 4900" not in told


def test_different_exit_codes_are_different_failures(tmp_path, undrawn):
    told = words(page_of(tmp_path, {"x": [1, 3]}, lambda x, **_: failed(f"exit code {x}")), "failures")
    assert "1 failed train: exit code 1" in told and "1 failed train: exit code 3" in told


def test_a_shared_stage_that_failed_shows_its_log(tmp_path, undrawn):
    page = page_of(tmp_path, {"x": [1, 2]}, lambda **_: failed(stderr="no such data\n"), per=[])
    assert "2 failed" in words(page, "failures") and "no such data" in words(page, "failures")


def test_audits_show_the_worst_figure_and_do_not_hide_a_nan(tmp_path, undrawn):
    def audit(kind, width, **_):
        if (kind, width) == ("c", 1):
            return failed(metrics={"max_abs_error": math.nan})
        return {"max_abs_error": 0.0 if kind == "a" else width * 1e-9}

    def train(kind, width, **_):
        return failed() if (kind, width) == ("b", 1) else {}

    page = page_of(
        tmp_path, {"kind": ["a", "b", "c"], "width": [1, 2, 3]}, train, audit=audit, reference={"kind": "a"}
    )
    rows = "kind=c 2 1 0 3e-09 (1 without) kind=a (reference) 3 0 0 0 kind=b 2 0 1 3e-09"
    assert words(page, "audits").endswith(f"max_abs_error {rows}")


def test_doubts_reach_the_top_of_the_page(tmp_path, undrawn):
    def train(x, repeat):
        replica = {"hardware": f"CPU {x}", "warnings": ["a broken line"] * x}
        return Ended({"seconds": 1 + x + repeat / 100}, stale=x == repeat == 0, replica=replica)

    top = words(page_of(tmp_path, {"x": [0, 1]}, train, repeats=3), "outcome")
    assert "Kept though stale: 1" in top and "mixes hardware" in top and "and 2 more: a broken line" in top


@pytest.mark.parametrize(
    "grid",
    [
        {"seed": [0, 1, 2]},
        {"a": [None, 1, "auto", [1, 2]], "b": [True, False], "n": [0.5, 2]},
        {"pair": ("zip", {"a": [1, 20], "b": [3, 4]}), "step": ("ladder", {"s0": {"c": 1}, "s1": {"c": 22}})},
        {"shape": ("one_at_a_time", {"a": [1, 20], "b": [False, True]}), "seed": [0, 1, 2]},
    ],
    ids=lambda grid: "-".join(grid),
)
def test_every_kind_of_grid_gets_plots_and_curves(tmp_path, grid):
    assert page_of(tmp_path, grid, learning).count("<img") >= 4


def test_a_running_sweep_in_which_nothing_has_ended(tmp_path, undrawn):
    page = page_of(
        tmp_path, {"x": [0, 1]}, lambda x, **_: Ended(status=["running", "pending"][x]), finished=False
    )
    assert "0 of 2 runs ok, 1 running, 1 pending (the launch has not finished)" in words(page, "outcome")


def test_one_run_shows_its_metrics_without_importing_matplotlib(tmp_path):
    write_sweep(tmp_path, {}, lambda **_: {"loss": 0.25})
    code = """if True:
        import sys
        from sweeps.report import page
        page.warm_up(1), page.write_report(sys.argv[1])
        print({"matplotlib", "scipy"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).strip() == "set()"
    assert "train.loss 0.25" in words((tmp_path / "report.html").read_text(), "outcome")


def test_a_plot_that_fails_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "line_plot", lambda *_: 1 / 0)
    page = write_report(write_sweep(tmp_path, {"x": [1, 20]}, learning)).read_text()
    assert "A plot of train.loss could not be made: ZeroDivisionError" in words(page, "outcome")
    assert 'id="runs"' in page and 'id="timeline"' in page
