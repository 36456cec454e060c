"""One attempt on Ray, from submission to outcome: a task for each of its processes."""

import asyncio
import contextlib
import json
import logging
import pickle
import time
from dataclasses import dataclass, field
from typing import Any

import ray

from sweeps.backends.base import Assignment, Emit
from sweeps.backends.ray import group, remote
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import NODE_LABEL, NodeGone, RayNode
from sweeps.backends.ray.files.attempt_files import Files, without_files
from sweeps.backends.ray.files.checkpoint_copies import Checkpoint
from sweeps.backends.ray.files.earlier_checkpoints import Courier
from sweeps.backends.ray.group import NotStarted
from sweeps.backends.ray.task import StageFailed
from sweeps.backends.replicas import as_group
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.status import Status

_LITTLE_ROOM = 1 << 20

_log = logging.getLogger(__name__)
# Retries are the engine's to count, and a worker that has used a GPU is as good as new: the stage had it.
_task: Any = ray.remote(max_retries=0, max_calls=0)(remote.attempt)


@dataclass(eq=False)
class RayAttempt:
    cluster: Cluster
    assignment: Assignment
    name: str  # of its tasks
    nodes: list[RayNode]  # by rank
    stopping: bool = False
    evicted: str | None = None  # why it was stopped, if one of its nodes is about to go
    pending_since: float | None = None  # while its one task may not have started
    _tasks: dict[int, tuple[Any, asyncio.Future[Any]]] = field(default_factory=dict)
    _couriers: list[Courier] = field(default_factory=list)  # by rank

    async def run(self, emit: Emit) -> list[Outcome]:
        """Return an outcome for each rank. Raises NotStarted if it was taken back."""
        checkpoint = Checkpoint(self.cluster.launcher.paths.results, self.assignment.checkpoint, self.nodes)
        try:
            for node in dict.fromkeys(self.nodes):
                await Files(self.cluster, node, self.assignment).send()
            await self._send_earlier_checkpoints()
            is_shared = all(node.sees_results for node in self.nodes)
            if not is_shared or self.assignment.requests[0].resume_args:
                async with self.cluster.recovering[checkpoint.folder]:
                    await checkpoint.send()
                    self.assignment = self.assignment.with_resume_args(
                        f"{checkpoint.results}/{checkpoint.folder}"
                    )
            if is_shared:
                return await self._place_and_run()
            following = asyncio.ensure_future(checkpoint.follow(self.assignment.name, emit))
            try:
                outcomes = await self._place_and_run()
            finally:
                following.cancel()
                await asyncio.wait([following])
            return await self._with_checkpoint(checkpoint, outcomes)
        except (NodeGone, ray.exceptions.RayError) as error:
            _log.warning("%s could not start: %r", self.name, error)
            for node in (node for node in self.nodes if node.gone):
                self.cluster.drop(node, "it no longer answers")
            return [Outcome(Status.LOST, "a node died before the stage could start")] * len(self.nodes)
        except OSError as error:
            return [Outcome(Status.FAILED, f"could not be given its files: {error}")] * len(self.nodes)

    async def _send_earlier_checkpoints(self) -> None:
        ranks = zip(self.nodes, self.assignment.requests, strict=True)
        self._couriers = [Courier(self.cluster, node, request) for node, request in ranks]
        requests = [await courier.prepare(self.assignment.checkpoints) for courier in self._couriers]
        self.assignment = self.assignment._replace(requests=requests)

    async def _with_checkpoint(self, checkpoint: Checkpoint, outcomes: list[Outcome]) -> list[Outcome]:
        is_ok = all(outcome.status == Status.OK for outcome in outcomes)
        was_killed = any(outcome.returncode is None or outcome.returncode < 0 for outcome in outcomes)
        try:
            await checkpoint.bring_back(self.assignment.requests[0].collect if is_ok else None, was_killed)
        except (NodeGone, OSError) as error:
            return [each if each.status == Status.LOST else without_files(each, error) for each in outcomes]
        return outcomes

    async def _place_and_run(self) -> list[Outcome]:
        allocations, nodes = self.assignment.allocations, self.nodes
        if nodes[0].gpu_claims:  # the embedded Ray, whose resources nobody else takes
            with nodes[0].gpu_claims.taken(allocations) as gpus:
                return await self._run_tasks([None] * len(nodes), gpus)
        if len(nodes) == 1:
            return await self._run_tasks([None], [[]])
        async with group.reserved(
            allocations, nodes[0], lambda: self.stopping or any(n.gone for n in nodes)
        ) as places:
            return await self._run_tasks(places, [[] for _ in allocations])

    async def _run_tasks(self, strategies: list[Any], gpus: list[list[str]]) -> list[Outcome]:
        requests, allocations, first = self.assignment.requests, self.assignment.allocations, self.nodes[0]
        servers = [await n.server(kind) for n, kind in zip(self.nodes, self.assignment.servers, strict=True)]
        if self.assignment.grouped:
            has_gpus = any(allocation.need.gpus for allocation in allocations)
            if len(allocations) > 1 and not first.host and has_gpus:
                # Each replica must know the others' devices before it starts, and only a task can ask Ray.
                asked = (self._submit(rank, place, None, "")[1] for rank, place in enumerate(strategies))
                gpus = list(map(pickle.loads, await asyncio.gather(*asked)))
            port = await first.call("free_port")
            requests = as_group(requests, [(node.node.id, node.address) for node in self.nodes], gpus, port)
        if self.stopping:
            raise NotStarted
        for rank, strategy in enumerate(strategies):
            request = requests[rank]._replace(gpus=gpus[rank])
            self._tasks[rank] = self._submit(rank, strategy, request, servers[rank])
        if len(allocations) > 1:  # a group's tasks have their resources, and so will start
            return await asyncio.gather(*map(self._outcome_of, self._tasks))
        self.pending_since = time.monotonic()
        return [await self._outcome_of(0)]

    def _submit(
        self, rank: int, strategy: Any, request: AttemptRequest | None, server: str
    ) -> tuple[Any, asyncio.Future[Any]]:
        node, need = self.nodes[rank], self.assignment.allocations[rank].need
        # Ray takes all GPUs for alike, and fills one before the next. Where they are all ours, we pick them.
        gpus = not node.host and need.gpus
        amounts = {"num_gpus": gpus, "memory": need.memory, "resources": dict(need.resources)}
        options = {"name": self.name, "num_cpus": need.cpus} | {k: v for k, v in amounts.items() if v}
        if strategy:
            options |= {"scheduling_strategy": strategy, "enable_task_events": request is not None}
        elif not node.host:
            options["label_selector"] = {NODE_LABEL: node.node.id}
        # As JSON: the worker takes its arguments before it has this package, or any class of ours.
        arguments = json.dumps([node.library, request and request._asdict(), server]).encode()
        reference = _task.options(**options).remote(arguments)
        return reference, node.result_of(reference)

    async def _outcome_of(self, rank: int) -> Outcome:
        files, result = Files(self.cluster, self.nodes[rank], self.assignment), self._tasks[rank][1]
        serving = asyncio.ensure_future(self._couriers[rank].serve())
        result.add_done_callback(lambda _: serving.cancel())
        await files.follow(rank, result)
        try:
            outcome: Outcome = pickle.loads(await result)
        except (NodeGone, ray.exceptions.RayError) as error:
            cause = getattr(error, "cause", None)
            outcome = cause.args[0] if isinstance(cause, StageFailed) else await self._lost(files.node, error)
        self.pending_since = None
        # A replica may fail over a peer that was stopped first. A fault of its own will show again.
        if self.evicted and outcome.status in (Status.CANCELLED, Status.FAILED):
            outcome = outcome._replace(status=Status.CANCELLED, error=f"stopped, as {self.evicted}")
        if outcome.status != Status.OK and len(self.nodes) > 1:
            await self.stop()
        if outcome.returncode is None:
            await files.wait_for_end(rank)
        await self._couriers[rank].close()
        return await files.bring_back(rank, outcome)

    async def _lost(self, node: RayNode, error: Exception) -> Outcome:
        _log.warning("%s was lost on %s: %s", self.name, node.name, str(error) or repr(error))
        try:  # Ray takes half a minute to call a node dead; no other attempt should go there meanwhile
            # A node's processes do not all die at once.
            await asyncio.sleep(0 if node.host or node.gone else 1)
            room = await asyncio.wait_for(node.call("free_bytes"), 10)
        except (NodeGone, OSError, asyncio.TimeoutError):
            self.cluster.drop(node, "it no longer answers")
            return Outcome(Status.LOST, f"its node {node.name} died")
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            return Outcome(Status.LOST, f"{node.name} ran out of memory, and Ray ended the stage's worker")
        detail = f": {error.cause!r}" if isinstance(error, ray.exceptions.RayTaskError) else ""
        if room < _LITTLE_ROOM:
            detail += f". The temporary folder of {node.name} is full: free some space, or set TMPDIR"
        return Outcome(Status.LOST, f"its Ray worker died{detail}")

    async def stop(self) -> None:
        self.stopping = True
        for node in dict.fromkeys(self.nodes):
            await node.tell("stop", self.assignment.requests[0].token)
        await self.withdraw()

    async def withdraw(self) -> None:
        """Take the task back if Ray has not started it."""
        if self.pending_since is not None:
            self.pending_since, node, (reference, result) = None, self.nodes[0], self._tasks[0]
            with contextlib.suppress(NodeGone, OSError):
                if await node.call("withdraw", self.assignment.requests[0].dir) and not result.done():
                    result.set_exception(NotStarted())
                    ray.cancel(reference)
                    node.patience = min(2 * node.patience, 120)  # it may only be slow
