"""Runs the spec's `summary` function, in a process of its own: it is the user's code, and may do anything."""

import json
import subprocess
import sys
from pathlib import Path

from sweeps.bundle import bundle_root, comes_from_bundle, python_command
from sweeps.engine.view import View
from sweeps.store import layout
from sweeps.store.safe_files import replacing
from sweeps.values import plain, strict


def write_summary(target: str, project: Path, folder: Path, environment: dict[str, str], view: View) -> None:
    (folder / layout.SUMMARY).unlink(missing_ok=True)  # the old one must not pass for the new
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
    if output := done.stdout.decode(errors="replace").rstrip():
        view.say(output)
    if done.returncode:
        view.warn(f"{target} failed, so there is no {layout.SUMMARY}. Launch again to retry it.")


def main() -> None:
    from sweeps.node.hooks import frozen
    from sweeps.node.process.call import load_function
    from sweeps.report.results import load

    target, root, folder = sys.argv[1:]
    frozen.install()
    returned = load_function(target, root)(load(folder))
    with replacing(Path(folder, layout.SUMMARY)) as draft:
        draft.write_text(json.dumps(strict(plain(returned)), indent=1, allow_nan=False) + "\n")
