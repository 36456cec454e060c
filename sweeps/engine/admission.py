"""Whether the cluster can hold what the stages ask for, now or once an autoscaler has acted."""

import asyncio
import time
from collections.abc import Callable, Iterable

from sweeps.backends.ray import group
from sweeps.backends.ray.fleet import Fleet
from sweeps.engine.progress import View
from sweeps.errors import SweepError
from sweeps.plan.jobs import Job
from sweeps.schedule.fit import explain_misfit, shape_for, shape_text
from sweeps.schedule.ledger import Ledger, Node, Shape
from sweeps.spec.model import Setup
from sweeps.spec.resolve import setup_of


def count_gpus(nodes: Iterable[Node]) -> int:
    return sum(len(node.gpus) for node in nodes)


def misfits(shapes: dict[Shape, Job], nodes: list[Node]) -> dict[Shape, Job]:
    idle = Ledger(node.emptied() for node in nodes)
    return {shape: job for shape, job in shapes.items() if not idle.home(shape)}


def explain(unmet: dict[Shape, Job], nodes: list[Node]) -> str:
    return "\n".join(f"{job.name} {explain_misfit(shape, nodes)}" for shape, job in list(unmet.items())[:5])


async def wait_until_fit(
    fleet: Fleet, shapes: Callable[[], dict[Shape, Job]], seconds: float, view: View
) -> dict[Shape, Job]:
    """Returns the shapes that still fit nowhere after that long."""
    unmet = misfits(shapes(), fleet.nodes)
    if not unmet or not seconds:
        return unmet
    view.say(f"waiting up to {seconds:g} s for nodes that can hold: {'; '.join(map(shape_text, unmet))}")
    take_back, deadline = group.signal_demand(unmet), time.monotonic() + seconds
    while (unmet := misfits(shapes(), fleet.nodes)) and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
        await fleet.refresh()
    take_back()
    return unmet


async def admit(fleet: Fleet, todo: list[Job], seconds: float, view: View) -> int:
    """Raises SweepError unless every job fits. Returns the number of GPUs that `gpus: auto` goes by."""
    setups: dict[Setup, Job] = {}
    for job in todo:
        setups.setdefault(setup_of(job.stage, job.unit.params), job)
    await fleet.refresh()

    def shapes() -> dict[Shape, Job]:
        gpus = count_gpus(fleet.nodes)
        return {shape_for(setup, gpus): job for setup, job in reversed(setups.items())}

    if unmet := await wait_until_fit(fleet, shapes, 0 if fleet.home.host else seconds, view):
        fix = (
            "--cpus and --gpus set the embedded Ray's size"
            if fleet.home.host
            else "--wait-for-nodes waits for more"
        )
        raise SweepError(f"{explain(unmet, fleet.nodes)}\nNothing was started; {fix}.")
    # The first jobs should have the choice of all nodes, but one slow node must not hold up the rest.
    deadline = time.monotonic() + 10
    while fleet.joining and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return count_gpus(fleet.nodes)
