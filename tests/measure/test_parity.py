import math

import numpy as np
import pytest
import torch

from sweeps import SweepError, measure

NAN, INF = math.nan, math.inf


def state(**values):
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


def test_the_worst_tensor_is_named_and_the_tolerance_is_inclusive():
    ours, theirs = state(a=[1, 2.25], b=[[0, -0.5]], c=[]), state(a=[1, 2], b=[[0, 0]], c=[])
    result = measure.parity(ours, theirs, tolerance=0.5)
    assert result
    assert (result.parameter_max_abs_error, result.worst_tensor) == (0.5, "b")
    assert result.tensor_errors == {"a": 0.25, "b": 0.5, "c": 0}
    strict = measure.parity(ours, theirs, tolerance=0.3)
    assert not strict
    with pytest.raises(measure.AuditError, match=r"'b' is off by 0\.5 \(tolerance 0\.3\)"):
        strict.check()


@pytest.mark.parametrize(
    ("ours", "theirs", "reason"),
    [
        (state(a=[NAN, 1]), state(a=[NAN, 1]), "is not finite"),
        (state(a=[INF]), state(a=[INF]), "is not finite"),
        (state(a=[1]), state(a=[NAN]), "is not finite in the reference"),
        (state(a=[1, 1]), state(a=[1]), "has shape (2,)"),
        (state(a=[[1]]), state(a=[1]), "has shape (1, 1)"),
        (state(b=[1]), state(a=[1], b=[1]), "is missing"),
        (state(a=[1], b=[1]), state(b=[1]), "is not in the reference"),
    ],
)
def test_what_cannot_be_compared_never_passes(ours, theirs, reason):
    result = measure.parity(ours, theirs, tolerance=1e300)
    assert not result.ok
    assert (result.parameter_max_abs_error, result.worst_tensor) == (INF, "a")
    assert reason in result.problems[0]


@pytest.mark.parametrize(
    ("ours", "theirs", "error"),
    [
        (torch.tensor([0], dtype=torch.uint8), torch.tensor([1], dtype=torch.uint8), 1),
        (torch.tensor([2**60]), torch.tensor([2**60 + 1]), 1),
        (torch.tensor([True]), torch.tensor([False]), 1),
        (torch.tensor([1 + 2j]), torch.tensor([1 + 0j]), 2),
        (torch.tensor([1.0], dtype=torch.bfloat16), torch.tensor([1 + 2**-40], dtype=torch.float64), 2**-40),
    ],
)
def test_no_type_hides_a_difference(ours, theirs, error):
    assert measure.parity({"a": ours}, {"a": theirs}).parameter_max_abs_error == error


def test_metrics_are_compared_each_with_its_tolerance():
    def compare(metrics, **options):
        reference = {"loss": 1.0, "test": {"accuracy": 0.5}}
        return measure.parity(state(a=1), state(a=1), metrics=metrics, reference_metrics=reference, **options)

    close = {"loss": torch.tensor(1.0), "test": {"accuracy": 0.75}}
    assert compare(close).metric_errors == {"loss": 0, "test.accuracy": 0.25}
    assert not compare(close)
    assert compare(close, metric_tolerance=0.25)
    assert compare(close, metric_tolerance={"test.accuracy": 0.25})
    assert not compare(close, metric_tolerance={"loss": 0.25})
    assert not compare(close | {"loss": NAN}, metric_tolerance=9)
    assert not compare({"loss": 1.0}, metric_tolerance=9)
    with pytest.raises(SweepError, match="Did you mean 'loss'"):
        compare(close, metric_tolerance={"los": 1})
    with pytest.raises(SweepError, match="Only numbers"):
        compare(close | {"loss": "low"})


@pytest.mark.parametrize("tolerance", [NAN, INF, -1, "1e-3", True])
def test_a_tolerance_that_checks_nothing_is_refused(tolerance):
    with pytest.raises(SweepError, match="finite number"):
        measure.parity(state(a=1), state(a=2), tolerance=tolerance)


def test_modules_torch_files_and_numpy_files_are_read_alike(tmp_path):
    model = torch.nn.Linear(3, 2)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    np.savez(tmp_path / "model.npz", **{name: value.numpy() for name, value in model.state_dict().items()})
    assert measure.parity(model, tmp_path / "model.pt").tensor_errors == {"weight": 0, "bias": 0}
    assert measure.parity(str(tmp_path / "model.npz"), model).tensor_errors == {"weight": 0, "bias": 0}
    nested = {"epoch": 3, "model": model, "moments": [torch.ones(1)]}
    assert list(measure.load_tensors(nested)) == ["model.weight", "model.bias", "moments.0"]


def test_a_file_that_is_no_checkpoint_says_why(tmp_path):
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module.pt")
    torch.save({"epoch": 1}, tmp_path / "empty.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "empty.pt").read_bytes()[:100])
    reasons = {
        "module.pt": "Save a `state_dict",
        "empty.pt": "holds no tensors",
        "cut.pt": "cannot be read",
        "modul.pt": "Did you mean 'module.pt'",
    }
    for name, reason in reasons.items():
        with pytest.raises(SweepError, match=reason):
            measure.load_tensors(tmp_path / name)
