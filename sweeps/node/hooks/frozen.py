"""Gives a frozen stage the kept bytes of each code file that has been edited or deleted since its launch.

The stage runs in the project itself, so while nobody edits, all that it reads and writes is as without `freeze`.
Every interpreter that such a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import hashlib
import io
import json
import os
import posix
import sys
from collections.abc import Callable, Mapping
from typing import Any

FROZEN_VARIABLE = "SWEEPS_FROZEN"  # the folder of the kept code, and the project's
LISTING = "frozen/listing.json"  # in the folder of the kept code
WRITTEN = "frozen/written"  # there too: an empty file for each kept file or folder that a stage has changed

PROBED = (".py", ".yaml", ".yml", ".toml")  # code may look for such a file, and do without it

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_stat = os.stat


def stamp_of(path: str) -> list[int] | None:
    try:
        status = _stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


class FrozenCode:
    """One launch's code, by names that start at the project.

    `listing` has the `folders`, each with what it holds, and the `files`. Each of those has its hash, its stamp at the
    launch, whether the project then had the kept bytes, and whether a later change is surely not a stage's own work.
    Of the other code files, the `newcomers` came after the kept code, and the `present` ones were left out of it.
    `index` is git's, with the project's path in the repository.
    """

    def __init__(self, listing: Mapping[str, Any], kept: str, project: str) -> None:
        self.files, self._folders, self._kept = listing["files"], listing["folders"], kept
        self._newcomers, self._present = listing["newcomers"], listing["present"]
        self._index = listing["index"]
        self._projects = list(dict.fromkeys([project, os.path.realpath(project)]))
        self._base_names = {name.rpartition("/")[2] for name in self.files}

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> FrozenCode | None:
        """Return the code that a stage's variables name; None unless its launch is frozen, and still runs."""
        if FROZEN_VARIABLE not in environment:
            return None
        kept, project = json.loads(environment[FROZEN_VARIABLE])
        return cls.read(kept, project)

    @classmethod
    def read(cls, kept: str, project: str) -> FrozenCode | None:
        with contextlib.suppress(FileNotFoundError), open(os.path.join(kept, LISTING), "rb") as file:
            return cls(json.load(file), kept, project)
        return None

    def _name_of(self, path: Any, known: Mapping[str, Any]) -> str | None:
        if isinstance(path, int):
            return None
        try:
            text = os.fsdecode(path)
            if known is self.files and text.rpartition("/")[2] not in self._base_names:
                return None
            return next((n for base in self._projects if (n := os.path.relpath(text, base)) in known), None)
        except (TypeError, ValueError, OSError):
            return None  # whatever is wrong with the path is for the stage's own call to report

    def kept_hash(self, path: Any) -> str | None:
        """Return the hash of the kept copy that stands in for this file; None if the file itself is to be read."""
        if not (name := self._name_of(path, self.files)):
            return None
        sha, stamp, was_same, is_firm = self.files[name]
        is_untouched = stamp_of(os.path.join(self._projects[0], name)) == stamp
        return sha if (not was_same if is_untouched else is_firm) and not self._was_written(name) else None

    def source_of(self, path: Any) -> Any:
        """Return the path to read in place of this one, which as a rule is the same."""
        return os.path.join(self._kept, "files", sha) if (sha := self.kept_hash(path)) else path

    def missing_in(self, folder: Any) -> list[str]:
        """Return the kept files and folders that a folder has lost."""
        if not (name := self._name_of(folder, self._folders)):
            return []
        paths = (os.path.join(self._projects[0], name, entry) for entry in self._folders[name])
        gone = (path for path in paths if stamp_of(path) is None)
        return [os.path.basename(path) for path in gone if self.kept_hash(path) or self.missing_in(path)]

    def is_newcomer(self, path: Any) -> bool:
        """Tell whether a code file has been added since, and surely not by a stage: before a pin, or to git."""
        if not isinstance(path, (str, os.PathLike)) or not str(path).endswith(PROBED):
            return False
        folder = self._name_of(os.path.dirname(os.path.abspath(path)), self._folders)
        name = os.path.normpath(os.path.join(folder or "", os.path.basename(path)))
        if not folder or name in self.files or name in self._present or not (stamp := stamp_of(str(path))):
            return False
        if name in self._newcomers:
            return bool(stamp == self._newcomers[name])
        index_path = os.path.join(self._projects[0], self._index[0])
        with contextlib.suppress(OSError), open(index_path, "rb") as index:
            return os.fsencode(os.path.normpath(os.path.join(self._index[1], name))) + b"\0" in index.read()
        return False

    def shadows(self, folder: Any, entry: str) -> bool:
        """Tell whether `entry`, were it a package in this folder, would be a new one that hides a kept module."""
        path = os.path.join(os.fsdecode(folder), entry)
        is_module = f"{entry}.py" in self._base_names and self._name_of(f"{path}.py", self.files)
        return bool(is_module) and not self._name_of(path, self._folders)

    def note_written(self, path: Any) -> None:
        """Record that a stage changes this file or folder. From now on, all stages get it as it is."""
        if name := self._name_of(path, self.files) or self._name_of(path, self._folders):
            with contextlib.suppress(OSError):
                os.close(os.open(self._mark_of(name), os.O_WRONLY | os.O_CREAT, 0o666))

    def _was_written(self, name: str) -> bool:
        parts = name.split("/")
        return any(stamp_of(self._mark_of("/".join(parts[:end]))) for end in range(len(parts), 0, -1))

    def _mark_of(self, name: str) -> str:
        return os.path.join(self._kept, WRITTEN, hashlib.sha256(os.fsencode(name)).hexdigest())


