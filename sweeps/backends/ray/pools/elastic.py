"""A cluster that changes size: asks for nodes, lets idle ones go, and clears those that are being drained."""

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
from sweeps.backends.ray.ray_attempt import RayAttempt
from sweeps.schedule.ledger import Node, Shape
from sweeps.spec.model import Need

_IDLE_SECONDS = 5  # after which a node is left to the autoscaler, which has its own patience
_SETTLE_SECONDS = 3  # after a node has joined, by when the backlog no longer counts what went there
_EVICT_SECONDS = 50  # before a draining node's deadline, besides the grace: time for the files to come back

_log = logging.getLogger(__name__)


class Elastic:
    def __init__(self, backend: Backend, cluster: Cluster, attempts: Mapping[str, RayAttempt]) -> None:
        self.wanted: list[Shape] = []  # the backlog
        self.demand = autoscaler.NodeRequests()
        self._backend, self._cluster, self._attempts = backend, cluster, attempts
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

    async def close(self) -> None:
        if self.demand.groups:  # they would last while the report is drawn
            await asyncio.wait([removal := ask_head(lambda: self.demand.show(Counter()))], timeout=5)
            removal.cancel()

    def may_hold(self, node: Node) -> bool:
        """Tell whether our own demand may have been placed on the node, and so must not pass for another job."""
        return any(node.id not in request.not_on for request, _ in list(self.demand.groups))

    def note_use(self, attempt: RayAttempt) -> None:
        for node in attempt.nodes:
            node.idle_since = time.monotonic()

    def evict(self, deadlines: Mapping[str, int]) -> None:
        """Stop the attempts on draining nodes while they can still save. Deadlines are in ms; 0 if unknown."""
        left = {key: deadline / 1000 - time.time() - _EVICT_SECONDS for key, deadline in deadlines.items()}
        for attempt in self._attempts.values() if left else ():
            grace = attempt.assignment.requests[0].grace
            if not attempt.stopping and any(left.get(node.node.id, grace) < grace for node in attempt.nodes):
                attempt.evicted = True
                self._backend.spawn(attempt.stop())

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
