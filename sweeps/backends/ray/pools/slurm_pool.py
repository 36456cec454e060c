"""Ray nodes that are jobs of Slurm: submits them for the backlog, clears them before their end, and lets them go."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Mapping
from dataclasses import replace

from sweeps.backends.base import Backend, Halt, HandOver, Notice
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import RayNode
from sweeps.backends.ray.pools.pool import Pool
from sweeps.backends.ray.ray_attempt import RayAttempt
from sweeps.metrics.output.terminal import last_lines
from sweeps.schedule.ledger import Node
from sweeps.schedule.pool_size import PoolUse, copies_of, pool_use
from sweeps.slurm import workers
from sweeps.slurm.heads import HeadJob
from sweeps.slurm.slurm_commands import SlurmRefusal
from sweeps.slurm.submission import HeadNote, usable

_TURN_SECONDS = 0.25
_SETTLE_SECONDS = 2  # after a node has joined or fallen idle, by when the backlog is up to date
_IDLE_SECONDS = 60  # for which a worker waits while there is no backlog: a new one might queue for long
_USEFUL_SECONDS = 600  # a head that has lasted so long, or half its time, has not failed to start
_FRESH = 0.9  # of a job's time

_log = logging.getLogger(__name__)


class SlurmPool(Pool):
    def __init__(
        self, backend: Backend, cluster: Cluster, attempts: Mapping[str, RayAttempt], head: HeadJob
    ) -> None:
        super().__init__(backend, cluster, attempts)
        self._head, self._submission = head, head.submission
        self._workers = workers.Workers(self._submission.max_jobs)
        self._like = workers.node_of(self._submission.expected_size)  # until real ones tell more
        self._possible = copies_of(self._like, self._submission.max_jobs)
        self._has_seen_one = self._has_stopped = False
        self._settled_at = 0.0
        self._trouble: str | None = None
        self._warned: set[str] = set()
        cluster.on_join = self._complete

    def possible_nodes(self) -> list[Node]:
        return self._possible

    def without_head(self) -> HandOver:
        return HandOver("Ray's head has died")

    def note_use(self, attempt: RayAttempt) -> None:
        super().note_use(attempt)
        for node in attempt.nodes:
            self._workers.note_work(_job_of(node))

    def _complete(self, node: Node) -> None:
        """Give a node that joins its end, and learn from it what workers have."""
        ends, began = (float(node.labels[label]) for label in (workers.ENDS_LABEL, workers.BEGAN_LABEL))
        # One that has served an earlier head is no longer fresh.
        span = ends - (time.time() if began >= self._head.began else began)
        node.ends, node.fresh_seconds = min(ends, self._head.ends), self._fresh_seconds(span)
        self._settled_at = time.monotonic() + _SETTLE_SECONDS
        if not self._has_seen_one or _strength(node) > _strength(self._like):
            self._has_seen_one, self._like = True, replace(node, names=self._like.names, labels={})
            self._possible = copies_of(self._like.emptied(), self._submission.max_jobs)

    def _fresh_seconds(self, worker_seconds: float) -> float:
        head_seconds = self._head.ends - self._head.began
        # A new head gets a minute for its workers to join.
        return min(_FRESH * worker_seconds, _FRESH * head_seconds, max(head_seconds - 60, head_seconds / 2))

    def _new_node(self) -> Node:
        seconds = usable(self._submission.size.seconds)
        ends = min(time.time() + seconds, self._head.ends)
        return replace(self._like, ends=ends, fresh_seconds=self._fresh_seconds(seconds))

    async def run(self) -> None:
        self._tell(None)
        self._backend.spawn(self._mind_the_time())
        while await asyncio.sleep(_TURN_SECONDS, True):
            try:
                await self._mind_the_queue()
            except SlurmRefusal as refusal:
                _log.warning("Slurm does not answer: %s", refusal)
                await asyncio.sleep(30)

    async def _mind_the_time(self) -> None:
        """Stop stages and hand over in time. Nothing here waits for Slurm, which can be slow to answer."""
        while await asyncio.sleep(_TURN_SECONDS, True):
            now, head = time.time(), self._head
            self._evict(_is_due, "its job's time was nearly up")
            if now - head.began > min(_USEFUL_SECONDS, (head.ends - head.began) / 2):
                head.note_progress()
            new, shapes = self._new_node(), set(self.wanted)
            is_in_the_way = shapes and not any(new.lasts(shape.seconds, now) for shape in shapes)
            if now >= head.ends or (is_in_the_way and head.has_successor and not self._attempts):
                self._has_stopped = True
                self._backend.emit(HandOver("this one has too little time left"))
                return

    async def _mind_the_queue(self) -> None:
        if time.monotonic() >= self._workers.poll_at:
            self._workers.postpone_poll(time.monotonic())
            queued = await asyncio.to_thread(self._submission.jobs)
            self._workers.see_queue(queued["worker"], time.monotonic())
            self._head.see(queued["head"])
            for job in (job for jobs in queued.values() for job in jobs if job.will_never_start):
                self._warn_once(
                    f"jobs wait for {job.reason}, and will never start. Cancel, and change the options."
                )
            if self._submission.ending():  # `sweeps cancel` could not reach the launch
                signal.raise_signal(signal.SIGINT)
        nodes = [node for node in self._cluster.nodes.values() if node.has_joined and not node.leaving]
        self._workers.see_nodes(set(map(_job_of, nodes)), now := time.monotonic())
        if len(self._workers.failures) >= workers.MOST_FAILURES and not self._has_stopped:
            self._has_stopped = True
            self._backend.emit(Halt(self._explain_failures()))
        if self._has_stopped or now < self._settled_at:
            return
        busy = {node for attempt in self._attempts.values() for node in attempt.nodes}
        idle = [node for node in nodes if node not in busy]
        use = pool_use(self.wanted, [n.node for n in idle], self._new_node(), self._workers.room, time.time())
        spare = [node for node in idle if self._is_spare(node, use, now)]
        await asyncio.gather(*map(self._cluster.release, spare))
        await self._cancel([_job_of(n) for n in spare if n.leaving] + self._workers.to_cancel(use.new, now))
        await self._submit(self._workers.to_submit(use.new, use.widest, now))

    def _is_spare(self, node: RayNode, use: PoolUse, now: float) -> bool:
        """Tell whether to let an idle worker go: at once if it can take none of the backlog, and else after a while."""
        waits_for_head = node.node.ends == self._head.ends < float("inf")  # the next would give it more time
        is_useless = self.wanted and node.node.id not in use.suited and not waits_for_head
        patience = _SETTLE_SECONDS if is_useless else _IDLE_SECONDS
        return node.node.id not in use.awaiting and now - node.idle_since > patience

    async def _cancel(self, jobs: list[str]) -> None:
        if jobs:
            _log.info("cancelling the worker jobs %s", ", ".join(jobs))
            for job in jobs:
                self._workers.cancelled(job, time.monotonic())
            await asyncio.to_thread(self._submission.cancel, jobs)

    async def _submit(self, count: int) -> None:
        try:
            if self._head.lacks_successor and time.monotonic() >= self._workers.submit_at:
                await asyncio.to_thread(self._head.queue_successor)
            if count:  # one a turn, as the backlog may change meanwhile
                job = await asyncio.to_thread(self._submission.submit, "worker", self._head.environment)
                _log.info("submitted the worker job %s", job)
                self._workers.submitted(job, time.monotonic())
        except SlurmRefusal as refusal:
            self._workers.refused(time.monotonic())
            self._workers.poll_at = min(
                self._workers.poll_at, self._workers.submit_at
            )  # it may be there after all
            self._warn_once(f"Slurm takes no further job for now; trying again later.\n{refusal}")
            if str(refusal) != self._trouble:
                self._tell(str(refusal))
        else:
            if self._trouble and count:
                self._tell(None)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._backend.emit(Notice(text))

    def _tell(self, trouble: str | None) -> None:
        self._trouble = trouble
        self._submission.tell(HeadNote(self._head.address, trouble))

    def _explain_failures(self) -> str:
        jobs = self._workers.failures
        output = self._submission.output_of(jobs[-1])
        said = "".join(f"\n    {line}" for line in last_lines(output, 20))
        return (
            f"{len(jobs)} worker jobs in a row ended before they could take work ({', '.join(jobs)}). "
            + (
                f"The last one said, in {output}:{said}\n"
                if said
                else f"The last one left nothing in {output}. "
            )
            + "Put that right"
        )

    async def close(self, status: int) -> None:
        """Give the workers back before the tables are written, unless another head may go on with them."""
        if status in (0, 1, 128 + signal.SIGINT):
            with contextlib.suppress(SlurmRefusal):
                await asyncio.to_thread(self._submission.cancel, list(self._workers.jobs))


def _job_of(node: RayNode) -> str:
    return node.node.labels[workers.JOB_LABEL]


def _strength(node: Node) -> tuple[float, ...]:
    return max(node.gpu_bytes, default=0), node.resources["CPU"], node.resources.get("memory", 0)


def _is_due(node: Node, grace: float) -> bool:
    return node.ends - time.time() < min(grace, node.fresh_seconds / 2)
