"""A frozen project: copies of one version's code, among links to everything else where it lies."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from sweeps.node.fingerprints import fingerprint, same_contents
from sweeps.project.files import MOST_FILES, Code, is_apart
from sweeps.project.kept import version_of
from sweeps.project.provenance import git
from sweeps.store.files import replacing

_COPIES = ".frozen.json"  # in the tree, once it is whole: where the project is, and the hash of each copy


def lay_out(tree: Path, code: Code, live: Code, project: str, commit: str | None) -> list[str]:
    """Make `tree` stand in for `live.root`, with `code` in the place of its code.

    Returns the folders that were too large to be linked file by file.
    """
    homes = {os.path.dirname(name) for name in (*code.files, *live.files)} | {project}
    folders = sorted({str(folder) for home in homes for folder in (Path(home), *Path(home).parents)})
    for folder in folders:
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for name, content in code.files.items():
        with open(path := f"{tree}/{name}", "xb") as file:
            file.write(content)
        if live.files.get(name) == content:  # `make` goes by these times
            with contextlib.suppress(OSError):
                os.utime(path, ns=(modified := os.stat(f"{live.root}/{name}").st_mtime_ns, modified))
    for name in code.executable:
        (tree / name).chmod(0o755)
    if (live.root / ".git").exists():
        _stand_in_for_git(tree / ".git", live.root, commit)
    room, too_large = MOST_FILES, []
    for folder in folders:
        # `os.walk` and `rglob` follow a link only where they start, so a folder below is linked file by file.
        is_top = Path(project).is_relative_to(folder)
        for name in _names_in(live.root, folder):
            source = f"{live.root}/{name}"
            if name in live.files or name.endswith("__pycache__") or os.path.lexists(tree / name):
                continue
            plan = (
                [(name, False)] if is_top else list(itertools.islice(_links_for(live.root, name), room + 2))
            )
            if len(plan) > max(room, 1):
                too_large.append(name)
                plan = [(name, False)]
            room = max(room - len(plan), 0)
            for path, is_folder in plan:
                os.mkdir(tree / path) if is_folder else os.symlink(source + path[len(name) :], tree / path)
    with replacing(tree / _COPIES) as draft:
        about = {"project": project, "copies": version_of(code, code.root).files}
        draft.write_text(json.dumps(about))
    return too_large


def _names_in(root: Path, folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [os.path.normpath(f"{folder}/{name}") for name in os.listdir(root / folder)]
    return []


def _links_for(root: Path, name: str) -> Iterator[tuple[str, bool]]:
    """Paths, each with whether it becomes a folder rather than a link."""
    path = root / name
    is_folder = path.is_dir() and not (path.is_symlink() or path.name[0] == "." or is_apart(str(path)))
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


def project_in(tree: Path) -> Path:
    return tree / str(json.loads((tree / _COPIES).read_bytes())["project"])


def take_down(tree: Path, root: Path, aside: Path) -> list[str]:
    """Remove the tree. What stages wrote goes to the project, as it would have without it.

    Nothing there is replaced: such files go to `aside`, and their names are returned.
    """
    set_aside = []
    for name in _written_in(tree) if (tree / _COPIES).exists() and not tree.is_symlink() else ():
        if not _moved(tree / name, root / name):
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).rename(aside / name)
            set_aside.append(name)
    (tree / _COPIES).unlink(missing_ok=True)
    if tree.is_symlink():
        tree.unlink()
    if tree.exists():
        shutil.rmtree(tree)
    return set_aside


def _written_in(tree: Path) -> Iterator[str]:
    copies = json.loads((tree / _COPIES).read_bytes())["copies"]
    for folder, folders, files in os.walk(tree):
        links = [name for name in folders if os.path.islink(f"{folder}/{name}")]
        folders[:] = [
            name for name in folders if name != "__pycache__" and Path(folder, name) != tree / ".git"
        ]
        for path in (f"{folder}/{name}" for name in files + links):
            name = path[len(str(tree)) + 1 :]
            if os.path.islink(path):
                is_ours = os.readlink(path).endswith(f"/{name}")
            else:
                is_ours = name == _COPIES or (
                    name in copies and same_contents(fingerprint(path), copies[name])
                )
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
