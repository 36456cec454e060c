"""Decides what starts next. Ray keeps no order between requests of different sizes, so it gets only what fits."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable

from sweeps.plan.jobs import Job
from sweeps.schedule.ledger import Allocation, Held, Ledger, Shape


class Scheduler:
    """The queue of jobs. Each is added, waits for those before it, gets allocations, and is finished or put back."""

    def __init__(
        self, ledger: Ledger, shape_of: Callable[[Job], Shape], max_parallel: int | None = None
    ) -> None:
        self.ledger = ledger
        self.unfinished: dict[str, Job] = {}
        self.allocations: dict[Job, list[Allocation]] = {}
        self.max_parallel = max_parallel  # may be changed at any time
        self.can_grow = False  # whether a job that waits may bring a node
        self._shape_of = shape_of
        self._blockers: dict[Job, set[str]] = {}  # the jobs that it waits for
        self._waiters: dict[str, list[Job]] = {}
        self._queues: dict[Shape, list[tuple[int, int, Job]]] = {}
        self._tickets: dict[Job, int] = {}  # a queue's entry with any other ticket is void
        self._next_ticket = itertools.count()
        self._nearby: dict[Job, str] = {}  # the node of its run's previous stage

    def add(self, jobs: Iterable[Job]) -> None:
        """Add jobs, each listed after those that it needs. A needed job that is not here must be ok."""
        for job in jobs:
            self.unfinished[job.key] = job
            before = (*job.needs, *(job.after or ()))
            if awaited := {other.key for other in before if other.key in self.unfinished}:
                self._blockers[job] = awaited
                for key in awaited:
                    self._waiters.setdefault(key, []).append(job)
            else:
                self._enqueue(job)

    def prefer(self, job: Job, node: str) -> None:
        """Place a job on that node, if there is room when its turn comes."""
        self._nearby[job] = node

    def heads(self) -> list[tuple[Job, Shape]]:
        """Return the first job of each shape that is ready to run, the most urgent first."""
        fronts = sorted(self._fronts(list(self._queues)))
        return [(self._queues[shape][0][2], shape) for _, _, shape in fronts]

    def backlog(self, most: int, undrawn: Iterable[Job] = ()) -> list[Shape]:
        """Return the shapes of up to `most` jobs that would start now if there were room, the most urgent first.

        `undrawn` are jobs like those that a search would then add.
        """
        room = min(most, (self.max_parallel or most + len(self.allocations)) - len(self.allocations))
        queued = (
            shape
            for _, shape in self.heads()
            for _, ticket, job in self._queues[shape]
            if self._tickets.get(job) == ticket
        )
        return list(itertools.islice(itertools.chain(queued, map(self._shape_of, undrawn)), max(room, 0)))

    def start_next(self) -> list[Job]:
        """Allocate resources, in order, to all jobs that fit without delaying an earlier one, and return those jobs."""
        started = []
        held: Held = {}
        heapq.heapify(fronts := self._fronts(list(self._queues)))
        while fronts and len(self.allocations) < (self.max_parallel or math.inf):
            shape = heapq.heappop(fronts)[2]
            job = self._queues[shape][0][2]
            if allocations := self.ledger.take(shape, held, self._nearby.get(job)):
                self.allocations[job] = allocations
                started.append(job)
                del self._tickets[job]
                for front in self._fronts([shape]):
                    heapq.heappush(fronts, front)
            elif fronts:
                self.ledger.hold(shape, held)
        return started

    def has_room(self, job: Job) -> bool:
        """Tell whether a job like this one could start, or bring a node. Only then does a search draw a point."""
        if len(self.allocations) >= (self.max_parallel or math.inf):
            return False
        self.ledger.release(allocations := self.ledger.take(self._shape_of(job), {}) or [])
        return bool(allocations) or self.can_grow

    def put_back(self, job: Job) -> None:
        """Free a job's allocations, and queue it for another attempt."""
        self.ledger.release(self.allocations.pop(job))
        self._enqueue(job)

    def reshape(self, job: Job) -> None:
        """Queue a waiting job anew, since `shape_of` may have a new answer for it."""
        if job in self._tickets:
            self._enqueue(job)

    def reshape_all(self) -> None:
        self._queues.clear()
        for job in list(self._tickets):
            self._enqueue(job)

    def finish(self, job: Job, ok: bool) -> list[Job]:
        """End a job, running or queued, for good. Unless `ok`, all that need it are dropped too; return those."""
        self.ledger.release(allocations := self.allocations.pop(job, []))
        ended = [job]
        for earlier in ended:
            del self.unfinished[earlier.key]
            for records in (self._blockers, self._tickets, self._nearby):
                records.pop(earlier, None)
            for waiter in self._waiters.pop(earlier.key, ()):
                if earlier.key not in self._blockers.get(waiter, ()):  # it was cancelled, or is listed twice
                    continue
                if not ok and any(need.key == earlier.key for need in waiter.needs):
                    del self._blockers[waiter]
                    ended.append(waiter)
                    continue
                if allocations and waiter.unit.id == job.unit.id:
                    self._nearby[waiter] = allocations[0].node.id
                self._blockers[waiter].remove(earlier.key)
                if not self._blockers[waiter]:
                    del self._blockers[waiter]
                    self._enqueue(waiter)
        return ended[1:]

    def _enqueue(self, job: Job) -> None:
        self._tickets[job] = ticket = next(self._next_ticket)
        heapq.heappush(self._queues.setdefault(self._shape_of(job), []), (job.priority, ticket, job))

    def _fronts(self, shapes: list[Shape]) -> list[tuple[int, int, Shape]]:
        """Return the priority and ticket of each queue's first job. Void entries and empty queues go on the way."""
        fronts = []
        for shape in shapes:
            queue = self._queues[shape]
            while queue and self._tickets.get(queue[0][2]) != queue[0][1]:
                heapq.heappop(queue)
            if queue:
                fronts.append((*queue[0][:2], shape))
            else:
                del self._queues[shape]
        return fronts
