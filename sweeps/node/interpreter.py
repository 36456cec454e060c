"""The Python that a stage names with its key `python`: where it is, its variables, and what it has installed."""

from __future__ import annotations

import functools
import json
import os
import socket
import subprocess
from collections.abc import Mapping
from typing import Any

# Any Python can parse this, so that an old one gets to say what it is. An earlier package hides a later one.
_DESCRIBE = """
import sys
sys.path[:] = filter(None, sys.path)
import json, platform
if sys.version_info < (3, 9):
    sys.exit("it is Python " + platform.python_version())
from importlib.metadata import distributions
found = [(m.get("Name"), m.get("Version")) for m in (d.metadata for d in distributions()) if m]
packages = dict(sorted({name: version for name, version in found[::-1] if name}.items()))
print(json.dumps({"executable": sys.executable, "python": platform.python_version(), "packages": packages}))
"""


def locate(python: str, project: str | os.PathLike[str] = "") -> str:
    """Return the executable's path. Links stay: a venv's `python` links to an interpreter without its packages."""
    path = os.path.normpath(os.path.join(project, os.path.expanduser(python)))
    return os.path.join(path, "bin", "python") if os.path.isdir(path) else path


def activation(python: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that activate this Python's environment. Conda's activation scripts are not run."""
    programs = os.path.dirname(locate(python))
    prefix = os.path.dirname(programs)
    marks = {"VIRTUAL_ENV": "pyvenv.cfg", "CONDA_PREFIX": "conda-meta"}
    others = [folder for folder in os.get_exec_path(environment) if folder != programs]
    return {
        "PATH": os.pathsep.join([programs, *others]),
        **{name: prefix for name, mark in marks.items() if os.path.exists(os.path.join(prefix, mark))},
    }


@functools.cache
def describe(executable: str) -> dict[str, Any]:
    """Return a Python's `executable`, `python` version and `packages` with versions. Raises ValueError if unfit."""
    try:
        done = subprocess.run(
            [executable, "-c", _DESCRIBE],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=300,
            check=True,
        )
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except OSError as error:
        reason = error.strerror
    except subprocess.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it failed"
    except (subprocess.TimeoutExpired, IndexError, TypeError, ValueError):
        reason = "it does not answer as Python does"
    raise ValueError(
        f"`python` must be Python 3.9 or later, but {executable} on {socket.gethostname()} is not: {reason}"
    )
