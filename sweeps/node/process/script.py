"""Runs `python script.py` or `python -m module` in a fork of the preloaded interpreter, as a new one would."""

from __future__ import annotations

import builtins
import json
import os
import runpy
import signal
import sys
import types
from collections.abc import Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from typing import Any, NoReturn

from sweeps.node.attempt import DEFAULT_PRELOAD, LOAD_TIME, script_in
from sweeps.node.process.call import exit_code_of, unshadow
from sweeps.node.tracing import imports
from sweeps.node.tracing.trace import TRACE_FILE

# Read by parts of torch that are preloaded with it, and that a new interpreter imports only at their first use.
_READ_LATE = (b"TORCHINDUCTOR_", b"TORCHDYNAMO_", b"TORCH_COMPILE_", b"TRITON_")


def run_script(argv: list[str]) -> int:
    """Run the command's script as `__main__`. Return its exit code, or minus the signal that it is to die of."""
    words = script_in(argv)
    is_module, main = words[0] == "-m", types.ModuleType("__main__")
    path = os.path.join(os.getcwd(), words[0])
    _set_path(os.getcwd() if is_module else os.path.dirname(os.path.realpath(path)))
    arguments = argv[argv.index(words[0]) + len(words) :]
    sys.argv, sys.orig_argv = [words[0], *arguments], argv  # type: ignore[misc,unused-ignore]
    vars(main).update(__builtins__=builtins, __annotations__={})
    _become_main(main)
    _Guard(imports.preloaded)
    try:
        if is_module:
            runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]  # as the interpreter does
        else:
            vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            with open(path, "rb") as file:
                source = file.read()
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        return exit_code_of(request)
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _set_path(home: str) -> None:
    given = list(dict.fromkeys(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep))))
    sys.path[:] = [*given, *(folder for folder in sys.path if folder not in given)]
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, home)
        unshadow(home)


def _become_main(main: types.ModuleType) -> None:
    """Put the module in place as the newest, and tell `multiprocessing`, which noted the old one at its import."""
    del sys.modules["__main__"]
    sys.modules["__main__"] = main
    if process := sys.modules.get("multiprocessing.process"):
        del sys.modules["__mp_main__"]
        sys.modules["__mp_main__"] = main
        vars(process)["ORIGINAL_DIR"] = os.getcwd()


class _Guard:
    """Ends this fork, for a new interpreter to take its place, if the script prepares an import that has been made."""

    def __init__(self, preloaded: Sequence[str]) -> None:
        self._awaited = {name.partition(".")[0] for name in preloaded}
        self._pid, self._variables, self._path = os.getpid(), dict(os.environ), list(sys.path)
        self._trace = os.path.join(os.environ["SWEEPS_DIR"], TRACE_FILE)
        imports.listen_too(self._on_import)
        sys.addaudithook(self._on_event)

    def _on_import(self, entries: dict[str, str]) -> None:
        names = self._awaited.intersection(entry.partition(" ")[0] for entry in entries.values())
        self._awaited -= names
        for name in sorted(names):
            for variable, _ in sorted(self._variables.items() ^ os.environ.items()):
                if LOAD_TIME.match(variable) or name not in DEFAULT_PRELOAD:
                    self._give_up(f"sets {variable} before it imports {name}")
            found = PathFinder.find_spec(name) if sys.path != self._path else None
            if found and found.has_location and found.origin != sys.modules[name].__file__:
                self._give_up(f"imports another {name}")

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "os.putenv" and os.fsencode(args[0]).startswith(_READ_LATE) and "torch" in sys.modules:
            caller: Any = sys._getframe(1)
            while caller.f_globals.get("__name__") in ("os", "collections.abc"):
                caller = caller.f_back
            if "-packages/" not in caller.f_code.co_filename:
                self._give_up(f"sets {os.fsdecode(args[0])}")

    def _give_up(self, reason: str) -> NoReturn:
        with open(self._trace, "a") as trace:
            trace.write(json.dumps(["unforkable", reason]) + "\n")
        os.kill(self._pid, signal.SIGKILL)  # this may be a fork of the script
        os._exit(1)
