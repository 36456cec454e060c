"""An exact trace of tensor allocations, and the process's resident memory."""

import os
import resource
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._C._profiler import RecordScope, _EventType

from sweeps.errors import SweepError

_BATCH_END = "sweeps.measure.batch_end"


@dataclass(frozen=True)
class Allocations:
    """Tensor storage allocated inside a trace. What existed before it is not counted."""

    peak_bytes: int
    allocated_bytes: int
    allocations: int
    peak_allocation_sizes: dict[int, int]  # size -> how many were alive at the peak
    batch_end_bytes: list[int]  # alive at each `batch_end()`
    end_live_bytes: int
    rss_bytes: int
    # The device allocator's own peaks, which include what existed before. None on the CPU.
    device_peak_bytes: int | None = None
    device_reserved_peak_bytes: int | None = None

    def metrics(self) -> dict[str, int]:
        """Return the integer figures that are set, and counts of the batch ends and of those with bytes alive."""
        return {
            **{key: value for key, value in vars(self).items() if isinstance(value, int)},
            "batch_ends": len(self.batch_end_bytes),
            "leaking_batch_ends": sum(alive > 0 for alive in self.batch_end_bytes),
        }


class _Event(NamedTuple):
    time: int
    address: int | None  # None marks the end of a batch
    size: int  # negative for a free


class AllocationTrace:
    """Records each allocation and free of tensor storage on `device` that the `with` block makes."""

    def __init__(self, device: str | torch.device = "cpu") -> None:
        self._device = torch.device(device)
        self._result: Allocations | None = None
        self._running = False
        self._batches = 0
        self._mps_peaks = (0, 0)

    def __enter__(self) -> "AllocationTrace":
        if torch._C._autograd._profiler_enabled():
            raise SweepError("an allocation trace cannot start inside another one, or inside a profiler.")
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                self._device = torch.device("cuda", torch.cuda.current_device())
                torch.cuda.reset_peak_memory_stats()
        self._result, self._batches, self._mps_peaks = None, 0, (0, 0)
        profile = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
        config, activities = profile.config(), profile.kineto_activities
        torch._C._autograd._prepare_profiler(config, activities)
        # Only our marks are recorded, not every operator: that would take several times as long.
        torch._C._autograd._enable_profiler(config, activities, {RecordScope.USER_SCOPE})  # type: ignore[call-arg]
        self._running = True
        # The profiler follows one thread, and off the CPU autograd would free the gradients on another.
        self._one_thread = torch.autograd.set_multithreading_enabled(False)
        return self

    def batch_end(self) -> None:
        """Note how many bytes are alive now. Call it where a batch should have left nothing behind."""
        if not self._running:
            raise SweepError("`batch_end()` was called outside the trace's `with` block.")
        with torch.autograd.profiler.record_function(_BATCH_END):
            self._batches += 1
        self._sample_mps()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._running = False
        self._one_thread.__exit__(None, None, None)
        resident = rss_bytes()  # before reading the events adds to it
        recording = torch._C._autograd._disable_profiler()
        if error is not None:
            return
        events = _events_on(self._device, recording.experimental_event_tree())
        result = _replay(events, resident, self._device_peaks())
        if len(result.batch_end_bytes) != self._batches:
            raise SweepError(
                "the trace missed a `batch_end()`. Call it from the thread that began the trace."
            )
        self._result = result

    @property
    def result(self) -> Allocations:
        if self._result is None:
            raise SweepError("a trace has its `result` once its `with` block has ended without an error.")
        return self._result

    def _sample_mps(self) -> None:
        """Sample the memory in use on MPS, which keeps no peaks."""
        if self._device.type == "mps":
            used, reserved = self._mps_peaks
            self._mps_peaks = (
                max(used, torch.mps.current_allocated_memory()),
                max(reserved, torch.mps.driver_allocated_memory()),
            )

    def _device_peaks(self) -> tuple[int | None, int | None]:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device), torch.cuda.max_memory_reserved(self._device)
        self._sample_mps()
        return self._mps_peaks if self._device.type == "mps" else (None, None)


def _events_on(device: torch.device, roots: list[Any]) -> list[_Event]:
    events, pending = [], roots[::-1]
    while pending:
        node = pending.pop()
        pending += node.children[::-1]
        if node.tag == _EventType.Allocation:
            block = node.extra_fields
            if block.device.type == device.type and (device.type != "cuda" or block.device == device):
                events.append(_Event(node.start_time_ns, block.ptr, block.alloc_size))
        elif node.name == _BATCH_END:
            events.append(_Event(node.start_time_ns, None, 0))
    return sorted(events, key=lambda event: event.time)


def _replay(events: list[_Event], resident: int, device_peaks: tuple[int | None, int | None]) -> Allocations:
    # Frees are matched by address: freeing a tensor from before the trace must not hide a leak.
    alive: dict[int, int] = {}
    live = peak = peak_at = 0
    batch_ends = []
    for index, (_, address, size) in enumerate(events):
        if address is None:
            batch_ends.append(live)
            continue
        live -= alive.pop(address, 0)
        if size > 0:
            alive[address] = size
            live += size
            if live > peak:
                peak, peak_at = live, index + 1
    last_sizes = {event.address: event.size for event in events[:peak_at]}
    at_peak = Counter(sorted((size for size in last_sizes.values() if size > 0), reverse=True))
    sizes = [event.size for event in events if event.size > 0]
    return Allocations(peak, sum(sizes), len(sizes), dict(at_peak), batch_ends, live, resident, *device_peaks)


def tensor_bytes(tensors: Iterable[torch.Tensor]) -> int:
    """Return the storage that these tensors hold, counting shared storage once."""
    storages = (tensor.untyped_storage() for tensor in tensors)
    return sum({(storage.device, storage.data_ptr()): storage.nbytes() for storage in storages}.values())


def rss_bytes() -> int:
    """Return this process's resident memory now."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))


def peak_rss_bytes() -> int:
    """Return the most that this process has had resident, its libraries included."""
    if sys.platform == "linux":
        # Unlike `ru_maxrss`, this is not inherited from the program that started this one.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
