"""The driver's handle on one node."""

import asyncio
import concurrent.futures
from dataclasses import dataclass, field
from typing import Any

import ray.exceptions

from sweeps.node.host import Host
from sweeps.node.mirror import Entry
from sweeps.node.sources import Paths
from sweeps.schedule.ledger import Node


class NodeGone(Exception):
    """The node, or our agent on it, has died."""


class Withdrawn(Exception):
    """The attempt was taken back before it started."""


@dataclass(eq=False)
class Site:
    node: Node
    address: str
    host: Host | None  # on the embedded Ray, the launcher itself holds the host
    agent: Any = None
    hardware: dict[str, Any] = field(default_factory=dict)
    can_fork: bool = True
    library: str = ""
    paths: Paths = field(default_factory=lambda: Paths("", "", ""))
    store: str = ""
    sees_results: bool = True
    sees_project: bool = True
    shipped: list[Entry] = field(default_factory=list)
    gone: bool = False
    patience: float = 15  # how long a task may be pending here before it is taken back
    copies: dict[str, asyncio.Future[None]] = field(default_factory=dict)  # results folders sent here
    disposable: set[str] = field(default_factory=set)  # folders here that the results folder has too
    _servers: dict[tuple[tuple[str, ...], int], str] = field(default_factory=dict)
    _awaited: set[asyncio.Future[Any]] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.node.names[0]

    def result_of(self, reference: Any) -> asyncio.Future[Any]:
        """The value of a Ray object. Unlike Ray's own future, this one fails when the node goes."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if self.gone:
            future.set_exception(NodeGone())
            return future

        def settle(source: concurrent.futures.Future[Any]) -> None:
            if not future.done():
                error = source.exception()
                future.set_exception(error) if error else future.set_result(source.result())

        self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        reference.future().add_done_callback(
            lambda done: loop.is_closed() or loop.call_soon_threadsafe(settle, done)
        )
        return future

    async def call(self, name: str, *arguments: Any) -> Any:
        if self.host:
            return getattr(self.host, name)(*arguments)
        try:
            return await self.result_of(self.agent.call.remote(name, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise OSError(f"on {self.name}: {error.cause}") from None
        except ray.exceptions.RayError:
            self.abandon()
            raise NodeGone from None

    async def server(self, preload: tuple[str, ...], threads: int) -> str:
        if (preload, threads) not in self._servers:
            self._servers[preload, threads] = await self.call("server", preload, threads)
        return self._servers[preload, threads]

    def abandon(self) -> None:
        self.gone = True
        for future in list(self._awaited):
            if not future.done():
                future.set_exception(NodeGone())