def install(on_served: Callable[[Any, str], None] = lambda *_: None) -> None:
    """Serve kept code in this process, if its launch is frozen. `on_served` gets each such path and hash."""
    if code := FrozenCode.of(os.environ):
        _serve_files(code, on_served)
        _serve_folders(code)
        _watch(code)


class _StandIn:
    """Calls `function` with the built-in one that it stands in for, and that one's arguments.

    Like a built-in function, and unlike a plain one, it does not become a method in a class, and is pickled by name.
    """

    def __init__(self, module: Any, name: str, function: Callable[..., Any]) -> None:
        self._usual, self._function, self._name = getattr(module, name), function, name
        functools.update_wrapper(self, self._usual)
        self.__module__ = module.__name__

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self._function(self._usual, *args, **options)

    def __reduce__(self) -> str:
        return self._name


def _replace(name: str, modules: list[Any], function: Callable[..., Any]) -> None:
    usual, replacement = getattr(modules[0], name), _StandIn(modules[0], name, function)
    for module in modules:
        setattr(module, name, replacement)
    accessor = getattr(
        sys.modules.get("pathlib"), "_NormalAccessor", None
    )  # until Python 3.10, it has copies
    if getattr(accessor, name, None) is usual:
        setattr(accessor, name, replacement)
    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if usual in supported:
            supported.add(replacement)


def _serve_files(code: FrozenCode, on_served: Callable[[Any, str], None]) -> None:
    def open_file(usual: Any, /, file: Any, *args: Any, **options: Any) -> Any:
        mode = args[0] if args else options.get("mode", "r")
        is_read = isinstance(mode, str) and not mode.strip("rbtU") and "opener" not in options
        if not (is_read and (sha := code.kept_hash(file))):
            return usual(file, *args, **options)
        on_served(file, sha)
        opened = usual(code.source_of(file), *args, **options)
        buffer = getattr(opened, "buffer", opened)
        getattr(buffer, "raw", buffer).name = os.fspath(file)
        return opened

    def open_code(usual: Any, /, path: str) -> Any:
        return open(path, "rb") if code.kept_hash(path) else usual(path)

    _replace("open", [io, builtins], open_file)
    _replace("open_code", [io, sys.modules["_io"]], open_code)
    if tokenize := sys.modules.get("tokenize"):  # by which tracebacks and `inspect` read source
        tokenize._builtin_open = builtins.open  # type: ignore[attr-defined]


def _serve_folders(code: FrozenCode) -> None:
    """Let deleted files be found again, and added ones not. The import system calls `posix`, and all others `os`."""

    def stat(usual: Any, /, path: Any, **options: Any) -> Any:
        if options.get("dir_fd") is not None:
            return usual(path, **options)
        if code.is_newcomer(path):
            raise FileNotFoundError(errno.ENOENT, "not part of the frozen code", path)
        try:
            return usual(code.source_of(path), **options)
        except FileNotFoundError:
            if code.missing_in(path):
                return usual(os.path.dirname(__file__))  # as any folder
            raise

    def listdir(usual: Any, /, path: Any = None) -> Any:
        missing = [] if isinstance(path, bytes) else code.missing_in(path or ".")
        return missing if missing and stamp_of(path or ".") is None else usual(path) + missing

    def list_modules(usual: Any, /, path: Any = None) -> Any:
        return [entry for entry in listdir(usual, path) if not code.shadows(path or ".", entry)]

    _replace("stat", [os, posix], stat)
    _replace("listdir", [os], listdir)
    _replace("listdir", [posix], list_modules)


def _watch(code: FrozenCode) -> None:
    """Note what the stage writes, and take over the script, which the interpreter itself opens."""

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in watched:
            return
        if event == "cpython.run_file":
            if code.kept_hash(args[0]):
                _run_script(args[0])
        elif event == "os.rename":
            code.note_written(args[0])
            code.note_written(args[1])
        elif args[2] & _WRITING if event == "open" else event != "os.remove" or args[1] in (None, -1):
            code.note_written(args[0])

    watched = {"open", "os.rename", "os.remove", "os.truncate", "shutil.rmtree", "cpython.run_file"}
    hook.__cantrace__ = True  # type: ignore[attr-defined]  # debuggers and profilers go on working in the script
    sys.addaudithook(hook)


def _run_script(path: str) -> None:
    from importlib.machinery import SourceFileLoader

    names = vars(sys.modules["__main__"])
    names.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), names)
    sys.exit()
