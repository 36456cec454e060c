"""Which runs count while some of their stages have yet to run."""

import math
import warnings

import pytest
from report.folders import Ended, failed, write_sweep

import sweeps
from sweeps.node.own_names import PULSE_FILE
from sweeps.report import page
from sweeps.report.error_gist import cause_key

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
GRID = {"lr": [1, 2], "seed": [0, 1, 2]}
PENDING = Ended(status="pending")


def train(lr, seed, **_):
    return {"loss": lr + seed / 100}


def test_a_stage_added_for_one_run_takes_nothing_from_the_others(tmp_path, undrawn):
    before = sweeps.load(write_sweep(tmp_path, GRID, train))
    summary, comparison = before.summary("loss"), before.compare("loss")

    def audit(lr, seed, **_):
        return {"test_accuracy": 0.5} if (lr, seed) == (1, 0) else PENDING

    after = sweeps.load(write_sweep(tmp_path, GRID, train, audit=audit))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert after.summary("loss").drop(columns="notes").equals(summary.drop(columns="notes"))
        assert after.compare("loss").drop(columns="notes").equals(comparison.drop(columns="notes"))
        assert after.best("loss")[["lr", "n", "notes"]].tolist() == [1, 3, "counted 2 with audit pending"]
    assert "counted 3 with audit pending; baseline: counted 2" in after.compare("loss")["notes"][0]
    assert after.summary("loss", where={"lr": 2})["notes"].tolist() == ["counted 3 with audit pending"]
    assert "Counted with audit pending." in after.plot("loss").get_supxlabel()
    assert after.summary("test_accuracy")[["n", "n_missing"]].to_numpy().tolist() == [[1, 2], [0, 3]]
    assert "train.loss is higher with lr=2 than with lr=1" in page.write_report(tmp_path).read_text()


@pytest.mark.parametrize("per", [None, ["seed"]])
def test_a_metric_counts_when_its_stage_is_ok_and_no_later_one_has_failed(sweep, per):
    endings = [
        ("ok", "ok", ""),
        ("ok", "pending", "counted 1 with audit pending"),
        ("ok", "running", "counted 1 with audit running"),
        ("ok", "cancelled", "counted 1 with audit cancelled"),
        ("ok", "failed", "left out 1 failed"),
        ("ok", "timeout", "left out 1 timeout"),
        ("ok", "lost", "left out 1 lost"),
        ("cancelled", None, "left out 1 cancelled"),
        ("running", None, "left out 1 running"),
        ("pending", None, "left out 1 pending"),
    ]

    def first(seed, **_):
        # A stage that is told to stop may well exit with 0, and with metrics.
        return Ended({"loss": 1.0}, endings[seed][0], seconds=1 + seed, replica={"returncode": 0})

    def audit(seed, **_):
        return Ended(status=endings[seed][1])

    results = sweep({"seed": list(range(len(endings)))}, first, audit=audit, per=per, finished=False)
    table = results.summary("loss", by="seed")
    assert table["n"].tolist() == [1] * 4 + [0] * 6
    assert [note.partition("; ")[2] for note in table["notes"]] == [note for *_, note in endings]


def test_a_failure_behind_a_pending_stage_still_withdraws_the_metric(tmp_path):
    def audit(lr, **_):
        return failed() if lr == 1 else {}

    write_sweep(tmp_path, GRID, train, audit=audit)
    results = sweeps.load(write_sweep(tmp_path, GRID, train, export=lambda **_: PENDING, audit=audit))
    assert set(results.runs["status"]) == {"pending"}
    assert results.summary("loss")["n"].tolist() == [0, 3]


def test_a_resumed_stage_counts_and_a_diverged_one_is_never_best(sweep):
    def resumed(lr, seed, **_):
        return Ended({"loss": math.nan if (lr, seed) == (1, 0) else lr}, retried=True, resumed=True)

    results = sweep(GRID, resumed, audit=lambda **_: PENDING)
    with pytest.warns(UserWarning, match="passed over 1 point"):
        assert results.best("loss")[["lr", "n"]].tolist() == [2, 3]


def test_a_page_drawn_during_a_launch_says_so_and_never_outlasts_it(tmp_path, monkeypatch):
    write_sweep(tmp_path, {}, lambda **_: PENDING, finished=False)
    assert "This page is unfinished" in page.write_report(tmp_path).read_text()

    render = page.render

    def end_meanwhile(*arguments):
        monkeypatch.undo()
        drawn = render(*arguments)
        write_sweep(tmp_path, {}, lambda **_: {"loss": 1})
        return drawn

    monkeypatch.setattr(page, "render", end_meanwhile)
    final = page.write_report(tmp_path).read_text()
    assert "1 of 1 run ok" in final and "unfinished" not in final


def test_one_exception_on_two_nodes_is_one_cause():
    def error(scratch, node):
        frame = f'Traceback (most recent call last):\n  File "/tmp/{scratch}/project/train.py", line 3, in <module>'
        return f"train: exited with code 1\n{frame}\nOSError: no /tmp/{scratch}/project/data.csv on {node}"

    nodes = ["ada", "bob"]
    assert cause_key(error("sweeps-kq", "ada"), nodes) == cause_key(error("sweeps-zx", "bob"), nodes)
    assert cause_key(error("a", "ada")) != cause_key(error("a", "ada").replace("data.csv", "model.pt"))


def test_a_running_stage_is_drawn_on_its_gpu_and_a_pending_point_is_not_drawn_as_failed(tmp_path):
    def train(n, **_):
        return Ended({"loss": 1}, status=("ok", "running", "running", "pending")[n])

    folder = write_sweep(tmp_path / "out", {"n": [0, 1, 2, 3]}, train, finished=False)
    (attempt := folder / sweeps.load(folder).stages.dir[1]).mkdir(parents=True)
    (attempt / PULSE_FILE).write_text('{"cpus": [1], "gpus": ["3"], "device": "cuda:0"}\n0.5\n')
    results = sweeps.load(folder)
    lanes = [
        label.get_text().partition(" (")[0] for label in results.plot_timeline().axes[0].get_yticklabels()
    ]
    assert lanes == ["box GPU 3", "box core 0", "box core 1"]
    assert "x" not in {line.get_marker() for line in results.plot("loss").axes[0].lines}
