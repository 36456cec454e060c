"""The analysis on folders that the launcher itself wrote."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(ROOT / "analysis" / "explore.ipynb", as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_the_notebook_and_the_manual_work_on_the_default_sweep(launch, tmp_path, monkeypatch):
    smaller = ["--set", "depth=[1]", "--set", "replicas=[1]", "--set", "epochs=2"]
    done = launch(ROOT / "grid.yaml", *smaller, out=tmp_path / "results" / "grid", report=True)
    assert done.code == 0, done.output
    page = (done.dir / "report.html").read_text()
    assert 'class="problem"' not in page and 'id="audits"' in page and 'alt="train.fit_seconds"' in page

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

    monkeypatch.chdir(tmp_path)
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "analysis.md").read_text(), re.DOTALL)),
        {},
    )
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
    done = launch(spec, "--rerun", "train", report=True)
    page = (done.dir / "report.html").read_text()
    assert 'class="problem"' not in page and "loss=step / lr" in page
    assert re.search(r"1 failed</b> <code>train: [^<]*ZeroDivisionError", page)
    assert len(done.results.metrics) == 4
    drawn = [line.get_xydata().tolist() for line in done.results.plot_curves("loss").axes[0].lines]
    assert [points for points in drawn if points] == [[[1, 1], [2, 2]]]
