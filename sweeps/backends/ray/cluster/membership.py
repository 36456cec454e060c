"""A Ray cluster's nodes as they come and go, each with our agent on it and the project within its reach."""

import asyncio
import contextlib
import functools
import logging
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import ray
import ray.cloudpickle

from sweeps.backends.base import Backend, LaunchInfo, NodeJoined, NodeLeft
from sweeps.backends.gpu_claims import GpuClaims
from sweeps.backends.ray import accelerators, remote
from sweeps.backends.ray.cluster.node_handle import NODE_LABEL, NodeGone, RayNode, ask_head
from sweeps.backends.ray.files import checkpoint_copies, transfer
from sweeps.bundle import bundle_files
from sweeps.node.hardware import gpu_sizes
from sweeps.node.host import Host
from sweeps.node.mirror import Entry, differing, entry_of
from sweeps.node.tracing.dependencies import Paths
from sweeps.project import shipping
from sweeps.schedule.ledger import Node
from sweeps.store import layout, lock

_REJOIN_SECONDS = 20

_log = logging.getLogger(__name__)
ray.cloudpickle.register_pickle_by_value(remote)
_Agent: Any = ray.remote(num_cpus=0, max_restarts=0)(remote.Agent)
_package = functools.cache(shipping.package_archive)


class Cluster:
    def __init__(self, backend: Backend, launcher: LaunchInfo, host: Host | None) -> None:
        self.launcher = launcher
        self.nodes: dict[str, RayNode] = {}  # ready for work, or about to be
        self.alive: frozenset[str] = frozenset()  # the ids of all that Ray lists
        self.released: dict[str, Node] = {}  # left to the autoscaler; one that is taken out of here rejoins
        self.on_join: Callable[[Node], None] = lambda _: (
            None
        )  # may complete a node, before the engine gets it
        self._backend, self._host = backend, host
        self._not_before: dict[str, float] = {}
        self._failed_joins: Counter[str] = Counter()
        self.packages: dict[str, set[str | None]] = {}  # the versions that the launcher has had of each
        self.recovering: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by checkpoint folder
        self._listing: tuple[float, asyncio.Future[list[Entry]]] | None = None

    def update(self, listed: list[dict[str, Any]], draining: Collection[str]) -> None:
        """Join the new nodes of `ray.nodes()` that have CPUs, drop the dead ones, and give draining ones no work."""
        alive = {entry["NodeID"]: entry for entry in listed if entry["Alive"]}
        self.alive = frozenset(alive)
        self.released = {key: node for key, node in self.released.items() if key in alive}
        for node in [node for key, node in self.nodes.items() if node.gone or key not in alive]:
            self.drop(node, "it no longer answers")
        for node in [node for key, node in self.nodes.items() if key in draining]:
            self._leave(node, "Ray is draining it")
        places = {(entry["NodeManagerHostname"], entry["NodeManagerAddress"]) for entry in alive.values()}
        hostnames = Counter(hostname for hostname, _ in places)
        for key, entry in alive.items():
            is_known = key in self.nodes or key in self.released
            if is_known or key in draining or not entry["Resources"].get("CPU"):
                continue
            if time.monotonic() > self._not_before.get(key, 0):
                hostname, address = entry["NodeManagerHostname"], entry["NodeManagerAddress"]
                names = (f"{hostname}/{address}" if hostnames[hostname] > 1 else hostname, hostname, address)
                resources, ids = entry["Resources"], []
                if self._host:
                    ids = accelerators.gpu_ids(int(resources.get("GPU", 0)))
                    resources = resources | {"GPU": len(ids)}
                offer = Node(key, names, resources, entry.get("Labels", {}))
                self.nodes[key] = RayNode(offer, address, self._host, gpu_ids=ids)
                self._backend.spawn(self._join(self.nodes[key]))

    def _leave(self, node: RayNode, reason: str | None) -> None:
        if not node.leaving:
            node.leaving = True
            self._backend.emit(NodeLeft(node.node.id, reason and f"{node.name}: {reason}"))

    def drop(self, node: RayNode, reason: str | None) -> None:
        if self.nodes.get(key := node.node.id) is node:
            del self.nodes[key]
            self._not_before[key] = time.monotonic() + _REJOIN_SECONDS
            self._leave(node, reason)
            if node.agent:  # should the node be alive after all, its stages must not go on
                ask_head(lambda: ray.kill(node.agent)).cancel()
        node.abandon()

    async def release(self, node: RayNode) -> None:
        """Take our agent off a node, so that Ray calls it idle, unless it has a file's only copy and is not leaving."""
        node.idle_since = math.inf  # once is enough, until it has had work again
        with contextlib.suppress(NodeGone, OSError):
            if (not node.leaving and await _keeps_files(node)) or node.idle_since != math.inf:
                return
        _log.info("letting %s go", node.name)
        self._leave(node, None)
        await _clear(node)
        self.drop(node, None)
        self.released[node.node.id] = node.node
        self._not_before.pop(node.node.id, None)

    async def _join(self, node: RayNode) -> None:
        try:
            if not node.host:
                node.agent = await node.while_alive(ask_head(lambda: _start_agent(node.node.id)))
            about = await node.call("describe")
            node.library = about["library"]
            for server in self.launcher.servers(about["can_fork"]):
                await node.server(server)  # a later stage's libraries load while the first one runs
            node.paths = self.launcher.paths if node.host else await self._reach(node, about["scratch"])
            await self._recover()
        except (NodeGone, OSError, ray.exceptions.RayError) as error:
            _log.warning("%s could not join", node.name, exc_info=True)
            self.drop(node, str(error) or "our agent could not be started there")
            self._failed_joins[node.node.id] += 1
            if self._failed_joins[node.node.id] >= 3:
                self._not_before[node.node.id] = math.inf
            return
        node.node.gpu_bytes = _gpu_sizes(node, about["hardware"])
        node.node.shares_gpus = about["gpus_can_be_shared"]
        if node.host:
            node.gpu_claims = GpuClaims(node.node, node.gpu_ids, about["hardware"])
            node.node.in_use = await node.gpu_claims.look()
            self._backend.spawn(node.gpu_claims.watch(self._backend.emit))
        node.has_joined, node.idle_since = True, time.monotonic()
        if not node.gone and not node.leaving:
            self.on_join(node.node)
            self._backend.emit(NodeJoined(node.node, about["hardware"], node.paths, about["can_fork"]))

    async def _recover(self) -> None:
        """Bring back what lost attempts have left on the nodes, before a new attempt can write over it."""
        nodes = [node for node in self.nodes.values() if node.store and not node.sees_results]
        for attempt in self.launcher.lost_attempts() if nodes else ():
            async with self.recovering[attempt.checkpoint]:
                if attempt in self.launcher.lost_attempts():  # its job may have started meanwhile
                    await checkpoint_copies.recover(self.launcher.paths.results, attempt, nodes)

    async def _reach(self, node: RayNode, scratch: str) -> Paths:
        """Return where the node has our folders: at the same paths if it proves that it sees them, else as copies."""
        here = self.launcher.paths
        note = os.path.join(here.results, layout.LOCK)
        # It names this very process, so no copy of the folder can pass for it.
        node.sees_results = await node.call("holds", note, lock.signature(note))
        node.store = await node.call("store_for", self.launcher.sweep_id, node.address, not node.sees_results)
        bundled = [str(path.relative_to(here.bundle)) for path in bundle_files() if self.launcher.bundled]
        node.shipped = await self._project_entries()
        project = await _within_reach(node, here.project, node.shipped, f"{scratch}/project")
        entries = [entry_of(here.bundle, path) for path in bundled]
        bundle = await _within_reach(node, here.bundle, entries, f"{scratch}/bundle")
        node.sees_project = project == here.project
        frozen = here.frozen
        if here.frozen and not node.sees_results:
            frozen, entries = f"{scratch}/kept", shipping.frozen_entries(here.frozen, here.project)
            await transfer.copy(transfer.Folder(None, here.frozen), transfer.Folder(node, frozen), entries)
        results = here.results if node.sees_results else node.store
        return Paths(project, bundle, results, frozen, here.depth if node.sees_project else 0)

    async def ship(self, inputs: list[str]) -> None:
        """After an update, send what is new or has changed to the nodes that have a copy of the project."""
        self.launcher = self.launcher._replace(inputs=sorted({*self.launcher.inputs, *inputs}))
        self._listing = None
        for node in list(self.nodes.values()):
            while not node.has_joined and not node.gone:  # it may be getting the old listing
                await asyncio.sleep(0.1)
            with contextlib.suppress(NodeGone):
                if node.has_joined and not node.sees_project:
                    node.shipped = await self._project_entries()
                    lacking = await node.call("differing", node.paths.project, node.shipped)
                    entries = [entry for entry in node.shipped if lacking is None or entry.path in lacking]
                    here = transfer.Folder(None, self.launcher.paths.project)
                    await transfer.copy(here, transfer.Folder(node, node.paths.project), entries)

    def _project_entries(self) -> asyncio.Future[list[Entry]]:
        """List the project. Nodes that join together share one listing; a later one gets the project as it is then."""
        if not self._listing or time.monotonic() > self._listing[0] + 5:
            work = asyncio.to_thread(shipping.project_entries, self.launcher.paths, self.launcher.inputs)
            self._listing = (time.monotonic(), asyncio.ensure_future(work))
        return self._listing[1]

    async def close(self) -> None:
        await asyncio.gather(*(_clear(node) for node in self.nodes.values() if node.library))


