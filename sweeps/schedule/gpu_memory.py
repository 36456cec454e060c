"""Sharing GPUs by memory: how much a stage is given, what `auto` learns, and who gets more after running out."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeps.node.attempt import Outcome
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.ledger import Allocation, Ledger, Shape
from sweeps.spec.model import Setup
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal.state import Replica, State

MARGIN = 1.25  # on the highest peak so far
STEP = 256 << 20  # estimates are rounded up to this, so that they seldom change

# As torch, CUDA's own libraries, JAX, TensorFlow and CuPy put it. The last line is how a crowded GPU often shows.
_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP)\b.{0,30}out of memory|OutOfMemoryError|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation"
    r"|_STATUS_ALLOC_FAILED|RESOURCE_EXHAUSTED|ResourceExhaustedError"
    r"|CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)|valid cuDNN algorithm",
    re.I,
)


class _Case(NamedTuple):
    """All that a job's shape depends on, besides the peaks and the nodes."""

    stage: str
    setup: Setup
    alone_on: int | None  # after running out: the least size of the GPU that it now gets to itself


class GpuMemory:
    """Gives jobs their shapes. `gpus` is the cluster's count, which `gpus: auto` goes by."""

    def __init__(self, ledger: Ledger, state: State, gpus: int) -> None:
        self._ledger, self._state, self._gpus = ledger, state, gpus
        self._peaks: dict[str, int] = {}  # by stage
        self._alone_on: dict[str, int] = {}  # by job
        self._shapes: dict[_Case, Shape] = {}

    def shape_of(self, job: Job, setup: Setup) -> Shape:
        """Return the shape of a job whose setup has `gpu_memory`."""
        if (case := _Case(job.stage.name, setup, self._alone_on.get(job.key))) not in self._shapes:
            self._shapes[case] = self._choose(case)
        return self._shapes[case]

    def revise(self) -> bool:
        """Choose the shapes anew, as when the nodes have changed. Return whether `shape_of` has new answers."""
        before, self._shapes = self._shapes, {case: self._choose(case) for case in self._shapes}
        return before != self._shapes

    def learn(self, job: Job, outcomes: Sequence[Outcome]) -> bool:
        """Take in an attempt that has ended. True if `shape_of` has new answers."""
        self._peaks[job.stage.name] = max(self._peak(job.stage.name), _peak_of(outcomes))
        return self.revise()

    def gets_more_room(self, job: Job, allocations: list[Allocation], outcomes: Sequence[Outcome]) -> bool:
        """Give a job more GPU memory if it ran out beside others or on a small GPU. Return whether it gets more."""
        setup = setup_of(job.stage, job.unit.params)
        starved = [
            (allocation, outcome)
            for allocation, outcome in zip(allocations, outcomes, strict=True)
            if allocation.gpus and _OUT_OF_MEMORY.search(outcome.error or "")
        ]
        if not setup.gpu_memory or not starved:
            return False
        allocation, outcome = starved[0]
        whole = self._choose(_Case(job.stage.name, setup, 0))
        had_less = any(
            (s.need.gpus or 0) < (n.gpus or 0) for s, n in zip(allocations, whole.needs, strict=True)
        )
        if had_less and outcome.gpu_shared and job.key not in self._alone_on:
            self._alone_on[job.key] = 0
            return True
        size = min(allocation.node.gpu_bytes[gpu] for gpu in allocation.gpus)
        is_new = size >= self._alone_on.get(job.key, 0)
        if size and is_new and self._ledger.home(_at_least(whole, size + 1)):
            self._alone_on[job.key] = size + 1
            return True
        return False

    def _choose(self, case: _Case) -> Shape:
        *preferred, last = self._options(case)
        return next((shape for shape in preferred if self._ledger.home(shape)), last)

    def _options(self, case: _Case) -> Iterator[Shape]:
        """Yield the possible shapes, best first. The last is the one that the launch was admitted with."""
        setup = case.setup
        whole = fit.shape_for(setup._replace(gpu_memory="auto"), self._gpus)
        if case.alone_on is not None:
            least = setup.gpu_memory if isinstance(setup.gpu_memory, int) else 0
            yield _at_least(whole, max(case.alone_on, least))
            yield _at_least(whole, least)
        elif setup.gpu_memory == "auto" and (peak := self._peak(case.stage)):
            estimate = math.ceil(peak * MARGIN / STEP) * STEP
            yield fit.shape_for(setup._replace(gpu_memory=estimate), self._gpus)
            yield _at_least(whole, peak)
        yield fit.shape_for(setup, self._gpus)

    def _peak(self, stage: str) -> int:
        if stage not in self._peaks:  # earlier launches have measured it too
            lasts = (history.last for key, history in self._state.jobs.items() if key.endswith(f"/{stage}"))
            self._peaks[stage] = max((_peak_of(last.replicas) for last in lasts if last), default=0)
        return self._peaks[stage]


def _peak_of(processes: Sequence[Outcome] | Sequence[Replica]) -> int:
    """Return the highest peak of GPU memory. A process that failed may not have reached its peak, and is left out."""
    peaks = (p.peak_gpu_bytes or 0 for p in processes if p.status in (Status.OK, Status.STOPPED))
    return max(peaks, default=0)


def _at_least(shape: Shape, size: int) -> Shape:
    return shape._replace(needs=tuple(n._replace(gpu_memory=size) if n.gpus else n for n in shape.needs))
