"""Runs a controller against a backend: brings it events and the time, and carries out its orders."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from sweeps.backends.base import Backend, Ended, Halt, NodeJoined, Notice
from sweeps.engine.control import orders
from sweeps.engine.control.controller import Controller
from sweeps.engine.prepare import disk
from sweeps.engine.runtime import live_rows
from sweeps.engine.runtime.answers import answer_to
from sweeps.engine.runtime.attempt_request import assignment_for
from sweeps.engine.runtime.finishing import Finisher
from sweeps.engine.runtime.import_times import ImportTimes
from sweeps.engine.view import View
from sweeps.spec.model import Need
from sweeps.status import Status
from sweeps.store.journal.journal_file import Journal
from sweeps.store.rows.logged import keep_shared_files

_TICK_SECONDS = 1.0
_STOPPING_SECONDS = 0.2  # between two looks at the rows: what a run that is stopped early may waste
_CAN_WAIT = ("start", "code", "node")

_log = logging.getLogger(__name__)


@dataclass
class EventLoop:
    """Connects a controller to a backend, a journal and a view. `async with` opens and closes the backend."""

    backend: Backend
    journal: Journal
    folder: Path
    view: View
    environment: dict[str, str]  # the launcher's
    variables: dict[str, str]  # that every stage gets

    async def __aenter__(self) -> "EventLoop":
        self.inbox: asyncio.Queue[orders.Input | BaseException] = asyncio.Queue()
        self.joined: dict[str, NodeJoined] = {}  # by id; those that have left too
        self.following: asyncio.Task[None] | None = None  # the running stages' rows
        self.end = (2, "the launch ended with an error")  # its exit status, and some words
        self.import_times = ImportTimes()
        self._last_place: list[tuple[str, Need]] = []
        self._finisher = Finisher(self.folder, self.journal.state)
        await self.backend.open(self._receive)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.view.show(None)
        await self.backend.conclude(*self.end)
        await self.backend.close()

    def _receive(self, event: orders.Input | BaseException) -> None:
        """Post a backend's event. An attempt's end waits until its output is read."""
        if isinstance(event, NodeJoined):
            self.joined[event.node.id] = event
        elif isinstance(event, Ended) and (
            work := self._finisher.work_for(self._plan, self.controller.unfinished[event.job], event)
        ):
            self.backend.spawn(self._post_later(work))
            return
        self.inbox.put_nowait(event)

    async def _post_later(self, event: Awaitable[orders.Input]) -> None:
        self.inbox.put_nowait(await event)

    def catch(self, signals: list[int]) -> None:
        """Have these signals stop the sweep in good order from now on."""
        loop = asyncio.get_running_loop()

        def interrupt(signum: int) -> None:
            self.inbox.put_nowait(orders.Interrupt(signum))
            # `ray job stop` kills us soon: leave time to record how the stages ended.
            if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
                allowed = float(os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", 3))
                loop.call_later(allowed / 2, self.inbox.put_nowait, orders.Interrupt(signum))

        for signum in signals:
            loop.add_signal_handler(signum, interrupt, signum)

    async def run(
        self, controller: Controller, first: orders.Replan, is_held: Callable[[], bool] = bool
    ) -> None:
        """Handle events until the controller is done, and no request that `is_held` tells of may add work."""
        self.controller = controller
        self.inbox.put_nowait(first)
        self.view.show(controller.progress)
        self.backend.spawn(self._tick())
        while not (self.inbox.empty() and controller.is_done and (controller.halted or not is_held())):
            self.handle(await self.inbox.get())

    async def caught_up(self) -> None:
        """Wait until all that has been posted is handled."""
        while await asyncio.sleep(0, True) and not self.inbox.empty():
            pass

    def follow_rows(self) -> None:
        """From now on, post the running stages' rows, each from its first."""
        if self.following:
            self.following.cancel()
        seconds = _STOPPING_SECONDS if self._plan.search and self._plan.search.stop_early else 1.0
        rows = live_rows.follow(
            self.folder, self.journal.state, self._plan.taken_metrics, self.inbox.put_nowait, seconds
        )
        self.following = self.backend.spawn(rows)

    async def _tick(self) -> None:
        while await asyncio.sleep(_TICK_SECONDS, True):
            self.inbox.put_nowait(orders.Tick(self.backend.possible_nodes))
            self.backend.publish(self.controller.progress.counts())

    def handle(self, event: orders.Input | BaseException) -> None:
        """Give the controller an event at once, ahead of those that are posted, and carry out its orders."""
        if isinstance(event, BaseException):
            raise event
        if isinstance(event, Ended):
            event = self._checked_on_disk(event)
            self.import_times.add(event.job.partition("/")[2], event.outcomes[0])
        elif isinstance(event, orders.Replan):
            self._plan, search = event.plan, event.plan.search
            if self.following or self.view.is_live or (search and search.stop_early):
                self.follow_rows()
        given = self.controller.handle(event, time.time())
        if lines := [order.event for order in given if isinstance(order, orders.Record)]:
            # An attempt counts once its end is on the disk. The lines before it get there with it.
            self.journal.append(*lines, sync=any(line["event"] not in _CAN_WAIT for line in lines))
        for order in given:
            self._carry_out(order)

    def _checked_on_disk(self, ended: Ended) -> Ended:
        folder = str(self.folder)
        replicas = zip(ended.outcomes, self.journal.state.running[ended.job].replicas, strict=True)
        outcomes = [disk.with_remains(outcome, f"{folder}/{replica.dir}") for outcome, replica in replicas]
        if disk.is_full(folder, outcomes):  # a program may not notice that its output was cut short
            outcomes = [o.failed("the disk filled up, so its files may be incomplete") for o in outcomes]
            self.handle(Halt(f"the disk that holds {folder} is full. Free some space"))
        return Ended(ended.job, outcomes)

    def _carry_out(self, order: orders.Order) -> None:
        match order:
            case orders.Record():
                pass  # written already
            case orders.StartAttempt():
                self._start(order)
            case orders.StopAttempt(job):
                self.backend.stop(job)
            case orders.KillAll():
                self.backend.kill()
            case orders.Demand(shapes):
                self.backend.demand(shapes)
            case orders.Say(text):
                _log.info("%s", text)
                self.view.say(text)
            case Notice(text):
                _log.warning("%s", text)
                self.view.warn(text)
            case orders.ShowEnd(name, ended, again):
                if ended.status != Status.OK:
                    _log.info("%s is %s%s", ended.replicas[0].dir, ended.status, "; trying again" * again)
                self.view.ended(name, ended, self.folder, again)
            case _:
                self.backend.spawn(self._answer(order))

    async def _answer(self, question: orders.Question) -> None:
        value = await asyncio.to_thread(answer_to, question, self.journal.state, self.folder)
        self.inbox.put_nowait(orders.Answer(question, value))

    def _start(self, order: orders.StartAttempt) -> None:
        state, nodes = self.journal.state, [self.joined[each.node.id] for each in order.allocations]
        attempt = assignment_for(self._plan, state, order, nodes, self.environment, self.variables)
        if (place := [(each.node.names[0], each.need) for each in order.allocations]) != self._last_place:
            self._last_place, amounts = place, [(node, need.amounts) for node, need in place]
            _log.info("%s starts on %s, as do the next until said otherwise", attempt.dirs[0], amounts)
        self.view.started(attempt.name)
        if state.running[attempt.job].resumed:
            keep_shared_files(self.folder, state, attempt.job)
        self.backend.start(attempt)
