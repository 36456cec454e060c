"""Runs a controller against a backend: brings it events and the time, and carries out its orders."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweeps.backends.base import Backend, Ended, Halt, NodeJoined, Notice
from sweeps.engine.control.controller import Controller
from sweeps.engine.control.orders import (
    AddJobs,
    Demand,
    Input,
    Interrupt,
    KillAll,
    Order,
    Record,
    Say,
    ShowEnd,
    StartAttempt,
    StopAttempt,
    Tick,
)
from sweeps.engine.control.progress import View
from sweeps.engine.prepare import disk
from sweeps.engine.runtime.finishing import Finisher
from sweeps.errors import SweepError
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.ledger import Node, Shape
from sweeps.spec.model import Need
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal.journal_file import Journal
from sweeps.store.rows.logged import keep_shared_files

_TICK_SECONDS = 1.0
_JOIN_SECONDS = 10
_CAN_WAIT = ("start", "code", "node")

_log = logging.getLogger(__name__)


class Watcher:
    """Follows a launch, and may take part in it by posting events: a search, live metrics, steering."""

    is_busy = False  # whether it may yet add jobs, so that an idle launch must wait for it

    async def run(self, shell: "EventLoop") -> None:
        """Its own work, on the shell's loop, until the launch ends. Whatever is slow belongs in a thread."""

    def see(self, event: Input) -> None:
        """Called once the controller has handled the event, and the journal has what came of it."""


