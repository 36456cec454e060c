"""Walks a project, and tells its code from its data. Kept code, frozen code and shipping all start here."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.node.tracing.code_files import CONFIG_SUFFIXES, FOREIGN_MARKS, SOURCE_SUFFIXES
from sweeps.privacy import modes_of, private_files
from sweeps.project.provenance import git

LARGEST_CODE_FILE = 1_000_000
MOST_CODE_BYTES = 100_000_000
MOST_FILES = 20_000

_BUILD_FILES = r"makefile|dockerfile|cmakelists\.txt|\.project-root|\.here|py\.typed"
SOURCE = re.compile(rf"(?i).*({'|'.join(map(re.escape, SOURCE_SUFFIXES))})|{_BUILD_FILES}")
CONFIG = re.compile(rf"(?i).*({'|'.join(map(re.escape, CONFIG_SUFFIXES))}|\.json)|requirements.*\.txt")

_MOST_BESIDE_CODE = 250  # a folder with more entries than this, and no source file among them, holds data
_NEVER = {".git", "__pycache__", "node_modules", ".editable", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
_LOGGERS = {"wandb", "mlruns", "lightning_logs", "multirun"}
_ROOT_MARKS = ("pyproject.toml", "setup.py", ".project-root", ".here")
_JSON_DATA = re.compile(r"(?!.*conf)(.*/)?(data|datasets?|outputs?|logs?|runs|results|checkpoints?)/.*\.json")


class WalkedFolder(NamedTuple):
    name: str  # relative to where the walk began; with a slash at its end, or empty
    files: list[os.DirEntry[str]]
    folders: list[str]  # the walk goes on into those that the caller leaves here


class ProjectCode(NamedTuple):
    """A project's source and config files as they were at one moment, by their paths from `root`."""

    root: Path
    files: dict[str, bytes]
    executable: list[str]
    too_large: list[str]
    is_whole: bool  # False if the walk met a limit
    modes: Mapping[str, int] = {}  # the most that a copy of each file may allow
    left_out: Mapping[str, str] = {}  # the files that are too private to keep, each with the reason


def is_foreign_folder(folder: str) -> bool:
    """Tell whether a folder is an environment, a results folder or a tool's own, and so no part of the project."""
    return os.path.basename(folder) in _NEVER or any(
        os.path.exists(f"{folder}/{mark}") for mark in FOREIGN_MARKS
    )


def walk(root: str) -> Iterator[WalkedFolder]:
    """Yield each folder, shallow first, cut at 20,000 entries. It skips links to folders, and `is_foreign_folder`s."""
    queue = [""]
    for name in queue:
        folder = WalkedFolder(name, [], [])
        if name and is_foreign_folder(os.path.join(root, name[:-1])):
            continue
        with contextlib.suppress(OSError), os.scandir(os.path.join(root, name)) as items:
            for item in sorted(itertools.islice(items, MOST_FILES), key=lambda item: item.name):
                if os.path.isdir(item) if item.is_symlink() else item.is_dir():
                    folder.folders.extend([] if item.is_symlink() else [item.name])
                elif os.path.isfile(item) if item.is_symlink() else item.is_file():
                    folder.files.append(item)
        yield folder
        queue += (f"{name}{inner}/" for inner in folder.folders)


def root_of(project: Path) -> Path:
    """Return the repository or package around the project, below the home folder; the project if none, or ignored."""
    above = [f for f in (project, *project.parents) if f == project or not Path.home().is_relative_to(f)]
    root = next((f for f in above if (f / ".git").exists()), None)
    root = root or next((f for f in above if any((f / mark).exists() for mark in _ROOT_MARKS)), project)
    rules, path = _IgnoreRules(root), project.relative_to(root)
    return project if any(rules.ignores(f"{part}/") for part in (path, *path.parents) if part.name) else root


