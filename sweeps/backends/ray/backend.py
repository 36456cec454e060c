"""The Ray backend: starts attempts as tasks, and keeps an eye on the head and on what other jobs hold."""

import asyncio
import logging
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import ray
from ray._private.state import available_resources_per_node, state
from ray.util.metrics import Gauge

from sweeps.backends.base import (
    Assignment,
    Backend,
    Emit,
    Ended,
    LaunchInfo,
    NodeShared,
    Notice,
    Withdrawn,
)
from sweeps.backends.ray import group
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import ask_head
from sweeps.backends.ray.job import JobRecord
from sweeps.backends.ray.pools.elastic import Elastic
from sweeps.backends.ray.pools.pool import Pool
from sweeps.backends.ray.pools.slurm_pool import SlurmPool
from sweeps.backends.ray.ray_attempt import RayAttempt
from sweeps.errors import SweepError
from sweeps.node.host import Host
from sweeps.node.process.supervisor import KILL_ALL
from sweeps.schedule.ledger import UNIT, Node, Shape, demand
from sweeps.slurm.heads import HeadJob

# These count turns of a second, not the clock, so that time in which the launcher itself is frozen is free.
_HICCUP_TURNS = 10  # of a silent head, after which the user is told
_SILENT_TURNS = 900  # after which it is given up
_REFUSED_TURNS = 10  # the same where nothing listens at its port, or the user has interrupted twice

_MOST_NAMES = 5000

_log = logging.getLogger(__name__)


def task_name(name: str, given: set[str]) -> str:
    """Add the name to `given` and return it. Past 5,000 names, a new one comes back as `*:` and its last part.
    Ray keeps metrics under each name for good, 20 kB in the launcher alone.
    """
    if len(given) < _MOST_NAMES:
        given.add(name)
    return name if name in given else f"*:{name.rpartition(':')[2]}"


