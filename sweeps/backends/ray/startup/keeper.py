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
import traceback

from sweeps.node.process import descendants


def main() -> None:
    folder, report_fd, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
    os.set_inheritable(report_fd, False)
    descendants.adopt_orphans()
    threading.Thread(target=_end_with_launcher, args=(folder,)).start()
    with open(report_fd, "w") as report:
        try:
            json.dump(_start(folder, **options), report)
        except Exception as error:
            traceback.print_exc()
            json.dump({"error": str(error) or repr(error)}, report)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Event().wait()  # Ray's processes die with the thread that started them


def _start(folder: str, cpus: int | None, gpus: int | None, dashboard: bool) -> dict[str, str | None]:
    import ray
    from ray._private.utils import get_num_cpus

    from sweeps.backends.ray.startup import agents
    from sweeps.node.hardware import usable_cpus

    # Ray knows of a container's quota, but not of `taskset` or Slurm's mask.
    cpus = cpus or max(1, min(usable_cpus(), int(get_num_cpus())))
    # All workers now: one that starts later imports Ray on the cores that a stage is being timed on.
    os.environ["RAY_worker_maximum_startup_concurrency"] = str(min(cpus, 4 * usable_cpus()))  # noqa: SIM112
    with agents.awaited(dashboard):
        context = ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=dashboard,
            object_store_memory=256 << 20,  # only requests and outcomes pass through it
            log_to_driver=False,
            namespace="_ray_internal_keeper",  # the dashboard does not list such a job
            _temp_dir=folder,
        )
    return {"address": context.address_info["gcs_address"]}  # type: ignore[attr-defined]


def _end_with_launcher(folder: str) -> None:
    while os.read(0, 1):
        pass
    pid = os.getpid()
    descendants.kill_all(lambda: descendants.descendants(pid, group=pid, spare={pid}), patience=5)
    with contextlib.suppress(OSError):
        descendants.reap()
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # ourselves, and whatever `ray.init` has started meanwhile
