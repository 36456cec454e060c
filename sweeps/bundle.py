"""Where this copy of the launcher is, and the example project that ships with it."""

from __future__ import annotations

import sys
from pathlib import Path

FOLDERS = ("tasks", "models", "studies", "analysis")
PACKAGE = Path(__file__).resolve().parent


def bundle_root() -> Path:
    """Return the example project's folder: inside the package if installed from a wheel, beside it in a checkout."""
    packed = PACKAGE / "bundled"
    return packed if packed.is_dir() else PACKAGE.parent


def bundle_files() -> list[Path]:
    root = bundle_root()
    files = [path for folder in FOLDERS for path in sorted((root / folder).glob("*"))]
    return [root / "grid.yaml", *(path for path in files if path.suffix in (".py", ".yaml", ".ipynb"))]


def comes_from_bundle(target: str, project: Path) -> bool:
    """Tell whether `module:function` runs from the bundled copy.

    All or nothing: with some of the folders the user's and some ours, the wrong model would be imported.
    """
    module = target.partition(":")[0]
    if module.partition(".")[0] not in FOLDERS:
        return False
    if any((project / name).is_dir() or (project / f"{name}.py").exists() for name in FOLDERS):
        return False
    return (bundle_root() / f"{module.replace('.', '/')}.py").exists()


def python_command(module: str, *arguments: str, python: str | None = None) -> list[str]:
    """Return the command that calls `module.main()` from this very copy of `sweeps`, installed or not.

    `python` is any interpreter from 3.9 on; by default, this one. Its path gains neither the current folder, where a
    user's `random.py` may lie, nor the libraries that are installed beside `sweeps`.
    """
    boot = (
        f"import sys; sys.path[:] = [{str(PACKAGE.parent)!r}, *filter(None, sys.path)]; "
        f"import sweeps; del sys.path[0]; import {module} as m; m.main()"
    )
    return [python or sys.executable, "-c", boot, *arguments]
