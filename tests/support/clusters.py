"""Real Ray clusters on this machine, made with `ray start`."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from support.network import quiet_variables
from support.processes import eventually, free_port, kill_family

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
IS_OLD_RAY = Version(importlib.metadata.version("ray")) < Version("2.61")


class Cluster:
    """With `several_nodes`, Ray listens on every interface: use that only in an isolated network."""

    def __init__(self, *options, several_nodes=False, dashboard=False):
        self.folder = Path(tempfile.mkdtemp(prefix="rc", dir="/tmp"))
        self.env = quiet_variables(self.folder / "home")
        self.env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(several_nodes))
        host, port, dashboard_port = "127.0.0.2" if several_nodes else "127.0.0.1", free_port(), free_port()
        self.address, self.dashboard = f"{host}:{port}", f"http://127.0.0.1:{dashboard_port}"
        self.nodes = []
        head = ["--head", f"--port={port}", f"--temp-dir={self.folder}", f"--include-dashboard={dashboard}"]
        head += [f"--dashboard-port={dashboard_port}", f"--ray-client-server-port={free_port()}"]
        self.head = self._start(host, [*head, *options])

    def add_node(self, host, *options, hidden=()):
        """`hidden` folders look empty from this node."""
        script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
        wrapper = ["unshare", "-m", "sh", "-c", script, "sh", *map(str, hidden), "--"] if hidden else []
        return self._start(host, [f"--address={self.address}", *options], wrapper)

    def _start(self, host, options, wrapper=()):
        log = self.folder / f"node{len(self.nodes)}.log"
        options += [f"--node-ip-address={host}", "--object-store-memory=300000000", "--block"]
        options += [
            f"--dashboard-agent-listen-port={free_port()}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        with open(log, "wb") as file:
            node = subprocess.Popen(
                [*wrapper, *RAY, "start", *options],
                env=os.environ | self.env | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=self.folder / "home",
                start_new_session=True,
            )
        self.nodes.append(node)
        eventually(lambda: node.poll() is not None or "Ray runtime started" in log.read_text())
        assert node.poll() is None, log.read_text()
        return node

    def kill(self, node):
        if node.poll() is None:
            kill_family(node.pid)
        node.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            self.kill(node)
        shutil.rmtree(self.folder, ignore_errors=True)
