"""Notes, inside a stage's Python processes, which project files they use, and which libraries they import.

Other interpreters that a stage starts load this too, so it keeps to the syntax of Python 3.8.
"""

from __future__ import annotations

import _thread
import contextlib
import hashlib
import importlib.machinery
import json
import marshal
import os
import sys
from types import CodeType
from typing import Any

from sweeps.metrics.own_files import make_way
from sweeps.node import interfaces
from sweeps.node.hooks import frozen, preemption, reproducing
from sweeps.node.tracing import compiled_opens, imports
from sweeps.node.tracing.fingerprints import glance
from sweeps.node.tracing.writers import Claims

TRACE_FILE = ".trace.jsonl"
SETTINGS_VARIABLE = "SWEEPS_TRACE"
MOST_DATA_FILES = 2000

_WRITING = os.O_WRONLY | os.O_TRUNC
_NOT_PROJECT = ("/site-packages/", "/dist-packages/", "/__pycache__/", "/.git/")
_SEEK_MODULES = ("importlib", "_frozen_importlib", "pkg_resources", "sweeps.node.")


class Tracer:
    """Appends a line to the trace `file` for each project file that this process uses.

    `roots` pairs folders with the prefix that their files get in the record, or None to pass them over.
    `cache` is a folder for compiled modules.
    """

    def __init__(self, file: str, roots: list[tuple[str, str | None]], cache: str, claims: Claims) -> None:
        self.file, self.cache, self.claims = file, cache, claims
        self.busy: set[int] = set()  # the threads that are opening files for us, and not for the stage
        self.signals = preemption.Watch(self.on_termination)
        self.roots = sorted(roots, key=lambda root: -len(root[0]))
        self.seen: set[tuple[str, str]] = set()  # kinds of use, and names
        self.data_files = 0

    def name_of(self, path: Any) -> str | None:
        if isinstance(path, int):
            return None
        absolute = os.path.abspath(os.fsdecode(path))
        for root, prefix in self.roots:
            if absolute.startswith(root):
                inside = "/" + absolute[len(root) :]
                foreign = prefix is None or any(part in inside for part in _NOT_PROJECT)
                return None if foreign else f"{prefix}{inside[1:]}"
        return None

    def note(self, *entry: str) -> None:
        self.note_all([entry])

    def note_all(self, entries: list[tuple[str, ...]]) -> None:
        # Opened each time: the stage may close or reuse any descriptor that we kept.
        fd = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            os.write(fd, "".join(json.dumps(entry) + "\n" for entry in entries).encode())
        finally:
            os.close(fd)

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if (thread := _thread.get_ident()) in self.busy:
            return
        self.busy.add(thread)
        try:
            if event == "open":
                self.on_open(args[0], args[2])
            elif event == "os.rename":
                self.on_write(args[1])
            elif event == "save" and (name := self.name_of(args[0])):
                self.note("saved", name)
                self.claim(name, args[0])
            elif event == "ctypes.dlopen" and args[0]:
                self.on_read(args[0])
            elif event == "import" and args[1]:  # an extension module
                self.on_read(args[1])
                self.on_module(args[0], args[1])
            elif event in ("os.listdir", "os.scandir"):
                self.on_listing(args[0])
            elif event == "subprocess.Popen":
                self.on_program(args[0], args[1], args[2])
            elif event in ("os.kill", "os.killpg"):
                self.signals.on_kill(*args)
        except (OSError, TypeError, ValueError):
            pass  # whatever is wrong with the path is for the stage's own call to report
        finally:
            self.busy.discard(thread)

    def on_termination(self) -> None:
        with contextlib.suppress(OSError):
            self.note("signal", "SIGTERM")

    def on_program(self, program: Any, arguments: Any, cwd: Any) -> None:
        """Note a program that the stage starts, and the script that it is given, which are code too."""
        for word in [program, *(arguments[1:2] if isinstance(arguments, (list, tuple)) else ())]:
            path = os.path.join(os.fsdecode(cwd or ""), os.fsdecode(word))
            if os.access(path, os.X_OK) or path.endswith(".sh"):
                self.on_read(path)

    def on_module(self, module: str, path: str) -> None:
        if not self.name_of(path):
            self.on_libraries(imports.entry_of(module, path))

    def on_slow_import(self, module: str, seconds: float) -> None:
        with contextlib.suppress(OSError):
            self.note("slow", module, f"{seconds:.3f}")

    def on_libraries(self, entries: dict[str, str]) -> None:
        if entries:
            with contextlib.suppress(OSError):
                self.note_all([("module", *entry) for entry in entries.items()])

    def on_listing(self, path: Any) -> None:
        """Note a project folder that the stage lists, once, unless that is a search for modules."""
        name = None if isinstance(path, int) else self.name_of(os.path.join(os.fsdecode(path or "."), "_"))
        if not name or ("listed", name) in self.seen:
            return
        caller: Any = sys._getframe()
        while caller and caller.f_globals.get("__name__") in (__name__, frozen.__name__):
            caller = caller.f_back
        if not (caller and str(caller.f_globals.get("__name__")).startswith(_SEEK_MODULES)):
            self.seen.add(("listed", name))
            self.note("listed", name[:-1])

    def on_open(self, path: Any, flags: int) -> None:
        if not flags & (_WRITING | os.O_RDWR):
            self.on_read(path)
        elif flags & _WRITING or self.data_files >= MOST_DATA_FILES:
            self.on_write(path, replaces=bool(flags & os.O_TRUNC))
        elif self.name_of(path):
            # Whether a file that is open for both gets written shows only afterwards. A new one is no input.
            has_data = os.path.isfile(path) and os.path.getsize(path)
            self.on_read(path, "opened") if has_data else self.on_write(path)

    def on_write(self, path: Any, replaces: bool = True) -> None:
        make_way(os.path.dirname(self.file), path)
        name = self.name_of(path)
        if name and ("wrote", name) not in self.seen:
            self.seen.add(("wrote", name))
            self.note("wrote", name)
        if name and replaces:
            self.claim(name, path)

    def claim(self, name: str, path: Any) -> None:
        # A file that was read before it is written, as a shared list of results is, is not this run's own.
        if name in self.claims.names or ("read", name) not in self.seen:
            self.claims.claim(name, os.fsdecode(path))

    def on_read(self, path: Any, kind: str = "read") -> None:
        name = self.name_of(path)
        is_new = (kind, name) not in self.seen and self.data_files < MOST_DATA_FILES
        is_checked = is_new or name in self.claims.names
        if name and is_checked and self.claims.is_anothers(name, os.fsdecode(path)):
            self.note("foreign", name)
        if not name or self.seen & {(kind, name), ("wrote", name)} or self.claims.is_own(name):
            return
        if self.data_files >= MOST_DATA_FILES:  # from here on, one file stands for its like in its folder
            like = ("many", os.path.dirname(name) + "/*" + os.path.splitext(name)[1])
            if like not in self.seen and os.path.isfile(path):
                self.seen.add(like)
                self.note("many", name)
            return
        if found := glance(path):
            self.seen.add((kind, name))
            self.data_files += 1
            self.note(kind, name, found)

    def on_served(self, path: Any, sha: str) -> None:
        """Note that a frozen stage got the kept copy with this hash, in place of the file."""
        if (name := self.name_of(path)) and ("served", name) not in self.seen:
            self.seen.add(("served", name))
            self.note("served", name, sha)

    def on_compiled_open(self, path: Any, mode: str) -> None:
        self.on_event("save" if mode == "w" else "open", (path, mode, os.O_RDONLY))

    def compile(self, name: str, path: str) -> CodeType:
        """Compile a module from the very bytes that are recorded. A `.pyc` can outlive a quick edit of its source."""
        self.seen.add(("read", name))
        with open(path, "rb") as file:
            source = file.read()
        sha = hashlib.sha256(source).hexdigest()
        self.note("read", name, sha)
        key = repr((sha, path, sys.version, sys.flags.optimize)).encode()
        cached = os.path.join(self.cache, hashlib.sha256(key).hexdigest())
        try:
            with open(cached, "rb") as file:
                code: CodeType = marshal.loads(file.read())
                return code
        except (OSError, EOFError, ValueError):
            code = compile(source, path, "exec", dont_inherit=True)
        with contextlib.suppress(OSError):
            with open(f"{cached}.{os.getpid()}", "wb") as draft:
                draft.write(marshal.dumps(code))
            os.replace(draft.name, cached)
        return code


