"""One attempt from submission to outcome: its Ray tasks, and its files on the way out and back."""

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from sweeps.backends.ray import group, remote, transfer
from sweeps.backends.ray.fleet import NODE_LABEL, Fleet
from sweeps.backends.ray.site import NodeGone, Site, Withdrawn
from sweeps.backends.ray.task import StageFailed
from sweeps.backends.ray.transfer import Folder
from sweeps.node.outcome import never_started
from sweeps.node.request import Request
from sweeps.project import shipping
from sweeps.spec.model import Need

Outcome = dict[str, Any]

_CHECKPOINT_SECONDS = 60

# Retries are the driver's to count, and a worker that has used a GPU is as good as new: the stage had it.
_attempt: Any = ray.remote(max_retries=0, max_calls=0)(remote.attempt)


class Source(NamedTuple):
    """The folder of an earlier attempt that this one reads."""

    dir: str
    left_on: str | None


@dataclass(eq=False)
class Flight:
    fleet: Fleet
    name: str
    sites: list[Site]  # by rank, as are the next three
    needs: tuple[Need, ...]
    dirs: list[str]  # relative to the results folder
    requests: list[Request]
    servers: list[tuple[tuple[str, ...], int]]
    checkpoint: str
    sources: list[Source]
    collect: list[str] | None
    grouped: bool  # whether its processes get what torchrun sets
    submitted: float | None = None
    started: bool = False
    stopping: bool = False
    _tasks: dict[int, tuple[Any, asyncio.Future[Any]]] = field(default_factory=dict)

    async def fly(self) -> list[Outcome]:
        """An outcome for each rank. Raises Withdrawn if nothing was started."""
        try:
            for site in dict.fromkeys(self.sites):
                await self._send_files(site)
            for site, request, server in zip(self.sites, self.requests, self.servers, strict=True):
                request["server"] = await site.server(*server)
            if len(self.sites) > 1:
                async with group.reserved(self.sites, self.needs, lambda: self.stopping) as strategies:
                    await group.introduce(self.sites, self.requests, await self._gpus_of(strategies))
                    self.started = True
                    return await asyncio.gather(*(self._process(r, s) for r, s in enumerate(strategies)))
            if self.grouped:
                await group.introduce(self.sites, self.requests, [[]])
            if self.stopping:
                raise Withdrawn
            return [await self._process(0, None)]
        except (NodeGone, ray.exceptions.RayError):
            for site in (site for site in self.sites if site.gone):
                self.fleet.drop(site, "it no longer answers")
            return [never_started("lost", "a node died before the stage could start") for _ in self.sites]
        except OSError as error:
            return [never_started("failed", f"could not be given its files: {error}") for _ in self.sites]

    async def _gpus_of(self, strategies: list[Any]) -> list[list[str]]:
        """Each replica must know the others' devices before it starts, and only a task can ask Ray for them."""
        if not any(need.gpus for need in self.needs):
            return [[] for _ in self.needs]
        answers = [self._submit(rank, None, strategy)[1] for rank, strategy in enumerate(strategies)]
        return list(await asyncio.gather(*answers))

    def _submit(self, rank: int, request: Request | None, strategy: Any) -> tuple[Any, asyncio.Future[Any]]:
        site, need = self.sites[rank], self.needs[rank]
        options: dict[str, Any] = {"name": self.name, "num_cpus": need.cpus}
        for option, value in (
            ("num_gpus", need.gpus),
            ("memory", need.memory),
            ("resources", dict(need.resources)),
        ):
            if value:
                options[option] = value
        if strategy:
            options |= {"scheduling_strategy": strategy, "enable_task_events": request is not None}
        elif not site.host:
            options["label_selector"] = {NODE_LABEL: site.node.id}
        reference = _attempt.options(**options).remote(site.library, request)
        return reference, site.result_of(reference)

    async def _process(self, rank: int, strategy: Any) -> Outcome:
        site = self.sites[rank]
        self.submitted = time.monotonic()
        self._tasks[rank] = self._submit(rank, self.requests[rank], strategy)
        result = self._tasks[rank][1]
        if not site.sees_results:
            await self._follow(rank, result)
        try:
            outcome: Outcome = await result
        except (NodeGone, ray.exceptions.RayError) as error:
            cause = getattr(error, "cause", None)
            outcome = cause.args[0] if isinstance(cause, StageFailed) else await self._lost(site, error)
        if outcome["process"]["status"] != "ok" and len(self.sites) > 1:
            await self.stop()
        if not site.sees_results and not site.gone:
            outcome = await self._bring_back(rank, outcome)
        if not site.sees_project:
            self._explain_copy(site, outcome)
        return outcome

    async def _lost(self, site: Site, error: Exception) -> Outcome:
        try:  # Ray takes half a minute to call a node dead; the next attempt must not go there meanwhile
            await asyncio.wait_for(site.call("started", []), 10)
        except (NodeGone, TimeoutError):
            self.fleet.drop(site, "it no longer answers")
        if site.gone:
            return never_started("lost", f"its node {site.name} died")
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            return never_started("lost", f"{site.name} ran out of memory, and Ray ended the stage's worker")
        detail = f": {error.cause!r}" if isinstance(error, ray.exceptions.RayTaskError) else ""
        return never_started("lost", f"its Ray worker died{detail}")

    async def stop(self) -> None:
        self.stopping = True
        for site in dict.fromkeys(self.sites):
            with contextlib.suppress(NodeGone, OSError):
                await site.call("stop", self.requests[0]["token"])
        await self.withdraw()

    async def withdraw(self) -> None:
        """Take the task back if Ray has not started it. A group's tasks have their resources, and so will start."""
        if not self.started and self._tasks:
            reference, result = self._tasks[0]
            with contextlib.suppress(NodeGone, OSError):
                if await self.sites[0].call("withdraw", self.requests[0]["dir"]) and not result.done():
                    result.set_exception(Withdrawn())
                    ray.cancel(reference)
                    self.sites[0].patience = min(2 * self.sites[0].patience, 120)  # it may only be slow
            self.started = True

    def _ends(self, site: Site, folder: str) -> tuple[Folder, Folder]:
        """A folder of the results: the driver's, and the node's."""
        ours = Folder(None, f"{self.fleet.home.paths.results}/{folder}")
        return ours, Folder(site, f"{site.paths.results}/{folder}")

    async def _send_files(self, site: Site) -> None:
        for source in self.sources:
            if source.left_on or not site.sees_results:
                if source.dir not in site.copies:
                    site.copies[source.dir] = asyncio.ensure_future(self._send_source(site, source))
                try:
                    await site.copies[source.dir]
                except (NodeGone, OSError):
                    site.copies.pop(source.dir, None)
                    raise
        if not site.sees_results:
            ours, theirs = self._ends(site, self.checkpoint)
            dirs = [folder for folder, other in zip(self.dirs, self.sites, strict=True) if other is site]
            for folder in (self.checkpoint, *dirs):
                os.makedirs(self._ends(site, folder)[0].path, exist_ok=True)
            await site.call("remove", [theirs.path])
            await transfer.bring_up_to_date(ours, theirs)

    async def _send_source(self, site: Site, source: Source) -> None:
        ours, theirs = self._ends(site, source.dir)
        keeper = next((other for other in self.fleet.sites.values() if other.address == source.left_on), None)
        if source.left_on and not keeper:
            raise OSError(
                f"`collect` left part of {source.dir} on {source.left_on}, which is not in the cluster. "
                "Bring that node back, or make the files again with --rerun"
            )
        origin = Folder(keeper, f"{keeper.store}/{source.dir}") if keeper else ours
        if origin != theirs:
            await transfer.bring_up_to_date(origin, theirs)
            if not site.sees_results:
                site.disposable.add(theirs.path)

    async def _follow(self, rank: int, result: asyncio.Future[Any]) -> None:
        """While it runs: logs for `sweeps logs`, and the checkpoint, which would die with the node."""
        site, saved = self.sites[rank], time.monotonic()
        ours, theirs = self._ends(site, self.dirs[rank])
        while not (await asyncio.wait([result], timeout=2))[0]:
            with contextlib.suppress(NodeGone, OSError):
                await transfer.follow_logs(theirs, ours.path)
                if rank == 0 and time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    here, there = self._ends(site, self.checkpoint)
                    await transfer.fetch_checkpoint(there, here.path)
                    saved = time.monotonic()

    async def _bring_back(self, rank: int, outcome: Outcome) -> Outcome:
        site, process = self.sites[rank], outcome["process"]
        ours, theirs = self._ends(site, self.dirs[rank])
        here, there = self._ends(site, self.checkpoint)
        try:
            if await transfer.bring_up_to_date(theirs, ours, self.collect):
                process["left_on"] = site.address
            else:
                site.disposable.add(theirs.path)
            collect = self.collect if process["status"] == "ok" else None
            if rank == 0 and await transfer.fetch_checkpoint(there, here.path, collect):
                site.disposable.add(there.path)
        except NodeGone:
            process |= {"status": "lost", "error": f"its node {site.name} died before its files were back"}
        except OSError as error:
            if process["status"] == "ok":
                process |= {"status": "failed", "error": f"its files could not be brought back: {error}"}
        return outcome

    def _explain_copy(self, site: Site, outcome: Outcome) -> None:
        process, project = outcome["process"], self.fleet.home.paths.project
        if wrote := outcome.pop("wrote", None):
            process["warnings"] = [
                *(process["warnings"] or ()),
                f"it wrote {next(iter(wrote))} into a temporary copy of the project; write to {{stage.dir}}",
            ]
        if process["status"] == "failed" and (
            name := shipping.unshipped_in(process["error"], project, site.paths.project, site.shipped)
        ):
            process["error"] += (
                f"\n{name} was not shipped to {site.name}, which cannot see the project: it is outside the project, "
                "or over the size limits. Put it inside and list it under `inputs`, or copy it to the node."
            )
