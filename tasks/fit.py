"""One replica's SGD: its tensors, an epoch's steps, and what an epoch costs."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models import mlp
from models.reverse import ReversePass
from sweeps import measure
from tasks.data import Dataset
from tasks.group import Group, share
from tasks.settings import Settings

EVALUATION_ROWS = 1024
Batch = tuple[Tensor, int]  # this replica's rows, and the size of the whole batch


class Fit:
    def __init__(self, settings: Settings, dataset: Dataset, group: Group) -> None:
        self.settings, self.group, self.device = settings, group, group.device
        dtype = getattr(torch, settings.dtype)
        one_hot = torch.eye(dataset.classes, dtype=dtype)
        self.splits = {
            name: (
                _as_tensor(inputs, dataset.scale, settings.dtype).to(self.device),
                one_hot[torch.from_numpy(labels)].to(self.device),
            )
            for name, (inputs, labels) in dataset.splits.items()
        }
        initial = mlp.initial_parameters(settings.layer_sizes(dataset), settings.init_seed)
        self.state = {name: tensor.to(dtype).to(self.device) for name, tensor in initial.items()}
        self.parameters = list(self.state.values())
        self.running_loss = torch.zeros((), dtype=dtype, device=self.device)
        self.engine = self._engine()
        group.prepare(self.parameters)

    def _engine(self) -> mlp.Autograd | ReversePass:
        inputs, targets = self.splits["training"]
        if self.settings.autograd:
            return mlp.Autograd(self.parameters, inputs, targets)
        most_rows = max(len(rows) for rows, _ in self.batches(epoch=1))
        return ReversePass(self.parameters, inputs, targets, self.settings, most_rows)

    def batches(self, epoch: int) -> list[Batch]:
        """The order depends on the seed and the epoch alone, so resuming needs no generator's state."""
        random = np.random.default_rng([self.settings.data_seed, 2, epoch])
        order = torch.from_numpy(random.permutation(len(self.splits["training"][0]))).to(self.device)
        ours = functools.cache(lambda size: share(size, self.group.weights, self.group.rank))
        return [(rows[ours(len(rows))], len(rows)) for rows in order.split(self.settings.batch_size)]

    def step(self, rows: Tensor, batch_size: int) -> None:
        # Without rows the gradients are zeros, and this replica still takes part in the sum.
        loss, gradients = self.engine(rows, batch_size)
        self.running_loss.add_(loss)
        for parameter, gradient in zip(self.parameters, self.group.sum(gradients), strict=True):
            parameter.sub_(gradient, alpha=self.settings.lr)

    def warm_up(self) -> None:
        """Pay for loading kernels and starting threads before any clock runs. No parameter changes."""
        self.engine(*self.batches(epoch=1)[0])

    def epoch(self, number: int) -> dict[str, Any]:
        """Train for an epoch. It is timed or traced, never both, since tracing is slow."""
        batches = self.batches(number)
        self.running_loss.zero_()
        self.group.gather(None)  # start together: rank 0 has been evaluating and saving
        row: dict[str, Any] = {"epoch": number}
        if self.settings.traced:
            with measure.AllocationTrace(self.device) as trace:
                self._steps(batches, trace.batch_end)
            row |= trace.result.metrics() | {"trace": asdict(trace.result)}
            row["bytes_exchanged"] = self.group.traffic()["bytes_exchanged"]
        else:
            with measure.Timer(self.device) as timer:
                self._steps(batches, lambda: None)
            row |= {"seconds": timer.seconds, **self.group.traffic()}
            row["compute_seconds"] = row["seconds"] - row["exchange_seconds"] - row["wait_seconds"]
        return row | {
            "steps": len(batches),
            "empty_steps": sum(len(rows) == 0 for rows, _ in batches),
            "samples": sum(len(rows) for rows, _ in batches),
            "batch_loss": sum(self.group.gather(self.running_loss.item())) / len(batches),
        }

    def _steps(self, batches: list[Batch], after_each: Callable[[], None]) -> None:
        for rows, batch_size in batches:
            self.step(rows, batch_size)
            after_each()

    def held_bytes(self) -> int:
        """Tensors that outlast a step, and so are in no trace: the data, the model and the buffers."""
        data = [tensor for split in self.splits.values() for tensor in split]
        return (
            measure.tensor_bytes([*data, *self.parameters, self.group.buffer])
            + self.engine.preallocated_bytes
        )

    def evaluate(self, split: str) -> dict[str, float]:
        inputs, targets = self.splits[split]
        loss, correct = 0.0, 0
        for x, y in zip(inputs.split(EVALUATION_ROWS), targets.split(EVALUATION_ROWS), strict=True):
            outputs = mlp.forward(self.parameters, x)
            loss += mlp.squared_error(outputs, y, len(inputs)).item()
            correct += int((outputs.argmax(1) == y.argmax(1)).sum())
        return {f"{split}_loss": loss, f"{split}_accuracy": correct / len(inputs)}


def _as_tensor(inputs: NDArray[Any], scale: int, dtype: str) -> Tensor:
    """In NumPy's memory, whose huge pages make a large dataset faster to fill and to pick rows from.

    It is aligned as torch's own would be, since a matrix product's last bits can depend on that.
    """
    size = inputs.size * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    values = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(inputs.shape)
    return torch.from_numpy(np.divide(inputs, scale, out=values, dtype=dtype))
