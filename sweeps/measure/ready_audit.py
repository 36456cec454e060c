"""`sweeps.measure:audit`, a stage for specs that bring no audit of their own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from sweeps.errors import SweepError
from sweeps.measure.agreement import parity
from sweeps.measure.checkpoints import load_tensors
from sweeps.stage import current
from sweeps.wording import suggest


def audit(
    checkpoint: str = "model.pt",
    of: str = "train",
    tolerance: float = 0.0,
    metrics: Sequence[str] = (),
    metric_tolerance: float | Mapping[str, float] | None = None,
    key: str | None = None,
) -> dict[str, Any]:
    """Log and return how `of`'s `checkpoint` and `metrics` differ from the reference run's; raise past tolerance.

    With `key`, only that part of the file is compared, such as "model" beside an optimizer's state.
    """
    if Path(checkpoint).is_absolute() or ".." in Path(checkpoint).parts:
        # One path for both runs would compare a file with itself, and always pass.
        raise SweepError(f"`checkpoint` is '{checkpoint}'. Give its path inside the folder of '{of}'.")
    stage = current()
    names = [metrics] if isinstance(metrics, str) else metrics
    tensors, reported = [], []
    for reference in (False, True):
        owner = f"{'the reference run' if reference else 'this run'}'s stage '{of}'"
        tensors.append(_part(load_tensors(stage.dir_of(of, reference=reference) / checkpoint), key))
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


def _part(tensors: dict[str, torch.Tensor], key: str | None) -> dict[str, torch.Tensor]:
    if key is None:
        return tensors
    if part := {name: tensor for name, tensor in tensors.items() if f"{name}.".startswith(f"{key}.")}:
        return part
    tops = dict.fromkeys(name.partition(".")[0] for name in tensors)
    raise SweepError(f"the checkpoint has no tensors under the key '{key}'. {suggest(key, tops)}")
