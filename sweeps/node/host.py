"""A launch's presence on one node: its fork servers, and all that the launcher asks of the node besides tasks."""

import contextlib
import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import threading
from pathlib import Path
from typing import IO, Any

from sweeps.bundle import PACKAGE, python_command
from sweeps.node import client, hardware, interpreter, pulse, snapshots
from sweeps.node.attempt import THREAD_VARIABLES, ForkServer
from sweeps.node.process import descendants, stage_setup
from sweeps.node.ranks import without_rank

_BINDS_AT_IMPORT = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class Host:
    is_running = staticmethod(pulse.is_running)
    take_snapshot = staticmethod(snapshots.take)

    def __init__(self, environment: dict[str, str], scratch: str, niceness: int = 0) -> None:
        self.scratch = scratch
        self._environment, self._niceness = without_rank(environment), niceness
        self._servers: dict[ForkServer, str] = {}
        self._starting = threading.Lock()  # an agent answers several calls at once
        self._lifeline, self._held_end = os.pipe()
        self._closed = False
        # Those variables would pin a fork's threads to the fork server's cores instead of its own.
        self.can_fork = descendants.LINUX and not any(name in environment for name in _BINDS_AT_IMPORT)
        # Below the range from which the kernel gives ports to outgoing connections.
        self._ports = itertools.cycle(random.SystemRandom().sample(range(20000, 32000), 12000))
        stage_setup.make_library(self.scratch)

    def describe(self) -> dict[str, Any]:
        return {
            "hardware": hardware.describe(),
            "gpus_can_be_shared": hardware.gpus_can_be_shared(),
            "can_fork": self.can_fork,
            "scratch": self.scratch,
            "library": str(PACKAGE.parent),
        }

    def server(self, kind: ForkServer) -> str:
        """Return the socket of that fork server, which is started if need be."""
        with self._starting:
            if kind not in self._servers:
                # Bound here, so that workers can connect while the server is importing or being replaced.
                listener = socket.socket(socket.AF_UNIX)
                listener.bind(path := os.path.join(self.scratch, f"s{len(self._servers)}"))
                listener.listen(1024)
                threading.Thread(target=self._keep_serving, args=(listener, kind), daemon=True).start()
                self._servers[kind] = path
            return self._servers[kind]

    def _keep_serving(self, listener: socket.socket, kind: ForkServer) -> None:
        with listener, contextlib.suppress(OSError), open(f"{self.scratch}/servers.log", "ab") as log:
            # Should a library or an interpreter crash, it is better done in a stage, whose log says so.
            for tried in [*[kind] * 10, *[ForkServer()] * 10]:
                if not self._closed:
                    with contextlib.suppress(OSError):
                        self._serve(listener.fileno(), tried, log)

    def _serve(self, listener: int, kind: ForkServer, log: IO[bytes]) -> None:
        environment = self._environment | dict.fromkeys(THREAD_VARIABLES, str(kind.threads))
        environment |= interpreter.activation(kind.python, environment) if kind.python else {}
        settings = json.dumps(
            [self.scratch, listener, self._niceness, kind.python, kind.project, kind.preload, {}]
        )
        python = kind.python and interpreter.locate(kind.python)
        subprocess.run(
            python_command("sweeps.node.process.forkserver", settings, python=python),
            stdin=self._lifeline,
            stdout=log,
            stderr=log,
            pass_fds=[listener],
            env=environment,
            cwd="/",
            start_new_session=True,
            check=False,
        )

    def stop(self, name: str) -> None:
        """Tell the attempt with this token to stop, and return. `KILL_ALL` only ends the grace of those told to."""
        Path(self.scratch, "stop", name).touch()

    def free_bytes(self) -> int:
        """Return the room in the temporary folder, without which neither Ray's workers nor ours can start."""
        return shutil.disk_usage(self.scratch).free

    def withdraw(self, folder: str) -> bool:
        """Withdraw the attempt with this folder. Return True if its task had not started, and now never will."""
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