async def _clear(node: RayNode) -> None:
    with contextlib.suppress(asyncio.TimeoutError):
        if node.disposable:
            await asyncio.wait_for(node.tell("remove", list(node.disposable)), 60)
            await asyncio.wait_for(node.tell("prune", node.store), 60)
        await asyncio.wait_for(node.tell("close"), 5)


async def _keeps_files(node: RayNode) -> bool:
    """Tell whether the node has the only copy of something, as `collect` leaves it."""
    copies = tuple(f"{folder}/" for folder in node.disposable)
    entries = await node.call("listing", node.store) or ()
    return any(entry.size >= 0 and not f"{node.store}/{entry.path}".startswith(copies) for entry in entries)


def _gpu_sizes(node: RayNode, hardware: dict[str, Any]) -> tuple[int, ...]:
    if node.host:
        return gpu_sizes(hardware, node.gpu_ids)
    # Ray may pick any of them.
    ids = hardware["gpu_mask"] or [str(index) for index in range(len(node.node.gpus))]
    return (min(gpu_sizes(hardware, ids), default=0),) * len(node.node.gpus)


def _start_agent(node_id: str) -> Any:
    return _Agent.options(
        enable_task_events=False,  # the dashboard is for the stages
        max_concurrency=8,  # a request to stop must not queue behind a transfer
        label_selector={NODE_LABEL: node_id},
        # Stages descend from the agent. Ray would run it at niceness 15, and older releases would hide the
        # node's GPUs from it, so that a preloaded module could tell every stage that there are none.
        runtime_env={"env_vars": {"RAY_worker_niceness": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}},
    ).remote(_package(), os.nice(0))


async def _within_reach(node: RayNode, root: str, entries: list[Entry], elsewhere: str) -> str:
    theirs = await node.call("differing", root, entries)
    # A file that has changed here too since the listing, such as a batch log, proves nothing.
    if theirs is not None:
        ours = differing(root, [entry for entry in entries if entry.path in theirs])
        if theirs <= (ours or set()):
            return root
    present = (entry for entry in entries if os.path.exists(f"{root}/{entry.path}"))
    await transfer.copy(transfer.Folder(None, root), transfer.Folder(node, elsewhere), present)
    return elsewhere
