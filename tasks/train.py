"""The `train` stage: an MLP by SGD, in one process or data-parallel, resumable after any epoch."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

import sweeps
from sweeps import measure
from tasks import checkpoint
from tasks.fit import Fit
from tasks.group import joined
from tasks.settings import Settings

TOTALS = ("samples", "steps", "empty_steps", "bytes_exchanged")
TIMES = ("seconds", "compute_seconds", "exchange_seconds", "wait_seconds")
Epochs = list[dict[str, Any]]


def train(
    *,
    data: str = "synthetic",  # or "mnist", or a folder of IDX files
    samples: int = 8192,  # these four shape the synthetic task only
    features: int = 64,
    classes: int = 4,
    split: Sequence[float] = (70, 15, 15),
    width: int = 64,
    depth: int = 1,  # hidden layers
    hidden: Sequence[int] | None = None,  # each hidden layer's width, instead of `width` and `depth`
    batch_size: int = 128,  # of all replicas together
    dtype: str = "float32",
    lr: float = 0.05,
    epochs: int = 10,
    data_seed: int = 7,  # the synthetic task, and the order of samples
    init_seed: int = 7,
    autograd: bool = False,  # else the hand-derived pass, with the switches of `models.reverse.Switches`
    skip_data_adjoints: bool = False,
    in_place: bool = False,
    reuse_buffers: bool = False,
    drop_unused: bool = False,
    preallocate: bool = False,
    release: bool = False,
    late_adjoints: bool = False,
    traced: bool = False,  # record allocations instead of times
    cpu_fallback: bool = False,  # train on the CPU, rather than fail, if the stage's GPU cannot be used
) -> dict[str, Any]:
    """Leaves model.pt, settings.json and history.json (each replica's epochs) in the stage's folder."""
    # Every parameter is named above, not taken by **kwargs, so that the launcher can spot a misspelt axis.
    settings = Settings(**{name: value for name, value in locals().items() if name != "cpu_fallback"})
    stage, started = sweeps.current(), time.perf_counter()
    dataset = settings.dataset()
    checksum = dataset.checksum()
    with joined(stage, _device(stage, dtype, cpu_fallback)) as group:
        if len(set(checksums := group.gather(checksum))) > 1:
            raise sweeps.SweepError(f"the replicas read different data from '{data}': {checksums}.")
        fit = Fit(settings, dataset, group)
        initial_loss = fit.evaluate("training")["training_loss"] if stage.rank == 0 else None
        identity = json.dumps([asdict(settings), checksum, group.weights])
        history = _resume(fit, identity)
        resumed = len(history[0])
        _run_epochs(fit, history, identity)
        replicas = group.gather(_replica_report(fit, history[stage.rank]))
    if stage.rank:
        return {}
    torch.save({name: tensor.cpu() for name, tensor in fit.state.items()}, stage.dir / "model.pt")
    settings.save(stage.dir)
    (stage.dir / "history.json").write_text(json.dumps(history))
    last = history[0][-1]
    return {
        "initial_loss": initial_loss,
        **{key: last[key] for split in fit.splits for key in (f"{split}_loss", f"{split}_accuracy")},
        **(_memory_report(history[0]) if traced else {"fit_seconds": max(r["seconds"] for r in replicas)}),
        "command_seconds": time.perf_counter() - started,  # of this attempt, with loading and evaluation
        "parameters": sum(parameter.numel() for parameter in fit.parameters),
        "layer_sizes": "-".join(map(str, settings.layer_sizes(dataset))),
        "preallocated_bytes": fit.engine.preallocated_bytes,
        "data_checksum": checksum,
        "resumed_after_epoch": resumed,
        "backend": group.backend,
        "replica": dict(enumerate(replicas)),
    }


def _device(stage: sweeps.Stage, dtype: str, cpu_fallback: bool) -> torch.device:
    if stage.device.startswith("cuda") and not torch.cuda.is_available():
        obstacle = f"this stage has a GPU, but torch {torch.__version__} cannot use it"
        remedy = "Install a build for this machine's CUDA driver, or launch with `--gpus 0`"
    elif (stage.device, dtype) == ("mps", "float64"):
        obstacle, remedy = "Apple's GPUs have no float64", "Use `dtype: float32`, or `gpus: 0`"
    else:
        return torch.device(stage.device)
    if not cpu_fallback:
        raise sweeps.SweepError(f"{obstacle}. {remedy}.")
    print(f"This trains on the CPU: {obstacle}.")
    stage.device = "cpu"  # or the result would be recorded, and compared, as the GPU's
    return torch.device("cpu")


def _resume(fit: Fit, identity: str) -> list[Epochs]:
    """Each replica's finished epochs. Only rank 0's checkpoint folder is kept, so it reads for all."""
    stage = sweeps.current()
    saved = fit.group.gather(checkpoint.restore(stage.checkpoint_dir, identity) if stage.rank == 0 else None)[
        0
    ]
    if saved is None:
        return [[] for _ in range(stage.world_size)]
    for name, tensor in fit.state.items():
        tensor.copy_(saved["model"][name])
    history: list[Epochs] = json.loads(saved["history"])
    print(f"Continuing after epoch {len(history[0])}.")
    return history


def _run_epochs(fit: Fit, history: list[Epochs], identity: str) -> None:
    stage, last = sweeps.current(), fit.settings.epochs
    fit.warm_up()
    for number in range(len(history[0]) + 1, last + 1):
        row = fit.epoch(number)
        if stage.rank == 0:
            for split in fit.splits if number == last else ["test"]:
                row |= fit.evaluate(split)
            print(f"epoch {number}: test loss {row['test_loss']:.6f}, accuracy {row['test_accuracy']:.4f}")
        for epochs, their_row in zip(history, fit.group.gather(row), strict=True):
            epochs.append(their_row)
        if stage.rank == 0:
            checkpoint.save(
                stage.checkpoint_dir, identity, {"model": fit.state, "history": json.dumps(history)}
            )
        _log(row)


def _log(row: dict[str, Any]) -> None:
    # The last logged values become the run's columns too, where a bare `seconds` would pass for the total.
    named = {
        key if key.endswith(("epoch", "_loss", "_accuracy")) else f"epoch_{key}": row[key] for key in row
    }
    named.pop("epoch_trace", None)
    sweeps.current().log(**named)


def _replica_report(fit: Fit, epochs: Epochs) -> dict[str, Any]:
    summed = TOTALS if fit.settings.traced else TOTALS + TIMES
    report = {
        "weight": fit.group.weights[fit.group.rank],
        "device": str(fit.device),
        "threads": torch.get_num_threads(),
        **{key: sum(row[key] for row in epochs) for key in summed},
        "peak_rss_bytes": measure.peak_rss_bytes(),
    }
    if fit.settings.traced:
        report["tensor_peak_bytes"] = fit.held_bytes() + max(row["peak_bytes"] for row in epochs)
    elif fit.device.type == "cuda":
        report["device_peak_bytes"] = torch.cuda.max_memory_allocated(fit.device)
    return report


def _memory_report(epochs: Epochs) -> dict[str, float]:
    total = {key: sum(row[key] for row in epochs) for key in ("allocated_bytes", "allocations", "steps")}
    return {
        "peak_bytes": max(row["peak_bytes"] for row in epochs),
        "allocated_bytes_per_epoch": total["allocated_bytes"] / len(epochs),
        "allocations_per_epoch": total["allocations"] / len(epochs),
        "allocations_per_batch": total["allocations"] / total["steps"],
    }
