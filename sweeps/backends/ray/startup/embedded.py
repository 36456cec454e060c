"""Starts a Ray of the launch's own, which contacts nothing outside. Without other nodes, it keeps to loopback."""

import contextlib
import json
import logging
import mmap
import os
import secrets
import select
import shutil
import site
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.bundle import python_command
from sweeps.errors import SweepError
from sweeps.metrics.output.terminal import last_lines
from sweeps.node.process import descendants

_log = logging.getLogger(__name__)

_TRIES = 3
_STALLED_SECONDS = 60
_SLOW_SECONDS = 20  # from here on, the user is told what we wait for
_MEGABYTE = 1 << 20

# Despite its name, 0 puts every listener on loopback on Linux too. Ray reads it at import.
_REACHABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_QUIET = {
    "RAY_AUTH_MODE": "token",  # older releases let every user of the machine in without it
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",
    "RAY_event_stats": "0",  # timings of Ray's own handlers, gathered on the cores that stages are timed on
    "no_proxy": "*",
    "NO_PROXY": "*",
}
# Ray's own limits on the steps of its start, which a busy machine exceeds. We watch for progress instead.
_PATIENT = {
    "RAY_gcs_server_port_wait_time_s": "3600",
    "RAY_NUM_REDIS_GET_RETRIES": "3600",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "3600",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "3600",
    "RAY_agent_register_timeout_ms": "3600000",
    "RAY_gcs_rpc_server_connect_timeout_s": "60",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "1000000",  # the node would end its stages after 60 s without a head
    "RAY_worker_register_timeout_seconds": "600",
}