@dataclass
class EventLoop:
    """Use it as `async with`, which opens and closes the backend."""

    backend: Backend
    journal: Journal
    folder: Path
    view: View

    async def __aenter__(self) -> "EventLoop":
        self.inbox: asyncio.Queue[Input | BaseException] = asyncio.Queue()
        self._joined: set[str] = set()
        self._last_place: list[tuple[str, Need]] = []
        self.watchers: dict[Watcher, asyncio.Task[None]] = {}
        self._finisher = Finisher(self.folder, self.journal.state)
        self.end = (2, "the launch ended with an error")  # its exit status, and some words
        await self.backend.open(self._receive)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.view.show(None)
        await self.backend.conclude(*self.end)
        await self.backend.close()

    def _receive(self, event: Input | BaseException) -> None:
        """An attempt's end waits until its output is read."""
        if isinstance(event, Ended):
            job = self.controller.scheduler.unfinished[event.job]
            if work := self._finisher.work_for(self.controller.plan, job, event):
                self.backend.spawn(self._post_later(work))
                return
        self.post(event)

    async def _post_later(self, event: Awaitable[Input]) -> None:
        self.post(await event)

    def post(self, event: Input | BaseException) -> None:
        """Events are handled in the order of posting. Call it on the shell's loop."""
        if isinstance(event, NodeJoined):
            self._joined.add(event.node.id)
        self.inbox.put_nowait(event)

    @property
    def gpus(self) -> int:
        return sum(len(node.gpus) for node in self.backend.nodes)

    def misfits(self, jobs: list[Job], nodes: list[Node] | None = None) -> dict[Shape, str]:
        shapes = {fit.shape_for(setup_of(job.stage, job.unit.params), self.gpus): job.name for job in jobs}
        return fit.misfits(shapes, self.backend.nodes if nodes is None else nodes)

    @property
    def _joined_nodes(self) -> list[Node]:
        return [node for node in self.backend.nodes if node.id in self._joined]

    async def admit(self, todo: list[Job], seconds: float) -> None:
        """Raises SweepError unless every job fits, now or once an autoscaler has had that long."""
        setups = {setup_of(job.stage, job.unit.params): job for job in reversed(todo)}
        todo = list(setups.values())
        if seconds and self.backend.can_grow and any(n.gpus is None for setup in setups for n in setup.needs):
            await self._await_gpu(seconds)
        if (unmet := self.misfits(todo)) and seconds and self.backend.can_grow:
            self.view.say(fit.waiting_text(unmet, seconds))
            self.backend.demand(unmet)
            # A new node counts only once it has joined: it may go again before that.
            await _until(lambda: not self.misfits(todo, self._joined_nodes), seconds, 0.5)
            self.backend.demand([])
        # The first jobs should have the choice of all nodes, but one slow node must not hold up the rest.
        # Only a node that has joined has told the sizes of its GPUs.
        await _until(lambda: all(node.id in self._joined for node in self.backend.nodes), _JOIN_SECONDS, 0.01)
        await _until(lambda: not self.backend.is_recovering, math.inf, 0.1)
        if unmet := self.misfits(todo):
            fix = (
                "--wait-for-nodes waits for more"
                if self.backend.can_grow
                else "--cpus and --gpus set the embedded Ray's size"
            )
            raise SweepError(f"{fit.explain_misfits(unmet, self.backend.nodes)}\nNothing was started; {fix}.")
        self.backend.lets_nodes_go = bool(seconds)

    async def _await_gpu(self, seconds: float) -> None:
        """An empty pool of GPUs must not pass for a cluster without any."""
        if self.gpus:
            return
        self.view.say(f"waiting up to {seconds:g} s for a GPU, for `gpus: auto`; `gpus: 0` would not wait")
        self.backend.demand([Shape((Need(gpus=1),))])
        deadline = time.monotonic() + seconds
        while not any(node.gpus for node in self._joined_nodes):
            if time.monotonic() > deadline or (not self.gpus and await self.backend.refuses()):
                break
            await asyncio.sleep(0.5)
        self.backend.demand([])
        if not self.gpus:
            self.view.warn("the cluster has brought no GPU, so `gpus: auto` runs on the CPU.")

    def catch(self, signals: list[int]) -> None:
        """From here on these signals stop the sweep in good order."""
        loop = asyncio.get_running_loop()

        def interrupt(signum: int) -> None:
            self.inbox.put_nowait(Interrupt(signum))
            # `ray job stop` kills us soon: leave time to record how the stages ended.
            if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
                allowed = float(os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", 3))
                loop.call_later(allowed / 2, self.inbox.put_nowait, Interrupt(signum))

        for signum in signals:
            loop.add_signal_handler(signum, interrupt, signum)

    async def run(self, controller: Controller, todo: list[Job], watchers: Sequence[Watcher] = ()) -> None:
        self.controller = controller
        self.post(AddJobs(todo))
        self.view.show(controller.progress)
        self.backend.spawn(self._tick())
        self.watch(watchers)
        await asyncio.sleep(0)  # each watcher begins before it sees anything
        while not (self.inbox.empty() and self._is_done()):
            self.handle(await self.inbox.get())

    def watch(self, watchers: Sequence[Watcher]) -> None:
        """From now on these are the watchers."""
        for gone in self.watchers.keys() - set(watchers):
            self.watchers[gone].cancel()
        self.watchers = {w: self.watchers.get(w) or self.backend.spawn(w.run(self)) for w in watchers}

    async def caught_up(self) -> None:
        """Wait until all that has been posted is handled."""
        while await asyncio.sleep(0, True) and not self.inbox.empty():
            pass

    def _is_done(self) -> bool:
        controller = self.controller
        return controller.is_done and (controller.halted or not any(w.is_busy for w in self.watchers))

    async def _tick(self) -> None:
        while await asyncio.sleep(_TICK_SECONDS, True):
            self.inbox.put_nowait(Tick(self.backend.nodes))
            self.backend.publish(self.controller.progress.counts())

    def handle(self, event: Input | BaseException) -> None:
        """At once, ahead of what has been posted."""
        if isinstance(event, BaseException):
            raise event
        if isinstance(event, Ended):
            event = self._checked_on_disk(event)
        orders = self.controller.handle(event, time.time())
        if lines := [order.event for order in orders if isinstance(order, Record)]:
            # An attempt counts once its end is on the disk. The lines before it get there with it.
            self.journal.append(*lines, sync=any(line["event"] not in _CAN_WAIT for line in lines))
        for order in orders:
            self._carry_out(order)
        for watcher in self.watchers:
            watcher.see(event)

    def _checked_on_disk(self, ended: Ended) -> Ended:
        folder = str(self.folder)
        replicas = zip(ended.outcomes, self.journal.state.running[ended.job].replicas, strict=True)
        outcomes = [disk.with_remains(outcome, f"{folder}/{replica.dir}") for outcome, replica in replicas]
        if disk.is_full(folder, outcomes):  # a program may not notice that its output was cut short
            outcomes = [o.failed("the disk filled up, so its files may be incomplete") for o in outcomes]
            self.handle(Halt(f"the disk that holds {folder} is full. Free some space"))
        return Ended(ended.job, outcomes)

    def _carry_out(self, order: Order) -> None:
        match order:
            case Record():
                pass  # written already
            case StartAttempt(attempt):
                if (
                    place := [
                        (allocation.node.names[0], allocation.need) for allocation in attempt.allocations
                    ]
                ) != self._last_place:
                    self._last_place, amounts = place, [(node, need.amounts) for node, need in place]
                    _log.info(
                        "%s starts on %s, as do the next until said otherwise", attempt.dirs[0], amounts
                    )
                self.view.started(attempt.name)
                if self.journal.state.running[attempt.job].resumed:
                    keep_shared_files(self.folder, self.journal.state, attempt.job)
                self.backend.start(attempt)
            case StopAttempt(job):
                self.backend.stop(job)
            case KillAll():
                self.backend.kill()
            case Demand(shapes):
                self.backend.demand(shapes)
            case Say(text):
                _log.info("%s", text)
                self.view.say(text)
            case Notice(text):
                _log.warning("%s", text)
                self.view.warn(text)
            case ShowEnd(name, ended, again):
                if ended.status != Status.OK:
                    _log.info("%s is %s%s", ended.replicas[0].dir, ended.status, "; trying again" * again)
                self.view.ended(name, ended, self.folder, again)


async def _until(check: Callable[[], bool], seconds: float, pause: float) -> None:
    deadline = time.monotonic() + seconds
    while not check() and time.monotonic() < deadline:
        await asyncio.sleep(pause)
