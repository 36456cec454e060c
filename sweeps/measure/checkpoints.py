"""Reads the tensors of a checkpoint, whatever form it has."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sweeps.errors import SweepError
from sweeps.wording import suggest

Checkpoint = str | os.PathLike[str] | Mapping[str, Any] | torch.nn.Module


def load_tensors(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    """Return the tensors and arrays of a file, module or mapping as dense CPU tensors by dotted name; raise if none."""
    found: dict[str, torch.Tensor] = {}
    name = "the checkpoint"
    if isinstance(checkpoint, str | os.PathLike):
        name, checkpoint = str(checkpoint), _read(Path(checkpoint))
    _collect(checkpoint, "", found)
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
