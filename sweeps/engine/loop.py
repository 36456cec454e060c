"""Runs the jobs: starts what fits, records what ends, and stops in good order."""

import asyncio
import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from pathlib import Path

from sweeps.backends.ray.counters import Counters
from sweeps.backends.ray.fleet import ClusterLost, Fleet, Home
from sweeps.backends.ray.flight import Flight
from sweeps.backends.ray.site import Site, Withdrawn
from sweeps.engine import admission, requests
from sweeps.engine.attempts import Attempts
from sweeps.engine.options import Options
from sweeps.engine.progress import Progress, View
from sweeps.node.supervisor import KILL_ALL, STOP_ALL
from sweeps.plan.jobs import Job
from sweeps.schedule.fit import shape_for, shape_text
from sweeps.schedule.ledger import Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.model import Plan
from sweeps.spec.resolve import setup_of
from sweeps.store import derived
from sweeps.store.journal import Journal
from sweeps.wording import counted

_TICK_SECONDS = 1.0
_NODE_GRACE_SECONDS = 30.0
_TABLE_PACE = 50  # the tables are rebuilt in at most a fiftieth of the time, however large they grow
_TABLE_SECONDS = 10.0

_shape_for = functools.lru_cache(maxsize=4096)(shape_for)


class Loop:
    def __init__(
        self, plan: Plan, options: Options, journal: Journal, home: Home, view: View, dashboard: str | None
    ) -> None:
        self.plan, self.options, self.journal, self.view = plan, options, journal, view
        self.dashboard = dashboard
        self.folder = Path(home.paths.results)
        self.fleet = Fleet(home, self._node_changed)
        self.attempts = Attempts(plan, journal, self.fleet)
        self.flights: dict[Job, Flight] = {}
        self.halted: str | None = None  # why nothing new starts
        self.signal: int | None = None
        self._scheduler: Scheduler | None = None
        self._failed_runs: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, todo: list[Job], on_admitted: Callable[[], None], signals: list[int]) -> None:
        """`on_admitted` is called once it is known that the jobs fit, before anything is written or started."""
        loop = asyncio.get_running_loop()
        self._over = loop.create_future()
        try:
            self._gpus = await admission.admit(self.fleet, todo, self.options.wait_for_nodes, self.view)
            for signum in signals:
                loop.add_signal_handler(signum, self._interrupt, signum)
            on_admitted()
            self.progress = Progress(Counter(job.stage.name for job in todo), self.dashboard)
            self._first_jobs = list({job.stage.name: job for job in reversed(todo)}.values())
            self._scheduler = Scheduler(todo, self.fleet.ledger, self._shape_of, self.plan.max_parallel)
            self.view.show(self.progress)
            for site in list(self.fleet.sites.values()):
                self._node_changed(site, None)
            self._spawn(self._keep_watch())
            await self._over
        finally:
            self.view.show(None)
            for task in self._tasks:
                task.cancel()
            await self.fleet.close()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._over.done():
            self._over.set_exception(error)

    def _shape_of(self, job: Job) -> Shape:
        shape = _shape_for(setup_of(job.stage, job.unit.params), self._gpus)
        for earlier in reversed(job.own):  # go to the files that `collect` left behind, if it fits there
            node = requests.result_of(self.journal.state, earlier).replicas[0].left_on
            if node and not shape.needs[0].node:
                there = shape._replace(needs=(shape.needs[0]._replace(node=node), *shape.needs[1:]))
                return there if self.fleet.ledger.home(there) else shape
        return shape

    def _node_changed(self, site: Site, reason: str | None) -> None:
        if reason and not self.halted:
            self.view.warn(f"giving up the node {site.name}: {reason}")
        if not self._scheduler:
            return
        if not reason:
            if self.journal.state.nodes.get(site.name) != site.hardware:
                self.journal.write(
                    {"event": "node", "name": site.name, "hardware": site.hardware}, sync=False
                )
            for job in self._first_jobs:  # so that a later stage's libraries load while the first one runs
                setup = setup_of(job.stage, job.unit.params)
                self.fleet.in_background(
                    site.server(*requests.server_for(job.stage, setup, 0, site.can_fork))
                )
        self._scheduler.reshape()
        self._spawn(self._advance_soon())

    async def _advance_soon(self) -> None:
        """As a task, so that an error in it ends the launch, whoever asked for it."""
        self._advance()

    def _advance(self) -> None:
        assert self._scheduler
        for job in () if self.halted else self._scheduler.start_next():
            flight = self.flights[job] = self.attempts.begin(job, self._scheduler.running[job])
            where = ", ".join(dict.fromkeys(site.name for site in flight.sites))
            self.progress.start(
                job.key, job.name, job.stage.name, f"{where} ({shape_text(Shape(flight.needs))})"
            )
            self._spawn(self._see_through(job, flight))
        if not self.flights and (self.halted or not self._scheduler.unfinished) and not self._over.done():
            self._over.set_result(None)

    async def _see_through(self, job: Job, flight: Flight) -> None:
        assert self._scheduler
        try:
            outcomes = await flight.fly()
        except Withdrawn:
            self.attempts.withdraw(job)
            self._scheduler.put_back(job)
        else:
            attempt = self.attempts.end(job, flight, outcomes)
            self._halt(self.attempts.trouble)
            again = not self.halted and self._scheduler.tries_again(job, attempt.status)
            if not again:
                self._conclude(job, attempt.status, attempt.number, attempt.seconds)
            self.view.ended(job.name, attempt, self.folder, again)
        del self.flights[job], self.progress.running[job.key]
        self._advance()

    def _conclude(self, job: Job, status: str, number: int, seconds: float | None) -> None:
        assert self._scheduler
        skipped = self._scheduler.finish(job, status == "ok")
        self.progress.end(job.stage.name, status, seconds)
        if status in ("ok", "cancelled") or (status == "lost" and self.halted):
            return  # what follows an interrupted stage is still pending
        if skipped:
            self.journal.write(
                {"event": "skip", "jobs": [j.key for j in skipped], "cause": job.key, "attempt": number}
            )
        for other in skipped:
            self.progress.end(other.stage.name, "skipped")
        self._failed_runs.add(job.unit.id)
        if len(self._failed_runs) == self.options.max_failures and self._scheduler.unfinished:
            self._halt(
                f"{counted(len(self._failed_runs), 'run')} failed, which is --max-failures. Fix the cause"
            )

    def _halt(self, reason: str | None) -> None:
        if reason and not self.halted:
            self.halted = reason
            self.view.warn(f"starting nothing new: {reason}, and launch again.")

    def _interrupt(self, signum: int) -> None:
        order = KILL_ALL if self.signal else STOP_ALL
        if not self.signal:
            self.view.warn("stopping: the stages have 10 s to end; interrupt again to kill them now.")
        self.signal, self.halted = self.signal or signum, self.halted or "interrupted"
        for site in self.fleet.sites.values():
            self.fleet.in_background(site.call("stop", order))
        for flight in self.flights.values():
            self.fleet.in_background(flight.stop())
        self._advance()

    async def _keep_watch(self) -> None:
        counters, tables_due = Counters(self.plan.name), 0.0
        try:
            while True:
                if time.monotonic() > tables_due:
                    await asyncio.sleep(0.05)  # first let the attempts that can start go out
                    cost = time.monotonic()
                    with contextlib.suppress(OSError):  # the journal is the record, and its writes do report
                        derived.write_all(self.folder, self.journal.state)
                    tables_due = time.monotonic() + max(
                        _TABLE_SECONDS, _TABLE_PACE * (time.monotonic() - cost)
                    )
                await asyncio.sleep(_TICK_SECONDS)
                await self.fleet.refresh()
                self._advance()
                await self._check_waiting()
                progress = self.progress
                waiting = {"running": len(self.flights), "pending": progress.left.total() - len(self.flights)}
                counters.publish({"ok": 0, "failed": 0, **progress.ended, **waiting})
        except ClusterLost:
            self._halt("the Ray cluster has gone away. Bring it back")
            for site in list(self.fleet.sites.values()):
                self.fleet.drop(site, "the cluster is gone")
            self._advance()

    async def _check_waiting(self) -> None:
        """Tell why nothing moves, take back what Ray does not start, and give up on what no node can hold."""
        assert self._scheduler
        for flight in self.flights.values():
            site = flight.sites[0]
            waited = time.monotonic() - flight.submitted if flight.submitted else 0
            if not (site.host or flight.started) and waited > site.patience:
                self.fleet.in_background(flight.withdraw())
        heads, reason = self._scheduler.heads(), None
        if heads and (holders := [node.names[0] for node in self.fleet.nodes if node.foreign]):
            reason = f"{shape_text(heads[0][1])}: other Ray jobs hold resources on {', '.join(holders[:5])}"
        if reason and not self.flights and not self.progress.waiting_for:
            self.view.say(f"waiting for {reason}")
        self.progress.waiting_for = reason if not self.flights else None
        if heads and not self.flights and not self.halted:
            shapes = {shape: job for job, shape in heads}
            if len(admission.misfits(shapes, self.fleet.nodes)) == len(shapes):
                seconds = self.options.wait_for_nodes or _NODE_GRACE_SECONDS
                unmet = await admission.wait_until_fit(self.fleet, lambda: shapes, seconds, self.view)
                if len(unmet) == len(shapes):
                    self._halt(f"{admission.explain(unmet, self.fleet.nodes)}\nAdd such a node")
                    self._advance()
