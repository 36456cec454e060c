"""The cluster's nodes as they come and go, each with our agent on it and the project within its reach."""

import asyncio
import contextlib
import functools
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import ray
import ray.cloudpickle
from ray._private.state import available_resources_per_node

from sweeps.backends.ray import remote, transfer
from sweeps.backends.ray.site import NodeGone, Site
from sweeps.bundle import bundle_files
from sweeps.node.host import Host
from sweeps.node.mirror import Entry, differing, entry_of
from sweeps.node.sources import Paths
from sweeps.project import shipping
from sweeps.schedule.ledger import UNIT, Ledger, Node
from sweeps.store import layout

NODE_LABEL = "ray.io/node-id"

_SILENCE_SECONDS = 15
_REJOIN_SECONDS = 20

ray.cloudpickle.register_pickle_by_value(remote)
_Agent: Any = ray.remote(num_cpus=0, max_restarts=0)(remote.Agent)


class ClusterLost(Exception):
    pass


@dataclass
class Home:
    """The driver's side of things."""

    paths: Paths
    sweep_id: str
    inputs: list[str]
    bundled: bool
    host: Host | None  # for the embedded Ray


async def ask_ray(question: Callable[[], Any]) -> Any:
    """Ray's calls block once the head is gone."""
    loop = asyncio.get_running_loop()
    answer = loop.create_future()

    def ask() -> None:
        with contextlib.suppress(Exception):  # no answer and an error mean the same
            value = question()
            loop.call_soon_threadsafe(lambda: None if answer.done() else answer.set_result(value))

    threading.Thread(target=ask, daemon=True).start()
    try:
        return await asyncio.wait_for(answer, _SILENCE_SECONDS)
    except TimeoutError:
        raise ClusterLost from None


