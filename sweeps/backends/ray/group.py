"""Replicas: one placement group for all of them, and what each must know of the others."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.backends.ray.fleet import NODE_LABEL, ClusterLost, ask_ray
from sweeps.backends.ray.site import NodeGone, Site, Withdrawn
from sweeps.node.request import Request, torchrun_variables
from sweeps.schedule.ledger import UNIT, Shape, demand
from sweeps.spec.model import Need

_one_at_a_time = asyncio.Lock()  # two pending groups could each hold a part of what the other lacks


def _bundles(needs: Iterable[Need]) -> list[dict[str, float]]:
    return [{name: amount / UNIT for name, amount in demand(need)} for need in needs]


@contextlib.asynccontextmanager
async def reserved(
    sites: list[Site], needs: tuple[Need, ...], stopping: Callable[[], bool]
) -> AsyncIterator[list[Any]]:
    """A scheduling strategy for each rank, once Ray has set all their resources aside."""
    group = None
    try:
        async with _one_at_a_time:
            selectors = [{NODE_LABEL: site.node.id} for site in sites]
            group = await ask_ray(lambda: placement_group(_bundles(needs), bundle_label_selector=selectors))
            deadline = time.monotonic() + 10
            while (await ask_ray(lambda: placement_group_table(group)))["state"] != "CREATED":
                if stopping() or time.monotonic() > deadline or any(site.gone for site in sites):
                    raise Withdrawn
                await asyncio.sleep(0.005)
        yield [PlacementGroupSchedulingStrategy(group, rank) for rank in range(len(needs))]
    except ClusterLost:
        raise NodeGone from None
    finally:
        if group and not all(site.gone for site in sites):
            with contextlib.suppress(ClusterLost):
                await ask_ray(lambda: remove_placement_group(group))


def signal_demand(shapes: Iterable[Shape]) -> Callable[[], None]:
    """Pending groups that an autoscaler sees and adds nodes for. Returns the function that takes them back."""
    groups = [
        placement_group(
            _bundles(shape.needs), bundle_label_selector=[dict(need.labels) for need in shape.needs]
        )
        for shape in shapes
    ]

    def take_back() -> None:
        for group in groups:
            remove_placement_group(group)

    return take_back


def local_view(gpus: list[list[str]]) -> tuple[list[str], list[int]]:
    """For the replicas on one node, given each one's GPUs: the devices that they see, and their local ranks.

    `cuda:LOCAL_RANK` is each one's GPU. So replicas that share a device share a local rank too.
    """
    firsts = list(dict.fromkeys(own[0] for own in gpus if own))
    visible = list(dict.fromkeys([*firsts, *(gpu for own in gpus for gpu in own)]))
    spare = iter(range(len(firsts), len(firsts) + len(gpus)))
    return visible, [firsts.index(own[0]) if own else next(spare) for own in gpus]


async def introduce(sites: list[Site], requests: list[Request], gpus: list[list[str]]) -> None:
    """Give each request what `torchrun` would set."""
    port = await sites[0].call("free_port")
    nodes = list(dict.fromkeys(sites))
    for site in nodes:
        ranks = [rank for rank, other in enumerate(sites) if other is site]
        visible, local_ranks = local_view([gpus[rank] for rank in ranks])
        for rank, local_rank in zip(ranks, local_ranks, strict=True):
            variables = torchrun_variables(rank, len(sites), local_rank, len(ranks), sites[0].address, port)
            requests[rank]["env"] = variables | {"GROUP_RANK": str(nodes.index(site))} | requests[rank]["env"]
            requests[rank]["visible_gpus"] = visible if gpus[rank] else []
