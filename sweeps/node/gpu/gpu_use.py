"""What an attempt's process does with its GPUs: how much memory it takes, and whether it has company."""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sweeps.node import hardware
from sweeps.node.gpu import nvml

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0  # short stages are looked at often, and long ones cheaply
_MOST_UNLISTED = 3 << 30  # bytes that the driver itself and a desktop may take


@contextlib.contextmanager
def watched(gpus: Sequence[str], scratch: str, own: Callable[[], set[int]]) -> Iterator[dict[str, Any]]:
    """Watch the GPUs of a started stage, whose pids `own` gives. Yield a dict that ends up with `Outcome` fields."""
    found: dict[str, Any] = {}
    if not gpus:
        yield found
        return
    sampler = _Sampler(gpus, own)
    sampler.start()
    try:
        with _company(gpus, scratch) as met:
            yield found
    finally:
        sampler.over.set()
        sampler.join(5)
    found.update(sampler.findings(met=bool(met)))


@contextlib.contextmanager
def _company(gpus: Sequence[str], scratch: str) -> Iterator[list[str]]:
    """Yield a list that ends up with the GPUs on which the stage met another of this launch's. That needs no driver.

    A GPU has a file, which each stage locks for as long as it runs and lengthens when it arrives.
    """
    met: list[str] = []
    with contextlib.ExitStack() as opened:
        arrivals = []
        for gpu in gpus:
            file = opened.enter_context(Path(scratch, f"gpu-{gpu.replace('/', '-')}").open("ab", buffering=0))
            file.write(b".")
            arrivals.append((gpu, file, file.tell()))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                met.append(gpu)
            fcntl.flock(file, fcntl.LOCK_SH)
        yield met
        met += [gpu for gpu, file, length in arrivals if os.fstat(file.fileno()).st_size > length]


class _Sampler(threading.Thread):
    """Samples a stage's GPUs in a thread, as a driver can keep us waiting, and the supervisor has a timeout to keep."""

    def __init__(self, gpus: Sequence[str], own: Callable[[], set[int]]) -> None:
        super().__init__(daemon=True)
        self.over = threading.Event()
        self._gpus, self._own = gpus, own
        self._is_ours: dict[int, bool] = {}  # by pid, of all that were seen on its GPUs
        self._peak = 0  # of its own processes, on any one GPU
        self._earlier: set[int] | None = None  # the processes that were there before it
        self._newcomers_peak = 0  # of all but those
        self._strangers = False  # whether it met a process that cannot be its own
        self._unlisted = 0  # samples in a row in which much memory was nobody's
        self._is_crowded = False  # whether not all newcomers can be its own
        self._has_gaps = False  # whether the peak may have been missed
        self._busy_seconds = self._seconds = 0.0

    def run(self) -> None:
        with contextlib.suppress(OSError, AttributeError), nvml.cards() as cards:
            usable = [card for card in cards if card]
            uuids, names = [card.uuid if card else "" for card in cards], [card.name for card in usable]
            in_order = hardware.in_bus_order(os.environ)
            indices = [hardware.card_of(gpu, uuids, names, in_order) for gpu in self._gpus]
            given = [card for index, card in enumerate(cards) if card and index in indices]
            pause, last = _FIRST_PAUSE, time.monotonic()
            while not self.over.is_set():
                try:
                    self._count_memory(given or usable, are_its=bool(given))
                except OSError:
                    self._has_gaps = True
                with contextlib.suppress(OSError):  # a GPU that is split by MIG does not say
                    busy, now = max((card.busy() for card in given), default=None), time.monotonic()
                    if busy is not None:
                        self._busy_seconds += busy * (now - last)
                        self._seconds, last = self._seconds + now - last, now
                self.over.wait(pause := min(pause * 1.03, _LONGEST_PAUSE))

    def _count_memory(self, cards: list[nvml.Card], are_its: bool) -> None:
        held = [card.processes() for card in cards]
        pids = {pid for processes in held for pid in processes}
        if self._earlier is None:
            self._earlier = pids - self._own()
        if new := pids - self._is_ours.keys():
            own = self._own()
            self._is_ours.update({pid: pid in own for pid in new})
            # Whatever their pids, not all are its own.
            if are_its and len(pids - self._earlier) > len(own) > 0:
                self._strangers = self._is_crowded = True
        is_unlisted = False
        for card, processes in zip(cards, held):
            ours = [size for pid, size in processes.items() if self._is_ours[pid]]
            newcomers = [size for pid, size in processes.items() if pid not in self._earlier]
            self._peak = max(self._peak, sum(ours))
            self._strangers |= 0 < len(ours) < len(processes)
            if are_its:
                self._newcomers_peak = max(self._newcomers_peak, sum(newcomers))
                self._strangers |= 0 < len(newcomers) < len(processes)
            # Other containers' processes may not be listed, but their memory shows.
            is_unlisted |= sum(ours) > 0 and card.used_bytes() - sum(processes.values()) > _MOST_UNLISTED
        self._unlisted = self._unlisted + 1 if is_unlisted else 0
        self._strangers |= self._unlisted >= 5  # the two questions are not answered at one moment

    def findings(self, met: bool) -> dict[str, Any]:
        # In a container, older drivers give the host's pids. What came to a GPU that it had to itself is its own.
        ignores_newcomers = met or self._is_crowded or any(self._is_ours.values())
        peak = self._peak or (0 if ignores_newcomers else self._newcomers_peak)
        return {
            "peak_gpu_bytes": None if self._has_gaps else peak or None,
            "gpu_shared": met or self._strangers or (None if self._has_gaps else False),
            "gpu_busy": self._busy_seconds / self._seconds if self._seconds else None,
        }
