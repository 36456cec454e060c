import threading

import pytest
import torch

from sweeps import SweepError, measure


def block(size):
    return torch.empty(size, dtype=torch.uint8)


def test_the_trace_is_exact():
    with measure.AllocationTrace() as trace:
        first, second, third = block(1000), block(1000), block(24)
        view = first[10:]
        del first, second, third, view
        trace.batch_end()
        kept = block(1500)
        trace.batch_end()
    result = trace.result
    assert (result.peak_bytes, result.allocated_bytes, result.allocations) == (2024, 3524, 4)
    assert result.peak_allocation_sizes == {1000: 2, 24: 1}
    assert (result.batch_end_bytes, result.end_live_bytes) == ([0, kept.nbytes], kept.nbytes)
    assert result.metrics()["leaking_batch_ends"] == 1
    assert result.device_peak_bytes is None


def test_freeing_an_older_tensor_does_not_hide_a_leak_of_the_same_size():
    with measure.AllocationTrace():
        older = block(4096)  # torch reports the free of a block that any earlier trace has seen
    with measure.AllocationTrace() as trace:
        leaked = block(4096)
        del older
        trace.batch_end()
    assert trace.result.batch_end_bytes == [leaked.nbytes]


def test_the_backward_pass_and_the_users_own_scopes_are_traced():
    weight = torch.ones(50, 70, requires_grad=True)
    with measure.AllocationTrace() as trace, torch.autograd.profiler.record_function("mine"):
        (torch.ones(3, 50) @ weight).sum().backward()
        trace.batch_end()
    assert trace.result.batch_end_bytes == [weight.grad.nbytes]


def test_an_empty_trace_is_all_zeros():
    with measure.AllocationTrace() as trace:
        pass
    assert (trace.result.peak_bytes, trace.result.peak_allocation_sizes) == (0, {})


def test_a_block_that_raises_has_no_result_and_leaves_the_profiler_free():
    with pytest.raises(KeyError), measure.AllocationTrace() as trace:
        raise KeyError
    with pytest.raises(SweepError, match="without an error"):
        _ = trace.result
    with trace:
        block(8)
    assert trace.result.peak_bytes == 8


def test_misuse_is_refused():
    with measure.AllocationTrace() as trace, pytest.raises(SweepError, match="inside another"):
        measure.AllocationTrace().__enter__()
    with pytest.raises(SweepError, match="outside"):
        trace.batch_end()


def test_a_batch_end_from_another_thread_is_an_error_not_a_silent_gap():
    with pytest.raises(SweepError, match="thread"), measure.AllocationTrace() as trace:
        thread = threading.Thread(target=trace.batch_end)
        thread.start()
        thread.join()


def test_the_peaks_of_mps_are_sampled_at_batch_ends(monkeypatch):
    monkeypatch.setattr(torch.mps, "current_allocated_memory", iter([5, 9, 2]).__next__)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", iter([16, 32, 32]).__next__)
    with measure.AllocationTrace("mps") as trace:
        block(100)  # on the CPU, so not this device's
        trace.batch_end()
        trace.batch_end()
    result = trace.result
    assert (result.device_peak_bytes, result.device_reserved_peak_bytes, result.peak_bytes) == (9, 32, 0)


def test_shared_storage_is_counted_once():
    whole = torch.zeros(100)
    assert measure.tensor_bytes([whole, whole[:10], torch.zeros(2, dtype=torch.float64)]) == 416


def test_resident_memory_follows_what_is_touched():
    before = measure.rss_bytes()
    touched = torch.ones(100_000_000, dtype=torch.uint8)
    assert measure.rss_bytes() - before == pytest.approx(touched.nbytes, rel=0.2)
    del touched
    assert measure.peak_rss_bytes() > measure.rss_bytes() + 50_000_000
