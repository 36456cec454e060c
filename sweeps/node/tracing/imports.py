"""Tells which libraries a stage imports, also where its fork server has loaded them already.

Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys
import time
from collections.abc import Callable
from typing import Any

_STANDARD = os.path.dirname(os.__file__) + "/"
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + "/"
_SLOW_SECONDS = 0.05

_timed: list[tuple[float, Callable[[str, float], None]]] = []  # the import that is being timed, if any
_files: dict[str, dict[str, str]] = {}  # by preloaded library: `entry_of` for all that importing it loads
preloaded: list[str] = []  # the modules that were asked for
_reported: set[str] = set()
_listeners: list[Callable[[dict[str, str]], None]] = []


def identity_of(path: str) -> str:
    """Return what changes when an installer replaces the file."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_mtime_ns}"


def entry_of(module: str, path: str) -> dict[str, str]:
    """Return the module's name and identity by its path, if it is the outermost one of a library."""
    if "." in module and getattr(sys.modules.get(module.rpartition(".")[0]), "__file__", None):
        return {}
    if path.startswith(_OURS) or (path.startswith(_STANDARD) and "-packages/" not in path):
        return {}
    return {os.path.abspath(path): f"{module} {identity_of(path)}"}


class ModuleSpec(importlib.machinery.ModuleSpec):
    """The spec of a preloaded module. Importing such a module raises no audit event, but asks its spec this."""

    library: str

    @property
    def _initializing(self) -> bool:
        if _listeners and self.library not in _reported:
            _reported.add(self.library)
            for listener in _listeners:
                listener(_files[self.library])
        return False

    @_initializing.setter
    def _initializing(self, _: bool) -> None:
        pass


def listen(listener: Callable[[dict[str, str]], None]) -> None:
    """Call `listener` with the entries of each preloaded library, at its first import from here on."""
    _reported.clear()
    _listeners[:] = [listener]


def listen_too(listener: Callable[[dict[str, str]], None]) -> None:
    _listeners.append(listener)


class _TimedSpec(importlib.machinery.ModuleSpec):
    """The spec of a module while its import is timed. It learns of the end with no frame of ours on the stack."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            super().__setattr__("__class__", importlib.machinery.ModuleSpec)
            began, report = _timed.pop()
            if (seconds := time.perf_counter() - began) >= _SLOW_SECONDS:
                report(self.name, seconds)


def time_import(module: str, path: str, report: Callable[[str, float], None]) -> None:
    """Have the seconds reported if this library's module, whose import has begun, is slow and not part of another's."""
    if not _timed and "-packages/" in path:
        spec = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
        if type(spec) is importlib.machinery.ModuleSpec and getattr(spec, "_initializing", False):
            _timed.append((time.perf_counter(), report))
            spec.__class__ = _TimedSpec


def preload(name: str) -> None:
    """Import a module for forks to inherit, and remember which libraries come with it."""
    brought: dict[str, str] = {}
    before = set(sys.modules)
    listen(brought.update)
    try:
        importlib.import_module(name)
    finally:
        _listeners.clear()
        for module in sorted(sys.modules.keys() - before):  # a package before its modules
            brought.update(_watch(module))
        if library := _library_of(name):
            _files[library].update(brought)


def _watch(module: str) -> dict[str, str]:
    spec: Any = getattr(sys.modules.get(module), "__dict__", {}).get("__spec__")
    if type(spec) is not importlib.machinery.ModuleSpec or not spec.has_location:
        return {}
    entry = {} if _library_of(module) else entry_of(module, spec.origin or "")
    if entry:
        _files[module] = dict(entry)
    if library := _library_of(module):
        vars(spec)["library"] = library
        spec.__class__ = ModuleSpec
    return entry


def _library_of(module: str) -> str:
    while module and module not in _files:
        module = module.rpartition(".")[0]
    return module
