"""Whether two checkpoints, and their metrics, agree."""

import math
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeps.errors import SweepError, suggest
from sweeps.values import flatten, plain
from sweeps.worker.stage import current

Checkpoint = str | os.PathLike[str] | Mapping[str, Any] | torch.nn.Module


class AuditError(SweepError):
    """A result failed a check. The message says which, and by how much."""


@dataclass(frozen=True)
class Parity:
    """Largest absolute errors. Whatever cannot be compared has an infinite error, and a problem."""

    parameter_max_abs_error: float
    worst_tensor: str
    tensor_errors: dict[str, float]
    metric_errors: dict[str, float]
    tolerance: float
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok  # or `assert parity(a, b)` could never fail

    def check(self) -> None:
        """Raise `AuditError` unless the two agree."""
        if self.problems:
            more = f"; and {len(self.problems) - 5} more" if len(self.problems) > 5 else ""
            raise AuditError(f"differs from the reference: {'; '.join(self.problems[:5])}{more}.")

    def metrics(self) -> dict[str, Any]:
        return {
            "parameter_max_abs_error": self.parameter_max_abs_error,
            "worst_tensor": self.worst_tensor,
            "tensors_compared": len(self.tensor_errors),
            "tolerance": self.tolerance,
            "max_abs_error": self.metric_errors,
        }


def parity(
    checkpoint: Checkpoint,
    reference: Checkpoint,
    *,
    tolerance: float = 0.0,
    metrics: Mapping[str, Any] | None = None,
    reference_metrics: Mapping[str, Any] | None = None,
    metric_tolerance: float | Mapping[str, float] | None = None,
) -> Parity:
    """Compare every tensor, and every metric given. `tolerance` also serves metrics without their own."""
    ours, theirs = _as_numbers(metrics or {}), _as_numbers(reference_metrics or {})
    names = [*(ours | theirs)]
    if not isinstance(metric_tolerance, Mapping):
        metric_tolerance = dict.fromkeys(() if metric_tolerance is None else names, metric_tolerance or 0)
    if unknown := [name for name in metric_tolerance if name not in names]:
        raise SweepError(
            f"`metric_tolerance` names '{unknown[0]}', which is not compared. {suggest(unknown[0], names)}"
        )
    for value in (tolerance, *metric_tolerance.values()):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise SweepError(f"a tolerance is {value!r}. It must be a finite number, 0 or more.")
    errors, problems = _compare("tensor", load_tensors(checkpoint), load_tensors(reference), tolerance, {})
    metric_errors, metric_problems = _compare("metric", ours, theirs, tolerance, metric_tolerance)
    worst = max(errors, key=errors.__getitem__)
    return Parity(errors[worst], worst, errors, metric_errors, tolerance, problems + metric_problems)


def audit(
    checkpoint: str = "model.pt",
    of: str = "train",
    tolerance: float = 0.0,
    metrics: Sequence[str] = (),
    metric_tolerance: float | Mapping[str, float] | None = None,
    key: str | None = None,
) -> dict[str, Any]:
    """A ready stage: compare the `checkpoint` file and `metrics` of stage `of` with the reference run's.

    With `key`, only that part of the file is compared, such as "model" beside an optimizer's state.
    """
    stage = current()
    names = [metrics] if isinstance(metrics, str) else metrics
    tensors, reported = [], []
    for reference in (False, True):
        owner = f"{'the reference run' if reference else 'this run'}'s stage '{of}'"
        folder = stage.dir_of(of, reference=reference)
        if Path(checkpoint).is_absolute() or ".." in Path(checkpoint).parts:
            # One path for both runs would compare a file with itself, and always pass.
            raise SweepError(f"`checkpoint` is '{checkpoint}'. Give its path inside the folder of '{of}'.")
        tensors.append(_part(load_tensors(folder / checkpoint), key))
        known = stage.metrics_of(of, reference=reference)
        if missing := [name for name in names if name not in known]:
            raise SweepError(f"{owner} has no metric '{missing[0]}'. {suggest(missing[0], known)}")
        reported.append({name: known[name] for name in names})
    result = parity(
        tensors[0],
        tensors[1],
        tolerance=tolerance,
        metrics=reported[0],
        reference_metrics=reported[1],
        metric_tolerance=metric_tolerance,
    )
    stage.log(**result.metrics())  # so that a failed audit keeps its figures
    result.check()
    return result.metrics()


