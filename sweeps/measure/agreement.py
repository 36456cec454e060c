"""Whether two checkpoints, and their metrics, agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from sweeps.errors import SweepError
from sweeps.measure.checkpoints import Checkpoint, load_tensors
from sweeps.values import flatten, plain
from sweeps.wording import suggest


class AuditError(SweepError):
    """A result failed a check. The message says which, and by how much."""


@dataclass(frozen=True)
class Parity:
    """The largest absolute errors against a reference.

    Whatever cannot be compared has an infinite error, and a problem.
    """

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
    """Return the absolute errors of all tensors and given metrics; a mismatch raises only in the result's `check()`.

    `tolerance` also serves metrics without their own.
    """
    ours, theirs = _as_numbers(metrics or {}), _as_numbers(reference_metrics or {})
    names = [*(ours | theirs)]
    if not isinstance(metric_tolerance, Mapping):
        metric_tolerance = dict.fromkeys(() if metric_tolerance is None else names, metric_tolerance or 0)
    if unknown := [name for name in metric_tolerance if name not in names]:
        hint = suggest(unknown[0], names)
        raise SweepError(f"`metric_tolerance` names '{unknown[0]}', which is not compared. {hint}")
    for value in (tolerance, *metric_tolerance.values()):
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise SweepError(f"a tolerance is {value!r}. It must be a finite number, 0 or more.")
    errors, problems = _compare("tensor", load_tensors(checkpoint), load_tensors(reference), tolerance, {})
    metric_errors, metric_problems = _compare("metric", ours, theirs, tolerance, metric_tolerance)
    worst = max(errors, key=errors.__getitem__)
    return Parity(errors[worst], worst, errors, metric_errors, tolerance, problems + metric_problems)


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
    """Return each name's error, and the problems, worst first."""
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
