"""The table of a paper."""

import csv
import io
import math
import shutil
import subprocess

import pytest
from report.folders import Ended, failed, write_sweep
from report.test_tuning import GRID, train

import sweeps
from sweeps import SweepError
from sweeps.report.paper import Cell
from sweeps.report.paper_text import rounded

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
ODD = [r"a_b & 50% $x$ #1 {y} ~^\input{z}", '[1] <a|b> -- "q" `x\'', "*\N{GREEK SMALL LETTER LAMDA}=é\n\x1b"]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return sweeps.load(write_sweep(tmp_path_factory.mktemp("table"), GRID, train))


def cells(markdown):
    return [
        line[2:-2].split(" | ")
        for line in markdown.splitlines()
        if line.startswith("|") and "---" not in line
    ]


def test_a_cell_has_its_mean_and_interval_and_the_best_of_a_column_is_bold(results):
    text = results.table("loss", rows=["method"], columns=["lr"], where={"lr": [2, 3]})
    assert cells(text) == [
        ["method", "lr=2", "lr=3"],
        ["a", "**1.002 ± 0.024**", "2.002 ± 0.024"],
        ["b", "1.808 ± 0.024", "**0.808 ± 0.024**"],
    ]
    assert "the mean over 5 seeds, with its 95% confidence interval. Bold: the lowest in its column" in text


def test_tuned_rows_show_their_values_and_several_metrics_share_the_first_ones_choice(results):
    text = results.table(["loss", "val_acc"], tune="lr")
    assert cells(text) == [
        ["method", "lr", "train.loss", "train.val_acc"],
        ["a", "2", "1.00 ± 0.04", "0.909"],
        ["b", "3", "**0.81 ± 0.04**", "0.476"],
    ]
    assert "Each at its best lr by train.loss, of 4 tried; the intervals allow for that choice." in text


def test_another_axis_is_averaged_within_each_seed_so_that_its_spread_is_not_taken_for_noise(results):
    text = results.table("loss", rows="method")
    assert cells(text)[1:] == [["a", "2.502 ± 0.024"], ["b", "**2.308 ± 0.024**"]]
    assert "5 seeds, each averaged over lr" in text


def test_what_is_not_clearly_worse_is_bold_too_and_what_failed_never_is(sweep):
    losses = {"best": [1, 2, 3], "close": [2, 1.5, 3], "worse": [10, 20, 30], "lucky": [0.1, 0.1, None]}
    losses |= {"broken": [None] * 3, "nan": [math.nan] * 3, "late": ["pending"] * 3}

    def some(name, seed, **_):
        value = losses[name][seed]
        return failed() if value is None else Ended(status=value) if value == "pending" else {"loss": value}

    text = sweep({"name": list(losses), "seed": [0, 1, 2]}, some).table("loss")
    shown = ["**2.0 ± 2.5**", "**2.2 ± 1.9**", "20 ± 25", "0.100†", "failed†", "no value†", "pending†"]
    assert [row[1] for row in cells(text)[1:]] == shown
    assert "† Runs are left out (4 failed, 3 without a finite value, 3 pending)" in text


def test_a_cell_with_too_few_seeds_is_not_bold_for_lack_of_evidence_against_it(sweep):
    grid = {"x": [1, 2, 100], "seed": [0, 1, 2]}
    text = sweep(grid, lambda x, seed, **_: {"loss": x + seed / 100}, edit=lambda p: p[:7]).table("loss")
    assert [row[1] for row in cells(text)[1:]] == ["**1.010 ± 0.025**", "2.010 ± 0.025", "100"]
    assert "A cell with too few samples is not compared." in text


def test_a_cell_that_no_seed_covers_whole_says_so(sweep):
    results = sweep(GRID, lambda **p: train(**p) if p["lr"] - p["seed"] in (0, 1) else failed())
    assert [row[1] for row in cells(results.table("loss", "method"))[1:]] == ["failed†"] * 2
    assert results.summary("loss", "method")["notes"].str.contains("no common seed").all()


