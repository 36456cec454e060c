"""The two things that Ray runs for us. They are sent by value: nodes need not have `sweeps` installed."""

import importlib
import io
import json
import os
import pickle
import sys
import tempfile
import zipfile
from typing import Any

JOB_PROCESS = (
    "SWEEPS_JOB_PROCESS"  # on a node that we started: the pid whose first environment is the stages'
)


def _environment_of(pid: str) -> dict[str, str]:
    with open(f"/proc/{pid}/environ", "rb") as file:
        return dict(entry.partition("=")[::2] for entry in os.fsdecode(file.read()).split("\0") if entry)


def _load(library: str, module: str) -> Any:
    """Import a module of the launcher's own copy of `sweeps`, whichever other copy this node may have."""
    if "sweeps" not in sys.modules:
        sys.path.insert(0, library)
        importlib.import_module("sweeps")
        sys.path.remove(library)
    return importlib.import_module(module)


def attempt(arguments: bytes) -> bytes:
    """Run one process of an attempt. Bytes go both ways, as Ray takes several times as long over anything else."""
    library, request, server = json.loads(arguments)
    return pickle.dumps(_load(library, "sweeps.backends.ray.task").run(request, server))


class Agent:
    """Holds a node's `Host` for as long as the launch lives."""

    def __init__(self, package: bytes, niceness: int) -> None:
        usual = tempfile.gettempdir()
        parent = usual if len(usual) <= 60 else "/tmp"
        scratch = os.path.realpath(tempfile.mkdtemp(prefix="sweeps-", dir=parent))
        self.library = os.path.join(scratch, "package")
        zipfile.ZipFile(io.BytesIO(package)).extractall(self.library)
        environment = _environment_of(pid) if (pid := os.environ.get(JOB_PROCESS)) else dict(os.environ)
        os.environ.update({name: environment[name] for name in environment.keys() & {"HOME"}})
        self.host = _load(self.library, "sweeps.node.host").Host(environment, scratch, niceness)

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a method of the host, or a function of `sweeps.node.mirror`."""
        owner = self.host if hasattr(self.host, name) else _load(self.library, "sweeps.node.mirror")
        return getattr(owner, name)(*arguments)
