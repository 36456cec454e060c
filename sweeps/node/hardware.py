"""What a node is, for the provenance."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import os
import platform
import re
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from sweeps.node import cores


def version_of(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _output_of(*command: str) -> list[str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
        return done.stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _cpu_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return "".join(_output_of("sysctl", "-n", "machdep.cpu.brand_string")) or platform.machine()


class _Card(NamedTuple):
    uuid: str
    driver: str
    size: int  # in bytes; 0 if it is not known, or a stage gets only a part
    model: str
    parts: dict[str, str]  # the models of its MIG instances, by UUID


def _cards() -> list[_Card]:
    """Return NVIDIA's GPUs, in the order of the bus."""
    query = "--query-gpu=uuid,driver_version,memory.total,name"
    listed = _output_of("nvidia-smi", query, "--format=csv,noheader,nounits")
    rows = [fields for line in listed if len(fields := line.split(", ", 3)) == 4]
    # This lists each card, and below it any instances, indented.
    blocks = re.split(r"\n(?=\S)", "\n".join(_output_of("nvidia-smi", "-L"))) if rows else []
    cards = []
    for uuid, driver, mebibytes, model in rows:
        found = re.findall(r"(MIG \S+).*\(UUID: (.+)\)", "".join(block for block in blocks if uuid in block))
        parts = {part: f"{model} {profile}" for profile, part in found}
        size = int(mebibytes) << 20 if mebibytes.isdigit() and not parts else 0
        cards.append(_Card(uuid, driver, size, f"{model} MIG" if parts else model, parts))
    return cards


def telling_order(environment: Mapping[str, str]) -> dict[str, str]:
    """Return variables under which an index tells a GPU's model, for a launch that has several models to itself.

    The mask puts the largest first, in place of CUDA's fastest. The user's own mask or order must keep its meaning.
    """
    cards = [] if environment.keys() & {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"} else _cards()
    if len({card.model for card in cards}) < 2 or any(card.parts for card in cards):
        return {}
    indices = sorted(range(len(cards)), key=lambda index: -cards[index].size)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(map(str, indices))}


def gpus_can_be_shared() -> bool:
    """Tell whether a GPU here takes several processes. One in exclusive mode does so only through NVIDIA's MPS."""
    modes = _output_of("nvidia-smi", "--query-gpu=compute_mode", "--format=csv,noheader")
    has_mps = os.path.exists(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps") + "/control")
    return has_mps or not any("Exclusive" in mode for mode in modes)


def describe() -> dict[str, Any]:
    cards = _cards()
    return {
        "hostname": socket.gethostname(),
        "cpu": _cpu_name(),
        "cores": usable_cpus(),
        "slow_cpus": sorted(cores.slow_cpus()),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpus": [card.model for card in cards],
        "gpu_uuids": [card.uuid for card in cards],
        "gpu_bytes": [card.size for card in cards],
        "gpu_parts": {uuid: model for card in cards for uuid, model in card.parts.items()},
        "gpu_mask": ids_in(os.environ.get("CUDA_VISIBLE_DEVICES", "")),
        "gpu_driver": cards[0].driver if cards else None,
        "gpus_in_bus_order": in_bus_order(os.environ),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": version_of("torch"),
        "numpy": version_of("numpy"),
    }


def used_by(node: dict[str, Any], gpus: list[str] | None, cpus: list[int] | None = None) -> dict[str, Any]:
    """Return the `hardware`, and the first `gpu`'s index, of a process with these GPUs and CPUs of a described node."""
    slow = {cpu in node.get("slow_cpus", ()) for cpu in cpus or ()}
    cpu = node["cpu"] + (" (mixed cores)" if len(slow) > 1 else " (efficiency cores)" * any(slow))
    if not gpus:
        return {"hardware": cpu}
    indices = [_index_of(gpu, node["gpu_uuids"]) for gpu in gpus]
    models = sorted(set(node["gpus"]))
    if len(models) > 1 and gpus[0].isdigit() and not node["gpus_in_bus_order"]:
        # nvidia-smi counts along the bus and CUDA from the fastest, so an index does not say which model it is.
        name = f"GPU {','.join(gpus)} of {' and '.join(models)}"
    else:
        known = (
            node["gpus"][i] if i is not None and i < len(node["gpus"]) else node["gpu_parts"].get(gpu, "GPU")
            for gpu, i in zip(gpus, indices)
        )
        name = " and ".join(sorted(set(known)))
    return {"gpu": indices[0], "hardware": f"{cpu} + {name}"}


def in_bus_order(environment: Mapping[str, str]) -> bool:
    return environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"


def ids_in(mask: str) -> list[str]:
    """Return the devices that a mask such as `CUDA_VISIBLE_DEVICES` leaves. CUDA stops at an invalid one, like -1."""
    entries = (entry.strip() for entry in mask.split(","))
    return list(itertools.takewhile(re.compile(r"[0-9.]+$|(GPU|MIG)-").match, entries))


def card_of(gpu: str, uuids: list[str], models: list[str], in_order: bool) -> int | None:
    """Return the index of the driver's card that CUDA means by an id; None if unsure, or only a part of one."""
    is_unsure = gpu.isdigit() and len(set(models)) > 1 and not in_order
    index = None if is_unsure else _index_of(gpu, uuids)
    return index if index is not None and index < len(uuids) else None


def gpu_sizes(node: dict[str, Any], gpus: list[str]) -> tuple[int, ...]:
    """Return each GPU's bytes on a described node. An unclear index gets the smallest card's, and an unknown id 0."""
    sizes, cards = node["gpu_bytes"], (node["gpu_uuids"], node["gpus"], node["gpus_in_bus_order"])
    smallest = min(sizes, default=0)
    indices = ((gpu, card_of(gpu, *cards)) for gpu in gpus)
    return tuple(smallest * gpu.isdigit() if index is None else sizes[index] for gpu, index in indices)


def _index_of(gpu: str, uuids: list[str]) -> int | None:
    return (
        int(gpu) if gpu.isdigit() else next((i for i, uuid in enumerate(uuids) if uuid.startswith(gpu)), None)
    )
