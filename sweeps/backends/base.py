"""What the engine asks of a backend, and the events that it gets back."""

import abc
import asyncio
import os
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

from sweeps.node.attempt import AttemptRequest, ForkServer, Outcome
from sweeps.node.tracing.dependencies import Paths
from sweeps.schedule.ledger import Allocation, Node, Shape


class LostAttempt(NamedTuple):
    """A lost attempt whose job goes on, and whose nodes may hold more of its work than the results folder does."""

    checkpoint: str
    dirs: list[str]
    read: list[str]  # the globs of its metric files


class LaunchInfo(NamedTuple):
    """What a backend must know of the launch that it serves."""

    name: str
    sweep_id: str
    paths: Paths
    environment: dict[str, str]  # the user's own, before any backend changed it
    inputs: list[str]  # patterns of files that every node must get, whatever their size
    bundled: bool
    servers: Callable[[bool], Collection[ForkServer]]  # to start early, given whether the node can fork
    lost_attempts: Callable[[], list[LostAttempt]] = list


class Source(NamedTuple):
    """The folder of an earlier attempt that this one reads."""

    dir: str
    left_on: str | None


class EarlierCheckpoint(NamedTuple):
    """The checkpoint folder of an earlier stage, which an attempt may read."""

    dir: str
    kind: str  # with `stage`, its place in a request's `earlier`
    stage: str
    is_named: bool  # whether a placeholder gives it, so that it must be there at the start


class Assignment(NamedTuple):
    """One attempt, placed and ready to start. Folders are relative to the results folder."""

    job: str
    name: str
    allocations: list[Allocation]  # by rank, as are the next three
    dirs: list[str]
    requests: list[AttemptRequest]
    servers: list[ForkServer]
    checkpoint: str
    sources: list[Source]
    grouped: bool  # whether its processes get what torchrun sets
    checkpoints: Sequence[EarlierCheckpoint] = ()

    def with_resume_args(self, checkpoint: str) -> "Assignment":
        """Return this with `resume_args` in every rank's command, if there is a file in the folder at that path.

        Call it once, before any rank starts, on the folder that they will find or get a copy of.
        """
        files = (f"{inner}/{name}" for inner, _, names in os.walk(checkpoint) for name in names)
        if self.requests[0].resume_args and any(map(os.path.isfile, files)):
            return self._replace(requests=[request.resuming() for request in self.requests])
        return self


class NodeJoined(NamedTuple):
    """A node is ready for work. `paths` are where it has our folders."""

    node: Node
    hardware: dict[str, Any]
    paths: Paths
    can_fork: bool


class NodeLeft(NamedTuple):
    """A node has left. Each attempt on it still gets its own `Ended`."""

    node: str
    reason: str | None  # None: it was let go for want of work


class NodeShared(NamedTuple):
    """This much of a node is held by others, in the ledger's units."""

    node: str
    held: dict[str, int]
    is_firm: bool = True  # False: it is in use, and yet could be shared


class Ended(NamedTuple):
    """The attempt's processes are gone, and its files are in the results folder."""

    job: str
    outcomes: list[Outcome]  # by rank


class Withdrawn(NamedTuple):
    """The attempt did not start, and never will."""

    job: str


class Notice(NamedTuple):
    """A warning for the user."""

    text: str


class Halt(NamedTuple):
    """Nothing new should start. `reason` ends with what the user should do about it."""

    reason: str


class HandOver(NamedTuple):
    """The launch should stop as on SIGTERM, for another to go on with the sweep."""

    reason: str


BackendEvent = NodeJoined | NodeLeft | NodeShared | Ended | Withdrawn | Notice | Halt | HandOver
Emit = Callable[[BackendEvent | BaseException], None]


class Backend(abc.ABC):
    """Runs attempts. No method waits for one: each `start` is answered by one `Ended` or `Withdrawn`."""

    can_grow = False  # whether nodes may join later
    lets_nodes_go = False  # set by an engine that will `demand` idle nodes back when it has work for them
    node_seconds = 0.0  # the longest that a node lasts, where all nodes and the launcher have a time limit

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, emit: Emit) -> None:
        """Start sending events to `emit`, and with them any error in the backend itself."""
        self.emit = emit

    @property
    @abc.abstractmethod
    def nodes(self) -> list[Node]:
        """Return the nodes that have joined, and those that are about to."""

    @property
    def possible_nodes(self) -> list[Node]:
        """Return the nodes that work must fit: `nodes`, unless it is known which would come on `demand`."""
        return self.nodes

    @property
    def gpus(self) -> int:
        return sum(len(node.gpus) for node in self.possible_nodes)

    @abc.abstractmethod
    def start(self, attempt: Assignment) -> None: ...

    @abc.abstractmethod
    def stop(self, job: str) -> None:
        """Send SIGTERM to the job's attempt, and SIGKILL after a grace."""

    @abc.abstractmethod
    def kill(self) -> None:
        """End the grace of all attempts that have been told to stop."""

    def demand(self, shapes: Collection[Shape]) -> None:  # noqa: B027
        """Ask for further nodes with room for all of these, in place of the last demand. A fixed pool ignores it."""

    async def ship(self, inputs: list[str]) -> None:  # noqa: B027
        """Bring the nodes' copies of the project up to date, and add these files. Raises OSError."""

    async def refuses(self) -> bool:
        """Tell whether it is known that no node will come for what is demanded."""
        return False

    def publish(self, counts: Mapping[str, int]) -> None:  # noqa: B027
        """Show the number of stages by status, where the backend has a place for it."""

    @property
    def is_recovering(self) -> bool:
        """Tell whether a node that is joining may yet bring a newer checkpoint."""
        return False

    async def conclude(self, status: int, counts: str) -> None:  # noqa: B027
        """Show the launch's exit status and its counts of stages, where the backend has a place for them."""

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.emit(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task
