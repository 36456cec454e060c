"""Programs that know nothing of sweeps, under their specs."""

import json
import math
import re
import runpy
import shutil
import subprocess
from statistics import mean

import pytest

from support.launches import ROOT, sweeps_command


def results_of(launch, name, *arguments):
    done = launch(ROOT / "examples" / name / "sweep.yaml", *arguments)
    assert done.code == 0 and "warning" not in done.output
    return done.results


def test_argparse_gets_flags_and_lists(launch):
    results = results_of(launch, "argparse")
    losses = results.runs.set_index(["lr", "momentum"])["train.loss"]
    assert losses[0.01, False] == pytest.approx((0.99**100 + 4 * 0.96**100) / 2, rel=1e-5)
    assert losses[0.01, True] < losses[0.01, False] and len(results.metrics) == 20


def test_hydra_style_gets_dotted_keys(launch):
    assert list(results_of(launch, "hydra_style").runs["count.weights"]) == [50890, 50816, 52650, 52544]


def test_a_config_file_holds_floats_that_pyyaml_reads(launch):
    runs = results_of(launch, "config_file").runs
    assert list(runs["solve.iteration"]) == [4, 3, 2] and runs["solve.root"][0] == pytest.approx(math.sqrt(2))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_benchmark_is_built_once_a_level_and_run_in_rotation(launch):
    results = results_of(launch, "compiled", "--set", "n=10", "--repeats", "4")
    stages = results.stages.sort_values("started_utc")
    assert sorted(stages.query("stage == 'build'").run) == ["opt=O0", "opt=O2"]
    assert [name[4:6] for name in stages.query("stage == 'bench'").run] == ["O0", "O2", "O2", "O0"] * 2
    assert results.runs["bench.checksum"].nunique() == 1
    programs = {
        hash
        for files in results.manifest["code"].values()
        for name, hash in files.items()
        if name.endswith("/matmul")
    }
    assert len(programs) == 2
    with pytest.warns(UserWarning, match="too short to time"):
        assert list(results.compare("bench.seconds", baseline={"opt": "O0"}).opt) == ["O2"]


@pytest.mark.slow
def test_the_readmes_example_prints_what_the_readme_shows(launch):
    readme = (ROOT / "README.md").read_text()
    assert (ROOT / "examples/tuned/sweep.yaml").read_text() in readme
    done = launch(ROOT / "examples/tuned/sweep.yaml")
    assert done.code == 0 and "warning" not in done.output
    _, launched, _, tabled = re.split(
        r"\$ .*\n", "".join(re.findall(r"```console\n(.*?)```", readme, re.DOTALL))
    )
    for shown, printed in ((launched, done.output), (tabled, sweeps_command("table", done.dir).stdout)):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), printed, re.DOTALL)


@pytest.mark.slow
def test_the_sklearn_studys_table_matches_a_calculation_by_hand_and_compiles(launch, tmp_path):
    sets = {"dataset": "[iris, wine]", "search.trials": 2, "search.searches": 3}
    done = launch(
        ROOT / "examples/sklearn/sweep.yaml", *(f"--set={key}={value}" for key, value in sets.items())
    )
    assert done.code == 0
    train, rows = (
        runpy.run_path(ROOT / "examples/sklearn/train.py")["train"],
        done.results.manifest["records"],
    )

    def by_hand(dataset, method, index):
        """The best trial by its mean over the folds, trained again here on the search's fresh seed."""
        own = [
            r
            for r in rows
            if (r["params"]["dataset"], r["params"]["method"], r["search.index"]) == (dataset, method, index)
        ]
        trials = [
            [r["params"] for r in own if (r["search.phase"], r["search.trial"]) == ("search", n)]
            for n in (0, 1)
        ]
        best = max(
            trials, key=lambda folds: round(mean(train(**p)["validation_accuracy"] for p in folds), 12)
        )
        return mean(train(**p | {"seed": 100 + 1000 * index})["test_accuracy"] for p in best)

    methods, tasks = ("svm", "forest", "neighbors"), ("iris", "wine")
    cells = [
        [mean(by_hand(task, method, index) for index in range(3)) for method in methods] for task in tasks
    ]
    summary = sweeps_command("summary", done.dir, "--metric=accuracy", "--by=dataset,method", "--format=json")
    found = {(row["dataset"], row["method"]): row["mean"] for row in json.loads(summary.stdout)}
    assert [found[task, method] for task in tasks for method in methods] == pytest.approx(
        [*cells[0], *cells[1]]
    )

    lines = re.search(r"```sh\n(.*?)```", (ROOT / "examples/README.md").read_text(), re.DOTALL)[
        1
    ].splitlines()
    table, plot = (line.replace("results/classifiers", str(done.dir)).split()[1:] for line in lines[1:])
    *_, overall, ranks = (
        line.strip("| ").split(" | ")
        for line in sweeps_command(*table[:-2]).stdout.splitlines()
        if line[:1] == "|"
    )
    for column, (shown, rank) in enumerate(zip(overall[1:], ranks[1:], strict=True)):
        number = re.search(r"[\d.]+", shown)[0]
        assert float(number) == pytest.approx(
            mean(row[column] for row in cells), abs=0.51 * 10 ** -len(number[2:])
        )
        places = (
            sum(other > row[column] + 1e-9 for other in row)
            + (sum(abs(other - row[column]) < 1e-9 for other in row) + 1) / 2
            for row in cells
        )
        assert float(rank.strip("*")) == pytest.approx(mean(places), abs=0.051)
    assert "over 3 searches by 3 folds" in sweeps_command(*table[:-2]).stdout
    assert sweeps_command(*plot, cwd=tmp_path).returncode == 0 and (tmp_path / "profile.pdf").exists()
    if shutil.which("pdflatex"):
        body = sweeps_command(*table).stdout + r"\includegraphics[width=8cm]{profile.pdf}"
        paper = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "paper.tex").write_text(paper)
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, check=True)


def test_a_verdict_names_its_time_and_is_withheld_where_no_trial_met_the_requirement(launch):
    spec = """
        grid: {arm: [1, 2, 30], seed: [0]}
        metrics: {loss: {expr: go.arm + seed / 1e5 * arm, goal: min}}
        search: {space: {x: {from: 0, to: 1}}, metric: loss, time: 0.001, require: loss < 9, searches: 3, confirm: {seed: [1]}}
        stages: {go: {command: "echo {arm} {x} {seed}", parse: '^(?P<arm>\\d+)'}}
    """
    done = launch(spec)
    assert "arm=30, search 2: no trial meets `require: loss < 9`, so none is confirmed" in done.output
    with pytest.warns(UserWarning, match="met `require`"):
        assert list(done.results.compare("loss").verdict) == ["higher", "unclear"]
    assert "tuned with 0.00 s (1 trial), subject to loss < 9" in sweeps_command("compare", done.dir).stdout
