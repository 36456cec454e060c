"""Cores of its own for each attempt, also when several sweeps share the machine."""

from __future__ import annotations

import contextlib
import functools
import glob
import math
import os
import socket
from collections.abc import Container, Iterator, Sequence
from pathlib import PurePath

from sweeps.node.process.descendants import LINUX

CLAIM = "ray-sweeps-"  # how the names of claims begin

_SYSTEM = "/sys/devices"


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""


def _listed(path: str) -> set[int]:
    """Return the CPUs in a file such as `0-3,8`."""
    spans = (part.split("-") for part in _text(path).split(",") if part)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


@functools.cache
def _physical_cores() -> list[list[int]]:
    """Return the CPUs that this process may use, hyperthread siblings together."""
    groups: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = _text(f"{_SYSTEM}/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        groups.setdefault(siblings or str(cpu), []).append(cpu)
    return list(groups.values())


@functools.cache
def slow_cpus() -> set[int]:
    """Return the efficiency cores of a machine that has two kinds."""
    files = glob.glob(f"{_SYSTEM}/system/cpu/cpu*/cpu_capacity")
    speeds = {int(path.split("/")[-2][3:]): int(_text(path) or 0) for path in files}
    fastest = max(speeds.values(), default=0)
    slow = {cpu for cpu, speed in speeds.items() if speed < 0.7 * fastest}
    return _listed(f"{_SYSTEM}/cpu_atom/cpus") | slow


def _near(gpus: Sequence[str]) -> set[int]:
    """Return the CPUs on the same socket as these NVIDIA GPUs."""
    cards = sorted(glob.glob("/proc/driver/nvidia/gpus/*")) if gpus else []
    cpus: set[int] = set()
    for index, card in enumerate(cards):
        uuids = (gpu for gpu in gpus if gpu.startswith("GPU-"))
        if str(index) in gpus or any(uuid in _text(f"{card}/information") for uuid in uuids):
            cpus |= _listed(f"/sys/bus/pci/devices/{os.path.basename(card)}/local_cpulist")
    return cpus


@functools.cache
def can_pin() -> bool:
    """Tell whether pinning helps. Under a quota below the mask, other containers would pick the same CPUs unseen."""
    return LINUX and quota("/sys/fs/cgroup", _text("/proc/self/cgroup")) >= len(os.sched_getaffinity(0))


def quota(root: str, groups: str) -> float:
    """Return a process's CPU quota, or infinity, given the control groups' folder and its `/proc/self/cgroup` text."""
    limits = [math.inf]
    for line in groups.splitlines():
        path = PurePath(line.split(":", 2)[-1])
        for part in (path, *path.parents):
            old = (_text(f"{root}/cpu{part}/cpu.cfs_{name}_us") for name in ("quota", "period"))
            pairs = (_text(f"{root}{part}/cpu.max").split(), [*old])
            limits += [int(pair[0]) / int(pair[1]) for pair in pairs if pair and pair[0].isdigit()]
    return min(limits)


def preference(
    cores: list[list[int]], count: int, slow: Container[int] = (), near: Container[int] = ()
) -> list[int]:
    """Return the order in which to try CPUs: those `near` the GPU, one to a physical core, the fast ones first.

    Single CPUs are taken from the front, and wider stages' from the back.
    """
    threads = [pair for core in (cores[::-1] if count > 1 else cores) for pair in enumerate(core)]
    threads.sort(key=lambda pair: (pair[1] not in near, pair[0], pair[1] in slow))
    return [cpu for _, cpu in threads]


def claim(name: str) -> socket.socket | None:
    """Return a socket that holds this name on the machine, for any user, until it is closed; None if it is taken."""
    held = socket.socket(socket.AF_UNIX)
    try:
        held.bind(f"\0{CLAIM}{name}")
    except OSError:
        held.close()
        return None
    return held


@contextlib.contextmanager
def claimed(count: int, gpus: Sequence[str] = ()) -> Iterator[dict[int, socket.socket]]:
    """Yield `count` claims by CPU, without pinning or waiting; {} if too few are free, or pinning would not help."""
    claims: dict[int, socket.socket] = {}
    with contextlib.ExitStack() as held:
        pins = count and can_pin()
        for cpu in preference(_physical_cores(), count, slow_cpus(), _near(gpus)) if pins else ():
            if own := claim(f"cpu-{cpu}"):
                claims[cpu] = held.enter_context(own)
            if len(claims) == count:
                break
        else:
            held.close()
            claims = {}
        yield claims


@contextlib.contextmanager
def pinned(cpus: list[int]) -> Iterator[None]:
    """Pin this process for a moment, so that a child is pinned from its first instruction."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
