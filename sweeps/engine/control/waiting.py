"""Jobs that no node can take now: say what they wait for, ask an autoscaler for nodes, and in the end give up."""

from collections.abc import Iterable, Iterator

from sweeps.backends.base import Halt
from sweeps.engine.control.orders import Demand, Say
from sweeps.engine.control.progress import Progress
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.ledger import Node, Shape
from sweeps.schedule.scheduler import Scheduler

NODE_GRACE_SECONDS = 30
MOST_DEMANDED = 256  # jobs at a time; as nodes take them, the next are asked for


class Waiting:
    """Looks after the jobs that no node can take now. `seconds` is --wait-for-nodes.

    It demands nodes for the whole backlog if the cluster `grows`, and otherwise only for what fits none.
    """

    def __init__(self, scheduler: Scheduler, progress: Progress, seconds: float, grows: bool) -> None:
        self._grows = grows
        self._scheduler, self._progress, self._seconds = scheduler, progress, seconds
        self._unfit_since: float | None = None
        self._demanded: list[Shape] = []

    def review(
        self, nodes: list[Node], halted: bool, now: float, undrawn: Iterable[Job] = ()
    ) -> Iterator[Say | Halt | Demand]:
        """Yield a `Say`, `Halt` or `Demand` when one is due for jobs that wait. `nodes` includes those joining."""
        scheduler = self._scheduler
        stuck = (
            {} if scheduler.allocations or halted else {shape: job.name for job, shape in scheduler.heads()}
        )
        yield from self._for_other_jobs(stuck, nodes)
        unfit = stuck if stuck and fit.misfits(stuck, nodes) == stuck else {}
        if said := self._for_nodes(unfit, nodes, now):
            yield said
        if halted or isinstance(said, Halt):
            wanted = []
        else:
            wanted = scheduler.backlog(MOST_DEMANDED, undrawn) if self._grows else list(unfit)
        if wanted != self._demanded:
            self._demanded = wanted
            yield Demand(wanted)

    def _for_other_jobs(self, stuck: dict[Shape, str], nodes: list[Node]) -> Iterator[Say]:
        reason = None
        if stuck and (holders := ", ".join([node.names[0] for node in nodes if node.foreign][:5])):
            reason = f"{fit.shape_text(next(iter(stuck)))}: other Ray jobs hold resources on {holders}"
            if not self._progress.waiting_for:
                yield Say(f"waiting for {reason}")
        self._progress.waiting_for = reason

    def _for_nodes(self, unfit: dict[Shape, str], nodes: list[Node], now: float) -> Say | Halt | None:
        seconds = self._seconds or NODE_GRACE_SECONDS
        if not unfit:
            self._unfit_since = None
        elif self._unfit_since is None:
            self._unfit_since = now
            return Say(fit.waiting_text(unfit, seconds))
        elif now - self._unfit_since > seconds:
            return Halt(f"{fit.explain_misfits(unfit, nodes)}\nAdd such a node")
        return None
