"""A cluster that Ray's autoscaler may resize: asks it for nodes, and lets idle ones go."""

import asyncio
import functools
import logging
import time
from collections import Counter
from collections.abc import Mapping

from sweeps.backends.base import Backend
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import ask_head
from sweeps.backends.ray.pools import autoscaler
from sweeps.backends.ray.pools.pool import Pool
from sweeps.backends.ray.ray_attempt import RayAttempt
from sweeps.schedule.ledger import Node
from sweeps.spec.model import Need

_IDLE_SECONDS = 5  # after which a node is left to the autoscaler, which has its own patience
_SETTLE_SECONDS = 3  # after a node has joined, by when the backlog no longer counts what went there

_log = logging.getLogger(__name__)


class Elastic(Pool):
    def __init__(self, backend: Backend, cluster: Cluster, attempts: Mapping[str, RayAttempt]) -> None:
        super().__init__(backend, cluster, attempts)
        self.demand = autoscaler.NodeRequests()
        self._known: dict[str, Node] = {}  # every node that has joined
        self._settled_at = 0.0

    async def run(self) -> None:
        while await asyncio.sleep(0.25, True):
            needs = {need for shape in set(self.wanted) for need in shape.needs}
            self._release_unused(needs)
            self._note_arrivals(needs)
            # What a new node is about to take must not bring another.
            wanted = self.wanted if time.monotonic() > self._settled_at else []
            if wanted or self.demand.groups:
                requests = autoscaler.requests_for(wanted, self._cluster.alive, self._known.values())
                try:
                    await ask_head(functools.partial(self.demand.show, requests))
                except Exception:
                    _log.warning("the autoscaler could not be shown what is wanted", exc_info=True)
                    await asyncio.sleep(5)

    async def close(self, status: int) -> None:
        if self.demand.groups:  # they would last while the report is drawn
            await asyncio.wait([removal := ask_head(lambda: self.demand.show(Counter()))], timeout=5)
            removal.cancel()

    async def refuses(self) -> bool:
        return bool(await ask_head(self.demand.is_refused))

    def may_hold(self, node: Node) -> bool:
        return any(node.id not in request.not_on for request, _ in list(self.demand.groups))

    def _release_unused(self, needs: set[Need]) -> None:
        busy = {node for attempt in self._attempts.values() for node in attempt.nodes}
        for node in self._cluster.nodes.values():
            idle = time.monotonic() - node.idle_since
            if not node.has_joined or node in busy or idle < 0:
                continue
            is_spare = self._backend.lets_nodes_go and idle > _IDLE_SECONDS
            if node.leaving or (is_spare and not _could_hold(node.node, needs)):
                self._backend.spawn(self._cluster.release(node))

    def _note_arrivals(self, needs: set[Need]) -> None:
        """Call back the released nodes that there is work for, and look out for any that are joining."""
        released, nodes = self._cluster.released, self._cluster.nodes
        recalled = [key for key, node in released.items() if _could_hold(node, needs)]
        for key in recalled:
            del released[key]
        new = [node for key, node in nodes.items() if self._known.get(key) is not node.node]
        self._known |= {node.node.id: node.node for node in new if node.has_joined}
        if recalled or new:
            self._settled_at = time.monotonic() + _SETTLE_SECONDS


def _could_hold(node: Node, needs: set[Need]) -> bool:
    return any(node.admits(need) and node.emptied().allocation_for(need) for need in needs)
