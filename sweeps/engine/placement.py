"""What each job asks of the scheduler: its stage's resources, and a wish for a node where it has one."""

import functools

from sweeps.engine.attempts import result_of
from sweeps.node.attempt import Outcome
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.gpu_memory import GpuMemory
from sweeps.schedule.idle_gpus import IdleGpus
from sweeps.schedule.ledger import ANY_BUT, Ledger, Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.model import Need
from sweeps.spec.resolve import setup_of
from sweeps.store.state import State

AVOID_SECONDS = 60  # Ray calls a node dead well within this

_shape_for = functools.lru_cache(maxsize=4096)(fit.shape_for)


class Placement:
    """Gives `scheduler` the shapes of its jobs, and keeps them current. With `lenient`, every job fits."""

    def __init__(self, state: State, gpus: int, lenient: bool) -> None:
        self.scheduler = Scheduler(Ledger(), self._shape_of)
        self.gpu_memory = GpuMemory(self.scheduler.ledger, state, gpus)
        self.idle_gpus = IdleGpus()
        self._state, self._gpus, self._lenient = state, gpus, lenient
        self._choosy: set[Job] = set()  # their shapes depend on which nodes there are
        self._avoided: dict[Job, tuple[str, float]] = {}  # the node that lost its attempt, and until when

    def avoid(self, job: Job, node: str, now: float) -> None:
        self._avoided[job] = (node, now + AVOID_SECONDS)

    def end_avoiding(self, now: float) -> None:
        for job in [job for job, (_, until) in self._avoided.items() if until <= now]:
            del self._avoided[job]
            self.scheduler.reshape(job)

    def forget(self, job: Job) -> None:
        self._choosy.discard(job)

    def nodes_changed(self) -> None:
        if self.gpu_memory.revise():
            self.scheduler.reshape_all()
        for job in list(self._choosy):
            self.scheduler.reshape(job)

    def learn(self, job: Job, outcomes: list[Outcome]) -> None:
        """Take in how an attempt used its GPUs. The job still has its seats."""
        setup = setup_of(job.stage, job.unit.params)
        if setup.gpu_memory == "auto" and self.gpu_memory.learn(job, outcomes):
            self.scheduler.reshape_all()
        if not setup.gpu_memory and not setup.exclusive:
            self.idle_gpus.note(job.stage.name, self.scheduler.seats[job], outcomes)

    def _shape_of(self, job: Job) -> Shape:
        setup = setup_of(job.stage, job.unit.params)
        if self._lenient:
            needs = tuple(Need(0.001, None if need.gpus != 0 else 0) for need in setup.needs)
            setup = setup._replace(needs=needs, gpu_memory=None)
        shape = self.gpu_memory.shape_of(job, setup) if setup.gpu_memory else _shape_for(setup, self._gpus)
        for nodes in self._wishes(job, len(shape.needs)):
            self._choosy.add(job)
            named = (
                need._replace(node=need.node or node) for need, node in zip(shape.needs, nodes, strict=False)
            )
            if self.scheduler.ledger.home(wish := shape._replace(needs=(*named, *shape.needs[len(nodes) :]))):
                return wish
        return shape

    def _wishes(self, job: Job, replicas: int) -> list[list[str]]:
        """Nodes for its first replicas, the best choice first.

        A node that has just lost it may be dying; one where `collect` left its files saves a copy.
        """
        wishes = [[ANY_BUT + self._avoided[job][0]] * replicas] if job in self._avoided else []
        left_on = (result_of(self._state, earlier).replicas[0].left_on for earlier in reversed(job.own))
        return wishes + [[node] for node in left_on if node][:1]