class EmbeddedRay:
    """A Ray that starts in the background. Make it before importing Ray: it also sets this process up to connect.

    With `node`, other machines can reach it. That has its `address`, and for a worker the `head` to join.
    """

    def __init__(
        self, cpus: int | None, gpus: int | None, dashboard: bool, node: dict[str, Any] | None = None
    ) -> None:
        _check_gpus(gpus)
        self.folder = Path(_short_temp_dir())
        home = self.folder / "home"
        home.mkdir()
        # Without this file, every start of Ray asks the clouds' metadata addresses who hosts it.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(_QUIET | {_REACHABLE: str(int(node is not None))})
        if not dashboard:  # then nothing shows them
            os.environ.setdefault("RAY_enable_metrics_collection", "0")
        os.environ.pop("RAY_ADDRESS", None)
        if "RAY_AUTH_TOKEN" not in os.environ and "RAY_AUTH_TOKEN_PATH" not in os.environ:
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(_token_file(home))
        self._options = {"cpus": cpus, "gpus": gpus, "dashboard": dashboard, "node": node}
        self._began = time.monotonic()
        self._tell_at = self._began + _SLOW_SECONDS
        self._start_keeper()

    def _start_keeper(self) -> None:
        _log.info("starting Ray in %s with %s", self.folder, self._options)
        home = self.folder / "home"
        self._report, report_end = os.pipe()
        arguments = str(self.folder), str(report_end), json.dumps(self._options)
        # The dashboard binds a socket in TMPDIR, and never removes it.
        private = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase(), "TMPDIR": str(self.folder)}
        with open(self.folder / "keeper.log", "wb") as log:
            self._keeper = subprocess.Popen(
                python_command("sweeps.backends.ray.startup.keeper", *arguments),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[report_end],
                env=_PATIENT | dict(os.environ) | private,
                cwd=home,  # Ray puts this on its workers' path, where a user's `random.py` must not be
                start_new_session=True,
            )
        os.close(report_end)

    def address(self, say: Callable[[str], None] = lambda _: None) -> str:
        """Wait for Ray's address as long as it makes progress. A start that fails or stalls is tried again.

        `say` gets a line for the user when that happens, and when the wait is long.
        """
        tries = 1
        while "address" not in (report := self._await_report(say)):
            reason = report.get("error") or "\n".join(last_lines(self.folder / "keeper.log", 10))
            reason = reason.strip() or "its process ended without a word"
            _log.info("try %d of %d to start Ray failed: %s", tries, _TRIES, reason)
            descendants.kill_all(self._processes, patience=5)
            self._close_keeper()
            if tries == _TRIES:
                raise SweepError(f"the embedded Ray did not start in {tries} tries: {reason}")
            tries += 1
            # The dashboard is most of Ray's start, and a sweep can do without it.
            without = ", without the dashboard" if tries == _TRIES and self._options["dashboard"] else ""
            if without:
                self._options["dashboard"] = False
            say(f"Ray did not start: {reason.splitlines()[-1].rstrip('.')}. Trying again{without}.")
            self._start_keeper()
        _log.info("Ray is up at %s after %.1f s", report["address"], time.monotonic() - self._began)
        return report["address"]

    def _await_report(self, say: Callable[[str], None]) -> dict[str, str]:
        """Wait for the keeper's report, which has `address` or `error`; neither if it died.

        Starting is mostly importing, so progress shows as a change in memory. CPU time grows in a stuck Ray too.
        """
        seen = idle_seconds = 0  # counted, not read from the clock: a suspended job has not stalled
        with open(self._report) as pipe:
            while not select.select([pipe], [], [], 1)[0]:
                idle_seconds += 1
                memory = sum(map(_resident_bytes, self._processes()))
                if abs(memory - seen) >= _MEGABYTE:
                    seen, idle_seconds = memory, 0
                if idle_seconds >= _STALLED_SECONDS:
                    return {"error": f"it made no progress for {_STALLED_SECONDS} s"}
                if time.monotonic() > self._tell_at:
                    self._tell_at = time.monotonic() + 60
                    say(
                        f"Ray is still starting after {time.monotonic() - self._began:.0f} s (the machine's load is "
                        f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs). Waiting as long as it makes progress."
                    )
            report: dict[str, str] = json.loads(pipe.read() or "{}")
        return report

    def _processes(self) -> set[int]:
        return descendants.descendants(self._keeper.pid, group=self._keeper.pid)

    def stop(self) -> None:
        """End Ray and remove its folder."""
        self._close_keeper()
        shutil.rmtree(self.folder, ignore_errors=True)  # a keeper that died has left it

    def _close_keeper(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self._keeper.wait()


def as_node_of_a_job(token_file: Path) -> dict[str, Any]:
    """Set this process up for a submitted sweep's Ray, and return the `node` that `EmbeddedRay` needs for that."""
    os.environ.pop("RAY_AUTH_TOKEN", None)
    os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file)
    # Ray would end our stages when other users' jobs fill the machine's memory.
    os.environ["RAY_memory_monitor_refresh_ms"] = "0"  # noqa: SIM112
    # By itself Ray takes the address of the route to the internet, which a compute node may not have.
    with contextlib.suppress(OSError):
        if (address := socket.gethostbyname(socket.gethostname())) not in ("127.0.0.1", "127.0.1.1"):
            return {"address": address}
    return {}


def _resident_bytes(pid: int) -> int:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:
        return _MEGABYTE  # without /proc, each new process counts as progress


def _short_temp_dir() -> str:
    """Make a temporary folder with a short path: the paths of sockets below it have room for about 100 bytes."""
    usual = tempfile.gettempdir()
    return os.path.realpath(tempfile.mkdtemp(prefix="ray-", dir=usual if len(usual) <= 16 else "/tmp"))


def _check_gpus(gpus: int | None) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpus and visible is not None and gpus > (count := len([part for part in visible.split(",") if part])):
        raise SweepError(f"--gpus {gpus}: CUDA_VISIBLE_DEVICES is '{visible}', which allows at most {count}.")


def _token_file(fallback_home: Path) -> Path:
    """Return Ray's usual token file, made if need be, so that a browser with it gets into each launch's dashboard."""
    for home in (Path(os.path.expanduser("~")), fallback_home):
        path = home / ".ray" / "auth_token"
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(secrets.token_hex(32))
        if os.access(path, os.R_OK) and path.stat().st_size:
            break
    return path
