"""Decides what starts next. Ray keeps no order between requests of different sizes, so it gets only what fits."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable

from sweeps.plan.jobs import Job
from sweeps.schedule.ledger import Held, Ledger, Seat, Shape
from sweeps.spec.resolve import setup_of

LOST_RETRIES = 3


class Scheduler:
    def __init__(
        self,
        todo: Iterable[Job],
        ledger: Ledger,
        shape_of: Callable[[Job], Shape],
        max_parallel: int | None = None,
    ) -> None:
        self.ledger = ledger
        self.running: dict[Job, list[Seat]] = {}
        self._shape_of, self._max_parallel = shape_of, max_parallel
        self._blockers = dict.fromkeys(todo, 0)  # every job that has yet to end, and how many it waits for
        self._waiters: dict[Job, list[Job]] = {}
        self._ready: dict[Shape, list[tuple[int, Job]]] = {}
        self._nearby: dict[Job, str] = {}  # the node of its run's previous stage
        self._setbacks: Counter[tuple[Job, bool]] = Counter()
        for job in self._blockers:
            for earlier in dict.fromkeys((*job.needs, *job.after)) if job.after else job.needs:
                if earlier in self._blockers:
                    self._blockers[job] += 1
                    self._waiters.setdefault(earlier, []).append(job)
            if not self._blockers[job]:
                self._enqueue(job)

    @property
    def unfinished(self) -> int:
        return len(self._blockers)

    def heads(self) -> list[tuple[Job, Shape]]:
        """For each shape that is ready to run, the first job of it; the most urgent first."""
        heads = sorted((queue[0][0], queue[0][1], shape) for shape, queue in self._ready.items())
        return [(job, shape) for _, job, shape in heads]

    def start_next(self) -> list[Job]:
        """Seat, in order, all that fit without delaying an earlier job. Their seats are in `running`."""
        started = []
        held: Held = {}
        fronts = [(queue[0][0], shape) for shape, queue in self._ready.items()]
        heapq.heapify(fronts)
        while fronts and len(self.running) != self._max_parallel:
            shape = heapq.heappop(fronts)[1]
            queue = self._ready[shape]
            job = queue[0][1]
            if not (seats := self.ledger.take(shape, held, self._nearby.get(job))):
                if fronts:
                    self.ledger.hold(shape, held)
                continue
            self.running[job] = seats
            started.append(heapq.heappop(queue)[1])
            if queue:
                heapq.heappush(fronts, (queue[0][0], shape))
            else:
                del self._ready[shape]
        return started

    def put_back(self, job: Job) -> None:
        self.ledger.release(self.running.pop(job))
        self._enqueue(job)

    def tries_again(self, job: Job, status: str) -> bool:
        """Counts a setback. If the job may have another attempt, it goes back into the queue."""
        if status not in ("failed", "timeout", "lost"):
            return False
        lost = status == "lost"
        self._setbacks[job, lost] += 1
        allowed = LOST_RETRIES if lost else setup_of(job.stage, job.unit.params).retries
        if self._setbacks[job, lost] > allowed:
            return False
        self.put_back(job)
        return True

    def finish(self, job: Job, ok: bool) -> list[Job]:
        """Ends a job for good. Returns those that can now never run."""
        seats = self.running.pop(job)
        self.ledger.release(seats)
        del self._blockers[job]
        self._nearby.pop(job, None)
        skipped, ended = [], [job]
        while ended:
            earlier = ended.pop()
            for waiter in self._waiters.pop(earlier, ()):
                if waiter not in self._blockers:
                    continue
                if not ok and earlier in waiter.needs:
                    del self._blockers[waiter]
                    skipped.append(waiter)
                    ended.append(waiter)
                    continue
                if waiter.unit is job.unit:
                    self._nearby[waiter] = seats[0].node.id
                self._blockers[waiter] -= 1
                if not self._blockers[waiter]:
                    self._enqueue(waiter)
        return skipped

    def reshape(self) -> None:
        """Call when nodes have come or gone: a job's shape may name one."""
        queues, self._ready = self._ready.values(), {}
        for queue in queues:
            for _, job in queue:
                self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        heapq.heappush(self._ready.setdefault(self._shape_of(job), []), (job.priority, job))
