"""Turns a stage's request into a shape for this cluster, and explains a shape that no node can hold."""

import math
from collections.abc import Collection, Mapping

from sweeps.schedule.ledger import ANY_BUT, LEAST_SHARE, UNIT, Ledger, Node, Shape
from sweeps.spec.model import Need, Setup
from sweeps.wording import counted


def shape_for(setup: Setup, cluster_gpus: int) -> Shape:
    """Return a setup's shape. `gpus: auto` is a GPU where the cluster has any, shared if replicas outnumber them."""
    if setup.gpu_memory:
        needs = tuple(_by_memory(need, setup.gpu_memory, cluster_gpus) for need in setup.needs)
        setup = setup._replace(needs=needs)
    automatic = sum(need.gpus is None for need in setup.needs)
    if not automatic:
        return Shape(setup.needs, setup.exclusive)
    spare = max(cluster_gpus - math.ceil(sum(need.gpus or 0 for need in setup.needs)), 1)
    share = UNIT // math.ceil(automatic / spare) / UNIT if cluster_gpus else 0
    return Shape(tuple(n._replace(gpus=share) if n.gpus is None else n for n in setup.needs), setup.exclusive)


def _by_memory(need: Need, size: int | str, cluster_gpus: int) -> Need:
    """Apply `gpu_memory` to a need: one GPU then means a part of one; for `auto`, until it has learnt, the largest."""
    if need.gpus == 0 or (need.gpus is None and not cluster_gpus):
        return need
    if isinstance(size, str):
        return need._replace(gpus=None) if (need.gpus or 1) <= 1 and cluster_gpus else need
    return need._replace(gpus=LEAST_SHARE if need.gpus in (None, 1) else need.gpus, gpu_memory=size)


def _gibibytes(size: float) -> str:
    return f"{math.floor(size / 2**30 * 100) / 100:g} GiB"


def _amount_text(name: str, amount: float) -> str:
    if name == "memory":
        return f"{math.floor(amount / 1e8) / 10:g} GB of memory"
    return counted(amount, name) if name in ("CPU", "GPU") else f"{amount:g} {name}"


def need_text(need: Need) -> str:
    parts = [_amount_text(name, amount) for name, amount in need.amounts.items() if amount > LEAST_SHARE]
    parts += [f"{_gibibytes(need.gpu_memory)} of GPU memory"] if need.gpu_memory else []
    parts += [f"the label {name}={value}" for name, value in need.labels]
    return ", ".join([*parts, *([f"the node {need.node}"] if need.node and ANY_BUT not in need.node else [])])


def shape_text(shape: Shape) -> str:
    if len(shape.needs) == 1:
        return need_text(shape.needs[0])
    kinds = "; ".join(dict.fromkeys(map(need_text, shape.needs)))
    return f"{len(shape.needs)} replicas ({kinds}{' each' if len(set(shape.needs)) == 1 else ''})"


def misfits(shapes: Mapping[Shape, str], nodes: Collection[Node]) -> dict[Shape, str]:
    """Return the shapes, each with its job's name, that these nodes could not hold even when idle."""
    idle = Ledger(node.emptied() for node in nodes)
    return {shape: name for shape, name in shapes.items() if not idle.home(shape)}


def explain_misfits(shapes: Mapping[Shape, str], nodes: Collection[Node]) -> str:
    return "\n".join(f"{name} {explain_misfit(shape, nodes)}" for shape, name in list(shapes.items())[:5])


def waiting_text(shapes: Collection[Shape], seconds: float) -> str:
    return f"waiting up to {seconds:g} s for nodes that can hold: {'; '.join(map(shape_text, shapes))}"


def explain_misfit(shape: Shape, nodes: Collection[Node]) -> str:
    """Say, in three lines that follow a job's name, what it asks for, what up to 5 nodes have, and what would fit."""
    names = dict.fromkeys(name for need in shape.needs for name in need.amounts)
    labels = dict.fromkeys(name for need in shape.needs for name, _ in need.labels)
    offers = []
    for node in list(nodes)[:5]:
        parts = [_amount_text(name, node.resources.get(name, 0)) for name in names]
        parts += [
            f"{name}={node.labels[name]}" if name in node.labels else f"no label {name}" for name in labels
        ]
        offers.append(f"{node.names[0]} has {', '.join(parts)}")
    more = f"; and {len(nodes) - 5} more nodes" if len(nodes) > 5 else ""
    return (
        f"asks for {shape_text(shape)}.\n  Available: {'; '.join(offers) or 'no node'}{more}.\n"
        f"  What would fit: {_what_fits(shape, nodes)}."
    )


def _what_fits(shape: Shape, nodes: Collection[Node]) -> str:
    if not nodes:
        return (
            "nothing, as no node of the cluster has CPUs. Add a worker, or give the head some with --num-cpus"
        )
    room = 0
    for need in dict.fromkeys(shape.needs):
        eligible = [node for node in nodes if node.admits(need)]
        if not eligible:
            return "the same without its `labels` or `node`, which match no node"
        for name, amount in need.amounts.items():
            if (most := max(node.resources.get(name, 0) for node in eligible)) < amount:
                if name == "GPU" and not most:
                    return "`gpus: auto`, which runs on the CPU where there is no GPU"
                if not most:
                    return f"the same without {name}"
                return f"at most {_amount_text(name, most)} for each replica"
        if 0 < (largest := max(max(node.gpu_bytes, default=0) for node in eligible)) < need.gpu_memory:
            return f"a `gpu_memory` of at most {_gibibytes(largest)}, which is the largest GPU's"
        must_share = len(shape.needs) > 1 and 0 < (need.gpus or 0) < 1
        if must_share and not any(node.shares_gpus for node in eligible):
            return "no more replicas than GPUs, which are in exclusive mode"
        ledger = Ledger(node.emptied() for node in eligible)
        room = sum(bool(ledger.take(Shape((need,)), {})) for _ in shape.needs)
    if len(set(shape.needs)) == 1 and room:
        return f"at most {counted(room, 'replica')}, or a fraction of a CPU or GPU for each"
    return "fewer or smaller replicas, as no node has all of this at once"
