"""What each job asks of the scheduler: its stage's resources, and the nodes that it prefers."""

import functools

from sweeps.engine.control.attempts import result_of
from sweeps.node.attempt import Outcome
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.bad_nodes import BadNodes
from sweeps.schedule.gpu_memory import GpuMemory
from sweeps.schedule.hints import Hints
from sweeps.schedule.ledger import ANY_BUT, LEAST_SHARE, Ledger, Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.schedule.time_limits import TimeLimits
from sweeps.spec.model import Need
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal.state import State

AVOID_SECONDS = 60  # Ray calls a node dead well within this

_shape_for = functools.lru_cache(maxsize=4096)(fit.shape_for)


class Placement:
    """Gives `scheduler` the shapes of its jobs, and keeps them current. With `lenient`, every job fits."""

    def __init__(self, state: State, gpus: int, lenient: bool, times: TimeLimits | None = None) -> None:
        self._times = times
        self.scheduler = Scheduler(Ledger(), self._shape_of)
        self.gpu_memory = GpuMemory(self.scheduler.ledger, state, gpus)
        self.hints, self.bad_nodes = Hints(), BadNodes()
        self._on_cpu: set[str] = set()  # the stages whose last attempt did without the GPU that it got
        self._state, self._gpus, self._lenient = state, gpus, lenient
        self._choosy: set[Job] = set()  # their shapes depend on which nodes there are
        self._avoided: dict[Job, tuple[str, float]] = {}  # the node on which it failed, and until when

    def avoid(self, job: Job, node: str, now: float) -> None:
        self._avoided[job] = (node, now + AVOID_SECONDS)

    def end_avoiding(self, now: float) -> None:
        for job in [job for job, (_, until) in self._avoided.items() if until <= now]:
            del self._avoided[job]
            self.scheduler.reshape(job)

    def forget(self, job: Job) -> None:
        self._choosy.discard(job)
        self._avoided.pop(job, None)
        if self.bad_nodes.forget(job):
            self.scheduler.reshape_all()

    def nodes_changed(self) -> None:
        if self.gpu_memory.revise():
            self.scheduler.reshape_all()
        for job in list(self._choosy):
            self.scheduler.reshape(job)

    def learn(self, job: Job, outcomes: list[Outcome]) -> None:
        """Take in an attempt's use of GPUs and cores, which may reshape queued jobs. It must still be allocated."""
        setup = setup_of(job.stage, job.unit.params)
        if setup.gpu_memory == "auto" and self.gpu_memory.learn(job, outcomes):
            self.scheduler.reshape_all()
        if not setup.gpu_memory and not setup.exclusive:
            self.hints.note_gpus(job.stage.name, self.scheduler.allocations[job], outcomes)
        self.hints.note_cores(job.stage.name, outcomes)
        has_told = self.scheduler.allocations[job][0].gpus and outcomes[0].status == Status.OK
        if has_told and (outcomes[0].device == "cpu") != (job.stage.name in self._on_cpu):
            self._on_cpu ^= {job.stage.name}
            self.scheduler.reshape_all()

    def learn_time(self, job: Job) -> None:
        if self._times and self._times.learn(job.key):
            self.scheduler.reshape_all()

    def prefer_last_node(self, job: Job) -> None:
        """Have an unfinished job prefer the node of its last attempt, which spares a copy of its checkpoint."""
        if (last := self._state.last(job.key)) and not last.status.is_final:
            for node in (n for n in self.scheduler.ledger.nodes.values() if last.replicas[0].node in n.names):
                self.scheduler.prefer(job, node.id)

    def blames_node(self, job: Job, node: str) -> bool:
        """Take in a failure on a node. Returns whether the job is to be tried elsewhere without charge."""
        before, shape = self.bad_nodes.avoided(job.stage.name), self._plain_shape(job)
        others = _on_nodes(shape, [_any_but(before | {node})] * len(shape.needs))
        is_bound = any(need.node for need in shape.needs)
        fits_elsewhere = not is_bound and bool(self.scheduler.ledger.home(others))
        is_blamed = self.bad_nodes.failed(job, node, fits_elsewhere)
        if self.bad_nodes.avoided(job.stage.name) != before:
            self.scheduler.reshape_all()
        return is_blamed

    def _plain_shape(self, job: Job) -> Shape:
        setup = setup_of(job.stage, job.unit.params)
        if self._lenient:
            needs = tuple(Need(0.001, None if need.gpus != 0 else 0) for need in setup.needs)
            setup = setup._replace(needs=needs, gpu_memory=None)
        if job.stage.name in self._on_cpu:  # as float64 does on Apple's GPU. Such runs need not queue for it
            setup = setup._replace(
                needs=tuple(n._replace(gpus=LEAST_SHARE) if n.gpus is None else n for n in setup.needs)
            )
        shape = self.gpu_memory.shape_of(job, setup) if setup.gpu_memory else _shape_for(setup, self._gpus)
        return shape._replace(seconds=self._times.seconds_for(job, setup.grace)) if self._times else shape

    def _shape_of(self, job: Job) -> Shape:
        shape = self._plain_shape(job)
        for nodes in self._preferred_nodes(job, len(shape.needs)):
            self._choosy.add(job)
            if self.scheduler.ledger.home(preferred := _on_nodes(shape, nodes)):
                return preferred
        return shape

    def _preferred_nodes(self, job: Job, replicas: int) -> list[list[str]]:
        """Return nodes for its first replicas, the best choice first.

        A node on which it has just failed may be the cause; one where `collect` left its files saves a copy.
        """
        bad = self.bad_nodes.avoided(job.stage.name)
        avoided = [bad | {self._avoided[job][0]}] if job in self._avoided else []
        choices = [[_any_but(nodes)] * replicas for nodes in (*avoided, bad) if nodes]
        left_on = (result_of(self._state, earlier).replicas[0].left_on for earlier in reversed(job.own))
        return choices + [[node] for node in left_on if node][:1]


def _any_but(nodes: set[str]) -> str:
    return "".join(ANY_BUT + node for node in sorted(nodes))


def _on_nodes(shape: Shape, nodes: list[str]) -> Shape:
    named = (need._replace(node=need.node or node) for need, node in zip(shape.needs, nodes, strict=False))
    return shape._replace(needs=(*named, *shape.needs[len(nodes) :]))