class Fleet:
    def __init__(self, home: Home, on_change: Callable[[Site, str | None], None]) -> None:
        """`on_change` is called when a node is ready for work; or with the reason, when it is given up."""
        self.home, self.ledger = home, Ledger()
        self.sites: dict[str, Site] = {}
        self.joining: dict[str, Site] = {}
        self._on_change = on_change
        self._not_before: dict[str, float] = {}
        self._failed_joins: Counter[str] = Counter()
        self._listing: tuple[float, asyncio.Future[list[Entry]]] | None = None
        self._foreign: dict[str, dict[str, int]] = {}
        self._background: set[asyncio.Task[Any]] = set()

    @property
    def nodes(self) -> list[Node]:
        """Those that are ready, and those that are about to be."""
        return [site.node for site in (*self.sites.values(), *self.joining.values())]

    @functools.cached_property
    def _package(self) -> bytes:
        return shipping.package_archive()

    def in_background(self, work: Coroutine[Any, Any, Any]) -> None:
        """For work whose failure is noticed elsewhere: a node that is gone is dropped by `refresh`."""

        async def quietly() -> None:
            with contextlib.suppress(NodeGone, OSError):
                await work

        self._background.add(task := asyncio.create_task(quietly()))
        task.add_done_callback(self._background.discard)

    async def refresh(self) -> None:
        alive = {entry["NodeID"]: entry for entry in await ask_ray(ray.nodes) if entry["Alive"]}
        if not alive:
            raise ClusterLost
        for site in [*self.sites.values(), *self.joining.values()]:
            if site.gone or site.node.id not in alive:
                self.drop(site, "it no longer answers")
        for node_id, entry in alive.items():
            known = node_id in self.sites or node_id in self.joining
            if (
                not known
                and entry["Resources"].get("CPU")
                and time.monotonic() > self._not_before.get(node_id, 0)
            ):
                site = self.joining[node_id] = self._site_of(entry, list(alive.values()))
                self.in_background(self._join(site))
        if not self.home.host:
            await self._note_other_jobs()

    def drop(self, site: Site, reason: str) -> None:
        site.abandon()
        if site in (self.sites.get(site.node.id), self.joining.get(site.node.id)):
            self.sites.pop(site.node.id, None)
            self.joining.pop(site.node.id, None)
            self.ledger.remove(site.node.id)
            self._not_before[site.node.id] = time.monotonic() + _REJOIN_SECONDS
            if site.agent:
                ray.kill(site.agent)  # should the node be alive after all, its stages must not go on
            self._on_change(site, reason)

    def _site_of(self, entry: dict[str, Any], entries: list[dict[str, Any]]) -> Site:
        hostname, address = entry["NodeManagerHostname"], entry["NodeManagerAddress"]
        twins = sum(other["NodeManagerHostname"] == hostname for other in entries)
        names = (f"{hostname}/{address}" if twins > 1 else hostname, hostname, address)
        return Site(
            Node(entry["NodeID"], names, entry["Resources"], entry.get("Labels", {})), address, self.home.host
        )

    async def _join(self, site: Site) -> None:
        try:
            if not site.host:
                site.agent = _Agent.options(
                    enable_task_events=False,  # the dashboard is for the stages
                    max_concurrency=8,  # a request to stop must not queue behind a transfer
                    label_selector={NODE_LABEL: site.node.id},
                    # Stages descend from the agent, and Ray would otherwise run it at niceness 15.
                    runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},
                ).remote(self._package, os.nice(0))
            about = await site.call("describe")
            site.hardware, site.can_fork = about["hardware"], about["can_fork"]
            site.library = about["library"]
            site.paths = self.home.paths if site.host else await self._reach(site, about["scratch"])
        except (NodeGone, OSError) as error:
            self.drop(site, str(error) or "our agent could not be started there")
            self._failed_joins[site.node.id] += 1
            if self._failed_joins[site.node.id] >= 3:
                self._not_before[site.node.id] = math.inf
            return
        if self.joining.pop(site.node.id, None):
            self.sites[site.node.id] = site
            self.ledger.add(site.node)
            self._on_change(site, None)

    async def _reach(self, site: Site, scratch: str) -> Paths:
        """Where the node has our folders: at the same paths if it proves that it sees them, else as copies."""
        here = self.home.paths
        lock = os.path.join(here.results, layout.LOCK)
        with open(lock) as file:  # it names this very process, so no copy of the folder can pass for it
            site.sees_results = await site.call("holds", lock, file.read().strip())
        site.store = await site.call("store_for", self.home.sweep_id, site.address)
        bundled = [str(path.relative_to(here.bundle)) for path in bundle_files() if self.home.bundled]
        site.shipped = await self._project_entries()
        project = await self._within_reach(site, here.project, site.shipped, f"{scratch}/project")
        entries = [entry_of(here.bundle, path) for path in bundled]
        bundle = await self._within_reach(site, here.bundle, entries, f"{scratch}/bundle")
        site.sees_project = project == here.project
        return Paths(project, bundle, here.results if site.sees_results else site.store)

    def _project_entries(self) -> asyncio.Future[list[Entry]]:
        """Nodes that join together share one listing; a later one gets the project as it is then."""
        if not self._listing or time.monotonic() > self._listing[0] + 5:
            work = asyncio.to_thread(shipping.project_entries, self.home.paths, self.home.inputs)
            self._listing = (time.monotonic(), asyncio.ensure_future(work))
        return self._listing[1]

    async def _within_reach(self, site: Site, root: str, entries: list[Entry], elsewhere: str) -> str:
        theirs = await site.call("differing", root, entries)
        # A file that has changed here too since the listing, such as a batch log, proves nothing.
        if theirs is not None:
            ours = differing(root, [entry for entry in entries if entry.path in theirs])
            if theirs <= (ours or set()):
                return root
        present = (entry for entry in entries if os.path.exists(f"{root}/{entry.path}"))
        await transfer.copy(transfer.Folder(None, root), transfer.Folder(site, elsewhere), present)
        return elsewhere

    async def _note_other_jobs(self) -> None:
        """What Ray counts as used and we do not is another job's. Ray's view lags, so it must be seen twice."""
        ours_before = {node.id: dict(node.free) for node in self.nodes}
        available = await ask_ray(available_resources_per_node)
        for node in self.nodes:
            if node.id not in available or node.id not in ours_before:
                continue
            gaps = {
                name: min(free, ours_before[node.id][name]) - round(available[node.id].get(name, 0) * UNIT)
                for name, free in node.free.items()
                if name != "object_store_memory" and not name.startswith("node:")
            }
            earlier, self._foreign[node.id] = self._foreign.get(node.id, gaps), gaps
            node.foreign = {
                name: least for name, gap in gaps.items() if (least := min(gap, earlier[name])) > 0
            }
            self.ledger.reconsider(node)

    async def close(self) -> None:
        async def leave(site: Site) -> None:
            with contextlib.suppress(NodeGone, OSError, TimeoutError):
                if site.disposable:
                    await asyncio.wait_for(site.call("remove", list(site.disposable)), 60)
                    await asyncio.wait_for(site.call("prune", site.store), 60)
                await asyncio.wait_for(site.call("close"), 5)

        await asyncio.gather(*map(leave, self.sites.values()))
