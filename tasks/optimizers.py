"""A stage that trains the MLP with one of torch's optimizers, and logs how it does on held-out data each epoch."""

import torch
from torch.nn.functional import cross_entropy

import sweeps
from models import mlp
from tasks.data import synthetic

FEATURES, CLASSES, DATA_SEED = 64, 10, 7


def train(
    *,
    optimizer: str = "sgd",  # or "adam"
    lr: float = 0.01,
    momentum: float = 0.9,  # Adam's first beta
    weight_decay: float = 0,
    seed: int = 0,  # the initial weights and the order of samples; the data is the same for all
    samples: int = 20_000,
    width: int = 128,
    batch_size: int = 128,
    epochs: int = 27,
) -> None:
    if optimizer not in ("sgd", "adam"):
        raise sweeps.SweepError(f"`optimizer` is {optimizer!r}. Choose from: sgd, adam.")
    stage = sweeps.current()
    splits = synthetic(samples, FEATURES, CLASSES, (60, 20, 20), DATA_SEED).splits
    data = {
        name: [torch.from_numpy(array).to(stage.device) for array in split] for name, split in splits.items()
    }
    inputs, labels = data.pop("training")
    initial = mlp.initial_parameters([FEATURES, width, width, CLASSES], seed).values()
    parameters = [tensor.float().to(stage.device).requires_grad_() for tensor in initial]
    method = (
        torch.optim.SGD(parameters, lr, momentum, weight_decay=weight_decay)
        if optimizer == "sgd"
        else torch.optim.Adam(parameters, lr, (momentum, 0.999), weight_decay=weight_decay)
    )
    torch.set_flush_denormal(True)  # weights that decay to nothing would make a step ten times as slow
    order = torch.Generator().manual_seed(seed)
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(labels), generator=order).split(batch_size):
            method.zero_grad()
            cross_entropy(mlp.forward(parameters, inputs[rows]), labels[rows]).backward()
            method.step()
        row = {}
        with torch.no_grad():
            for name, (x, y) in data.items():
                outputs = mlp.forward(parameters, x)
                row[f"{name}_loss"] = cross_entropy(outputs, y).item()
                row[f"{name}_accuracy"] = (outputs.argmax(1) == y).float().mean().item()
        stage.log(epoch=epoch, **row)
