"""Makes a frozen stage import the frozen copy, where an editable install or PYTHONPATH leads to the project itself.

Every interpreter that such a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping

FROZEN_VARIABLE = "SWEEPS_FROZEN"  # pairs of a live folder and its frozen copy, the innermost first


def live_folders(environment: Mapping[str, str]) -> list[str]:
    return [live for live, _ in json.loads(environment.get(FROZEN_VARIABLE, "[]"))]


def redirect_imports() -> None:
    pairs = json.loads(os.environ.get(FROZEN_VARIABLE, "[]"))

    def frozen(path: str) -> str:
        if "-packages" in path or path.startswith((sys.prefix + "/", sys.base_prefix + "/")):
            return path
        for live, copy in pairs:
            moved = copy + path[len(live) :]
            if f"{path}/".startswith(f"{live}/") and (os.path.exists(moved) or os.path.exists(moved + ".py")):
                return str(moved)
        return path

    if not pairs:
        return
    sys.path[:] = map(frozen, sys.path)
    # For some layouts setuptools and hatchling install a finder, which has a table of paths.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") or name == "editables.redirector":
            finder = getattr(module, "RedirectingFinder", None)
            for table in (getattr(module, "MAPPING", {}), getattr(finder, "_redirections", {})):
                table.update({package: frozen(path) for package, path in table.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(frozen, paths)
