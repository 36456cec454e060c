"""Reserves the resources of all of an attempt's replicas at once, as a placement group."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from sweeps.backends.ray.cluster.node_handle import NODE_LABEL, RayNode, ask_head
from sweeps.schedule.ledger import UNIT, Allocation, demand
from sweeps.spec.model import Need

_one_at_a_time = asyncio.Lock()  # two pending groups could each hold a part of what the other lacks


class NotStarted(Exception):
    """The attempt was taken back before it started."""


def bundles_of(needs: Iterable[Need]) -> list[dict[str, float]]:
    return [{name: amount / UNIT for name, amount in demand(need)} for need in needs]


@contextlib.asynccontextmanager
async def reserved(
    allocations: list[Allocation], first: RayNode, give_up: Callable[[], bool]
) -> AsyncIterator[list[Any]]:
    """Yield each rank's scheduling strategy once Ray has reserved all. Raises NotStarted after 10 s or on `give_up`."""
    bundles = bundles_of(allocation.need for allocation in allocations)
    selectors = [{NODE_LABEL: allocation.node.id} for allocation in allocations]
    group = None
    try:
        async with _one_at_a_time:
            creation = ask_head(lambda: placement_group(bundles, bundle_label_selector=selectors))
            group = await first.while_alive(creation)
            deadline = time.monotonic() + 10
            while (
                await first.while_alive(ask_head(lambda: placement_group_table(group)["state"])) != "CREATED"
            ):
                if give_up() or time.monotonic() > deadline:
                    raise NotStarted
                await asyncio.sleep(0.005)
        yield [PlacementGroupSchedulingStrategy(group, rank) for rank in range(len(allocations))]
    finally:
        if group:  # a silent head gets the request when it is back
            await asyncio.wait([removal := ask_head(lambda: remove_placement_group(group))], timeout=5)
            removal.cancel()
