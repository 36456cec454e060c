"""What a node is, for the provenance."""

import contextlib
import importlib.metadata
import os
import platform
import socket
import subprocess
import sys
from typing import Any


def version_of(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _output_of(*command: str) -> list[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=20, check=True
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _cpu_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return "".join(_output_of("sysctl", "-n", "machdep.cpu.brand_string")) or platform.machine()


def describe() -> dict[str, Any]:
    listed = _output_of("nvidia-smi", "--query-gpu=uuid,driver_version,name", "--format=csv,noheader")
    gpus = [fields for line in listed if len(fields := line.split(", ", 2)) == 3]
    return {
        "hostname": socket.gethostname(),
        "cpu": _cpu_name(),
        "cores": usable_cpus(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpus": [name for _, _, name in gpus],
        "gpu_uuids": [uuid for uuid, _, _ in gpus],
        "gpu_driver": gpus[0][1] if gpus else None,
        "gpus_in_bus_order": os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID",
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": version_of("torch"),
        "numpy": version_of("numpy"),
    }


def used_by(node: dict[str, Any], gpus: list[str] | None) -> dict[str, Any]:
    """For a process with these of a described node's GPUs: its `hardware`, and its first `gpu`'s index."""
    if not gpus:
        return {"hardware": node["cpu"]}
    indices = [_index_of(gpu, node["gpu_uuids"]) for gpu in gpus]
    models = sorted(set(node["gpus"]))
    if len(models) > 1 and gpus[0].isdigit() and not node["gpus_in_bus_order"]:
        # nvidia-smi counts along the bus and CUDA from the fastest, so an index does not say which model it is.
        name = f"GPU {','.join(gpus)} of {' and '.join(models)}"
    else:
        known = (node["gpus"][i] if i is not None and i < len(node["gpus"]) else "GPU" for i in indices)
        name = " and ".join(sorted(set(known)))
    return {"gpu": indices[0], "hardware": f"{node['cpu']} + {name}"}


def _index_of(gpu: str, uuids: list[str]) -> int | None:
    return (
        int(gpu) if gpu.isdigit() else next((i for i, uuid in enumerate(uuids) if uuid.startswith(gpu)), None)
    )