class RayBackend(Backend):
    """Runs attempts as Ray tasks, once connected. `host` is for the embedded Ray, whose one node is this machine.

    With a `head`, the nodes are jobs of Slurm.
    """

    def __init__(
        self, launcher: LaunchInfo, host: Host | None, job: JobRecord, head: HeadJob | None = None
    ) -> None:
        super().__init__()
        self._job, self._status = job, 2
        self.can_grow = host is None
        self._cluster = Cluster(self, launcher, host)
        self._attempts: dict[str, RayAttempt] = {}
        self._names: set[str] = set()
        parts = self, self._cluster, self._attempts
        self._pool: Pool = SlurmPool(*parts, head) if head else Elastic(*parts)
        self.node_seconds = head.node_seconds if head else 0
        self._gaps: dict[str, dict[str, int]] = {}
        self._killing = False
        self._gauge = Gauge("sweeps_stages", "Stages of this launch, by status.", ("sweep", "status"))

    async def open(self, emit: Emit) -> None:
        await super().open(emit)
        if not await self._look():
            raise SweepError("the Ray cluster stopped answering before anything was started.")
        await asyncio.wait([ask_head(self._job.begin)], timeout=5)
        self.spawn(self._watch())
        if self.can_grow:
            self.spawn(self._pool.run())

    @property
    def nodes(self) -> list[Node]:
        return [node.node for node in self._cluster.nodes.values() if not node.leaving]

    @property
    def possible_nodes(self) -> list[Node]:
        return self._pool.possible_nodes() or self.nodes

    def start(self, attempt: Assignment) -> None:
        known, placed = self._cluster.nodes, [allocation.node for allocation in attempt.allocations]
        nodes = [known[node.id] for node in placed if node.id in known and known[node.id].node is node]
        if len(nodes) < len(placed) or any(node.leaving for node in nodes):
            self.emit(Withdrawn(attempt.job))  # word that a node has left is on its way
            return
        name = task_name(attempt.name, self._names)
        self._attempts[attempt.job] = RayAttempt(self._cluster, attempt, name, nodes)
        self._pool.note_use(self._attempts[attempt.job])
        self.spawn(self._run(attempt.job))

    async def _run(self, job: str) -> None:
        try:
            self.emit(Ended(job, await self._attempts[job].run(self.emit)))
        except group.NotStarted:
            self.emit(Withdrawn(job))
        self._pool.note_use(self._attempts.pop(job))

    def stop(self, job: str) -> None:
        if job in self._attempts:
            self.spawn(self._attempts[job].stop())

    def kill(self) -> None:
        self._killing = True
        for node in self._cluster.nodes.values():
            if node.library:
                self.spawn(node.tell("stop", KILL_ALL))

    async def ship(self, inputs: list[str]) -> None:
        await self._cluster.ship(inputs)

    def demand(self, shapes: Collection[Shape]) -> None:
        self._pool.wanted = list(shapes)

    async def refuses(self) -> bool:
        return await self._pool.refuses()

    def publish(self, counts: Mapping[str, int]) -> None:
        for status, count in counts.items():
            self._gauge.set(count, {"sweep": self._cluster.launcher.name, "status": str(status)})

    @property
    def is_recovering(self) -> bool:
        is_joining = any(not node.has_joined for node in self._cluster.nodes.values())
        return is_joining and self.can_grow and bool(self._cluster.launcher.lost_attempts())

    async def conclude(self, status: int, counts: str) -> None:
        self._status = status
        await asyncio.wait([ask_head(lambda: self._job.end(status, counts))], timeout=2)

    async def close(self) -> None:
        await super().close()
        await self._cluster.close()
        await self._pool.close(self._status)

    async def _watch(self) -> None:
        while await asyncio.sleep(1, True) and await self._look():
            for attempt in self._attempts.values() if self.can_grow else ():  # another job may be in its way
                since = attempt.pending_since
                if since and time.monotonic() - since > attempt.nodes[0].patience:
                    self.spawn(attempt.withdraw())
        self.emit(self._pool.without_head())
        for node in list(self._cluster.nodes.values()):
            self._cluster.drop(node, "the cluster is gone")

    async def _look(self) -> bool:
        """Bring the nodes up to date, waiting out a hiccup of the head. False if it is gone."""
        asking, hopeless, used = None, 0, self._used()
        for turn in range(_SILENT_TURNS):
            asking = asking or ask_head(self._survey)
            if (await asyncio.wait([asking], timeout=1))[0]:
                if not asking.exception() and any(entry["Alive"] for entry in asking.result()[0]):
                    listed, available, draining = asking.result()
                    self._cluster.update(listed, draining)
                    self._pool.evict_draining(draining)
                    self._note_other_jobs(available, used)
                    return True
                _log.warning("Ray's head lists no node: %r", asking.exception())
                asking = None
                await asyncio.sleep(1)
            hopeless = hopeless + 1 if self._killing or await asyncio.to_thread(_head_refuses) else 0
            if hopeless >= _REFUSED_TURNS:
                break
            if turn == _HICCUP_TURNS:
                self.emit(
                    Notice("Ray's head is not answering. The stages go on, and the launch waits for it.")
                )
        return False

    def _survey(self) -> tuple[Any, ...]:
        if not self.can_grow:
            return ray.nodes(), {}, {}
        return ray.nodes(), available_resources_per_node(), state.get_draining_nodes()

    def _used(self) -> dict[str, Counter[str]]:
        used: dict[str, Counter[str]] = defaultdict(Counter)
        for attempt in self._attempts.values():
            for allocation in attempt.assignment.allocations:
                used[allocation.node.id].update(dict(demand(allocation.need)))
        return used

    def _note_other_jobs(
        self, available: dict[str, dict[str, float]], before: dict[str, Counter[str]]
    ) -> None:
        """Put down to other jobs what Ray counts as used and we do not. Ray's view lags, so it must be seen twice."""
        after = self._used()
        for node in (node for node in self.nodes if node.id in available):
            if self._pool.may_hold(node):
                continue
            ours = before[node.id] | after[node.id]
            gaps = {
                name: round((total - available[node.id].get(name, 0)) * UNIT) - ours[name]
                for name, total in node.resources.items()
                if name != "object_store_memory" and not name.startswith("node:")
            }
            earlier, self._gaps[node.id] = self._gaps.get(node.id, gaps), gaps
            held = {name: least for name, gap in gaps.items() if (least := min(gap, earlier[name])) > 0}
            if not self._cluster.nodes[node.id].has_joined:  # it is still ours alone
                node.foreign = held
            elif held != node.foreign:
                self.emit(NodeShared(node.id, held))


def _head_refuses() -> bool:
    """Tell whether the head refuses connections. A frozen head still has its port; a dead one does not."""
    host, _, port = ray.get_runtime_context().gcs_address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=1).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
