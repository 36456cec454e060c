"""The decisions of a launch: events in, orders out. It has no clock, thread, socket or file of its own."""

import logging
import signal
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sweeps.backends.base import Ended, Halt, HandOver, NodeJoined, NodeLeft, NodeShared, Notice, Withdrawn
from sweeps.engine.control import attempts, orders
from sweeps.engine.control.live_metrics import LiveMetrics
from sweeps.engine.control.placement import Placement
from sweeps.engine.control.progress import Progress
from sweeps.engine.control.search import SearchDriver
from sweeps.engine.control.waiting import Waiting
from sweeps.node.attempt import GRACE_SECONDS, Outcome
from sweeps.node.hardware import used_by
from sweeps.plan.description import stopping_rule
from sweeps.plan.jobs import Job
from sweeps.project.staleness import DiskView
from sweeps.schedule.time_limits import CUT_OFF, TimeLimits
from sweeps.spec.model import Plan
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal import events
from sweeps.store.journal.state import State
from sweeps.wording import counted

LOST_RETRIES = 3

_log = logging.getLogger(__name__)


class Limits(NamedTuple):
    """What holds for a whole launch, whatever its plan."""

    gpus: int = 0  # the cluster's, which `gpus: auto` goes by
    max_failures: int | None = None
    wait_for_nodes: float = 0
    lenient: bool = False  # for debugging: whatever a stage asks for fits, and none is tried again
    node_seconds: float = (
        0  # as in `Backend`. Then nodes come on demand, and another launch may go on after this
    )
    grace: float = GRACE_SECONDS  # of a stage that names none


