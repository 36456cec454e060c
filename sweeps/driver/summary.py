"""Runs the spec's `summary` function, in a process of its own: it is the user's code, and may do anything."""

import json
import os
import subprocess
import sys
from pathlib import Path

from sweeps.bundle import bundle_root, comes_from_bundle, python_command
from sweeps.store import layout
from sweeps.values import plain, strict


def write_summary(target: str, project: Path, folder: Path, environment: dict[str, str]) -> tuple[bool, str]:
    """Whether it succeeded, and all that it printed."""
    root = bundle_root() if comes_from_bundle(target, project) else project
    done = subprocess.run(
        python_command(__name__, target, str(root), str(folder)),
        cwd=project,
        env={"MPLBACKEND": "Agg", **environment, "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    return done.returncode == 0, done.stdout.decode(errors="replace").rstrip()


def main() -> None:
    from sweeps.report.results import load
    from sweeps.worker.call import load_function

    target, root, folder = sys.argv[1:]
    returned = load_function(target, root)(load(folder))
    with layout.replacing(Path(folder, layout.SUMMARY)) as draft:
        draft.write_text(json.dumps(strict(plain(returned)), indent=1, allow_nan=False) + os.linesep)
