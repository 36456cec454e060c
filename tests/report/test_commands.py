import csv
import io
import json
import sys

import pytest
import typer
from report.folders import failed
from report.test_tuning import GRID
from report.test_tuning import train as tuning_train
from typer.testing import CliRunner

from sweeps import SweepError
from sweeps.cli import analysis, status_command

ODD = ["plain", "=1+1", "[red]a|b*", "\x1b[2J"]


def run(*arguments):
    app = typer.Typer()
    for command in (*analysis.COMMANDS, status_command.status):
        app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folder(sweep):
    def train(kind, repeat):
        index = ODD.index(kind)
        return (
            failed() if (index, repeat) == (3, 0) else {"seconds": (1 + index) * (1 + index * repeat / 1000)}
        )

    return sweep({"kind": ODD}, train, repeats=3).dir


def test_without_options_it_compares_the_timing_with_the_first_point(folder):
    result = run("compare", folder)
    lines = result.stdout.splitlines()
    assert lines[0] == "train.seconds against kind=plain"
    assert lines[4].split() == ["=1+1", "2.002", "1", "2.002", "[1.995,", "2.009]", "higher", "3", "paired"]
    assert lines[5].startswith("[red]a|b*") and lines[6].startswith(r"\x1b[2J")
    assert "too few samples" in result.stdout and "warning: " in result.stderr
    assert "\x1b" not in result.output


def test_the_reference_is_the_default_baseline_and_options_replace_it(sweep):
    grid = {"lr": [0.001, 0.1], "size": [1, 2, 3]}
    folder = sweep(grid, lambda lr, size, **_: {"loss": lr * size, "other": size}, reference={"lr": 0.1}).dir

    def ratios(*options):
        return [row["ratio"] for row in json.loads(run("compare", folder, "--format=json", *options).stdout)]

    assert ratios() == pytest.approx([0.01] * 3)
    assert ratios("--baseline=lr=1e-3", "--over=size") == pytest.approx([100])
    assert ratios("--metric=other", "--baseline=size=2", "--where=lr=.1") == pytest.approx([0.5, 1.5])


def test_the_default_metric_is_one_that_differs_and_single_runs_get_a_hint(sweep):
    def train(fast, width, **_):
        return {"accuracy": width / 10, "seconds": width / (1 + fast)}

    results = sweep({"fast": [False, True], "width": [1, 2, 3]}, train, reference={"fast": False})
    lines = run("compare", results.dir).stdout.splitlines()
    assert lines[0] == "train.seconds against fast=false" and lines[-1].endswith("--over width")


def test_json_is_strict_and_keeps_values_as_they_are(folder):
    rows = json.loads(run("compare", folder, "--format", "json").stdout, parse_constant=pytest.fail)
    assert [row["kind"] for row in rows] == ODD[1:]
    assert (rows[2]["metric"], rows[2]["ci_low"], rows[2]["n_missing"]) == ("train.seconds", None, 1)


def test_csv_holds_no_live_formula_and_numbers_stay_numbers(folder):
    printed = run("compare", folder, "--format", "csv", "--baseline", "kind='[red]a|b*'").stdout
    row = list(csv.DictReader(io.StringIO(printed)))[1]
    assert row["kind"] == "'=1+1"
    assert float(row["difference"]) == pytest.approx(2.002 - 3.006)


def test_markdown_keeps_its_columns(folder):
    lines = run("compare", folder, "--format", "markdown").stdout.splitlines()
    assert lines[2].startswith("| kind | mean |") and lines[5].startswith(r"| \[red\]a\|b\* | 3.006 |")


def test_a_bound_that_excludes_one_is_not_printed_as_one(sweep):
    folder = sweep(
        {"x": [0, 1], "seed": [1, 2, 3]}, lambda x, seed, **_: {"loss": 1 + x * (20 + seed) / 1e7}
    ).dir
    assert "[1.000002, 1.000002]  higher" in run("compare", folder).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--baseline", "plain"], "KEY=VALUE"),
        (["--baseline", "kind=a", "--baseline", "kind=b"], "given twice"),
        (["--baseline", "kind=plian"], "Did you mean 'plain'"),
        (["--where", "kind=plain"], "nothing to compare"),
        (["--metric", "secs"], "no run has a metric 'secs'"),
    ],
)
def test_mistakes_are_named(folder, options, message):
    with pytest.raises(SweepError, match=message):
        run("compare", folder, *options)


