"""Declared metrics, from a real launch: they lead, with their goals and labels."""

import pytest
from report.test_commands import run
from report.test_page import words

from support.launches import write
from sweeps import SweepError
from sweeps.report.best_points import best_points
from sweeps.report.page import write_report

STUDY = """
import sweeps

def train(lr, seed):
    for step in (1, 2, 3):
        blown = (lr, seed, step) == (2, 0, 3)
        sweeps.current().log(step=step, error=float("nan") if blown else 10 / lr / step + seed / 100, accuracy=lr)
"""
SPEC = """
grid: {lr: [1, 2], seed: [0, 1, 2]}
metrics:
  loss: {of: train.error, take: max, goal: max, label: Worst error}
  least_error: {of: train.error, take: min, goal: min}
  accuracy: {of: train.accuracy}
stages:
  train: {call: "study:train", preload: []}
"""


@pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
def test_declared_metrics_lead_and_nothing_is_guessed_from_their_names(launch, tmp_path, undrawn):
    write(tmp_path, {"study.py": STUDY})
    results = launch(SPEC).results
    assert results.best("loss")["lr"] == 1 and [*best_points(results.dir, 1).points] == ["lr=1"]
    assert run("best", results.dir).stdout.startswith("The highest loss")
    with pytest.raises(SweepError, match="say which is better for 'accuracy'"):
        results.best("accuracy")
    assert results.plot("loss").axes[0].get_ylabel() == "Worst error"
    assert results.plot_curves("error").axes[0].get_ylabel() == "Worst error"

    with pytest.warns(UserWarning, match="least_error at lr=2: counted 1 that diverged"):
        assert results.summary("least_error")["notes"].tolist() == ["", "counted 1 that diverged"]
    assert "‡ Counts a run that diverged." in results.table("least_error")
    assert "Counts 1 run that diverged" in results.plot("least_error").get_supxlabel()

    top = words(write_report(results.dir).read_text(), "outcome")
    assert top.index("Worst error") < top.index("least_error") < top.index("accuracy")
    assert "Worst error is lower with lr=2 than with lr=1" in top and "wall_seconds" not in top
    assert "counted 1 that diverged" in top
