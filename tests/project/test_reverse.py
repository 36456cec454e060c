"""The hand-derived reverse pass."""

import itertools
from dataclasses import fields

import pytest
import torch

from models import mlp
from models.reverse import ReversePass, Switches
from sweeps import measure

SWITCHES = [field.name for field in fields(Switches)]
LADDER = SWITCHES[:5]


def problem(sizes, dtype=torch.float32, samples=200):
    generator = torch.Generator().manual_seed(0)
    parameters = [tensor.to(dtype) + 0.01 for tensor in mlp.initial_parameters(sizes, 0).values()]
    inputs, targets = (
        torch.randn(samples, n, generator=generator, dtype=dtype) for n in (sizes[0], sizes[-1])
    )
    return parameters, inputs, targets


def trace_of(engine):
    rows = torch.arange(128)
    with measure.AllocationTrace() as trace:
        engine(rows, 128)
    return trace.result


def with_switches(sizes, names):
    return ReversePass(*problem(sizes), Switches(**dict.fromkeys(names, True)), 128)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sizes", [(9, 3), (9, 17, 3), (9, 17, 5, 17, 3)])
def test_every_combination_of_switches_gives_the_bits_of_autograd(sizes, dtype):
    tensors = problem(sizes, dtype)
    # A full batch, a short one, an empty share, and the first size again with other rows.
    batches = [
        (torch.arange(24), 24),
        (torch.arange(30, 37), 21),
        (torch.arange(0), 3),
        (torch.arange(50, 74), 24),
    ]
    expected = [mlp.Autograd(*tensors)(*batch) for batch in batches]
    for values in itertools.product([False, True], repeat=len(SWITCHES)):
        engine = ReversePass(*tensors, Switches(*values), 24)
        for batch, (loss, gradients) in zip(batches, expected, strict=True):
            our_loss, ours = engine(*batch)
            assert our_loss.equal(loss), engine.on
            assert all(a.equal(b) for a, b in zip(ours, gradients, strict=True)), engine.on


def test_the_loss_is_half_the_summed_squared_error_over_the_batch_size():
    assert mlp.squared_error(torch.tensor([[3.0, 0], [0, 1]]), torch.tensor([[1.0, 0], [1, 0]]), 2) == 1.5


def test_weights_are_he_normal():
    weight = mlp.initial_parameters([800, 300], seed=1)["layer0.weight"]
    assert weight.std().item() == pytest.approx((2 / 800) ** 0.5, rel=0.01)


@pytest.mark.parametrize("sizes", [(784, 64, 10), (784, 64, 64, 64, 10)])
def test_each_rung_allocates_less_and_peaks_no_higher(sizes):
    traces = [trace_of(with_switches(sizes, LADDER[:rung])) for rung in range(6)]
    for before, after in itertools.pairwise(traces):
        assert after.allocated_bytes < before.allocated_bytes
        assert after.peak_bytes <= before.peak_bytes
    assert traces[-1].peak_bytes < 1000


def test_the_preallocated_bytes_are_what_the_trace_sees():
    tensors = problem((784, 64, 10))
    with measure.AllocationTrace() as trace:
        engine = ReversePass(*tensors, Switches(**dict.fromkeys(LADDER, True)), 128)
    # The recorded calls hold no tensors of their own.
    assert engine.preallocated_bytes == trace.result.end_live_bytes > 600_000


@pytest.mark.parametrize("base", [LADDER[1:4], LADDER[:4]])
def test_shorter_lifetimes_lower_the_peak(base):
    lifetimes = [[], ["release"], ["release", "late_adjoints"]]
    kept, released, late = (
        trace_of(with_switches((784, 64, 10), base + more)).peak_bytes for more in lifetimes
    )
    assert kept > released > late


def test_the_peak_of_autograd_is_accounted_for_byte_by_byte():
    result = trace_of(mlp.Autograd(*problem((784, 64, 10))))
    batch = {128 * 784 * 4: 1, 128 * 10 * 4: 1}
    gradients = {784 * 64 * 4: 1, 64 * 4: 1, 64 * 10 * 4: 1, 10 * 4: 1}
    hidden_adjoint, loss_and_seed = {128 * 64 * 4: 1}, {4: 2}
    assert result.peak_allocation_sizes == batch | gradients | hidden_adjoint | loss_and_seed
    assert result.peak_bytes == 642_864
