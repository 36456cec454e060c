"""What each node has, what this sweep has taken of it, and where a request fits."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sweeps.spec.model import Need

UNIT = 10_000  # amounts are whole ten-thousandths, as in Ray, so that fractions add up exactly

LEAST_SHARE = 1 / UNIT  # as `Need.gpus`: no more of a GPU than its `gpu_memory` takes

ANY_BUT = "\0"  # before each id in `Need.node`: any node but those

_SEARCH_STEPS = 20_000


class Shape(NamedTuple):
    needs: tuple[Need, ...]
    exclusive: bool = False
    seconds: float = 0  # for how long its nodes should stay


class Allocation(NamedTuple):
    """One replica's place. On a cluster the GPUs are only for keeping count: Ray picks the devices itself."""

    node: "Node"
    need: Need  # its `gpus` is the share that its `gpu_memory` comes to here
    gpus: tuple[int, ...]


# What is kept free on each node for jobs that wait further up the queue.
Held = dict[str, Counter[str]]
_EVERYTHING = "*"


@functools.lru_cache(maxsize=4096)
def demand(need: Need) -> tuple[tuple[str, int], ...]:
    return tuple((name, round(amount * UNIT)) for name, amount in need.amounts.items())


def _label_matches(wanted: str, actual: str | None) -> bool:
    """Tell whether a label's value matches one of Ray's selectors: `a`, `!a`, `in(a,b)` and `!in(a,b)`."""
    listed = re.fullmatch(r"in\((.*)\)", positive := wanted.removeprefix("!"))
    options = [option.strip() for option in listed[1].split(",")] if listed else [positive]
    return (actual in options) != wanted.startswith("!")