def read_code(project: Path, depth: int | None = None) -> ProjectCode:
    """Read the code under the project's root, `depth` folders up if known, but not ignored, private or huge files."""
    above = (project, *project.parents)
    root = root_of(project) if depth is None else above[min(depth, len(project.parents))]
    files, executable, too_large, room = dict[str, bytes](), list[str](), list[str](), MOST_CODE_BYTES
    is_whole = True
    for name, item in _candidates(root, project):
        if name is None or room < 0 or len(files) >= MOST_FILES:
            is_whole = False
            break
        with contextlib.suppress(OSError):
            if (status := item.stat()).st_size > LARGEST_CODE_FILE:
                too_large.append(name)
                continue
            with open(item, "rb", buffering=0) as file:
                content = file.read()
            files[name], room = content, room - len(content)
            executable += [name] if status.st_mode & 0o100 else []
    left_out = private_files(root, files, modes := modes_of(root, files), SOURCE.fullmatch)
    files = {name: content for name, content in files.items() if name not in left_out}
    executable = [name for name in executable if name in files]
    return ProjectCode(root, files, executable, too_large, is_whole, modes, left_out)


def _candidates(root: Path, project: Path) -> Iterator[tuple[str | None, Any]]:
    """Yield the files that may be code, the project's first. A name of None says that there were too many to see."""
    rules, own, visited = _IgnoreRules(root), f"{project.relative_to(root)}/".removeprefix("./"), 0
    for base in dict.fromkeys((own, "")):
        for folder in walk(f"{root}/{base}"):
            here, entries = base + folder.name, len(folder.files) + len(folder.folders)
            if (visited := visited + 1) > MOST_FILES:
                yield None, None
            is_crowded = folder.name and entries > _MOST_BESIDE_CODE and "conf" not in here
            if is_crowded and not any(SOURCE.fullmatch(item.name) for item in folder.files):
                folder.folders.clear()
                continue
            folder.folders[:] = [
                name
                for name in folder.folders
                if name[0] != "." and name not in _LOGGERS and (path := f"{here}{name}/") != own
                if not rules.ignores(path)
            ]
            for item in folder.files:
                may_be_code = (
                    SOURCE.fullmatch(item.name) or CONFIG.fullmatch(item.name) or _is_script(item.path)
                )
                name = here + item.name
                if may_be_code and not _JSON_DATA.fullmatch(name) and not rules.ignores(name):
                    yield name, item


def _is_script(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.stat(path).st_mode & 0o100:
            with open(path, "rb", buffering=0) as file:
                return file.read(2) == b"#!"
    return False


class _IgnoreRules:
    """What git ignores, or would if this were a repository."""

    def __init__(self, root: Path) -> None:
        self._root, self._general, self._tracked = root, list[Path](), set[str]()
        self._rules_in = functools.cache(self._read_rules)
        if (root / ".git").exists():
            default = Path(os.environ.get("XDG_CONFIG_HOME", "~/.config"), "git/ignore").expanduser()
            local = git(root, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
            personal = git(root, "config", "--path", "core.excludesFile") or default
            self._general = [root / personal, root / local]
            self._tracked = set((git(root, "ls-files", "-z") or "").split("\0"))
            folders = set(map(os.path.dirname, self._tracked))
            self._tracked |= {f"{path}/" for folder in folders for path in (folder, *Path(folder).parents)}

    def _read_rules(self, folder: str) -> Any:
        files = [*(() if folder else self._general), self._root / folder / ".gitignore"]
        texts = [path.read_text("utf-8-sig", "replace") for path in files if os.access(path, os.R_OK)]
        if not texts:
            return None
        from pathspec import GitIgnoreSpec

        patterns: list[Any] = []
        for line in "\n".join(texts).splitlines():
            with contextlib.suppress(ValueError, re.error):  # git passes over a line that makes no sense
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        return GitIgnoreSpec(patterns)

    def ignores(self, name: str) -> bool:
        """Tell whether git ignores a path; a folder's ends with a slash. The nearest `.gitignore` to match decides."""
        if name in self._tracked:
            return False
        for end in reversed([0, *(match.end() for match in re.finditer("/", name[:-1]))]):
            rules = self._rules_in(name[:end])
            if rules and (verdict := rules.check_file(name[end:]).include) is not None:
                return bool(verdict)
        return False
