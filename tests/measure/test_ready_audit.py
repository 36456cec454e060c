import pytest
import torch

import sweeps
from sweeps import measure

TASK = """
import torch
import sweeps

def fit(offset: float, loss: float):
    state = {"net": {"w": torch.full((2,), offset)}, "optimizer": {"noise": torch.rand(2)}}
    torch.save(state, sweeps.current().dir / "last.pt")
    return {"loss": loss}
"""
SPEC = """
grid:
  variant:
    cases:
      exact: {offset: 0, loss: 1}
      close: {offset: 0.125, loss: 1}
      far: {offset: 0.5, loss: 1}
      worse: {offset: 0, loss: 2}
run_name: "{variant}"
reference: {variant: exact}
stages:
  fit: {call: "mine:fit"}
  audit:
    call: sweeps.measure:audit
    params: {of: fit, checkpoint: last.pt, key: net, tolerance: 0.25, metrics: [loss]}
"""


def test_a_spec_audits_its_own_checkpoints_with_no_code(tmp_path, launch):
    (project := tmp_path / "project").mkdir()
    (project / "mine.py").write_text(TASK)
    (project / "spec.yaml").write_text(SPEC)
    launched = launch(project / "spec.yaml")
    runs = launched.results.runs.set_index("run")
    assert launched.code == 1
    assert runs["status"].to_dict() == {"exact": "ok", "close": "ok", "far": "failed", "worse": "failed"}
    assert list(runs["audit.parameter_max_abs_error"]) == [0, 0.125, 0.5, 0]
    assert "'net.w' is off by 0.5" in runs.loc["far", "error"]
    assert "metric 'loss' is off by 1" in runs.loc["worse", "error"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": "/somewhere/model.pt"}, "inside the folder"),
        ({"key": "nett"}, "Did you mean 'net'"),
        ({"metrics": ["los"]}, "Did you mean 'loss'"),
    ],
)
def test_an_audit_that_would_compare_nothing_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.setenv("SWEEPS_DIR", str(tmp_path))
    torch.save({"net": torch.ones(1)}, tmp_path / "model.pt")
    sweeps.current().log(loss=1)
    with pytest.raises(sweeps.SweepError, match=message):
        measure.audit(**options)
