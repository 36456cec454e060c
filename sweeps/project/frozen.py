"""A frozen project: copies of one version's code, among links to everything else where it lies."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sweeps.node.fingerprints import fingerprint, same_contents
from sweeps.project.files import MOST_FILES, Code, is_foreign_folder
from sweeps.project.kept import version_of
from sweeps.project.provenance import git
from sweeps.store.files import replacing

_ABOUT = ".frozen.json"  # in the tree, once it is whole
_LEVELS_ABOVE = 2  # the tree has this many folders above the code's root, so that `../data` is found
_MOST_ABOVE = 1000  # entries in such a folder; one like /tmp is left empty


class Layout(NamedTuple):
    """What goes into a tree. Paths start at `code.root`."""

    code: Code
    project: str
    commit: str | None
    hidden: Collection[str]  # files of the live project that get no link


def place_of(tree: Path, root: Path) -> Path:
    """Where the code's root is in the tree."""
    return tree.joinpath(*root.parts[1:][-_LEVELS_ABOVE:])


def lay_out(tree: Path, layout: Layout, live: Code) -> list[str]:
    """Returns the folders that were too large to be linked file by file."""
    code, copy = layout.code, place_of(tree, layout.code.root)
    homes = {os.path.dirname(name) for name in (*code.files, *layout.hidden)} | {layout.project}
    folders = sorted({str(folder) for home in homes for folder in (Path(home), *Path(home).parents)})
    for folder in folders:
        (copy / folder).mkdir(parents=True, exist_ok=True)
    for name, content in code.files.items():
        with open(path := f"{copy}/{name}", "xb") as file:
            file.write(content)
        if live.files.get(name) == content:  # `make` goes by these times
            with contextlib.suppress(OSError):
                os.utime(path, ns=(modified := os.stat(f"{code.root}/{name}").st_mtime_ns, modified))
    for name in code.executable:
        (copy / name).chmod(0o755)
    if (code.root / ".git").exists():
        _stand_in_for_git(copy / ".git", code.root, layout.commit)
    too_large = list(_link_the_rest(copy, folders, layout))
    levels = len(copy.relative_to(tree).parts)
    for above, real in list(zip(copy.parents, code.root.parents, strict=False))[:levels]:
        for name in names if len(names := _names_in(real, ".")) <= _MOST_ABOVE else ():
            with contextlib.suppress(FileExistsError):
                os.symlink(real / name, above / name)
    about = {
        "project": str((copy / layout.project).relative_to(tree)),
        "copy": str(copy.relative_to(tree)),
        "top": str(code.root.parents[levels - 1] if levels else code.root),
        "inode": tree.stat().st_ino,
        "hashes": version_of(code, code.root).files,
    }
    with replacing(tree / _ABOUT) as draft:
        draft.write_text(json.dumps(about))
    return too_large


def _link_the_rest(copy: Path, folders: list[str], layout: Layout) -> Iterator[str]:
    root, room = layout.code.root, MOST_FILES
    for folder in folders:
        # `os.walk` and `rglob` follow a link only where they start, so a folder below is linked file by file.
        is_top = Path(layout.project).is_relative_to(folder)
        for name in _names_in(root, folder):
            if name in layout.hidden or name.endswith("__pycache__") or os.path.lexists(copy / name):
                continue
            links = [(name, False)] if is_top else list(itertools.islice(_links_for(root, name), room + 2))
            if len(links) > max(room, 1):
                yield name
                links = [(name, False)]
            room = max(room - len(links), 0)
            for path, is_folder in links:
                os.mkdir(copy / path) if is_folder else os.symlink(root / path, copy / path)


def _names_in(root: Path, folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [os.path.normpath(f"{folder}/{name}") for name in os.listdir(root / folder)]
    return []


def _links_for(root: Path, name: str) -> Iterator[tuple[str, bool]]:
    """Paths, each with whether it becomes a folder rather than a link."""
    path = root / name
    is_folder = path.is_dir() and not (
        path.is_symlink() or path.name[0] == "." or is_foreign_folder(str(path))
    )
    yield name, is_folder
    for inner in _names_in(root, name) if is_folder else ():
        yield from _links_for(root, inner)


def _stand_in_for_git(folder: Path, root: Path, commit: str | None) -> None:
    """A repository that stays at that commit and borrows the real one's objects, which it cannot harm."""
    for name in ("objects/info", "refs"):
        (folder / name).mkdir(parents=True)
    (folder / "HEAD").write_text(f"{commit or 'ref: refs/heads/main'}\n")
    if commit and (paths := git(root, "rev-parse", "--git-path", "objects", "--git-path", "index")):
        objects, index = (root / line for line in paths.splitlines())
        (folder / "objects/info/alternates").write_text(f"{objects}\n")
        (folder / "packed-refs").write_text(
            "".join(f"{x}\n" for x in (git(root, "show-ref", "--tags") or "").splitlines())
        )
        with contextlib.suppress(OSError):
            shutil.copyfile(index, folder / "index")


def project_in(tree: Path) -> Path | None:
    """None unless the tree is there, and whole."""
    with contextlib.suppress(FileNotFoundError):
        return tree / str(json.loads((tree / _ABOUT).read_bytes())["project"])
    return None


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
        shutil.move(path, target)
    except OSError:
        with contextlib.suppress(OSError):
            target.unlink()  # half a copy
        return False
    return True
