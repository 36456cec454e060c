"""Multi-hop lookup: given a table of each node's successor, say where every node is after 1, 2, ... hops.

Each example has a table of its own, so nothing can be memorised, and a hop that depends on the result of
another needs another round of attention. That is why depth matters here.
"""

import json
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import sweeps
from models.transformer import Follower
from sweeps import measure
from sweeps.measure import AuditError
from tasks import checkpoint
from tasks.settings import require_whole

SHAPE = ("nodes", "hops", "width", "depth", "heads", "loops")
TRAINING, VALIDATION, HELD_OUT = range(3)  # six eighths of all tables, and an eighth each
EVALUATION_TABLES = 512
STEPS_PER_REPORT = 100


def tables(count: int, nodes: int, world_seed: int, part: int, step: int = 0) -> Tensor:
    """Random cycles through all nodes. A hash gives each possible table to one part, so none overlap."""
    keys = np.random.default_rng([world_seed, 3]).integers(2**64, size=(nodes, nodes), dtype=np.uint64)
    random = np.random.default_rng([world_seed, part, step])
    found = np.empty((0, nodes), dtype=np.int64)
    while len(found) < count:
        order = random.permuted(np.tile(np.arange(nodes), (2 * count, 1)), axis=1)
        successors = np.empty_like(order)
        np.put_along_axis(successors, order, np.roll(order, -1, axis=1), axis=1)
        eighth = np.bitwise_xor.reduce(keys[np.arange(nodes), successors], axis=1) % 8
        owner = np.where(eighth <= HELD_OUT, eighth, TRAINING)
        found = np.concatenate([found, successors[owner == part]])
    return torch.from_numpy(found[:count])


def answers(successors: Tensor, hops: int) -> Tensor:
    """(tables, nodes, hops): where each node is after each hop."""
    reached = [successors]
    while len(reached) < hops:
        reached.append(successors.gather(1, reached[-1]))
    return torch.stack(reached, 2)


def train(
    *,
    nodes: int = 16,
    hops: int = 8,
    width: int = 128,
    depth: int = 1,
    heads: int = 4,
    loops: int = 1,
    steps: int = 800,
    batch_size: int = 16,
    lr: float = 3e-3,
    world_seed: int = 0,  # the tables
    init_seed: int = 0,
) -> dict[str, Any]:
    settings = dict(locals())
    _check(settings)
    stage = sweeps.current()
    torch.manual_seed(init_seed)
    model = Follower(**{name: settings[name] for name in SHAPE}).to(stage.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr, betas=(0.9, 0.98), fused=True)
    history: list[dict[str, Any]] = []
    if saved := checkpoint.restore(stage.checkpoint_dir, settings):
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history = saved["history"]
    for start in range(history[-1]["step"] if history else 0, steps, STEPS_PER_REPORT):
        stop = min(start + STEPS_PER_REPORT, steps)
        with measure.Timer(stage.device) as timer:
            losses = [_step(model, optimizer, settings, step) for step in range(start, stop)]
        history.append(
            {"step": stop, "loss": torch.stack(losses).mean().item(), "lap_seconds": timer.seconds}
        )
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "history": history}
        checkpoint.save(stage.checkpoint_dir, settings, state)
        stage.log(**history[-1])
    torch.save({name: tensor.cpu() for name, tensor in model.state_dict().items()}, stage.dir / "model.pt")
    (stage.dir / "settings.json").write_text(json.dumps(settings, indent=2))
    loss, by_hop = _evaluate(model, settings, VALIDATION)
    stage.log(step=steps, validation_loss=loss, validation_accuracy=sum(by_hop) / hops)
    return {
        "fit_seconds": sum(row["lap_seconds"] for row in history),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "validation_loss": loss,
        "validation_accuracy": sum(by_hop) / hops,
    }


def audit() -> dict[str, Any]:
    """Check what training reported against its checkpoint, then score tables that training could not see."""
    stage = sweeps.current()
    folder, reported = stage.dir_of("train"), stage.metrics_of("train")
    settings = json.loads((folder / "settings.json").read_text())
    state = measure.load_tensors(folder / "model.pt")
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise AuditError(f"the checkpoint's {name} is not finite. If training diverged, lower `lr`.")
    model = Follower(**{name: settings[name] for name in SHAPE})
    model.load_state_dict(state)
    model.to(stage.device)
    loss, by_hop = _evaluate(model, settings, VALIDATION)
    for key, value in (("validation_loss", loss), ("validation_accuracy", sum(by_hop) / len(by_hop))):
        # The slack is for an audit on another kind of device than the training.
        if not abs(value - reported[key]) <= 2e-4:
            raise AuditError(
                f"training reported {key} = {reported[key]!r}, but its checkpoint gives {value!r}."
            )
    loss, by_hop = _evaluate(model, settings, HELD_OUT)
    return {
        "test_loss": loss,
        "test_accuracy": sum(by_hop) / len(by_hop),
        "hops_solved": next((hop for hop, accuracy in enumerate(by_hop) if accuracy < 0.95), len(by_hop)),
        "accuracy_at_hop": dict(enumerate(by_hop, 1)),
    }


def _check(settings: dict[str, Any]) -> None:
    least = {"nodes": 8, "world_seed": 0, "init_seed": 0}  # fewer nodes give too few tables to split
    for name, value in settings.items():
        if name != "lr":
            require_whole(name, value, least.get(name, 1))
    if not 0 < settings["lr"] < math.inf:
        raise sweeps.SweepError(f"`lr` is {settings['lr']!r}. It must be a number above 0.")
    if settings["hops"] >= settings["nodes"]:
        raise sweeps.SweepError(
            "`hops` must be less than `nodes`: that many hops only lead back to the start."
        )


def _step(model: Follower, optimizer: torch.optim.Optimizer, settings: dict[str, Any], step: int) -> Tensor:
    steps = settings["steps"]
    # Up over the first tenth of the steps, and down over the last three tenths.
    optimizer.param_groups[0]["lr"] = settings["lr"] * min(
        1, (step + 1) / (0.1 * steps), (1 - step / steps) / 0.3
    )
    batch = tables(settings["batch_size"], settings["nodes"], settings["world_seed"], TRAINING, step)
    batch = batch.to(model.head.weight.device)
    loss = torch.nn.functional.cross_entropy(model(batch).flatten(0, 2), answers(batch, model.hops).flatten())
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


def _evaluate(model: Follower, settings: dict[str, Any], part: int) -> tuple[float, list[float]]:
    """The loss, and the accuracy at each number of hops."""
    batch = tables(EVALUATION_TABLES, settings["nodes"], settings["world_seed"], part)
    with torch.no_grad():
        scores = torch.cat([model(rows.to(model.head.weight.device)).cpu() for rows in batch.split(64)])
    expected = answers(batch, model.hops)
    loss = torch.nn.functional.cross_entropy(scores.double().flatten(0, 2), expected.flatten())
    return loss.item(), (scores.argmax(3) == expected).double().mean((0, 1)).tolist()
