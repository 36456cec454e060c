"""The process that holds an embedded Ray, and ends every part of it when the launcher goes, however it goes.

It has a session of its own, so Ctrl-C and a SIGTERM to the launcher's group leave Ray up for an orderly stop.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from typing import Any

from sweeps.node.hardware import usable_cpus
from sweeps.node.process import descendants

_STORE_BYTES = 256 << 20  # only requests and outcomes pass through it


def main() -> None:
    folder, report_fd, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
    os.set_inheritable(report_fd, False)
    descendants.adopt_orphans()
    node = options.pop("node")
    is_worker = "head" in (node or ())
    threading.Thread(target=_end_with_launcher, args=(folder, is_worker)).start()
    # A scheduler signals every process of a job, and the folder must go all the same. Children inherit no handler.
    signal.signal(signal.SIGTERM, lambda *_: None)
    with open(report_fd, "w") as report:
        try:
            start = _start_worker if is_worker else _start_head
            json.dump(start(folder, **options, **node or {}), report)
        except Exception as error:
            traceback.print_exc()
            json.dump({"error": str(error) or repr(error)}, report)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Event().wait()  # Ray's processes die with the thread that started them


def _start_head(
    folder: str, cpus: int | None, gpus: int | None, dashboard: bool, address: str | None = None
) -> dict[str, str]:
    import ray
    from ray._private.utils import get_num_cpus

    from sweeps.backends.ray.startup import agents

    # Ray knows of a container's quota, but not of `taskset` or Slurm's mask.
    cpus = max(1, min(usable_cpus(), int(get_num_cpus()))) if cpus is None else cpus
    _start_workers_together(cpus)
    reachable: dict[str, Any] = {"_node_ip_address": address} if address else {}
    with agents.awaited(dashboard):
        context = ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=dashboard,
            object_store_memory=_STORE_BYTES,
            log_to_driver=False,
            namespace="_ray_internal_keeper",  # the dashboard does not list such a job
            _temp_dir=folder,
            **reachable,
        )
    return {"address": context.address_info["gcs_address"]}  # type: ignore[attr-defined]


def _start_worker(
    folder: str, cpus: int, gpus: int, dashboard: bool, head: str, labels: dict[str, str], **optional: object
) -> dict[str, str]:
    """Join the Ray at the address `head`. `optional` may have this node's own `address`, and its `memory`."""
    from ray.scripts.scripts import start

    from sweeps.backends.ray.startup import agents

    options = {
        "address": head,
        "node-ip-address": optional.get("address"),
        "num-cpus": cpus,
        "num-gpus": gpus,
        "memory": optional.get("memory"),
        "object-store-memory": _STORE_BYTES,
        "labels": ",".join(f"{name}={value}" for name, value in labels.items()),
        "temp-dir": folder,
        "min-worker-port": 0,  # any free ones, as other jobs' Rays may share the machine
        "max-worker-port": 0,
    }
    _start_workers_together(cpus + 1)
    with agents.awaited(dashboard):
        words = [f"--{name}={value}" for name, value in options.items() if value is not None]
        start.main(words, standalone_mode=False)
    return {"address": head}


def _start_workers_together(count: int) -> None:
    """Have Ray start its workers now: one that starts later imports Ray on the cores that a stage is being timed on."""
    os.environ["RAY_worker_maximum_startup_concurrency"] = str(min(max(count, 1), 4 * usable_cpus()))  # noqa: SIM112


def _end_with_launcher(folder: str, has_stages: bool) -> None:
    while os.read(0, 1):
        pass
    pid = os.getpid()
    if has_stages:  # they have sessions of their own. Once Ray has gone they get SIGTERM and their grace
        descendants.kill_all(
            lambda: set(filter(_is_in_our_session, descendants.descendants(pid))), patience=5
        )
        while descendants.descendants(pid):
            time.sleep(0.1)
    descendants.kill_all(lambda: descendants.descendants(pid, group=pid, spare={pid}), patience=5)
    with contextlib.suppress(OSError):
        descendants.reap()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # ourselves, and whatever `ray.init` has started meanwhile


def _is_in_our_session(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return os.getsid(pid) == os.getsid(0)
    return False
