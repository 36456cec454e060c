"""Picks this machine's GPUs for a launch's attempts, and passes over those that other launches and programs use."""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.backends.base import Emit, NodeShared
from sweeps.node import cores, hardware
from sweeps.node.gpu import nvml
from sweeps.schedule.ledger import UNIT, Allocation, Node

_LOOK_SECONDS = 2
_LEAST_USE_BYTES = 1 << 30  # of all processes on a card: less is a desktop or an idle notebook


class GpuClaims:
    """Maps the scheduler's GPU indices to devices. An index stands for one device while any attempt has it.

    `ids` are the devices as `CUDA_VISIBLE_DEVICES` names them, and `about` describes the machine.
    """

    def __init__(self, node: Node, ids: list[str], about: dict[str, Any]) -> None:
        self._node, self._ids = node, ids
        cards = (about["gpu_uuids"], about["gpus"], about["gpus_in_bus_order"])
        self._cards = [hardware.card_of(gpu, *cards) for gpu in ids]
        self._names = [
            f"gpu-{gpu if card is None else card}" for gpu, card in zip(ids, self._cards, strict=True)
        ]
        self._devices: dict[int, tuple[int, socket.socket | None]] = {}  # by index, each with its claim
        self._users: Counter[int] = Counter()
        self._busy: set[int] = set()  # the devices that others use

    @contextlib.contextmanager
    def taken(self, allocations: list[Allocation]) -> Iterator[list[list[str]]]:
        """Yield each allocation's device ids, claimed meanwhile. With none free, it gives a busy one at once."""
        indices = Counter(index for allocation in allocations for index in allocation.gpus)
        for index in sorted(indices.keys() - self._devices.keys()):
            self._devices[index] = self._pick(index)
        self._users += indices
        ids = {index: self._ids[device] for index, (device, _) in self._devices.items()}
        try:
            yield [[ids[index] for index in allocation.gpus] for allocation in allocations]
        finally:
            self._users -= indices
            for index in self._devices.keys() - self._users.keys():
                if claim := self._devices.pop(index)[1]:
                    claim.close()

    def _pick(self, index: int) -> tuple[int, socket.socket | None]:
        sizes, ours = self._node.gpu_bytes, self._ours()
        alike = [device for device, size in enumerate(sizes) if size == sizes[index] and device not in ours]
        alike.sort(key=lambda device: (device in self._busy, device != index))
        claims = ((device, cores.claim(self._names[device])) for device in alike)
        return next(((device, claim) for device, claim in claims if claim), (alike[0], None))

    def _ours(self) -> set[int]:
        return {device for device, _ in self._devices.values()}

    async def look(self) -> dict[str, int]:
        """Note which GPUs others use. Return `{"GPU": count * UNIT}` to hold back, or {} if they use none or all."""
        before = self._ours()
        used = await asyncio.to_thread(self._in_use) if self._ids else set()
        self._busy = used - before - self._ours()
        return {"GPU": len(self._busy) * UNIT} if 0 < len(self._busy) < len(self._ids) else {}

    async def watch(self, emit: Emit) -> None:
        while self._ids:
            await asyncio.sleep(_LOOK_SECONDS)
            if (held := await self.look()) != self._node.in_use:
                emit(NodeShared(self._node.id, held, is_firm=False))

    def _in_use(self) -> set[int]:
        used = set()
        with contextlib.suppress(OSError):
            bound = set(Path("/proc/net/unix").read_text(errors="replace").split())
            used = {device for device, name in enumerate(self._names) if f"@{cores.CLAIM}{name}" in bound}
        with contextlib.suppress(OSError, AttributeError), nvml.cards() as cards:
            for device, index in enumerate(self._cards):
                if index is not None and (not (card := cards[index]) or _is_used(card)):  # lost, or in use
                    used.add(device)
        return used


def _is_used(card: nvml.Card) -> bool:
    """Tell whether a card is in use. Other containers' processes show only as memory, beside the driver's own."""
    return sum(card.processes().values()) >= _LEAST_USE_BYTES or card.used_bytes() >= 3 * _LEAST_USE_BYTES
