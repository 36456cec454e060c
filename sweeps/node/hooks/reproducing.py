"""Keeps a run that is being reproduced in its copy of the project, and out of the project itself.

Every interpreter that such a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

# Holds the results folder, and pairs of a live folder and its copy, the innermost first.
COPY_VARIABLE = "SWEEPS_COPY"

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_CREAT
# For each audit event that changes files: its paths, each with the place of the descriptor that it may start at.
_CHANGES = {"os.rename": {0: 2, 1: 3}, "os.remove": {0: 1}, "os.truncate": {0: 9}, "shutil.rmtree": {0: 1}}


def live_folders(environment: Mapping[str, str]) -> list[str]:
    return [live for live, _ in json.loads(environment.get(COPY_VARIABLE, "[0, []]"))[1]]


def install() -> None:
    if COPY_VARIABLE in os.environ:
        results, pairs = json.loads(os.environ[COPY_VARIABLE])
        _redirect_imports(pairs)
        _refuse_writes(tuple(f"{live}/" for live, _ in pairs), results)


def _redirect_imports(pairs: list[list[str]]) -> None:
    """Import the copy, where an editable install or PYTHONPATH leads to the project."""

    def copied(path: str) -> str:
        if "-packages" in path or path.startswith((sys.prefix + "/", sys.base_prefix + "/")):
            return path
        for live, copy in pairs:
            moved = copy + path[len(live) :]
            if f"{path}/".startswith(f"{live}/") and (os.path.exists(moved) or os.path.exists(moved + ".py")):
                return moved
        return path

    sys.path[:] = map(copied, sys.path)
    # For some layouts setuptools and hatchling install a finder, which has a table of paths.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") or name == "editables.redirector":
            finder = getattr(module, "RedirectingFinder", None)
            for table in (getattr(module, "MAPPING", {}), getattr(finder, "_redirections", {})):
                table.update({package: copied(path) for package, path in table.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(copied, paths)


def _refuse_writes(live: tuple[str, ...], results: str) -> None:
    """Make a write fail that would reach the project, by an absolute path or through a link."""
    ours = (f"{results}/", f"{os.path.realpath(results)}/", f"{sys.prefix}/")

    def check(path: Any, resolve: Callable[[str], str] = os.path.abspath) -> None:
        absolute = "" if isinstance(path, int) else resolve(os.fsdecode(path))
        if absolute.startswith(live) and not absolute.startswith(ours) and "/__pycache__/" not in absolute:
            reason = "`sweeps reproduce` does not write into the project"
            raise PermissionError(errno.EACCES, reason, absolute)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & _WRITING:
            check(args[0], os.path.realpath)
        for path, start in _CHANGES.get(event, {}).items():
            if args[start : start + 1] in ((), (None,), (-1,)):
                check(args[path])

    sys.addaudithook(hook)
