"""A ReLU MLP as a plain list of tensors, its loss, and its gradients by autograd."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor


def initial_parameters(sizes: Sequence[int], seed: int) -> dict[str, Tensor]:
    """He-normal weights, shaped (inputs, outputs), and zero biases, in float64.

    NumPy draws them because its streams, unlike torch's, don't depend on the processor or the dtype.
    """
    random = np.random.default_rng([seed, 0])
    parameters = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        weight = random.standard_normal((inputs, outputs)) * (2 / inputs) ** 0.5
        parameters[f"layer{layer}.weight"] = torch.tensor(weight)
        parameters[f"layer{layer}.bias"] = torch.zeros(outputs, dtype=torch.float64)
    return parameters


def forward(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    """`parameters` is each layer's weight, then its bias."""
    for index in range(0, len(parameters), 2):
        x = (x.relu() if index else x) @ parameters[index] + parameters[index + 1]
    return x


def squared_error(outputs: Tensor, targets: Tensor, batch_size: int) -> Tensor:
    """Half the summed squared error, over the batch size."""
    error = outputs - targets
    return (error * error).sum() * (0.5 / batch_size)


class Autograd:
    """The baseline that `models.reverse.ReversePass` must match bit for bit."""

    preallocated_bytes = 0

    def __init__(self, parameters: Sequence[Tensor], inputs: Tensor, targets: Tensor) -> None:
        # These share the parameters' storage, so they see each update.
        self.leaves = [parameter.detach().requires_grad_() for parameter in parameters]
        self.inputs, self.targets = inputs, targets

    def __call__(self, rows: Tensor, batch_size: int) -> tuple[Tensor, Sequence[Tensor]]:
        """What `rows`, out of a batch of `batch_size`, add to the loss and to each gradient."""
        x, y = self.inputs.index_select(0, rows), self.targets.index_select(0, rows)
        loss = squared_error(forward(self.leaves, x), y, batch_size)
        return loss.detach(), torch.autograd.grad(loss, self.leaves)