def install() -> None:
    """Trace this process from here on, with the settings that the supervisor put in its environment."""
    reproducing.install()
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    # A virtual environment inside the project is no part of it.
    libraries = [(prefix.rstrip("/") + "/", None) for prefix in (sys.prefix, sys.base_prefix)]
    libraries = [entry for entry in libraries if entry[0] not in dict(settings["roots"])]
    claims = Claims(*settings["claims"])
    tracer = Tracer(settings["file"], settings["roots"] + libraries, settings["cache"], claims)
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self: Any, module: str) -> Any:
        interfaces.keep_store_on_loopback()  # torch imports much else after the module that has it
        name = tracer.name_of(self.path) if type(self) is loader else None
        if not name:
            tracer.on_module(module or self.name, self.path)
            imports.time_import(module or self.name, self.path, tracer.on_slow_import)
        return tracer.compile(name, self.path) if name else usual(self, module)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in watched:  # this runs for every audit event, so it does as little as it can
            tracer.on_event(event, args)

    watched = {"open", "os.rename", "ctypes.dlopen", "import", "subprocess.Popen", "os.listdir", "os.scandir"}
    watched |= {"os.kill", "os.killpg"}
    compiled_opens.install(tracer.on_compiled_open)
    interfaces.keep_store_on_loopback()
    loader.get_code = get_code
    sys.addaudithook(hook)
    imports.listen(tracer.on_libraries)
    frozen.install(tracer.on_served)