def test_single_runs_get_no_bold_and_a_point_outside_the_grid_a_dash(sweep):
    results = sweep({"a": [1, 2], "b": [1, 2]}, lambda a, b, **_: {"loss": a / 3 + b}, edit=lambda p: p[:3])
    text = results.table("loss", "a", "b")
    assert cells(text)[1:] == [["1", "1.33", "2.33"], ["2", "1.67", "\N{EN DASH}"]]
    assert "too few for an interval" in text and "Bold" not in text


def test_without_a_direction_nothing_is_bold_until_mode_gives_one(results):
    with pytest.warns(UserWarning, match="no cell is bold"):
        assert "**" not in results.table("score", "method")
    assert cells(results.table("score", "method", mode="max"))[2] == ["b", "**-2.308 ± 0.024**"]


@pytest.mark.parametrize(
    ("mean", "half", "expected"),
    [
        (0.912345, 0.00432, ("0.912", "0.004", 0)),
        (0.912345, 0.00123, ("0.9123", "0.0012", 0)),
        (12345.6, 432.0, ("12300", "400", 0)),
        (-0.0004, 0.05, ("0.00", "0.05", 0)),
        (2.71828e8, 3.3e6, ("2.72", "0.03", 8)),
        (3.14159e-6, 5.2e-8, ("3.14", "0.05", -6)),
        (0.3, 1e-16, ("0.300000000", "0.000000000", 0)),
        (1200.0, 0, ("1200", "0", 0)),
        (0.0, 0, ("0", "0", 0)),
        (0.912345, math.nan, ("0.912", "", 0)),
        (98765.4, math.nan, ("98765", "", 0)),
    ],
)
def test_numbers_have_the_digits_that_the_interval_supports(mean, half, expected):
    found = rounded(Cell(mean, mean - half, mean + half))
    assert (found.mean, found.half, found.power) == expected


def test_averages_over_different_points_are_not_ranked(sweep):
    results = sweep(GRID, train, edit=lambda points: points[:-5])
    with pytest.warns(UserWarning, match="not averaged over the same values of lr"):
        assert "**" not in results.table("loss", "method")


def test_csv_has_numbers(results):
    rows = list(csv.DictReader(io.StringIO(results.table("score", "method", "lr", "csv", mode="max"))))
    assert [rows[1][f"lr=3{part}"] for part in ("", " low", " high", " notes")] == [
        "-0.808",
        "-0.832",
        "-0.784",
        "bold",
    ]


def test_latex_keeps_text_as_text_and_compiles(sweep, tmp_path):
    def odd(name, seed, **_):
        value = -(1 + ODD.index(name) + seed / 100) * 1e7
        return failed() if (name, seed) == (ODD[1], 0) else {"$_% loss": value, "solved": seed > 0}

    results = sweep({"name": ODD, "a&b": ["_"], "seed": [0, 1, 2]}, odd)
    text = results.table(["$_% loss", "solved"], "name", "a&b", "latex", mode="max")
    assert (
        r"a\_b \& 50\% \$x\$ \#1 \{y\} \textasciitilde{}\textasciicircum{}\textbackslash{}input\{z\} & "
        in text
    )
    assert (
        r"$(-1.010 \pm 0.025) \times 10^{7}$" in text
        and r"$\mathbf{(-3.010 \pm 0.025) \times 10^{7}}$" in text
    )
    assert r"\toprule" in text and r"\textsuperscript{\dag{}}" in text and r"0.7\ [0.1, 1.0]" in text
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip(
            "compiling needs pdflatex and pdftotext (on Debian: texlive-latex-recommended, poppler-utils)"
        )
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\pdfpagewidth=50cm\begin{{document}}{text}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    printed = subprocess.check_output(["pdftotext", tmp_path / "paper.pdf", "-"], text=True)
    assert "& 50% $x$ #1 {y}" in printed and r"\input{z}" in printed and '[1] <a|b> -- "q"' in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "tex"}, "Did you mean 'latex'"),
        ({"tune": "lr", "select": "score", "mode": "min"}, "select: say which is better"),
        ({"rows": "metod"}, "rows: 'metod' is not a parameter"),
        ({"rows": "lr", "columns": "lr"}, "also in `rows`"),
        ({"columns": "lr", "tune": "lr"}, "cannot be both tuned"),
    ],
)
def test_mistakes_are_named(results, arguments, message):
    with pytest.raises(SweepError, match=message):
        results.table("loss", **arguments)
