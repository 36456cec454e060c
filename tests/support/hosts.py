"""Separate hosts on this machine, each with its own network, name, processes and home. They share one bridge.

The bridge lies in the tests' private network, so nothing has a route out. Needs root, iproute2 and util-linux.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from support.clusters import RAY
from support.launches import ROOT
from support.network import quiet_variables
from support.processes import eventually, family, is_alive, kill_family

NAMES = ("head", "w1", "w2")
# So that Ray gives a host up after seconds, not minutes.
HASTY = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "3",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "10",
    "RAY_grpc_client_keepalive_time_ms": "3000",
    "RAY_grpc_client_keepalive_timeout_ms": "6000",
}


def address_of(name):
    return f"10.78.0.{NAMES.index(name) + 1}"


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


class Hosts:
    """The workers see neither `hidden` nor this package. As on Debian, each host's own name is 127.0.1.1 to it."""

    def __init__(self, hidden):
        self.folder, self._hidden = Path(tempfile.mkdtemp(prefix="h", dir="/tmp")), hidden
        self.address, self._inits, self._rays = f"{address_of('head')}:6379", {}, {}
        shared = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        self._envs = {name: quiet_variables(self.folder / name) | shared | HASTY for name in NAMES}
        self.env = self._envs["head"]
        (self.folder / "ray").mkdir()  # each host has its own, as an older Ray keeps the host's address there
        ip("link", "add", "switch", "up", "type", "bridge")

    def boot(self, name):
        (names := self.folder / f"{name}.hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        hidden = [] if name == "head" else [self._hidden, ROOT / "sweeps", self.folder / "ray"]
        script = f"hostname {name} && mount --bind {names} /etc/hosts"
        script += "".join(f" && mount -t tmpfs none {path}" for path in hidden)
        script += " && echo && while :; do sleep 1000 & wait; done"
        command = [
            "unshare",
            "--net",
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            script,
        ]
        outer = subprocess.Popen(command, stdout=subprocess.PIPE, cwd="/")
        with outer.stdout:
            assert outer.stdout.readline()
        self._inits[name] = outer, psutil.Process(outer.pid).children()[0].pid
        subprocess.run(["ip", "link", "del", f"to-{name}"], capture_output=True)
        ip("link", "add", f"to-{name}", "type", "veth", "peer", "name", "eth0", "netns", self._inits[name][1])
        ip("link", "set", f"to-{name}", "master", "switch", "up")
        card = (
            f"02:00:00:00:00:0{NAMES.index(name) + 1}"  # The same after a reboot, as its peers remember it.
        )
        setup = f"ip link set lo up && ip address add {address_of(name)}/24 dev eth0"
        setup += f" && ip link set eth0 address {card} up"
        subprocess.run([*self.on(name), "sh", "-c", setup], check=True)

    def on(self, name):
        """Return the words that run a command on a host."""
        return [
            "nsenter",
            "--target",
            str(self._inits[name][1]),
            "--net",
            "--uts",
            "--mount",
            "--pid",
            "--wd=/",
        ]

    def start_ray(self, name, *options):
        """Start Ray there, in place of any that it had."""
        if name in self._rays:
            kill_family(self._rays[name].pid)
            self._rays[name].wait()
        role = [f"--address={self.address}", "--num-cpus=2", f"--labels=host={name}"]
        if name == "head":
            role = ["--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={self.folder}/ray"]
        role += [f"--node-ip-address={address_of(name)}", "--num-gpus=0", "--object-store-memory=100000000"]
        with open(log := self.folder / f"{name}.log", "wb") as file:
            self._rays[name] = subprocess.Popen(
                [*self.on(name), *RAY, "start", "--block", *role, *options],
                env=os.environ | self._envs[name] | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        eventually(lambda: self._rays[name].poll() is not None or "Ray runtime started" in log.read_text())
        assert self._rays[name].poll() is None, log.read_text()

    def kill_launcher(self, launch):
        """SIGKILL for that one process."""
        (launcher,) = (each for each in family(launch.process.pid)[1:2] if sys.executable in each.cmdline())
        launcher.kill()
        launch.wait()

    def cut(self, name):
        ip("link", "set", f"to-{name}", "nomaster")

    def mend(self, name):
        ip("link", "set", f"to-{name}", "master", "switch")

    def power_off(self, name):
        """No peer hears a goodbye. Its home stays."""
        self.cut(name)
        outer, init = self._inits.pop(name)
        psutil.Process(init).kill()
        eventually(lambda: not is_alive(init))
        outer.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._inits):
            self.power_off(name)
        for ray in self._rays.values():
            ray.wait()
        ip("link", "del", "switch")
        shutil.rmtree(self.folder, ignore_errors=True)
