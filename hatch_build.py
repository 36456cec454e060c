"""Build hook: the bundled project travels as data inside `sweeps`, so that no install exposes its names.

An installed top-level `models` would hide a user's own `models/` folder, so neither the wheel nor an
editable install may put the checkout's other folders on the path.
"""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        if version == "editable":
            # `dev-mode-dirs` puts this folder on the path. It holds links to what a wheel has, and nothing else.
            for name in ("sweeps", "hydra_plugins"):
                link = root / ".editable" / name
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(f"../{name}")
            return
        for path in runpy.run_path(str(root / "sweeps" / "bundle.py"))["bundle_files"]():
            build_data["force_include"][str(path)] = f"sweeps/bundled/{path.relative_to(root)}"