def load_tensors(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    """Every tensor or array of a file, module or nested mapping, under names joined with dots."""
    found: dict[str, torch.Tensor] = {}
    if isinstance(checkpoint, str | os.PathLike):
        _collect(_read(Path(checkpoint)), "", found)
        name = str(checkpoint)
    else:
        _collect(checkpoint, "", found)
        name = "the checkpoint"
    if not found:
        raise SweepError(f"{name} holds no tensors, so there is nothing to compare. Save a `state_dict()`.")
    return found


def _read(path: Path) -> Any:
    if not path.is_file():
        beside = sorted(item.name for item in path.parent.glob("[!.]*"))
        raise SweepError(f"there is no checkpoint at {path}. {suggest(path.name, beside)}")
    try:
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        if path.suffix == ".npy":
            return np.load(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        advice = "Save a `state_dict()` with `torch.save`, or arrays as .npz: pickled objects are not loaded."
        raise SweepError(f"{path} is not a file of tensors. {advice}") from error
    except Exception as error:  # a damaged file raises whatever its parser meets first
        raise SweepError(f"{path} cannot be read as a checkpoint: {error!r}") from error


def _collect(value: Any, name: str, found: dict[str, torch.Tensor]) -> None:
    if isinstance(value, torch.nn.Module):
        value = value.state_dict()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        value = torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
    if isinstance(value, torch.Tensor):
        if name in found:
            raise SweepError(f"two tensors are both named '{name}' once nested keys are joined.")
        value = value.detach().cpu()
        found[name or "tensor"] = value.dequantize() if value.is_quantized else value.to_dense()
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _collect(item, f"{name}.{key}" if name else str(key), found)


def _part(tensors: dict[str, torch.Tensor], key: str | None) -> dict[str, torch.Tensor]:
    if key is None:
        return tensors
    if part := {name: tensor for name, tensor in tensors.items() if f"{name}.".startswith(f"{key}.")}:
        return part
    tops = dict.fromkeys(name.partition(".")[0] for name in tensors)
    raise SweepError(f"the checkpoint has no tensors under the key '{key}'. {suggest(key, tops)}")


def _as_numbers(metrics: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    numbers = {}
    for name, value in flatten(plain(metrics)).items():
        try:
            numbers[name] = torch.tensor(math.nan if value is None else value, dtype=torch.float64)
        except (TypeError, ValueError):
            raise SweepError(f"the metric '{name}' is {value!r}. Only numbers can be compared.") from None
    return numbers


def _compare(
    kind: str,
    ours: dict[str, torch.Tensor],
    theirs: dict[str, torch.Tensor],
    tolerance: float,
    own: Mapping[str, float],
) -> tuple[dict[str, float], list[str]]:
    """Each name's error, and the problems, worst first."""
    found = {name: _error(ours.get(name), theirs.get(name)) for name in {**ours, **theirs}}
    problems = [
        f"{kind} '{name}' {flaw or f'is off by {error:.3g} (tolerance {own.get(name, tolerance):g})'}"
        for name, (error, flaw) in sorted(found.items(), key=lambda item: -item[1][0])
        if error > own.get(name, tolerance)
    ]
    return {name: error for name, (error, _) in found.items()}, problems


def _error(ours: torch.Tensor | None, theirs: torch.Tensor | None) -> tuple[float, str | None]:
    if ours is None or theirs is None:
        return math.inf, "is missing" if ours is None else "is not in the reference"
    if ours.shape != theirs.shape:
        return math.inf, f"has shape {tuple(ours.shape)}, the reference's {tuple(theirs.shape)}"
    if not ours.numel():
        return 0.0, None
    wide = torch.complex128 if ours.is_complex() or theirs.is_complex() else torch.float64
    left, right = ours.to(wide), theirs.to(wide)
    for tensor, where in ((left, ""), (right, " in the reference")):
        if not tensor.isfinite().all():
            return math.inf, f"is not finite{where}"
    error = (left - right).abs().max().item()
    if error == 0 and ours.dtype == theirs.dtype and not ours.is_floating_point() and not ours.equal(theirs):
        return 1.0, None  # integers beyond 2**53 that float64 cannot tell apart
    return error, None
