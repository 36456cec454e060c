"""Attempts as processes of this machine, without Ray: for `sweeps debug`, and for tests."""

import asyncio
import functools
import tempfile
from concurrent.futures import ThreadPoolExecutor

from sweeps.backends.base import Assignment, Backend, Emit, Ended, LaunchInfo, NodeJoined
from sweeps.backends.gpu_claims import GpuClaims
from sweeps.backends.replicas import as_group
from sweeps.node import client
from sweeps.node.attempt import AttemptRequest, ForkServer, Outcome
from sweeps.node.hardware import gpu_sizes, ids_in, usable_cpus
from sweeps.node.host import Host
from sweeps.node.process import foreground
from sweeps.node.process.supervisor import KILL_ALL
from sweeps.schedule.ledger import Node
from sweeps.status import Status


class LocalBackend(Backend):
    def __init__(
        self,
        launcher: LaunchInfo,
        cpus: int | None = None,
        gpus: int | None = None,
        *,
        in_foreground: bool = False,
    ) -> None:
        super().__init__()
        self._host = Host(launcher.environment, tempfile.mkdtemp(prefix="sweeps-", dir="/tmp"))
        self._in_foreground = in_foreground
        for server in () if in_foreground else launcher.servers(self._host.can_fork):
            self._host.server(server)
        hardware = (about := self._host.describe())["hardware"]
        indices = ",".join(map(str, range(len(hardware["gpus"]) if gpus is None else gpus)))
        self._gpus = ids_in(launcher.environment.get("CUDA_VISIBLE_DEVICES", indices))[:gpus]
        resources = {"CPU": cpus or usable_cpus(), "GPU": len(self._gpus), "memory": hardware["memory_bytes"]}
        node = Node("local", (hardware["hostname"],), resources, gpu_bytes=gpu_sizes(hardware, self._gpus))
        node.shares_gpus, self._claims = about["gpus_can_be_shared"], GpuClaims(node, self._gpus, hardware)
        self._joined = NodeJoined(node, hardware, launcher.paths, self._host.can_fork and not in_foreground)
        self._threads = ThreadPoolExecutor(10_000)  # made as needed: one waits for each process
        self._tokens: dict[str, str] = {}

    async def open(self, emit: Emit) -> None:
        await super().open(emit)
        self._joined.node.in_use = await self._claims.look()
        emit(self._joined)
        self.spawn(self._claims.watch(emit))

    @property
    def nodes(self) -> list[Node]:
        return [self._joined.node]

    def start(self, attempt: Assignment) -> None:
        self._tokens[attempt.job] = attempt.requests[0].token
        self.spawn(self._run(attempt))

    def stop(self, job: str) -> None:
        if job in self._tokens:
            self._host.stop(self._tokens[job])

    def kill(self) -> None:
        self._host.stop(KILL_ALL)

    async def close(self) -> None:
        await super().close()
        self._host.close()
        self._threads.shutdown(wait=False)

    async def _run(self, attempt: Assignment) -> None:
        attempt = attempt.with_resume_args(attempt.requests[0].checkpoint_dir)
        with self._claims.taken(attempt.allocations) as gpus:
            requests = attempt.requests
            if attempt.grouped:
                requests = as_group(requests, [("local", "")] * len(gpus), gpus, self._host.free_port())
            replicas = zip(requests, gpus, attempt.servers, strict=True)
            running = [self._execute(request.on_gpus(own), server) for request, own, server in replicas]
            outcomes = await asyncio.gather(*running)
        del self._tokens[attempt.job]
        self.emit(Ended(attempt.job, outcomes))

    async def _execute(self, request: AttemptRequest, server: ForkServer) -> Outcome:
        if self._in_foreground:
            work = functools.partial(foreground.execute, request, self._host.scratch)
        else:
            work = functools.partial(client.execute, request, self._host.server(server), relay=False)
        outcome = await asyncio.get_running_loop().run_in_executor(self._threads, work)
        if outcome.status != Status.OK and len(request.weights) > 1:  # its peers would wait for it for ever
            self._host.stop(request.token)
        return outcome
