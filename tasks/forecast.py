"""Stages that measure a transformer forecaster: training speed, memory, latency, and its data loader."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

import sweeps
from models.transformer import Forecaster
from sweeps import measure
from tasks import series as time_series
from tasks.settings import require_whole

READY_BATCHES = 8


def loader(
    *,
    data: str = "synthetic",
    series: int = 16,
    length: int = 1162,
    context: int = 128,
    horizon: int = 16,
    seed: int = 0,
    seconds: float = 2.0,
    loader_batch_size: int = 64,
    workers: Sequence[int] = (0, 4, 8),
) -> dict[str, Any]:
    """Examples a second out of a `DataLoader` that feeds nothing, for each number of workers."""
    windows = time_series.Windows(time_series.load(data, series, length, seed), context, horizon)
    # More workers than cores is one of the things being measured.
    warnings.filterwarnings("ignore", "This DataLoader will create")
    result: dict[str, Any] = {"n_origins": len(windows)}
    for count in workers:
        batches = _endless(windows, loader_batch_size, seed, count)
        # The warm-up covers the workers' start, and drains the batches that they fetched ahead meanwhile.
        rate = measure.throughput(
            batches.__next__, examples=loader_batch_size, device="cpu", warmup=4 + 4 * count, seconds=seconds
        )
        del batches  # ends the workers before the next ones start
        result[f"workers_{count}"] = {"ex_per_s": rate.ex_per_s}
    return result


def train(
    *,
    data: str = "synthetic",
    series: int = 16,
    length: int = 1162,
    context: int = 128,
    horizon: int = 16,
    patch: int = 16,
    width: int = 240,
    depth: int = 5,
    heads: int = 4,
    batch_size: int = 32,
    lr: float = 1e-4,
    seed: int = 0,
    seconds: float = 2.0,  # the least time for each measurement
    steps: int = 4,  # the least number of timed steps
) -> dict[str, Any]:
    for name, value in {"patch": patch, "width": width, "depth": depth, "heads": heads}.items():
        require_whole(name, value)
    stage = sweeps.current()
    windows = time_series.Windows(time_series.load(data, series, length, seed), context, horizon)
    # Batches wait on the device, so that this measures the model and `loader` measures the loading.
    first = itertools.islice(_endless(windows, batch_size, seed, workers=0), READY_BATCHES)
    batches = itertools.cycle([[part.to(stage.device) for part in batch] for batch in first])
    torch.manual_seed(seed)
    model = Forecaster(context, horizon, patch, width, depth, heads).to(stage.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr, fused=True)
    losses: list[Tensor] = []

    def step() -> None:
        past, future = next(batches)
        loss = torch.nn.functional.mse_loss(model(past), future)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    rate = measure.throughput(
        step, examples=batch_size, device=stage.device, warmup=2, steps=steps, seconds=seconds
    )
    state = [tensor for slots in optimizer.state.values() for tensor in slots.values()]
    held = measure.tensor_bytes([*model.parameters(), *state])
    with measure.AllocationTrace(stage.device) as trace:
        step()
    values = torch.stack(losses).tolist()
    for number, loss in enumerate(values, 1):
        stage.log(step=number, loss=loss)
    if not all(map(math.isfinite, values)):
        stage.log(loss_finite=False)
        raise measure.AuditError(
            "the loss is not finite, so these are not the speeds of training. Lower `lr`."
        )
    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "timed_steps": rate.steps,
        "steps_per_s": rate.steps_per_s,
        "ex_per_s": rate.ex_per_s,
        "peak_mem_mb": (trace.result.device_peak_bytes or held + trace.result.peak_bytes) / 1e6,
        "loss_finite": all(map(math.isfinite, values)),
        **_inference(model, next(batches)[0], seconds / 2),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
    }


def _inference(model: Forecaster, past: Tensor, seconds: float) -> dict[str, float]:
    model.eval()
    with torch.inference_mode():
        single = measure.latency(lambda: model(past[:1]), device=past.device, calls=20, seconds=seconds)
        batched = measure.latency(lambda: model(past), device=past.device, warmup=1, calls=3, seconds=seconds)
    return {
        "latency_ms_batch1": single.median_ms,
        "latency_ms_batch1_p95": single.p95_ms,
        "latency_ms_per_origin_batched": batched.median_ms / len(past),
    }


def _endless(
    windows: time_series.Windows, batch_size: int, seed: int, workers: int
) -> Iterator[list[Tensor]]:
    require_whole("batch_size", batch_size)
    if len(windows) < batch_size:
        raise sweeps.SweepError(f"the data has {len(windows)} windows, too few for a batch of {batch_size}.")
    batches = DataLoader(
        windows,
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        generator=torch.Generator().manual_seed(seed),
    )
    while True:
        yield from batches
