"""The replicas of a data-parallel stage: how they share a batch and sum their gradients."""

import contextlib
import io
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from sweeps import Stage
from sweeps.measure import synchronize
from tasks.rendezvous import meet

T = TypeVar("T")


def share(size: int, weights: Sequence[float], rank: int) -> slice:
    """The rows of a batch that fall to `rank`. The shares cover the batch exactly; some may be empty."""
    edges = [Fraction(0), *accumulate(Fraction(weight) for weight in weights)]
    start, stop = (math.floor(size * edge / edges[-1] + Fraction(1, 2)) for edge in edges[rank : rank + 2])
    return slice(start, stop)


class Group:
    """With one replica, nothing here touches `torch.distributed`."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self.rank, self.size, self.weights = stage.rank, stage.world_size, list(stage.weights)
        self.device = device
        self.backend = "none" if self.size == 1 else "gloo"
        self._nccl: Any = None
        self.buffer = torch.empty(0)
        self._parts: list[Tensor] = []
        self._laps: list[float] = []
        # NCCL refuses two ranks on one GPU. Small objects go through gloo in any case.
        gpus = self.gather(_gpu_identity(self.device))
        if self.size > 1 and None not in gpus and len(set(gpus)) == self.size and dist.is_nccl_available():
            self.backend, self._nccl = "nccl", dist.new_group(backend="nccl")

    def gather(self, value: T) -> list[T]:
        """Every replica's value, in rank order. It also waits for them all.

        Plain data and tensors only: gloo's sockets have no secret, so nothing that arrives may run as code.
        """
        if self.size == 1:
            return [value]
        torch.save(value, saved := io.BytesIO())
        sizes = [torch.tensor(0) for _ in range(self.size)]
        dist.all_gather(sizes, torch.tensor(saved.tell()))
        parts = [torch.empty(int(size), dtype=torch.uint8) for size in sizes]
        parts[self.rank] = torch.frombuffer(saved.getbuffer(), dtype=torch.uint8)
        for rank, part in enumerate(parts):
            dist.broadcast(part, rank)
        return [torch.load(io.BytesIO(part.numpy().data), "cpu", weights_only=True) for part in parts]

    def prepare(self, parameters: Sequence[Tensor]) -> None:
        """One flat buffer, so that a step is one exchange."""
        if self.size > 1:
            sizes = [parameter.numel() for parameter in parameters]
            self.buffer = parameters[0].new_zeros(sum(sizes), device=self.device if self._nccl else "cpu")
            self._parts = [
                p.view_as(like) for p, like in zip(self.buffer.split(sizes), parameters, strict=True)
            ]
            dist.all_reduce(self.buffer, group=self._nccl)  # connections are made at first use: not in a step

    def sum(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """The sum over replicas. Each has already divided by the whole batch's size, so this is its mean."""
        if self.size == 1:
            return gradients
        synchronize(self.device)
        started = time.perf_counter()
        for part, gradient in zip(self._parts, gradients, strict=True):
            part.copy_(gradient)
        dist.all_reduce(self.buffer, group=self._nccl)
        summed = [part.to(self.device) for part in self._parts]
        synchronize(self.device)
        self._laps.append(time.perf_counter() - started)
        return summed

    def traffic(self) -> dict[str, float]:
        """What the calls of `sum` since the last time cost. All replicas must ask together.

        The last replica to arrive waits for nobody, so a step's shortest lap is its exchange and the rest of
        each lap is waiting. A barrier would tell them apart too, but would slow every step.
        """
        laps, self._laps = self._laps, []
        exchange = math.fsum(map(min, zip(*self.gather(laps), strict=True)))
        return {
            "exchange_seconds": exchange,
            "wait_seconds": math.fsum(laps) - exchange,
            "bytes_exchanged": 2 * self.buffer.nbytes * len(laps),  # its gradients out, their sum back
        }


@contextlib.contextmanager
def joined(stage: Stage, device: torch.device) -> Iterator[Group]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with contextlib.ExitStack() as stack:
        if stage.world_size > 1:
            store = meet(stage.rank, stage.world_size)
            with _patient_threads():
                dist.init_process_group("gloo", store=store, rank=stage.rank, world_size=stage.world_size)
            stack.callback(_leave)  # or gloo can abort the process at exit
        group = Group(stage, device)
        yield group
        group.gather(None)  # nobody hangs up while another is still reading


def _leave() -> None:
    """Ends gloo's threads, which may still need the GIL to free the last tensors that they sent.

    In torch 2.5 a group waits for them with the GIL held, for ever. Its backend does not, so that must go last.
    """
    assert dist.group.WORLD
    gloo = dist.group.WORLD._get_backend(torch.device("cpu"))
    dist.destroy_process_group()
    del gloo


@contextlib.contextmanager
def _patient_threads() -> Iterator[None]:
    """Threads started in here don't preempt others when they wake.

    gloo's socket thread spins on a lock. When it preempts the lock's holder on a pinned core, each exchange
    stalls for a scheduler tick, which is longer than a small model's whole step.
    """
    changed = False
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with contextlib.suppress(OSError):  # some containers forbid it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            changed = True
    try:
        yield
    finally:
        if sys.platform == "linux" and changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _gpu_identity(device: torch.device) -> str | None:
    return str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
