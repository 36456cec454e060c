"""Timers that wait for the device and leave out the warm-up."""

import math
import statistics
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from time import perf_counter

import torch

from sweeps.errors import SweepError

Device = str | torch.device | None


def synchronize(device: Device = None) -> None:
    """Wait for the work queued on `device`. With None: on the accelerator that this process is using."""
    if device is None:
        # Asking must not create a CUDA context in a process that has none.
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        elif torch.backends.mps.is_available():
            torch.mps.synchronize()
    elif (device := torch.device(device)).type == "mps":
        torch.mps.synchronize()
    elif device.type != "cpu":
        getattr(torch, device.type).synchronize(device)  # `torch.accelerator` came only with 2.6


class Timer:
    """Times each `with` block as a lap, awaiting the device. The first `warmup` laps and any that raise are dropped."""

    def __init__(self, device: Device = None, *, warmup: int = 0) -> None:
        _require_at_least("warmup", warmup, 0)
        self.laps: list[float] = []
        self._device = device
        self._warmup_left = warmup
        self._started: float | None = None

    def __enter__(self) -> "Timer":
        if self._started is not None:
            raise SweepError("this Timer is already running. Use a second one for a nested block.")
        if torch._C._autograd._profiler_enabled():
            message = "timing under an allocation trace or a profiler, which slows it. Time a separate pass."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        synchronize(self._device)  # work queued before the block is not the block's
        self._started = perf_counter()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        started, self._started = self._started, None
        if error is not None or started is None:
            return  # a block that raised did not do the work
        synchronize(self._device)
        if self._warmup_left:
            self._warmup_left -= 1
        else:
            self.laps.append(perf_counter() - started)

    @property
    def seconds(self) -> float:
        """Return the sum of the counted laps."""
        if not self.laps:
            raise SweepError("this Timer has counted no lap. Finish more `with` blocks than its `warmup`.")
        return math.fsum(self.laps)


@dataclass(frozen=True)
class Throughput:
    steps: int
    seconds: float
    steps_per_s: float
    ex_per_s: float

    def metrics(self) -> dict[str, float]:
        return asdict(self)


@dataclass(frozen=True)
class Latency:
    calls: int
    min_ms: float
    median_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float

    def metrics(self) -> dict[str, float]:
        return asdict(self)


def throughput(
    step: Callable[[], object],
    *,
    examples: int = 1,
    device: Device = None,
    warmup: int = 3,
    steps: int = 10,
    seconds: float = 0,
) -> Throughput:
    """Measure the sustained rate of `step`, which handles `examples` a call, over at least `steps` and `seconds`.

    The device is awaited only at the ends, so that steps overlap as they do in training.
    """
    _require_at_least("examples", examples, 1)
    _require_at_least("warmup", warmup, 0)
    _require_at_least("steps", steps, 1)
    for _ in range(warmup):
        step()
    done = 0
    with Timer(device) as timer:
        until = perf_counter() + seconds
        while done < steps or perf_counter() < until:
            step()
            done += 1
    return Throughput(done, timer.seconds, done / timer.seconds, done * examples / timer.seconds)


def latency(
    call: Callable[[], object],
    *,
    device: Device = None,
    warmup: int = 3,
    calls: int = 100,
    seconds: float = 0,
) -> Latency:
    """Measure how long one `call` takes until its result is ready, over at least `calls` and `seconds`."""
    _require_at_least("calls", calls, 1)
    timer, spent = Timer(device, warmup=warmup), 0.0
    while len(timer.laps) < calls or spent < seconds:
        with timer:
            call()
        spent += timer.laps[-1] if timer.laps else 0
    times = sorted(1000 * lap for lap in timer.laps)
    # Nearest rank: a tail is a time that was seen, never an interpolation below it.
    p95, p99 = (times[math.ceil(len(times) * percent / 100) - 1] for percent in (95, 99))
    return Latency(len(times), times[0], statistics.median(times), p95, p99, times[-1])


def _require_at_least(name: str, value: int, least: int) -> None:
    if not value >= least:
        raise SweepError(f"`{name}` is {value!r}. It must be at least {least}.")
