"""Says which of a launch's kept files its stages are served, and lays kept code out as a tree where one is needed."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sweeps.node.hooks.frozen import PROBED, stamp_of
from sweeps.project.kept import Version
from sweeps.project.project_files import MOST_FILES, SOURCE, ProjectCode, is_foreign_folder
from sweeps.project.provenance import git
from sweeps.project.shipping import MOST_BYTES

# What a shell script may write: the target of a redirection or an option, and the arguments of these programs.
_WRITES = re.compile(
    r"(?:>|\s-o\s|\s--out\S*?[= ])\s*[^\s|;&]+|\b(?:cp|mv|rm|ln|tee|rsync|(?:sed|perl|yq) +-\w*i)\b.*"
)
_ASSIGNS = re.compile(r"(?m)^\s*(?:export +)?\w+=\S+$")
_SHEBANG = re.compile(rb"#!.*sh\b")  # of a shell's script
_WORD = re.compile(r"[\w.+-]+")


def listing_of(
    version: Version, code: ProjectCode, spec: dict[str, Any], outputs: Collection[str], live: Collection[str]
) -> dict[str, Any]:
    """Return the listing for `FrozenCode`. `outputs` are the project files that stages are known to have written.

    `live` are the files that would be kept now.
    """
    files, folders, doubtful = {}, dict[str, set[str]](), set(_may_be_outputs(code, spec))
    for path, sha in version.files.items():
        if (name := os.path.relpath(path, version.project)) in outputs:
            continue
        stamp, is_same = stamp_of(f"{code.root}/{path}"), False
        with contextlib.suppress(OSError):
            is_same = (code.root / path).read_bytes() == code.files[path]
        files[name] = [sha, stamp, is_same, path not in doubtful]
        for part in (Path(path), *Path(path).parents)[:-1]:
            folders.setdefault(os.path.relpath(part.parent, version.project), set()).add(part.name)
    project = code.root / version.project
    added = {os.path.relpath(path, version.project) for path in live if path not in version.files}
    newcomers = {name: stamp_of(f"{project}/{name}") for name in added if name not in outputs}
    found = (path for folder in folders for path in glob.glob(f"{glob.escape(f'{project}/{folder}')}/*"))
    present = {os.path.relpath(path, project) for path in found if path.endswith(PROBED)}
    return {
        "files": files,
        "folders": {name: sorted(entries) for name, entries in folders.items()},
        "newcomers": newcomers,
        "present": sorted(present - files.keys() - newcomers.keys()),
        "index": [git(project, "rev-parse", "--git-path", "index") or ".git/index", version.project],
    }


def _may_be_outputs(code: ProjectCode, spec: dict[str, Any]) -> Iterator[str]:
    """Yield the files that a shell or compiled code may write, unseen. A change to one cannot be taken for an edit."""
    texts = [
        str(keys.get(name, "")) for keys in spec["stages"].values() for name in ("command", "resume_args")
    ]
    scripts = set[str]()
    shells = {name: text for name, text in code.files.items() if _SHEBANG.match(text) or name.endswith("sh")}
    for text in texts:  # it grows, by the scripts that those before name
        for name in (name for name in shells.keys() - scripts if os.path.basename(name) in text):
            scripts.add(name)
            texts.append(shells[name].decode(errors="replace"))
    shell_code = "\n".join(texts)
    written, assigned = (set(_WORD.findall(" ".join(p.findall(shell_code)))) for p in (_WRITES, _ASSIGNS))
    tracked = set((git(code.root, "ls-files", "-z", "*.json") or "").split("\0"))
    for name in code.files:
        *folders, base = name.split("/")
        is_data = name.endswith(".json") and name not in tracked and "conf" not in name
        if base in written or (
            not SOURCE.fullmatch(base) and (is_data or base in assigned or written & {*folders})
        ):
            yield name


def lay_out_for_checks(top: Path, project: Path, contents: dict[str, bytes]) -> Path:
    """Return a project with these files, among links to all the rest, to check a spec against. Nothing runs in it."""
    (copy := top / project.relative_to("/")).mkdir(parents=True, exist_ok=True)
    _write(copy, contents, contents)
    for folder in [Path(path) for path, _, _ in os.walk(top)]:
        with contextlib.suppress(OSError):
            for live in Path("/", folder.relative_to(top)).iterdir():
                with contextlib.suppress(FileExistsError):
                    (folder / live.name).symlink_to(live)
    return copy


def _write(root: Path, contents: dict[str, bytes], executable: Collection[str]) -> None:
    for name, content in contents.items():
        (path := Path(os.path.normpath(root / name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if name in executable else 0o644)


def lay_out_to_reproduce(
    top: Path, code: ProjectCode, project: str, read: Collection[str], began: float
) -> tuple[Path, dict[Path, Any]]:
    """Copy the project as a run found it: this code, the files that it `read`, and those unchanged since it `began`.

    The run wrote none of these, so past the limits on size they are linked. Returns the copy of the code's root, and
    the stamp of each file in it that is not code.
    """
    inputs = {Path(os.path.normpath(code.root / project / name)) for name in read if not os.path.isabs(name)}
    common = Path(os.path.commonpath([code.root, *inputs]))
    _write(root := top / code.root.relative_to(common), code.files, code.executable)
    for name in code.modes.keys() & code.files.keys():
        (root / name).chmod((root / name).stat().st_mode & (code.modes[name] | 0o111))
    for folder, folders, names in os.walk(code.root, followlinks=True):
        here = Path(folder)
        (top / here.relative_to(common)).mkdir(parents=True, exist_ok=True)
        folders[:] = [n for n in folders if not (n[0] == "." or _is_passed_over(here / n))]
        inputs.update(here / n for n in names if n[0] != "." and _is_shared_since(here / n, began))
    (root / project).mkdir(parents=True, exist_ok=True)
    copies, room = dict[Path, Any](), MOST_BYTES
    for size, path in sorted((path.stat().st_size, path) for path in inputs if path.is_file()):
        # A program of an environment works only where it is installed.
        linked = next((f for f in path.parents[:2] if f != code.root and is_foreign_folder(str(f))), None)
        linked = linked or (path if (room := room - size) < 0 or len(copies) > MOST_FILES else None)
        if not os.path.lexists(copy := top / (linked or path).relative_to(common)):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(linked) if linked else shutil.copy2(path, copy)
            copies[copy] = stamp_of(str(copy))
    return root, copies


def _is_passed_over(folder: Path) -> bool:
    is_loop = folder.is_symlink() and any(
        above.resolve().is_relative_to(folder.resolve()) for above in folder.parents
    )
    return is_loop or is_foreign_folder(str(folder))


def _is_shared_since(path: Path, time: float) -> bool:
    return path.is_file() and (status := path.stat()).st_mtime < time and bool(status.st_mode & 0o044)
