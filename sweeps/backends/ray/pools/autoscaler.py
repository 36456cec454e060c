"""Shows an autoscaler the jobs that wait, as pending placement groups that no present node may take.

Unlike `request_resources`, groups add to what other jobs ask for, and end with a launcher that is killed.
"""

import threading
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util import placement_group, remove_placement_group

from sweeps.backends.ray.cluster.node_handle import NODE_LABEL
from sweeps.backends.ray.group import bundles_of
from sweeps.schedule.ledger import ANY_BUT, Node, Shape
from sweeps.spec.model import Need


class NodeRequest(NamedTuple):
    needs: tuple[Need, ...]
    not_on: frozenset[str]  # the ids of nodes


def requests_for(
    shapes: Iterable[Shape], present: frozenset[str], known: Collection[Node]
) -> Counter[NodeRequest]:
    """Count requests by shape, but for those that no new node would help. `known` nodes size a `gpu_memory`."""
    requests: Counter[NodeRequest] = Counter()
    for shape, count in Counter(shapes).items():
        needs = [_on_a_new_node(need, known) for need in shape.needs]
        if all(needs):
            requests[NodeRequest(tuple(filter(None, needs)), present)] += count
    return requests


def _on_a_new_node(need: Need, known: Collection[Node]) -> Need | None:
    """Return what to ask of a new node; None where it would be no help, and asking would bring one after another."""
    if need.node and not need.node.startswith(ANY_BUT):
        return None
    if not need.gpu_memory:
        return need
    alike = [node for node in known if node.admits(need) and any(node.gpu_bytes)]
    allocations = (allocation.need for node in alike if (allocation := node.emptied().allocation_for(need)))
    too_large = alike and all(max(node.gpu_bytes) < need.gpu_memory for node in alike)
    return next(allocations, None if too_large else need._replace(gpus=max(need.gpus or 0, 1)))


class NodeRequests:
    """The requests that the autoscaler is shown. Its methods wait for Ray's head: call them through `ask_head`."""

    def __init__(self) -> None:
        self.groups: list[tuple[NodeRequest, Any]] = []
        self._changing = threading.Lock()

    def show(self, requests: Counter[NodeRequest]) -> None:
        """Show the autoscaler these requests, in place of what was shown before."""
        with self._changing:
            missing = requests.copy()
            for request, group in list(self.groups):
                missing[request] -= 1
                if missing[request] < 0:
                    remove_placement_group(group)
                    self.groups.remove((request, group))
            for request in missing.elements():
                elsewhere = {NODE_LABEL: f"!in({','.join(sorted(request.not_on))})"}
                selectors = [elsewhere | dict(need.labels) for need in request.needs]
                group = placement_group(bundles_of(request.needs), bundle_label_selector=selectors)
                self.groups.append((request, group))

    def is_refused(self) -> bool:
        """Tell whether the autoscaler says that it has no node for any request. Only its second version says."""
        status = internal_kv_get_gcs_client().get_cluster_status(timeout_s=10)
        reply = GetClusterStatusReply.FromString(status)
        refused = " ".join(each.details for each in reply.autoscaling_state.infeasible_gang_resource_requests)
        return bool(self.groups) and all(group.id.hex() in refused for _, group in list(self.groups))
