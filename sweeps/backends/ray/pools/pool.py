"""What the Ray backend asks of whatever brings nodes and takes them away."""

import abc
import math
import time
from collections.abc import Callable, Mapping

from sweeps.backends.base import Backend, Halt, HandOver
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.ray_attempt import RayAttempt
from sweeps.schedule.ledger import Node, Shape

_EVICT_SECONDS = 50  # before a draining node's deadline, besides the grace: time for the files to come back


class Pool(abc.ABC):
    def __init__(self, backend: Backend, cluster: Cluster, attempts: Mapping[str, RayAttempt]) -> None:
        self.wanted: list[Shape] = []  # the backlog
        self._backend, self._cluster, self._attempts = backend, cluster, attempts

    @abc.abstractmethod
    async def run(self) -> None:
        """Follow `wanted`, until cancelled."""

    @abc.abstractmethod
    async def close(self, status: int) -> None:
        """Withdraw what was asked for. `status` is the launch's exit status."""

    def possible_nodes(self) -> list[Node] | None:
        """Return the nodes that would come on demand, if that is known."""
        return None

    async def refuses(self) -> bool:
        return False

    def may_hold(self, node: Node) -> bool:
        """Tell whether our own demand may have been placed on the node, and so must not pass for another job."""
        return False

    def without_head(self) -> Halt | HandOver:
        """Return what follows when Ray's head has died."""
        return Halt("the Ray cluster has gone away. Bring it back")

    def note_use(self, attempt: RayAttempt) -> None:
        for node in attempt.nodes:
            node.idle_since = time.monotonic()

    def evict_draining(self, deadlines: Mapping[str, int]) -> None:
        """Stop the attempts on draining nodes while they can still save. Deadlines are in ms; 0 if unknown."""
        left = {key: deadline / 1000 - time.time() - _EVICT_SECONDS for key, deadline in deadlines.items()}
        if left:
            self._evict(
                lambda node, grace: left.get(node.id, math.inf) < grace, "a node was about to be taken away"
            )

    def _evict(self, is_due: Callable[[Node, float], bool], reason: str) -> None:
        """Stop each attempt that has a node which `is_due`, given the attempt's grace."""
        for attempt in self._attempts.values():
            grace = attempt.assignment.requests[0].grace
            if not (attempt.stopping or attempt.evicted) and any(
                is_due(n.node, grace) for n in attempt.nodes
            ):
                attempt.evicted = reason
                self._backend.spawn(attempt.stop())
