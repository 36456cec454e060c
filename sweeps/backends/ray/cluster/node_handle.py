"""The launcher's handle on one node of a Ray cluster."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray.exceptions

from sweeps.backends.gpu_claims import GpuClaims
from sweeps.node.attempt import ForkServer
from sweeps.node.host import Host
from sweeps.node.mirror import Entry
from sweeps.node.tracing.dependencies import Paths
from sweeps.schedule.ledger import Node
from sweeps.slurm.workers import JOB_LABEL

NODE_LABEL = "ray.io/node-id"


class NodeGone(Exception):
    """The node, or our agent on it, has died."""


def _on_this_loop(source: concurrent.futures.Future[Any]) -> asyncio.Future[Any]:
    """Wrap a future. Unlike with `asyncio.wrap_future`, we may settle it first, and cancelling leaves Ray alone."""
    loop = asyncio.get_running_loop()
    future = loop.create_future()

    def settle() -> None:
        if future.done():
            return
        if error := source.exception():
            future.set_exception(error)
        else:
            future.set_result(source.result())

    source.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(settle))
    return future


def ask_head(question: Callable[[], Any]) -> asyncio.Future[Any]:
    """Make a call to Ray in a thread that nothing waits for at exit, since it blocks while the head is silent."""
    answer: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return _on_this_loop(answer)


@dataclass(eq=False)
class RayNode:
    node: Node
    address: str
    host: Host | None  # on the embedded Ray, the launcher itself holds the host
    agent: Any = None  # elsewhere, an actor does
    library: str = ""  # where it has this package
    paths: Paths = field(default_factory=lambda: Paths("", "", ""))
    store: str = ""  # its own copy of the results folder
    sees_results: bool = True
    sees_project: bool = True
    shipped: list[Entry] = field(default_factory=list)
    has_joined: bool = False
    gpu_ids: list[str] = field(default_factory=list)  # on the embedded Ray, where the launcher picks the GPUs
    gpu_claims: GpuClaims | None = None  # there too
    leaving: bool = False  # it takes no more attempts, and the engine knows
    gone: bool = False
    idle_since: float = field(default_factory=time.monotonic)
    patience: float = 15  # how long a task may be pending here before it is taken back
    copies: dict[str, asyncio.Future[None]] = field(default_factory=dict)  # results folders sent here
    disposable: set[str] = field(default_factory=set)  # folders here that the results folder has too
    _servers: dict[ForkServer, str] = field(default_factory=dict)
    _awaited: set[asyncio.Future[Any]] = field(default_factory=set)

    @property
    def name(self) -> str:
        job = self.node.labels.get(JOB_LABEL)
        return f"{self.node.names[0]} (worker job {job})" if job else self.node.names[0]

    def while_alive(self, future: asyncio.Future[Any]) -> asyncio.Future[Any]:
        """Return the same future, which now fails with NodeGone when the node is given up."""
        self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        if self.gone:
            self.abandon()
        return future

    def result_of(self, reference: Any) -> asyncio.Future[Any]:
        return self.while_alive(_on_this_loop(reference.future()))

    async def call(self, name: str, *arguments: Any) -> Any:
        """Call a method of the node's `Host`, or a function of `sweeps.node.mirror`."""
        if self.host:
            return getattr(self.host, name)(*arguments)
        try:
            return await self.result_of(self.agent.call.remote(name, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise OSError(f"on {self.name}: {error.cause}") from None
        except ray.exceptions.RayError as error:
            self.abandon()
            raise NodeGone from error

    async def tell(self, name: str, *arguments: Any) -> None:
        """Make a `call` and ignore its failure: a node that is gone is noticed anyway."""
        with contextlib.suppress(NodeGone, OSError):
            await self.call(name, *arguments)

    async def server(self, kind: ForkServer) -> str:
        if kind not in self._servers:
            self._servers[kind] = await self.call("server", kind)
        return self._servers[kind]

    def abandon(self) -> None:
        self.gone = True
        for future in list(self._awaited):
            if not future.done():
                future.set_exception(NodeGone())