class Controller:
    """Decides what starts, stops and is tried again, and what a search adds. Only `handle` changes it.

    `state` is the journal's, and alone knows what is running. `disk` answers its few questions about files.
    It needs a `Replan` before it has any work.
    """

    _plan: Plan

    def __init__(self, state: State, disk: DiskView, limits: Limits) -> None:
        self._state, self._disk, self._limits = state, disk, limits
        seconds = limits.node_seconds
        self._times = TimeLimits(state, seconds, limits.grace, disk.has_files) if seconds else None
        self._placement = Placement(state, limits.gpus, limits.lenient, self._times)
        self._scheduler = self._placement.scheduler
        self._scheduler.can_grow = bool(limits.wait_for_nodes)
        self._progress = Progress(state.running, self._scheduler.allocations)
        grows = bool(limits.wait_for_nodes or seconds)
        self._waiting = Waiting(self._scheduler, self._progress, limits.wait_for_nodes, grows)
        self._search: SearchDriver | None = None
        self._halted = False
        self._signal: int | None = None
        self._nodes: dict[str, NodeJoined] = {}  # by id; those that have left too
        self._cancelling: set[str] = set()
        self._stopping_early: dict[str, orders.StopEarly] = {}
        self._setbacks: Counter[tuple[str, bool]] = Counter()  # by job, and whether it was lost
        self._given_up: dict[str, Job] = {}  # failed or cancelled in this launch
        self._skipped_for: dict[str, list[Job]] = {}  # by failed job, since the last update
        self._failed_runs = {
            key.partition("/")[0] for key in state.given_up if state.outcome(key)[0].is_failure
        }

    @property
    def progress(self) -> Progress:
        return self._progress

    @property
    def unfinished(self) -> Mapping[str, Job]:
        """Return the jobs that are queued or running, by key."""
        return self._scheduler.unfinished

    @property
    def halted(self) -> bool:
        """Tell whether the launch was halted or interrupted, so that nothing new will start."""
        return self._halted

    @property
    def is_done(self) -> bool:
        has_more = self.unfinished or (self._search and self._search.is_busy)
        return not self._state.running and (self._halted or not has_more)

    @property
    def conflict(self) -> str | None:
        """Return the reason why results of two versions of the code now stand side by side, if they do."""
        return self._consistency.conflict

    @property
    def early_status(self) -> int | None:
        """Return 128 + the signal, or 1 after a `conflict` or a halt of a sweep that grows; otherwise None."""
        if self._signal:
            return 128 + self._signal
        # A search that was halted has left runs undrawn, which no status shows.
        return 1 if self.conflict or (self._halted and self._plan.grows) else None

    def hints(self) -> Iterator[str]:
        """Yield advice on the stages' resources, from how their attempts used them."""
        return self._placement.hints.given()

    def handle(self, event: orders.Input, now: float) -> list[orders.Order]:
        """Take in an event, and return the orders that follow from it, to be carried out in their order."""
        self._now, self._orders = now, list[orders.Order]()
        self._take(event)
        for step in self._search.see(event, self._halted) if self._search else ():
            self._take(step)
        return self._orders

    def _take(self, event: orders.Input | orders.Step) -> None:
        match event:
            case Ended(key, outcomes):
                self._end(self.unfinished[key], outcomes)
                self._live_metrics.end(key)
            case orders.Rows():
                self._live_metrics.see(event)
            case Withdrawn(key):
                self._withdraw(self.unfinished[key])
            case orders.AddJobs(jobs):
                self._add(jobs)
            case orders.CancelJobs(keys):
                self._cancel(keys)
            case orders.Replan():
                self._replan(event)
            case orders.StopEarly():
                self._stop_early(event)
            case orders.Record(line):
                self._record(line)
            case NodeJoined():
                self._join(event)
            case NodeLeft(node, reason):
                self._leave(node, reason)
            case NodeShared(node, held, is_firm):
                self._scheduler.ledger.share(node, held, is_firm)
            case orders.Tick():
                self._tick(event)
            case orders.Interrupt(signum):
                self._interrupt(signum)
            case HandOver(reason):
                if not self._halted:
                    self._stop_all(signal.SIGTERM, orders.Say(f"handing over to the next head: {reason}"))
            case Halt(reason):
                self._halt(reason)
            case orders.Answer():
                pass  # for the search
            case _:
                self._orders.append(event)
        for job in () if self._halted else self._scheduler.start_next():
            allocations = self._scheduler.allocations[job]
            self._record(self._starts.line_for(job, allocations, self._now))
            self._orders.append(orders.StartAttempt(job, allocations))

    def _record(self, *new: events.Event) -> None:
        for event in new:
            self._state.apply(event)
            self._orders.append(orders.Record(event))

    def _halt(self, reason: str) -> None:
        if not self._halted:
            self._halted = True
            self._orders.append(Notice(f"starting nothing new: {reason}, and launch again."))

    def _interrupt(self, signum: int) -> None:
        if self._signal:
            self._orders.append(orders.KillAll())
            return
        self._stop_all(
            signum, Notice("stopping: the stages have their grace to end; interrupt again to kill them now.")
        )

    def _stop_all(self, signum: int, message: orders.Say | Notice) -> None:
        self._signal, self._halted = int(signum), True
        self._orders += [message, *map(orders.StopAttempt, self._state.running)]

    def _add(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._cancelling.discard(job.key)
            if job.key in self.unfinished or self._state.is_settled(job.key):
                continue
            if all(need.key in self.unfinished or self._is_ok(need) for need in job.needs):
                self._scheduler.add([job])
                self._placement.prefer_last_node(job)
                self._progress.left[job.stage.name] += 1

    def _is_ok(self, job: Job) -> bool:
        return self._state.outcome(job.key)[0] == Status.OK

    def _cancel(self, keys: list[str]) -> None:
        known = {key: job for key in keys if (job := self.unfinished.get(key))}
        self._given_up |= known
        self._note_given_up(list(known))
        if queued := [key for key in known if key not in self._state.running]:
            self._record(events.Cancel(event="cancel", jobs=queued))
        for key in keys:
            if key in self._state.running:
                self._cancelling.add(key)
                self._orders.append(orders.StopAttempt(key))
            elif job := self.unfinished.get(key):
                self._conclude(job, Status.CANCELLED)

    def _note_given_up(self, keys: list[str]) -> None:
        """Keep a launch that goes on after this one from trying these jobs again."""
        if keys and self._times:
            self._record(events.GiveUp(event="give_up", jobs=keys))

    def _replan(self, replan: orders.Replan) -> None:
        plan, jobs, todo, options, self._consistency = replan
        if self._stopping_early and stopping_rule(plan) != stopping_rule(self._plan):
            self._stopping_early.clear()  # those attempts end as cancelled, and so are tried again
        self._plan, self._starts = plan, attempts.StartLines(plan, self._state, self._disk)
        self._live_metrics = LiveMetrics(plan.taken_metrics, self._state, self._progress)
        self._progress.to_come = Counter()
        self._search = (
            SearchDriver(plan, options, self._state, self._disk, self._scheduler, self._progress)
            if plan.grows
            else None
        )
        self._skipped_for.clear()
        for key in [key for key in self.unfinished if key not in self._state.running]:
            if queued := self.unfinished.get(key):
                for job in (queued, *self._scheduler.finish(queued, False)):
                    self._progress.end(job.stage.name, None)
        new = {job.key: job for job in jobs}
        for key, job in self.unfinished.items():
            if key in new:  # its result is the same, but its timeout or retries may not be
                job.stage, job.unit = new[key].stage, new[key].unit
            else:
                self._cancelling.add(key)
                self._orders.append(orders.StopAttempt(key))
        self._scheduler.max_parallel = plan.max_parallel
        # What has failed or was cancelled is not tried again for the mere sake of an update.
        as_before = {
            key
            for key, job in self._given_up.items()
            if key in new and new[key].stage.keys == job.stage.keys
            if self._state.outcome(key)[0] != Status.PENDING  # as after --rerun set its attempt aside
        }
        self._add([job for job in todo if job.key not in as_before and job.key not in self._state.given_up])

    def _stop_early(self, stop: orders.StopEarly) -> None:
        attempt = self._state.last(stop.job)
        if not attempt or attempt.number != stop.attempt:
            return
        if stop.job in self._state.running:
            self._stopping_early[stop.job] = stop
            self._orders.append(orders.StopAttempt(stop.job))
        skipped: list[Job] = []
        for key in stop.along if attempt.status == Status.STOPPED else ():
            if other := self._state.running.get(key):
                self._stop_early(orders.StopEarly(key, other.number, f"along with {attempt.run}"))
            elif job := self.unfinished.get(key):
                skipped += [job, *self._scheduler.finish(job, False)]
        for job in skipped:
            self._progress.end(job.stage.name, Status.SKIPPED)
        if keys := [job.key for job in skipped]:
            self._record(events.Skip(event="skip", jobs=keys, cause=stop.job, attempt=stop.attempt))

    def _withdraw(self, job: Job) -> None:
        _log.info("%s was taken back before it started", job.name)
        self._stopping_early.pop(job.key, None)
        number = self._state.running[job.key].number
        self._record(events.Withdraw(event="withdraw", job=job.key, attempt=number))
        if job.key in self._cancelling:
            self._record(events.Cancel(event="cancel", jobs=[job.key]))
            self._conclude(job, Status.CANCELLED)
        else:
            self._scheduler.put_back(job)

    def _end(self, job: Job, outcomes: list[Outcome]) -> None:
        attempt = self._state.running[job.key]
        nodes = [allocation.node.id for allocation in self._scheduler.allocations[job]]
        outcomes = [
            outcome._replace(**used_by(self._nodes[node].hardware, outcome.gpus, outcome.cpus))
            for outcome, node in zip(outcomes, nodes, strict=True)
        ]
        if stop := self._stopping_early.pop(job.key, None):
            outcomes = [
                o._replace(status=Status.STOPPED, error=stop.reason) if o.status == Status.CANCELLED else o
                for o in outcomes
            ]
        outcomes[0] = self._consistency.outcome(job, outcomes)
        if in_vain := self._why_give_up(job, outcomes):
            outcomes = [o._replace(status=Status.FAILED, error=in_vain) for o in outcomes]
        self._record(*attempts.end_events(self._state, job.key, outcomes, self._now))
        if attempt.status.is_final:
            self._orders += map(Notice, self._consistency.result(job, attempt))
        if self._consistency.conflict:
            self._halt(self._consistency.conflict)
        self._placement.learn(job, outcomes)
        self._placement.learn_time(job)
        bad = self._placement.bad_nodes.succeeded(job, nodes) if attempt.status.is_final else None
        if again := not in_vain and self._tries_again(job, attempt.status, outcomes, nodes[attempt.cause]):
            if attempt.status.is_failure:
                self._placement.avoid(job, nodes[attempt.cause], self._now)
            self._scheduler.put_back(job)
        else:
            if in_vain or (attempt.status.is_failure and not self._halted):
                self._note_given_up([job.key])
            self._conclude(job, attempt.status, attempt.seconds)
        self._orders.append(orders.ShowEnd(job.name, attempt, again))
        if stop:
            self._stop_early(stop)
        if bad:
            self._set_aside(job.stage.name, *bad)

    def _why_give_up(self, job: Job, outcomes: list[Outcome]) -> str | None:
        """Return the error of a job that time limits or preemptions have now cut off too often."""
        is_users_doing = job.key in self._cancelling or self._signal == signal.SIGINT
        is_cut_off = outcomes[attempts.first_cause(outcomes)].status in CUT_OFF and not is_users_doing
        return self._times.why_give_up(job.key, outcomes) if self._times and is_cut_off else None

    def _set_aside(self, stage: str, node: str, keys: list[str]) -> None:
        """Say that a node is bad, and give the jobs that failed there their attempts back."""
        name = self._nodes[node].node.names[0]
        self._orders.append(
            Notice(
                f"setting {name} aside for the stage {stage}: {counted(len(keys), 'run')} in a row failed there, and "
                "the last of them works elsewhere. Those attempts do not count against `retries`."
            )
        )
        for key in keys:
            del self._setbacks[key, False], self._setbacks[key, True]
            if key in self._skipped_for and (job := self._given_up.pop(key, None)):
                later = sorted(
                    self._skipped_for.pop(key), key=lambda other: self._plan.stages.index(other.stage)
                )
                self._progress.ended -= Counter([self._state.outcome(key)[0], *[Status.SKIPPED] * len(later)])
                self._failed_runs.discard(job.unit.id)
                self._add([job, *later])

    def _tries_again(self, job: Job, status: Status, outcomes: list[Outcome], node: str) -> bool:
        if self._halted or job.key in self._cancelling or self._limits.lenient:
            return False
        if self._times and status in CUT_OFF:
            return True
        if not status.is_failure:
            return status == Status.CANCELLED  # it was added again while it was being stopped
        if self._placement.gpu_memory.gets_more_room(job, self._scheduler.allocations[job], outcomes):
            _log.info("%s ran out of GPU memory, and gets more", job.name)
            return True
        if self._placement.blames_node(job, node):
            return True
        lost = status == Status.LOST
        self._setbacks[job.key, lost] += 1
        allowed = LOST_RETRIES if lost else setup_of(job.stage, job.unit.params).retries
        return self._setbacks[job.key, lost] <= allowed

    def _conclude(self, job: Job, status: Status, seconds: float | None = None) -> None:
        # What follows a stage that was interrupted or cancelled is still pending.
        was_cut_off = job.key in self._cancelling or (status == Status.LOST and self._halted)
        has_failed = status.is_failure and not was_cut_off
        self._cancelling.discard(job.key)
        self._placement.forget(job)
        self._progress.end(job.stage.name, status, seconds)
        dropped = self._scheduler.finish(job, status == Status.OK)
        skips = has_failed or status == Status.STOPPED
        for other in dropped:
            self._progress.end(other.stage.name, Status.SKIPPED if skips else None)
        if dropped and skips:
            number = self._state.jobs[job.key].attempts[-1].number
            keys = [other.key for other in dropped]
            self._record(events.Skip(event="skip", jobs=keys, cause=job.key, attempt=number))
        if not has_failed:
            return
        self._given_up[job.key], self._skipped_for[job.key] = job, dropped
        del self._setbacks[job.key, False], self._setbacks[job.key, True]  # an update may give it a new start
        self._failed_runs.add(job.unit.id)
        is_enough = self._limits.max_failures and len(self._failed_runs) >= self._limits.max_failures
        # A search may have nothing queued, and yet draw on.
        if is_enough and (self.unfinished or self._plan.grows):
            self._halt(
                f"{counted(len(self._failed_runs), 'run')} failed, which is --max-failures. Fix the cause"
            )

    def _join(self, event: NodeJoined) -> None:
        name = event.node.names[0]
        _log.info("%s joins with %s, and has our folders at %s", name, event.node.resources, event.paths)
        self._nodes[event.node.id] = event
        self._scheduler.ledger.add(event.node)
        self._scheduler.ledger.pass_time(self._now)
        if self._state.nodes.get(name) != event.hardware:
            self._record(events.NodeHardware(event="node", name=name, hardware=event.hardware))
        self._placement.nodes_changed()

    def _leave(self, node: str, reason: str | None) -> None:
        self._scheduler.ledger.remove(node)
        if reason and not self._halted:
            self._orders.append(Notice(f"giving up the node {reason}"))
        self._placement.nodes_changed()

    def _tick(self, tick: orders.Tick) -> None:
        self._placement.end_avoiding(self._now)
        self._scheduler.ledger.pass_time(self._now)
        # An autoscaler's nodes come soon, so it is asked for one trial at a time.
        undrawn = self._search.undrawn() if self._search and self._times else ()
        for order in self._waiting.review(tick.nodes, self._halted, self._now, undrawn):
            if isinstance(order, Halt):
                self._halt(order.reason)
            else:
                self._orders.append(order)