@dataclass(eq=False)
class Node:
    id: str
    names: tuple[str, ...]  # what `node` may call it; the first is the one that is shown
    resources: Mapping[str, float]
    labels: Mapping[str, str] = field(default_factory=dict)
    gpu_bytes: tuple[int, ...] = ()  # each GPU's memory; 0 where it is not known
    shares_gpus: bool = True  # False where each takes only one process
    ends: float = math.inf  # when it will be taken away, in seconds since 1970
    fresh_seconds: float = math.inf  # with this much time left, no node that may come would do much better

    def __post_init__(self) -> None:
        self.free = {name: round(amount * UNIT) for name, amount in self.resources.items()}
        self.gpus = [UNIT] * int(self.resources.get("GPU", 0))
        self.gpu_bytes = self.gpu_bytes or (0,) * len(self.gpus)
        self.foreign: dict[str, int] = {}  # held by other Ray jobs
        self.in_use: dict[str, int] = {}  # by other programs: passed over, unless a job cannot do without
        self.allocated = 0
        self.exclusive = False

    def emptied(self) -> "Node":
        return Node(self.id, self.names, self.resources, self.labels, self.gpu_bytes, self.shares_gpus)

    def lasts(self, seconds: float, now: float) -> bool:
        """Tell whether the node stays for that long, or else about as long as any would."""
        return self.ends - now >= min(seconds, self.fresh_seconds)

    def admits(self, need: Need) -> bool:
        is_named = need.node is None or need.node == self.id or need.node in self.names
        is_spared = need.node and need.node.startswith(ANY_BUT) and self.id not in need.node.split(ANY_BUT)
        matches = (_label_matches(wanted, self.labels.get(name)) for name, wanted in need.labels)
        return bool(is_named or is_spared) and all(matches)

    def allocation_for(self, need: Need, held: Counter[str] | None = None) -> Allocation | None:
        """Find room for a need, but book none. With `cpus_by_gpus` it takes what is free of its share, if half is."""
        if need.gpus and need.gpus < 1 and not self.shares_gpus:
            need = need._replace(gpus=1)
        allocation = self._allocate_as_asked(need, held)
        if not allocation or (share := self.cpus_for(allocation.need)) == need.cpus:
            return allocation
        cpus = min(share, self._free("CPU", held) // UNIT)
        return allocation._replace(need=allocation.need._replace(cpus=cpus)) if 2 * cpus >= share else None

    def cpus_for(self, need: Need) -> float:
        if not (need.cpus_by_gpus and need.gpus and self.gpus):
            return need.cpus
        return max(need.cpus, math.floor(self.resources["CPU"] * need.gpus / len(self.gpus) + 1e-6))

    def _free(self, name: str, held: Counter[str] | None) -> int:
        return self.free.get(name, 0) - self.foreign.get(name, 0) - (held[name] if held else 0)

    def _allocate_as_asked(self, need: Need, held: Counter[str] | None) -> Allocation | None:
        if not self._has(need, held):
            return None
        if not need.gpus:
            return Allocation(self, need, ())
        if need.gpu_memory and need.gpus < 1:
            return self._allocate_by_memory(need, held)
        share, count = _gpu_share(need), max(int(need.gpus), 1)
        roomy = sorted(
            (free, index)
            for index, free in enumerate(self.gpus)
            if free >= share and not 0 < self.gpu_bytes[index] < need.gpu_memory
        )
        gpus = tuple(index for _, index in roomy[:count])
        return Allocation(self, need, gpus) if len(gpus) == count else None

    def _has(self, need: Need, held: Counter[str] | None) -> bool:
        return all(
            self._free(name, held) - self.in_use.get(name, 0) >= amount for name, amount in demand(need)
        )

    def _allocate_by_memory(self, need: Need, held: Counter[str] | None) -> Allocation | None:
        """Place a need on the emptiest GPU with room, since stages that share one slow each other."""
        least = _gpu_share(need)
        if len(set(self.gpu_bytes)) == 1 and need.cpus:
            # Ray fills one GPU before the next. So each takes no more stages than the cores can keep on all.
            each = math.ceil(self.resources["CPU"] / need.cpus / len(self.gpus))
            least = max(least, UNIT // each)
        for index in sorted(range(len(self.gpus)), key=lambda index: -self.gpus[index]):
            size = self.gpu_bytes[index]
            if 0 < size < need.gpu_memory:
                continue
            # Rounded down, or a GPU would not hold three thirds.
            share = max(least, need.gpu_memory * UNIT // size) if size else UNIT
            if share <= self.gpus[index] and self._has(here := need._replace(gpus=share / UNIT), held):
                return Allocation(self, here, (index,))
        return None


def _gpu_share(need: Need) -> int:
    return round(min(need.gpus or 0, 1) * UNIT)


def _book(allocation: Allocation, sign: int) -> None:
    for name, amount in demand(allocation.need):
        allocation.node.free[name] -= sign * amount
    for index in allocation.gpus:
        allocation.node.gpus[index] -= sign * _gpu_share(allocation.need)
    allocation.node.allocated += sign


class Ledger:
    def __init__(self, nodes: Iterable[Node] = (), now: float = 0) -> None:
        self.nodes, self._now = {node.id: node for node in nodes}, now
        # For each need, the nodes that might have room: those not found full since they last freed anything.
        self._maybe: dict[Need, dict[str, Node]] = {}
        self._homes: dict[Shape, list[Node] | None] = {}

    def add(self, node: Node) -> None:
        self.nodes[node.id] = node
        self._homes.clear()
        self.reconsider(node)

    def remove(self, node_id: str) -> None:
        self.nodes.pop(node_id, None)
        self._homes.clear()
        self._maybe.clear()

    def pass_time(self, now: float) -> None:
        self._now = now
        self._homes = {shape: home for shape, home in self._homes.items() if not shape.seconds}

    def share(self, node_id: str, held: dict[str, int], is_firm: bool = True) -> None:
        """Note that other jobs hold this much of the node, or unless `is_firm`, that other programs use it."""
        if node := self.nodes.get(node_id):
            node.foreign, node.in_use = (held, node.in_use) if is_firm else (node.foreign, held)
            self.reconsider(node)

    def reconsider(self, node: Node) -> None:
        if self.nodes.get(node.id) is node:
            for need, candidates in self._maybe.items():
                if node.admits(need):
                    candidates[node.id] = node

    def home(self, shape: Shape) -> list[Node] | None:
        """Return a node for each replica, were the cluster idle; None if no waiting will make room."""
        if shape not in self._homes:
            lasting = (node for node in self.nodes.values() if node.lasts(shape.seconds, self._now))
            idlest_first = sorted(lasting, key=lambda node: (bool(node.foreign), node.allocated))
            found = _search(shape.needs, [node.emptied() for node in idlest_first])
            self._homes[shape] = found and [self.nodes[node.id] for node in found]
        return self._homes[shape]

    def hold(self, shape: Shape, held: Held) -> None:
        """Add to `held` what this shape waits for, so that `take` keeps it from later jobs. The ledger is unchanged."""
        for need, node in zip(shape.needs, self.home(shape) or (), strict=False):
            kept = held.setdefault(node.id, Counter())
            kept.update(dict(demand(need)))
            kept["CPU"] += int(node.cpus_for(need) - need.cpus) // 2 * UNIT
            if need.gpus:  # all of them: fractions could otherwise keep each device partly in use
                kept["GPU"] += len(node.gpus) * UNIT
            kept[_EVERYTHING] += shape.exclusive

    def take(self, shape: Shape, held: Held, prefer: str | None = None) -> list[Allocation] | None:
        """Allocate room for all replicas, on one node if possible; None if they do not fit now."""
        allocations = self._on_one_node(shape, held, prefer) or self._despite_other_programs(shape, held)
        if not allocations and len(shape.needs) > 1:
            allocations = self._try(shape, [self._candidates(need).values() for need in shape.needs], held)
            if not allocations and (home := self.home(shape)):
                allocations = self._try(shape, [[node] for node in home], held)
        for allocation in allocations or ():
            allocation.node.exclusive = shape.exclusive
        return allocations

    def release(self, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            _book(allocation, -1)
            allocation.node.exclusive = False
            self.reconsider(allocation.node)

    def _despite_other_programs(self, shape: Shape, held: Held) -> list[Allocation] | None:
        """Place a job that needs more GPUs than other programs have left, and so would wait for ever."""
        asked = sum(dict(demand(need)).get("GPU", 0) for need in shape.needs)
        for node in (node for node in self.nodes.values() if asked and node.in_use):
            if asked > len(node.gpus) * UNIT - node.in_use["GPU"]:
                in_use, node.in_use = node.in_use, {}
                allocations, node.in_use = self._try(shape, [[node]] * len(shape.needs), held), in_use
                return allocations
        return None

    def _candidates(self, need: Need) -> dict[str, Node]:
        if need not in self._maybe:
            self._maybe[need] = {node.id: node for node in self.nodes.values() if node.admits(need)}
        return self._maybe[need]

    def _on_one_node(self, shape: Shape, held: Held, prefer: str | None) -> list[Allocation] | None:
        candidates, allocations, full = self._candidates(shape.needs[0]), None, set()
        preferred = [candidates[prefer]] if prefer in candidates else []
        for node in itertools.chain(preferred, candidates.values()):
            if node.exclusive or not node.allocation_for(shape.needs[0]):
                full.add(node.id)
            elif allocations := self._try(shape, [[node]] * len(shape.needs), held):
                break
        for node_id in full:
            del candidates[node_id]
        return allocations

    def _try(self, shape: Shape, options: list[Iterable[Node]], held: Held) -> list[Allocation] | None:
        """Place each replica on the first of its options with room; if one has no room, place none."""
        allocations: dict[int, Allocation] = {}
        for rank in _largest_first(shape.needs):
            need = shape.needs[rank]
            for node in options[rank]:
                kept = held.get(node.id)
                others = node.allocated - sum(allocation.node is node for allocation in allocations.values())
                if node.exclusive or (kept and kept[_EVERYTHING]) or (shape.exclusive and (others or kept)):
                    continue
                is_suited = node.admits(need) and node.lasts(shape.seconds, self._now)
                if is_suited and (allocation := node.allocation_for(need, kept)):
                    _book(allocations.setdefault(rank, allocation), +1)
                    break
            else:
                for allocation in allocations.values():
                    _book(allocation, -1)
                return None
        return [allocations[rank] for rank in sorted(allocations)]


def _largest_first(needs: tuple[Need, ...]) -> list[int]:
    def size(rank: int) -> tuple[float, ...]:
        need = needs[rank]
        return (need.node is not None, len(need.labels), need.gpus or 0, need.cpus)

    return sorted(range(len(needs)), key=size, reverse=True)


def _search(needs: tuple[Need, ...], nodes: list[Node]) -> list[Node] | None:
    """Find a node for each need by first fit, going back where replicas differ and so may be in each other's way."""
    ranks, allocations, tried = _largest_first(needs), list[Allocation](), [0]
    steps = _SEARCH_STEPS if len(set(needs)) > 1 else 0
    while len(allocations) < len(needs):
        need = needs[ranks[len(allocations)]]
        for index in range(tried[-1], len(nodes)):
            if nodes[index].admits(need) and (allocation := nodes[index].allocation_for(need)):
                _book(allocation, +1)
                allocations.append(allocation)
                tried[-1:] = [index + 1, 0]
                break
        else:
            if not allocations or (steps := steps - 1) < 0:
                return None
            _book(allocations.pop(), -1)
            tried.pop()
    by_rank = dict(zip(ranks, allocations, strict=True))
    return [by_rank[rank].node for rank in range(len(needs))]