def test_a_sweep_with_no_ok_run_has_nothing_to_compare(sweep):
    with pytest.raises(SweepError, match="no run is ok"):
        run("compare", sweep({"x": [0, 1]}, lambda **_: failed()).dir)


def test_summary_best_and_table_print_what_python_gives(sweep):
    results = sweep(GRID, tuning_train)
    lines = run("summary", results.dir, "--where", "lr=2", "--by", "method").stdout.splitlines()
    assert lines[0] == "train.loss" and lines[4].split() == [
        "a",
        "1.002",
        "[0.9781,",
        "1.026]",
        "0.98",
        "1.03",
        "5",
    ]
    rows = json.loads(run("summary", results.dir, "--metric=loss", "--format=json").stdout)
    assert [row["ci_low"] for row in rows] == results.summary("loss")["ci_low"].tolist()

    printed = run("best", results.dir, "--metric=score", "--mode=max", "--by=method").stdout.splitlines()
    folders = results.best("score", "max", by="method")["dir"]
    assert printed[0] == "The highest train.score" and [line.split()[-1] for line in printed[4:6]] == [
        *map(str, folders)
    ]
    assert json.loads(run("best", results.dir, "--metric=loss", "--format=json").stdout)[0]["dir"] == str(
        folders[1]
    )

    tuned = ["--metric=loss", "--tune=lr", "--format=latex"]
    assert run("table", results.dir, "--rows=method", *tuned).stdout == results.table(
        "loss", "method", None, "latex", tune="lr"
    )
    compared = run("compare", results.dir, *tuned, "--select=loss", "--margin=0.5").stdout
    assert r"each at its best lr by train.loss. The interval is at 95\%." in compared
    assert "b & 3 & 0.808 & 1.002 & 0.806 & " in compared and "& same &" in compared


def test_report_writes_the_page_with_the_metrics_asked_for(folder):
    assert run("report", folder, "--metric", "wall_seconds").stdout.strip() == str(folder / "report.html")
    page = (folder / "report.html").read_text()
    assert 'alt="train.wall_seconds"' in page and 'alt="train.seconds"' not in page


def test_a_narrow_table_of_runs_still_shows_the_held_out_quality(sweep):
    filler = {f"max_abs_error.layer{index}": 0.0 for index in range(20)}
    audited = {**filler, "training_loss": 0.25, "test_accuracy": 0.875}
    folder = sweep({"width": [1]}, lambda **_: {"loss": 0.5}, audit=lambda **_: audited).dir
    header, row, note = run("status", folder).stdout.splitlines()[:3]
    assert dict(zip(header.split(), row.split(), strict=True))["audit.test_accuracy"] == "0.875"
    assert "layer19" not in header
    dropped = 2 + 3 + len(audited) - len(header.split())
    assert note.startswith(f"No room for {dropped} columns: audit.max_abs_error.layer")


def test_a_table_of_runs_that_fits_says_nothing_of_room(folder):
    assert "No room" not in run("status", folder).stdout


def test_csv_keeps_control_codes_in_a_file_and_shows_them_on_a_terminal(folder, capsys, monkeypatch):
    analysis.compare([folder], format=analysis.OutputFormat.csv)
    assert '"\x1b[2J"' in capsys.readouterr().out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    analysis.compare([folder], format=analysis.OutputFormat.csv)
    shown = capsys.readouterr().out
    assert r'"\x1b[2J"' in shown and "\x1b" not in shown


def test_a_failure_is_summed_up_by_its_cause_on_the_terminal_and_the_page(sweep, undrawn):
    error = """exited with code 1
Error executing job with overrides: ['lr=0']
Traceback (most recent call last):
  File "train.py", line 9, in main
    return 1 / config.lr
ZeroDivisionError: division by zero

Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."""
    folder = sweep({}, lambda **_: failed(error)).dir
    said = "train: ZeroDivisionError: division by zero (exited with code 1)"
    assert f"rep0: {said}" in run("status", folder).stdout
    assert run("report", folder).exit_code == 0 and f"<code>{said}" in (folder / "report.html").read_text()
