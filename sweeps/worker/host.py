"""A launch's presence on one node: its fork servers, and all that the driver asks of the node besides tasks."""

import contextlib
import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from sweeps.worker import client, hardware, prepare
from sweeps.worker.request import THREAD_VARIABLES

_BINDS_AT_IMPORT = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def short_temp_dir(prefix: str) -> str:
    """Sockets live below it, and a socket's path has room for about 100 bytes."""
    usual = tempfile.gettempdir()
    return os.path.realpath(tempfile.mkdtemp(prefix=prefix, dir=usual if len(usual) <= 16 else "/tmp"))


class Host:
    def __init__(self, environment: dict[str, str], scratch: str | None = None) -> None:
        self.scratch = scratch or short_temp_dir("sweeps-")
        self._environment = environment
        self._servers: dict[tuple[Any, ...], str] = {}
        self._lifeline, self._held_end = os.pipe()
        self._closed = False
        # Below the range from which the kernel gives ports to outgoing connections.
        self._ports = itertools.cycle(random.SystemRandom().sample(range(20000, 32000), 12000))
        prepare.make_library(self.scratch)

    def describe(self) -> dict[str, Any]:
        # Those variables would pin a fork's threads to the fork server's cores instead of its own.
        can_fork = sys.platform == "linux" and not any(name in self._environment for name in _BINDS_AT_IMPORT)
        can_fork = can_fork and "SWEEPS_TEST_PORTABLE" not in self._environment
        return {"hardware": hardware.describe(), "can_fork": can_fork, "scratch": self.scratch}

    def server(self, preload: tuple[str, ...], threads: int) -> str:
        """The socket of the fork server for these libraries, which read their thread count when imported."""
        if (preload, threads) not in self._servers:
            path = self._servers[preload, threads] = os.path.join(self.scratch, f"s{len(self._servers)}")
            # Bound here, so that workers can connect while the server is importing or being replaced.
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(path)
            listener.listen(1024)
            threading.Thread(target=self._keep_serving, args=(listener, preload, threads), daemon=True).start()
        return self._servers[preload, threads]

    def _keep_serving(self, listener: socket.socket, preload: tuple[str, ...], threads: int) -> None:
        library = os.path.join(self.scratch, "lib")
        boot = f"import sys; sys.path.insert(0, {library!r}); import sweeps.worker.forkserver as f; f.main()"
        environment = self._environment | dict.fromkeys(THREAD_VARIABLES, str(threads))
        with listener, contextlib.suppress(OSError), open(f"{self.scratch}/servers.log", "ab") as log:
            # Should a library crash the interpreter, it is better done in a stage, whose log says so.
            for modules in [*[preload] * 10, *[()] * 10]:
                if self._closed:
                    return
                subprocess.run(
                    [sys.executable, "-P", "-c", boot, self.scratch, str(listener.fileno()), *modules],
                    stdin=self._lifeline,
                    stdout=log,
                    stderr=log,
                    pass_fds=[listener.fileno()],
                    env=environment,
                    cwd="/",
                    start_new_session=True,
                    check=False,
                )

    def stop(self, name: str) -> None:
        """Supervisors look for these files: an attempt's token, `STOP_ALL` or `KILL_ALL`."""
        Path(self.scratch, "stop", name).touch()

    def started(self, folders: list[str]) -> list[bool]:
        return [os.path.isdir(folder) for folder in folders]

    def withdraw(self, folder: str) -> bool:
        """True if the attempt's task had not started, and now never will."""
        return client.claim(folder)

    def free_port(self) -> int:
        for port in itertools.islice(self._ports, 12000):
            with socket.socket() as probe, contextlib.suppress(OSError):
                probe.bind(("", port))
                return port
        raise OSError("no port between 20000 and 32000 is free")

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            os.close(self._held_end)
            shutil.rmtree(self.scratch, ignore_errors=True)
