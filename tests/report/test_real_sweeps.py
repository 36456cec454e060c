"""The analysis on folders that the launcher itself wrote."""

import re
import shutil
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbclient import NotebookClient
from report.test_commands import run

import sweeps
from support.launches import write
from sweeps.report.page import write_report

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / "analysis.md").read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_manuals_study_goes_from_its_spec_to_a_table_and_a_figure(launch, tmp_path, monkeypatch):
    write(tmp_path, {"descent.py": blocks("python")[0], "methods.yaml": blocks("yaml")[0]})
    done = launch(tmp_path / "methods.yaml", out=tmp_path / "results" / "methods")
    assert done.code == 0 and len(done.executed) == 60, done.output
    monkeypatch.chdir(tmp_path)
    command, _, printed = blocks("console")[0].partition("\n")
    assert run(*command.split()[2:]).stdout == printed
    with matplotlib.rc_context({"backend": "agg"}):
        exec(blocks("python")[1], names := {})
    names["plt"].close("all")
    assert names["ax"].get_ylabel() == "Loss" and len(names["ax"].collections) == 3
    assert b"/FontFile2" in (tmp_path / "curves.pdf").read_bytes()
    assert (tmp_path / "table.tex").read_text().count(r"\pm") == 3
    best = done.results.best("final_loss")
    assert (best["dir"] / "train.1" / ".sweeps.metrics.jsonl").is_file()


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(ROOT / "analysis" / "explore.ipynb", as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebook_and_the_manual_work_on_the_default_sweep(launch, tmp_path, monkeypatch):
    smaller = ["--set", "depth=[1]", "--set", "replicas=[1]", "--set", "epochs=2"]
    done = launch(ROOT / "grid.yaml", *smaller, out=tmp_path / "results" / "grid", report=True)
    assert done.code == 0, done.output
    page = (done.dir / "report.html").read_text()
    assert 'class="problem"' not in page and 'id="audits"' in page and 'alt="Training time (s)"' in page

    shutil.copy(ROOT / "grid.yaml", tmp_path)
    (tmp_path / "analysis").mkdir()
    notebook = nbformat.read(ROOT / "analysis" / "explore.ipynb", as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path / "analysis"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    accuracy = done.results.runs["audit.test_accuracy"].max()
    assert (
        f"test accuracy of {accuracy:.3f}" in outputs[-1]["text"] and "Across 4 pairs" in outputs[-1]["text"]
    )

    assert r"\toprule" in (done.dir / "table.tex").read_text()
    assert (done.dir / "curves.pdf").read_bytes().startswith(b"%PDF")

    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("python")[2:]), {})
    assert (tmp_path / "time.pdf").read_bytes().startswith(b"%PDF")


def test_a_real_traceback_reaches_the_page_and_a_rerun_leaves_only_its_own_curve(launch, tmp_path):
    (tmp_path / "study.py").write_text(
        "import sweeps\n"
        "def train(lr):\n"
        "    for step in (1, 2):\n"
        "        sweeps.current().log(step=step, loss=step / lr)\n"
    )
    spec = "grid: {lr: [0, 1]}\nstages:\n  train: {call: 'study:train', preload: []}\n"
    launch(spec)
    done = launch(spec, "--rerun", "train")
    page = write_report(done.dir).read_text()
    assert 'class="problem"' not in page and "loss=step / lr" in page
    assert re.search(r"1 failed</b> <code>train: [^<]*ZeroDivisionError", page)
    assert len(done.results.metrics) == 4
    drawn = [line.get_xydata().tolist() for line in done.results.plot_curves("loss").axes[0].lines]
    assert [points for points in drawn if points] == [[[1, 1], [2, 2]]]


def test_slices_in_several_folders_join_as_one_sweep(launch, tmp_path):
    spec = """
        grid: {method: [1, 2], seed: [0, 1, 2]}
        reference: {method: 1}
        stages: {t: {command: "echo loss={method}.{seed}", parse: 'loss=(?P<loss>.+)'}}
    """
    parts = [["--only", "seed=0"], ["--only", "seed=1", "--only", "seed=2"]]
    folders = [launch(spec, *part, out=tmp_path / str(index)).dir for index, part in enumerate(parts)]
    joined, whole = sweeps.load(*folders), launch(spec).results
    assert joined.summary("t.loss").equals(whole.summary("t.loss")) and len(joined.stages) == 6
