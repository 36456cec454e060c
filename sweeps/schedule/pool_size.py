"""How many more nodes of one kind a backlog could use."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sweeps.schedule.ledger import Ledger, Node, Shape


class PoolUse(NamedTuple):
    new: int  # nodes
    widest: int  # the most of them that one job needs together
    suited: set[str]  # the idle nodes that some job could run on
    awaiting: set[str]  # those of them that are kept for replicas, until the other nodes come


def copies_of(like: Node, count: int) -> list[Node]:
    return [replace(like, id=f"new-{number}") for number in range(count)]


def pool_use(shapes: Sequence[Shape], idle: Collection[Node], like: Node, most: int, now: float) -> PoolUse:
    """Place the shapes on the idle nodes, and then on up to `most` new ones `like` that."""
    new = copies_of(like, min(most, sum(len(shape.needs) for shape in shapes)))
    ledger, widest, awaiting = Ledger([*map(replace, idle), *new], now), 0, set[str]()
    for shape in shapes:
        nodes = {allocation.node.id for allocation in ledger.take(shape, {}) or ()}
        widest = max(widest, len(nodes))
        awaiting |= nodes if len(nodes) > 1 else set()
    suited = {node.id for node in idle if any(_suits(node, shape, now) for shape in set(shapes))}
    return PoolUse(sum(bool(node.allocated) for node in new), widest, suited, awaiting & suited)


def _suits(node: Node, shape: Shape, now: float) -> bool:
    fits = (node.admits(need) and node.emptied().allocation_for(need) for need in shape.needs)
    return node.lasts(shape.seconds, now) and any(fits)
