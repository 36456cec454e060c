"""Each check of the audit can fail, where the earlier stages are wrong in just that way."""

import json
import math

import pytest
import torch

import sweeps
from sweeps.measure import AuditError
from tasks.audit import audit
from tasks.train import train

SMALL = {"samples": 1000, "epochs": 2, "width": 16, "dtype": "float64"}


@pytest.fixture
def trained(new_stage):
    def trained(**params):
        return {"dir": new_stage().dir, "metrics": train(**SMALL | params)}

    return trained


@pytest.fixture
def audited(new_stage):
    def audited(own, reference=None, trace=None):
        new_stage()
        earlier = {"own": {"train": own, "trace": trace}, "reference": {"train": reference or own}}
        sweeps.current()._earlier = earlier
        return audit(traced_stage=trace and "trace")

    return audited


def nudge(stage, by):
    model = torch.load(stage["dir"] / "model.pt")
    torch.save(model | {"layer1.bias": model["layer1.bias"] + by}, stage["dir"] / "model.pt")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda metrics: metrics.update(data_checksum="0"), "not the data that training read"),
        (lambda metrics: metrics.update(initial_loss=math.inf), "reported initial_loss = inf"),
        (lambda metrics: metrics.pop("test_loss"), "did not report test_loss"),
    ],
)
def test_a_false_report_fails_the_audit(trained, audited, change, reason):
    own = trained()
    change(own["metrics"])
    with pytest.raises(AuditError, match=reason):
        audited(own)


def test_in_float64_the_audit_holds_parameters_to_1e_12_of_the_reference(trained, audited):
    own, reference = trained(), trained()
    nudge(reference, 5e-13)
    assert audited(own, reference)["worst_tensor"] == "layer1.bias"
    nudge(reference, 1e-12)
    with pytest.raises(AuditError, match=r"'layer1\.bias' is off by 1\.5e-12"):
        audited(own, reference)


def test_the_audit_takes_only_a_whole_trace_of_the_same_training(trained, audited):
    own, trace = trained(), trained(traced=True)
    assert audited(own, trace=trace)["validated_batch_ends"] == 12
    with pytest.raises(AuditError, match=r"the traced pass had lr = 0\.5"):
        audited(own, trace=trained(traced=True, lr=0.5))

    history = json.loads((trace["dir"] / "history.json").read_text())
    history[0][-1]["trace"]["batch_end_bytes"].pop()
    (trace["dir"] / "history.json").write_text(json.dumps(history))
    with pytest.raises(AuditError, match="11 batch ends for 12 batches"):
        audited(own, trace=trace)

    nudge(trace, 1e-15)
    with pytest.raises(AuditError, match="ended elsewhere than training"):
        audited(own, trace=trace)
