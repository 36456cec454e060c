"""`train` and `audit`, called directly."""

import json

import pytest
import torch

from sweeps import SweepError, measure
from sweeps.measure import AuditError
from tasks import checkpoint
from tasks.audit import audit
from tasks.fit import Fit
from tasks.train import train

SMALL = {"samples": 1000, "epochs": 3, "width": 16}


def logged(stage):
    return [json.loads(line) for line in (stage.dir / ".sweeps.metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_default_task_is_learnt_and_the_audit_agrees(new_stage, dtype):
    stage = new_stage()
    reported = train(dtype=dtype, depth=2, lr=0.1)
    assert [row["epoch"] for row in logged(stage)] == list(range(1, 11))
    assert reported["training_loss"] < reported["initial_loss"] / 2
    assert audit()["test_accuracy"] == reported["test_accuracy"] > 0.8


def test_the_two_seeds_are_separate(new_stage):
    def run(**seeds):
        new_stage()
        result = train(**SMALL, **seeds)
        return result["data_checksum"], result["initial_loss"], result["test_loss"]

    base, other_init, other_data = run(), run(init_seed=1), run(data_seed=1)
    assert run() == base
    assert other_init[0] == base[0] and other_init[1] != base[1]
    assert other_data[0] != base[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda bias: bias + 1e-3, "reported training_loss = .* but its checkpoint gives"),
        (lambda bias: bias * torch.nan, "layer1.bias is not finite"),
        (lambda bias: bias[:-1], "the settings ask for"),
        (lambda bias: bias.double(), "not float32"),
    ],
)
def test_a_changed_checkpoint_fails_the_audit(new_stage, change, reason):
    path = new_stage().dir / "model.pt"
    train(**SMALL)
    model = torch.load(path)
    torch.save(model | {"layer1.bias": change(model["layer1.bias"])}, path)
    with pytest.raises(AuditError, match=reason):
        audit()


def test_an_accuracy_overstated_by_one_sample_fails_the_audit(new_stage):
    stage = new_stage()
    stage.log(test_accuracy=train(**SMALL)["test_accuracy"] + 1 / 150)
    with pytest.raises(AuditError, match="reported test_accuracy"):
        audit()


def test_diverged_training_fails_the_audit(new_stage):
    new_stage()
    train(**SMALL, lr=1e6)
    with pytest.raises(AuditError, match="not finite"):
        audit()


def test_every_batch_end_is_checked_and_a_planted_leak_fails_the_audit(new_stage, monkeypatch):
    new_stage()
    assert "fit_seconds" not in train(**SMALL, traced=True)
    assert audit(traced_stage="trace")["validated_batch_ends"] == 3 * 6

    step, calls = Fit.step, []

    def leaking_once(self, *batch):
        step(self, *batch)
        calls.append(torch.empty(1) if len(calls) == 9 else None)

    monkeypatch.setattr(Fit, "step", leaking_once)
    new_stage()
    train(**SMALL, traced=True)
    with pytest.raises(AuditError, match="a leak: 4 bytes outlived batch 4 of epoch 2"):
        audit(traced_stage="trace")


def test_an_interrupted_run_ends_with_the_bits_of_an_unbroken_one(new_stage, monkeypatch):
    unbroken = new_stage()
    train(**SMALL, preallocate=True)
    broken, save = new_stage(), torch.save

    def dying_in_the_second_save(state, file):
        if (broken.checkpoint_dir / checkpoint.FILE).exists():
            file.write(b"half a checkpoint")
            raise KeyboardInterrupt
        save(state, file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(torch, "save", dying_in_the_second_save)
        train(**SMALL, preallocate=True)
    result = train(**SMALL, preallocate=True)
    assert (result["resumed_after_epoch"], result["replica"][0]["steps"]) == (1, 18)
    assert [row["epoch"] for row in logged(broken)] == [1, 2, 3]
    assert measure.parity(broken.dir / "model.pt", unbroken.dir / "model.pt")


def test_the_checkpoint_of_another_experiment_is_not_continued(new_stage):
    new_stage()
    train(**SMALL)
    assert train(**SMALL, lr=0.01)["resumed_after_epoch"] == 0


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"width": 0}, "`width` is 0"),
        ({"batch_size": 1.5}, "`batch_size` is 1.5"),
        ({"hidden": 512}, "list of widths"),
        ({"dtype": "float16"}, "float32, float64"),
        ({"lr": float("nan")}, "`lr` is nan"),
        ({"in_place": "no"}, "true or false"),
        ({"autograd": True, "in_place": True}, "only the hand-derived pass"),
        ({"split": [1, 2]}, "`split` is"),
        ({"samples": 3}, "leave none"),
    ],
)
def test_a_bad_parameter_is_named(new_stage, params, message):
    new_stage()
    with pytest.raises(SweepError, match=message):
        train(**params)


def test_float64_on_an_apple_gpu_is_refused_unless_the_cpu_may_stand_in(new_stage, capsys):
    (stage := new_stage()).device = "mps"
    with pytest.raises(SweepError, match="no float64"):
        train(**SMALL, dtype="float64")
    assert train(**SMALL, dtype="float64", cpu_fallback=True)["replica"][0]["device"] == "cpu"
    assert "trains on the CPU" in capsys.readouterr().out and stage.device == "cpu"
