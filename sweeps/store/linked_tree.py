"""Clears away the tree of copies and links that a killed frozen launch of an earlier release left in its folder."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from sweeps.node.tracing.fingerprints import fingerprint, same_contents

_ABOUT = ".frozen.json"  # in the tree, once it was whole


def take_down(tree: Path, aside: Path) -> list[str]:
    """Remove the tree. What stages wrote goes to the project, as it would have without it.

    Nothing there is replaced: such files go to `aside`, and their names are returned.
    """
    if tree.is_symlink():
        tree.unlink()
    set_aside = []
    if (tree / _ABOUT).exists():
        about = json.loads((tree / _ABOUT).read_bytes())
        # A copy may come from someone else, or another place.
        is_original = about["inode"] == tree.stat().st_ino
        for name in _written_in(tree, about["copy"], about["hashes"]):
            if not (is_original and _moved(tree / name, Path(about["top"], name))):
                set_aside.append(shown := name.removeprefix(about["project"] + "/"))
                (aside / shown).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).rename(aside / shown)
        (tree / _ABOUT).unlink()
    if tree.exists():
        shutil.rmtree(tree)
    return set_aside


def _written_in(tree: Path, copy: str, hashes: dict[str, str]) -> Iterator[str]:
    for folder, folders, files in os.walk(tree):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        folders[:] = [n for n in folders if n != "__pycache__" and Path(folder, n) != tree / copy / ".git"]
        for path in (f"{folder}/{name}" for name in files + links):
            name = path[len(str(tree)) + 1 :]
            if os.path.islink(path):
                is_ours = os.readlink(path).endswith(f"/{name}")
            else:
                copied = hashes.get(name.removeprefix(f"{copy}/"))
                is_ours = name == _ABOUT or bool(copied and same_contents(fingerprint(path), copied))
            if not is_ours:
                yield name


def _moved(path: Path, target: Path) -> bool:
    if os.path.lexists(target):
        return False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.moving")  # a kill must not leave half a file under its name
        shutil.copy2(path, draft, follow_symlinks=False)
        draft.rename(target)
    except OSError:
        with contextlib.suppress(OSError):
            target.with_name(f".{target.name}.moving").unlink()
        return False
    return True
