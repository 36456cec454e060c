"""Cores of its own for each attempt, also when several sweeps share the machine."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from collections.abc import Iterator

from sweeps.node.tree import LINUX


@functools.cache
def _physical_cores() -> list[list[int]]:
    """The CPUs that this process may use, hyperthread siblings together."""
    groups: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as file:
                siblings = file.read()
        except OSError:
            siblings = str(cpu)
        groups.setdefault(siblings, []).append(cpu)
    return list(groups.values())


def preference(cores: list[list[int]], count: int) -> list[int]:
    """The order in which to try CPUs, so that stages share a physical core as late as possible.

    Single CPUs are taken one to a core from the front; wider stages take whole cores from the back.
    """
    if count > 1:
        return [cpu for core in reversed(cores) for cpu in core]
    return [core[thread] for thread in range(max(map(len, cores))) for core in cores if thread < len(core)]


def _claim(cpu: int) -> socket.socket | None:
    """A name in the abstract socket namespace: any user can take it, and it goes when its holder does."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0ray-sweeps-cpu-{cpu}")
    except OSError:
        claim.close()
        return None
    return claim


@contextlib.contextmanager
def claimed(count: int) -> Iterator[dict[int, socket.socket]]:
    """That many CPUs, or none at all. It never waits: the stage then runs unpinned, and that is recorded."""
    claims: dict[int, socket.socket] = {}
    with contextlib.ExitStack() as held:
        for cpu in preference(_physical_cores(), count) if LINUX and count else ():
            if claim := _claim(cpu):
                claims[cpu] = held.enter_context(claim)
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
