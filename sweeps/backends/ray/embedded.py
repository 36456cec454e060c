"""Starts a Ray of the launch's own, which listens on loopback only and contacts nothing outside."""

import contextlib
import json
import os
import secrets
import site
import subprocess
import tempfile
from pathlib import Path

from sweeps.bundle import python_command
from sweeps.errors import SweepError
from sweeps.metrics.terminal import last_lines

_QUIET = {
    # Despite its name, this puts every listener on loopback on Linux too. Ray reads it at import.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",
    "RAY_event_stats": "0",  # timings of Ray's own handlers, gathered on the cores that stages are timed on
    "no_proxy": "*",
    "NO_PROXY": "*",
}


class EmbeddedRay:
    """Starts in the background. Make it before importing Ray: it also sets this process up to connect."""

    def __init__(self, cpus: int | None, gpus: int | None, dashboard: bool) -> None:
        _check_gpus(gpus)
        self.folder = Path(_short_temp_dir())
        home = self.folder / "home"
        home.mkdir()
        # Without this file, every start of Ray asks the clouds' metadata addresses who hosts it.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        os.environ.update(_QUIET)
        if not dashboard:  # then nothing shows them
            os.environ.setdefault("RAY_enable_metrics_collection", "0")
        os.environ.pop("RAY_ADDRESS", None)
        if "RAY_AUTH_TOKEN" not in os.environ and "RAY_AUTH_TOKEN_PATH" not in os.environ:
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(_token_file(home))
        self._report, report_end = os.pipe()
        options = json.dumps({"cpus": cpus, "gpus": gpus, "dashboard": dashboard})
        # The dashboard binds a socket in TMPDIR, and never removes it.
        private = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase(), "TMPDIR": str(self.folder)}
        with open(self.folder / "keeper.log", "wb") as log:
            self._keeper = subprocess.Popen(
                python_command("sweeps.backends.ray.keeper", str(self.folder), str(report_end), options),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[report_end],
                env=os.environ | private,
                cwd=home,  # Ray puts this on its workers' path, where a user's `random.py` must not be
                start_new_session=True,
            )
        os.close(report_end)

    def address(self) -> str:
        """Waits until Ray is up."""
        with open(self._report) as file:
            report = json.loads(file.read() or "{}")
        if "address" not in report:
            reason = report.get("error") or "\n".join(last_lines(self.folder / "keeper.log", 10))
            raise SweepError(f"the embedded Ray did not start: {reason}")
        return str(report["address"])

    def stop(self) -> None:
        assert self._keeper.stdin
        self._keeper.stdin.close()
        self._keeper.wait()


def _short_temp_dir() -> str:
    """Sockets live below it, and a socket's path has room for about 100 bytes."""
    usual = tempfile.gettempdir()
    return os.path.realpath(tempfile.mkdtemp(prefix="ray-", dir=usual if len(usual) <= 16 else "/tmp"))


def _check_gpus(gpus: int | None) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpus and visible is not None and gpus > (count := len([part for part in visible.split(",") if part])):
        raise SweepError(f"--gpus {gpus}: CUDA_VISIBLE_DEVICES is '{visible}', which allows at most {count}.")


def _token_file(fallback_home: Path) -> Path:
    """Ray's usual token, so that a browser which has been given it gets into each launch's dashboard."""
    for home in (Path(os.path.expanduser("~")), fallback_home):
        path = home / ".ray" / "auth_token"
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                file.write(secrets.token_hex(32))
        if os.access(path, os.R_OK) and path.stat().st_size:
            break
    return path
