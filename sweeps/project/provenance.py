"""What made a launch's numbers. No environment variable is recorded: they hold secrets."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import sweeps
from sweeps.node.hardware import version_of
from sweeps.redaction import REDACTED


def git(project: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(project), *arguments]
    try:
        output = subprocess.run(command, capture_output=True, check=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return output.decode(errors="replace").strip()


def _without_on_end(words: list[str]) -> list[str]:
    """Leave out the command of `--on-end`, since a webhook's address is a secret."""
    return [
        REDACTED if before == "--on-end" else f"--on-end={REDACTED}" if word.startswith("--on-end=") else word
        for before, word in zip(["", *words], words, strict=False)
    ]


def provenance(project: Path, folder: Path, bundled: bool) -> dict[str, Any]:
    checkout = None
    if commit := git(project, "rev-parse", "HEAD"):
        # Results are not code. An untracked file is: it may be the very module that runs.
        is_inside = project in folder.parents
        results = [f":(exclude,literal){folder}"] if is_inside else []
        changes = git(project, "status", "--porcelain", "--", ":/", ":(exclude)results", *results)
        checkout = {"commit": commit, "dirty": None if changes is None else bool(changes)}
    libraries = {name: version_of(name) for name in ("ray", "torch", "numpy", "pandas", "pyarrow")}
    return {
        "command": ["sweeps", *_without_on_end(sys.argv[1:])],
        "git": checkout,
        "versions": {"ray-sweeps": sweeps.__version__, "python": platform.python_version(), **libraries},
        "bundled": bundled,
    }
