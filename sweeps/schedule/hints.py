"""Notices stages that queued for GPUs which they then left idle, or whose threads queued for their cores."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sweeps.node.attempt import Outcome
from sweeps.schedule.ledger import Allocation
from sweeps.status import Status
from sweeps.wording import counted

LEAST_SECONDS = 60  # of a stage's attempts together: below this there is little to gain
LEAST_CROWDED_SECONDS = 5
MOST_BUSY = 0.3
MOST_FULL = 0.3


@dataclass
class _Use:
    seconds: float = 0
    busy_seconds: float = 0
    peak_bytes: int = 0
    fullest: float = 0
    processes: int = 0
    gpus: set[tuple[str, int]] = field(default_factory=set)


class Hints:
    def __init__(self) -> None:
        self._uses: dict[str, _Use] = {}
        # By stage: the threads that wanted to run, and the cores.
        self._crowded: dict[str, tuple[float, int]] = {}

    def note_cores(self, stage: str, outcomes: Sequence[Outcome]) -> None:
        """Take in an attempt. Threads that waited while it had all its cores' time have waited for each other."""
        for each in (each for each in outcomes if each.cpus and (each.seconds or 0) >= LEAST_CROWDED_SECONDS):
            cores, seconds = len(each.cpus or ()), each.seconds or 1
            running, waiting = (each.cpu_seconds or 0) / seconds, (each.cpu_wait_seconds or 0) / seconds
            if running > 0.8 * cores and waiting > 0.5 * cores:
                self._crowded[stage] = running + waiting, cores

    def note_gpus(self, stage: str, allocations: list[Allocation], outcomes: Sequence[Outcome]) -> None:
        """Take in an attempt that could have shared its GPUs, had its spec said so."""
        for allocation, outcome in zip(allocations, outcomes, strict=True):
            size = allocation.node.gpu_bytes[allocation.gpus[0]] if allocation.need.gpus == 1 else 0
            if size and outcome.status == Status.OK and outcome.seconds and outcome.gpu_busy is not None:
                use = self._uses.setdefault(stage, _Use())
                use.seconds += outcome.seconds
                use.busy_seconds += outcome.seconds * outcome.gpu_busy
                use.peak_bytes = max(use.peak_bytes, outcome.peak_gpu_bytes or 0)
                use.fullest = max(use.fullest, use.peak_bytes / size)
                use.processes += 1
                use.gpus.add((allocation.node.id, allocation.gpus[0]))

    def given(self) -> Iterator[str]:
        for stage, (threads, cores) in self._crowded.items():
            yield (
                f"hint: '{stage}' had {threads:.1f} threads or processes ready to run on {counted(cores, 'core')}, "
                f"so they waited for each other. Try `cpus: {math.ceil(threads)}`."
            )
        for stage, use in self._uses.items():
            busy, queued = use.busy_seconds / use.seconds, use.processes >= 2 * len(use.gpus)
            if queued and use.seconds >= LEAST_SECONDS and busy < MOST_BUSY and 0 < use.fullest < MOST_FULL:
                yield (
                    f"hint: '{stage}' kept its GPU busy {busy:.0%} of the time, and took at most "
                    f"{use.peak_bytes / 2**30:.1f} GiB of it. With `gpu_memory: auto` several runs share a GPU: "
                    "the sweep ends sooner, but their timings no longer compare."
                )
