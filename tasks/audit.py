"""The `audit` stage: believe nothing that `train` reported until it has been worked out again."""

import json
import math
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sweeps
from sweeps import measure
from sweeps.measure import AuditError
from tasks.data import Dataset, Split
from tasks.settings import Settings

# How far training's arithmetic may be from the float64 used here, relative to the size of a result.
ROUNDING = {"float32": 1e-5, "float64": 1e-12}
# How far parameters may be from the reference's. Replicas add in another order, and in float32 that now and
# then flips a ReLU, after which the two runs drift apart.
TOLERANCE = {"float32": 5e-3, "float64": 1e-12}
ROWS = 256


def audit(tolerance: float | None = None, traced_stage: str | None = None) -> dict[str, Any]:
    """Check the checkpoint against training's report, the reference run, and any traced pass."""
    stage = sweeps.current()
    folder, reported = stage.dir_of("train"), stage.metrics_of("train")
    settings = Settings.read(folder)
    dataset = settings.dataset()
    if reported.get("data_checksum") not in (None, dataset.checksum()):
        raise AuditError(f"'{settings.data}' is not the data that training read: its checksum differs.")
    model = measure.load_tensors(folder / "model.pt")
    layers = _checked_layers(model, settings, dataset)
    for name, value in reported.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise AuditError(f"training reported {name} = {value}.")
    result: dict[str, Any] = {}
    for name, split in dataset.splits.items():
        result |= _recompute(name, split, dataset.scale, layers, reported, ROUNDING[settings.dtype])
    result |= _against_reference(
        model, dataset, TOLERANCE[settings.dtype] if tolerance is None else tolerance
    )
    if traced_stage is not None:
        steps = settings.epochs * math.ceil(len(dataset.splits["training"].labels) / settings.batch_size)
        result["validated_batch_ends"] = _check_trace(stage.dir_of(traced_stage), settings, model, steps)
    return result


def _checked_layers(model: dict[str, Tensor], settings: Settings, dataset: Dataset) -> list[list[Tensor]]:
    expected: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, outputs) in enumerate(pairwise(settings.layer_sizes(dataset))):
        expected |= {f"layer{layer}.weight": (inputs, outputs), f"layer{layer}.bias": (outputs,)}
    if (found := {name: tuple(tensor.shape) for name, tensor in model.items()}) != expected:
        raise AuditError(f"the checkpoint holds {found}, but the settings ask for {expected}.")
    for name, tensor in model.items():
        if tensor.dtype != getattr(torch, settings.dtype):
            raise AuditError(f"the checkpoint's {name} is {tensor.dtype}, not {settings.dtype}.")
        if not tensor.isfinite().all():
            raise AuditError(f"the checkpoint's {name} is not finite. If training diverged, lower `lr`.")
    tensors = [model[name].double() for name in expected]
    return [tensors[index : index + 2] for index in range(0, len(tensors), 2)]


def _recompute(
    name: str, split: Split, scale: int, layers: list[list[Tensor]], reported: dict[str, Any], rounding: float
) -> dict[str, float]:
    """Loss and accuracy in float64. This shares no code with the model, so it shares no mistake."""
    outputs = torch.cat(
        [_outputs(x.double() / scale, layers) for x in torch.from_numpy(split.inputs).split(ROWS)]
    )
    labels = torch.from_numpy(split.labels)
    targets = torch.nn.functional.one_hot(labels, outputs.shape[1])
    loss = (outputs - targets).square().sum(1).mean().item() / 2
    accuracy = int((outputs.argmax(1) == labels).sum()) / len(labels)
    # Rounding can change a prediction only where the two best outputs all but tie.
    best = outputs.topk(min(2, outputs.shape[1])).values
    ties = int((best[:, 0] - best[:, -1] <= rounding * best.abs().amax(1).clamp_min(1)).sum())
    found = {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
    slacks = (rounding * max(loss, 0.01), (ties + 1e-6) / len(labels))
    for (key, value), slack in zip(found.items(), slacks, strict=True):
        if key not in reported:
            raise AuditError(f"training did not report {key}.")
        if not (math.isfinite(value) and abs(value - reported[key]) <= slack):
            raise AuditError(
                f"training reported {key} = {reported[key]!r}, but its checkpoint gives {value!r}."
            )
    return found


def _outputs(x: Tensor, layers: list[list[Tensor]]) -> Tensor:
    for weight, bias in layers[:-1]:
        x = torch.addmm(bias, x, weight).clamp_min(0)
    weight, bias = layers[-1]
    return torch.addmm(bias, x, weight)


def _against_reference(model: dict[str, Tensor], dataset: Dataset, tolerance: float) -> dict[str, Any]:
    stage = sweeps.current()
    try:
        folder = stage.dir_of("train", reference=True)
    except sweeps.SweepError:
        print("The spec names no `reference`, so parameters are compared with nothing.")
        return {}
    ours, theirs = stage.metrics_of("train"), stage.metrics_of("train", reference=True)
    quality = [key for key in ours if key.endswith(("_loss", "_accuracy")) and key != "batch_loss"]
    # Accuracy moves in whole samples, so any tolerance at all must allow for one.
    one_sample = {f"{name}_accuracy": 1 / len(split.labels) for name, split in dataset.splits.items()}
    result = measure.parity(
        model,
        folder / "model.pt",
        tolerance=tolerance,
        metrics={key: ours[key] for key in quality},
        reference_metrics={key: theirs[key] for key in quality if key in theirs},
        metric_tolerance={key: tolerance + step for key, step in one_sample.items() if tolerance},
    )
    stage.log(**result.metrics())  # so that a failed audit keeps its figures
    result.check()
    return result.metrics()


def _check_trace(folder: Path, settings: Settings, model: dict[str, Tensor], steps: int) -> int:
    """The traced pass must be the same training as the timed one, and no batch may leave anything behind."""
    if not (traced := Settings.read(folder)).traced:
        raise AuditError("`traced_stage` names a stage without a trace. Give it `params: {traced: true}`.")
    for name, value in vars(traced).items():
        if name != "traced" and value != getattr(settings, name):
            raise AuditError(
                f"the traced pass had {name} = {value!r}, and training {getattr(settings, name)!r}. "
                f"Add `{name}` to that stage's `per`."
            )
    if not (same := measure.parity(folder / "model.pt", model)):
        raise AuditError(f"the traced pass ended elsewhere than training: {same.problems[0]}.")
    checked = 0
    for rank, epochs in enumerate(json.loads((folder / "history.json").read_text())):
        ends = [
            (epoch, batch, alive)
            for epoch, row in enumerate(epochs, 1)
            for batch, alive in enumerate(row["trace"]["batch_end_bytes"], 1)
        ]
        if len(ends) != steps:
            raise AuditError(f"rank {rank}'s trace has {len(ends):,} batch ends for {steps:,} batches.")
        for epoch, batch, alive in ends:
            if alive:
                raise AuditError(
                    f"a leak: {alive:,} bytes outlived batch {batch} of epoch {epoch}, rank {rank}."
                )
        checked += len(ends)
    return checked
