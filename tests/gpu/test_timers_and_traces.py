"""`sweeps.measure` on CUDA, against the device's own clock and allocator.

This file's name sorts last: it leaves pytest's own process on the GPU, which later stages would count as company.
"""

import subprocess
import sys

import pytest
import torch

from sweeps import measure

pytestmark = pytest.mark.xdist_group("gpu")

CYCLES = 100_000_000  # some tens of milliseconds
DEVICES = [None, "cuda", "cuda:0"]


class Kernel:
    """Work that returns to the caller at once. CUDA's events say how long each call really took."""

    def __init__(self):
        self.events = []

    def __call__(self):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        torch.cuda._sleep(CYCLES)
        end.record()
        self.events.append((start, end))

    @property
    def done(self):
        return self.events[-1][1].query()

    def seconds(self, last):
        return [start.elapsed_time(end) / 1000 for start, end in self.events[-last:]]


@pytest.fixture
def kernel():
    (kernel := Kernel())()
    torch.cuda.synchronize()
    return kernel


@pytest.mark.parametrize("device", DEVICES)
def test_synchronize_waits_for_every_stream(kernel, device):
    with torch.cuda.stream(torch.cuda.Stream()):
        kernel()
    assert not kernel.done
    measure.synchronize(device)
    assert kernel.done


@pytest.mark.parametrize("device", DEVICES)
def test_a_timer_counts_its_blocks_kernels_and_no_earlier_ones(kernel, device):
    kernel()
    with measure.Timer(device) as timer:
        assert kernel.done
        kernel()
        assert not kernel.done
    assert kernel.done and timer.seconds >= kernel.seconds(1)[0] > 0.01


def test_throughput_and_latency_wait_for_the_device(kernel):
    rate = measure.throughput(kernel, device="cuda", warmup=1, steps=4)
    assert rate.steps == 4 and rate.seconds >= sum(kernel.seconds(4))
    delay = measure.latency(kernel, device="cuda", warmup=1, calls=4)
    assert delay.min_ms >= 1000 * min(kernel.seconds(4))


def test_timing_cpu_work_starts_no_cuda():
    code = (
        "import torch; from sweeps import measure; measure.latency(int); print(torch.cuda.is_initialized())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_trace_is_exact_and_finds_a_leak():
    older, kept = torch.ones(1024, device="cuda"), []
    with measure.AllocationTrace("cuda") as trace:
        torch.empty(4096, dtype=torch.uint8, device="cuda")
        torch.empty(10**6)  # another device's
        trace.batch_end()
        kept.append(older + 1)
        kept.append(torch.empty(1, dtype=torch.uint8, device="cuda"))  # the allocator's smallest block is 512
        trace.batch_end()
    result = trace.result
    assert (result.allocations, result.peak_bytes, result.batch_end_bytes) == (3, 4608, [0, 4608])
    assert result.device_reserved_peak_bytes >= result.device_peak_bytes >= older.nbytes + 4608


def test_a_trace_sees_the_backward_pass_in_its_own_thread():
    weight = torch.ones(1024, device="cuda", requires_grad=True)
    loss = (weight * 2).sum()
    with measure.AllocationTrace("cuda") as trace:
        loss.backward()
    assert trace.result.end_live_bytes == weight.grad.nbytes


def test_parity_compares_across_devices(tmp_path):
    tensors = {"weight": torch.arange(4.0)}
    on_gpu = {"weight": tensors["weight"].cuda()}
    torch.save(on_gpu, tmp_path / "model.pt")
    assert measure.parity(on_gpu, tensors) and measure.parity(tmp_path / "model.pt", on_gpu)
    assert measure.parity({"weight": on_gpu["weight"] + 1}, tensors).parameter_max_abs_error == 1
