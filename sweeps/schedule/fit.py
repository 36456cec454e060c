"""Turns a stage's request into a shape for this cluster, and explains a shape that no node can hold."""

import math
from collections.abc import Collection, Mapping

from sweeps.schedule.ledger import ANY_BUT, UNIT, Ledger, Node, Shape
from sweeps.spec.model import Need, Setup
from sweeps.wording import counted


def shape_for(setup: Setup, cluster_gpus: int) -> Shape:
    """`gpus: auto` is a GPU where the cluster has any, shared if the replicas outnumber them."""
    automatic = sum(need.gpus is None for need in setup.needs)
    if not automatic:
        return Shape(setup.needs, setup.exclusive)
    spare = max(cluster_gpus - math.ceil(sum(need.gpus or 0 for need in setup.needs)), 1)
    share = UNIT // math.ceil(automatic / spare) / UNIT if cluster_gpus else 0
    return Shape(tuple(n._replace(gpus=share) if n.gpus is None else n for n in setup.needs), setup.exclusive)


def _amount_text(name: str, amount: float) -> str:
    if name == "memory":
        return f"{math.floor(amount / 1e8) / 10:g} GB of memory"
    return counted(amount, name) if name in ("CPU", "GPU") else f"{amount:g} {name}"


def need_text(need: Need) -> str:
    parts = [_amount_text(name, amount) for name, amount in need.amounts.items()]
    parts += [f"the label {name}={value}" for name, value in need.labels]
    return ", ".join([*parts, *([f"the node {need.node}"] if need.node and ANY_BUT not in need.node else [])])


def shape_text(shape: Shape) -> str:
    if len(shape.needs) == 1:
        return need_text(shape.needs[0])
    kinds = "; ".join(dict.fromkeys(map(need_text, shape.needs)))
    return f"{len(shape.needs)} replicas ({kinds}{' each' if len(set(shape.needs)) == 1 else ''})"


def misfits(shapes: Mapping[Shape, str], nodes: Collection[Node]) -> dict[Shape, str]:
    """Of shapes with a job's name each, those that these nodes could not hold even when idle."""
    idle = Ledger(node.emptied() for node in nodes)
    return {shape: name for shape, name in shapes.items() if not idle.home(shape)}


def explain_misfits(shapes: Mapping[Shape, str], nodes: Collection[Node]) -> str:
    return "\n".join(f"{name} {explain_misfit(shape, nodes)}" for shape, name in list(shapes.items())[:5])


def waiting_text(shapes: Collection[Shape], seconds: float) -> str:
    return f"waiting up to {seconds:g} s for nodes that can hold: {'; '.join(map(shape_text, shapes))}"


def explain_misfit(shape: Shape, nodes: Collection[Node]) -> str:
    """What was asked, what there is, and what would fit."""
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
    room = 0
    for need in dict.fromkeys(shape.needs):
        eligible = [node for node in nodes if node.admits(need)]
        if not eligible:
            return "the same without its `labels` or `node`, which match no node"
        for name, amount in need.amounts.items():
            if (most := max(node.resources.get(name, 0) for node in eligible)) < amount:
                if name == "GPU" and not most:
                    return "`gpus: auto`, which runs on the CPU where there is no GPU"
                return (
                    f"at most {_amount_text(name, most)} for each replica"
                    if most
                    else f"the same without {name}"
                )
        amounts = need.amounts.items()
        room = sum(
            int(min(node.resources.get(name, 0) / amount for name, amount in amounts)) for node in eligible
        )
    if len(set(shape.needs)) == 1 and room:
        return f"at most {counted(room, 'replica')}, or a fraction of a CPU or GPU for each"
    return "fewer or smaller replicas, as no node has all of this at once"
