"""Before anything starts: waits for the cluster's nodes, and refuses work that none of them can hold."""

import asyncio
import math
import time
from collections.abc import Callable

from sweeps.engine.runtime.loop import EventLoop
from sweeps.errors import SweepError
from sweeps.plan.jobs import Job
from sweeps.schedule import fit
from sweeps.schedule.ledger import Node, Shape
from sweeps.spec.model import Need
from sweeps.spec.stages.resolve import setup_of

_JOIN_SECONDS = 10


def misfits(jobs: list[Job], nodes: list[Node], gpus: int) -> dict[Shape, str]:
    """Return the shapes that these nodes could not hold even when idle, each with the name of a job.

    `gpus` is the count that `gpus: auto` goes by.
    """
    shapes = {fit.shape_for(setup_of(job.stage, job.unit.params), gpus): job.name for job in jobs}
    return fit.misfits(shapes, nodes)


async def admit(loop: EventLoop, todo: list[Job], seconds: float) -> None:
    """Raise SweepError unless every job fits, now or once an autoscaler has had that many seconds."""
    backend, setups = loop.backend, {setup_of(job.stage, job.unit.params): job for job in reversed(todo)}
    todo, can_wait = list(setups.values()), seconds and backend.can_grow
    if can_wait and not backend.gpus and any(need.gpus is None for setup in setups for need in setup.needs):
        await _await_gpu(loop, seconds)
    if can_wait and (unmet := misfits(todo, backend.nodes, backend.gpus)):
        loop.view.say(fit.waiting_text(unmet, seconds))
        backend.demand(unmet)
        # A new node counts only once it has joined: it may go again before that.
        await _until(lambda: not misfits(todo, _joined(loop), backend.gpus), seconds, 0.5)
        backend.demand([])
    # The first jobs should have the choice of all nodes, but one slow node must not hold up the rest.
    # Only a node that has joined has told the sizes of its GPUs.
    await _until(lambda: all(node.id in loop.joined for node in backend.nodes), _JOIN_SECONDS, 0.01)
    await _until(lambda: not backend.is_recovering, math.inf, 0.1)
    if unmet := misfits(todo, backend.possible_nodes, backend.gpus):
        fix = (
            "--wait-for-nodes waits for more"
            if backend.can_grow
            else "--cpus and --gpus set the embedded Ray's size"
        )
        raise SweepError(f"{fit.explain_misfits(unmet, backend.possible_nodes)}\nNothing was started; {fix}.")
    backend.lets_nodes_go = bool(seconds)


async def _await_gpu(loop: EventLoop, seconds: float) -> None:
    """Ask for a GPU, since an empty pool of them must not pass for a cluster without any."""
    loop.view.say(f"waiting up to {seconds:g} s for a GPU, for `gpus: auto`; `gpus: 0` would not wait")
    loop.backend.demand([Shape((Need(gpus=1),))])
    deadline = time.monotonic() + seconds
    while not any(node.gpus for node in _joined(loop)):
        if time.monotonic() > deadline or (not loop.backend.gpus and await loop.backend.refuses()):
            break
        await asyncio.sleep(0.5)
    loop.backend.demand([])
    if not loop.backend.gpus:
        loop.view.warn("the cluster has brought no GPU, so `gpus: auto` runs on the CPU.")


def _joined(loop: EventLoop) -> list[Node]:
    return [node for node in loop.backend.nodes if node.id in loop.joined]


async def _until(check: Callable[[], bool], seconds: float, pause: float) -> None:
    deadline = time.monotonic() + seconds
    while not check() and time.monotonic() < deadline:
        await asyncio.sleep(pause)
