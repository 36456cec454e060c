"""Makes a fork of the preloaded interpreter begin and end as a fresh interpreter would."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import importlib.util
import io
import itertools
import linecache
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

from sweeps.node.attempt import DEFAULT_PRELOAD
from sweeps.node.hooks.site_hook import install_hooks
from sweeps.node.process import huge_pages
from sweeps.node.process.descendants import LIBC, LINUX, die_with_parent
from sweeps.node.tracing import imports

# Imported by torch at the first optimizer step, which would otherwise cost each attempt seconds.
_TORCH_EXTRAS = ("torch._dynamo", "torch.profiler._cupti_monitor")
# `torch.manual_seed` formats the stack, for which each fork would read these modules' files.
_ON_THE_STACK = {
    *(f"sweeps.node.process.{name}" for name in ("forkserver", "supervisor", "forked", "call", "script")),
    *(f"torch.{name}" for name in ("random", "_compile", "_dynamo.eval_frame")),
    *(f"torch.{device}{part}" for device in ("cuda", "xpu", "mtia") for part in ("", ".random")),
}
_MARK = f"{__name__}.mark"  # in `sys.modules`, after the last that a fork has inherited
_ANY_FILE = io.IOBase.__mro__[1]  # the concrete base of all files, which is far quicker to test for
_ACCELERATORS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg", "/dev/accel", "/dev/neuron")


class Unforkable(Exception):
    """A module did something at import that no fork could live with."""


def preload(modules: list[str], refused: Collection[str]) -> dict[str, str]:
    """Import libraries for all forks to inherit. Returns the error of each that failed; raises Unforkable."""
    handlers: list[Callable[..., Any]] = []
    register = atexit.register

    def noting(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        handlers.append(function)
        return register(function, *args, **kwargs)

    errors = {}
    atexit.register = noting
    extras = _TORCH_EXTRAS if "torch" in modules and "torch" not in refused else ()
    for name in (name for name in (*modules, *extras) if name not in refused):
        before = _unforkable()
        try:
            imports.preload(name)
        except Exception as error:
            errors[name] = f"{type(error).__name__}: {error}"
        for deed, count in _unforkable().items():
            if count > before[deed] and (deed == "starts CUDA" or name not in (*DEFAULT_PRELOAD, *extras)):
                raise Unforkable(name, f"it {deed} when it is imported, so each attempt imports it anew")
    atexit.register = register
    imports.preloaded[:] = [name for name in modules if name in sys.modules]
    # At exit torch logs compiler statistics and unregisters its operators: 40 ms that change nothing.
    for handler in handlers:
        module = getattr(handler, "__module__", None) or ""
        if module.startswith(("torch._dynamo", "torch._subc", "torch._C")):
            atexit.unregister(handler)
    _spare_finalizers()
    for name in sys.modules.keys() & _ON_THE_STACK if "torch" in sys.modules else ():
        linecache.getlines(sys.modules[name].__file__ or "")
    gc.collect()
    gc.freeze()  # a collection in a fork would otherwise touch, and so copy, every page
    if modules:
        huge_pages.make_huge()
    return {name: error for name, error in errors.items() if name in modules}


def _spare_finalizers() -> None:
    """Keep forks from running the libraries' finalizers. Only a stage that makes its own need look for any."""
    finalize: Any = weakref.finalize
    for finalizer in list(finalize._registry):
        finalizer.atexit = False
    atexit.unregister(finalize._exitfunc)
    finalize._registered_with_atexit = False


def _unforkable() -> dict[str, int]:
    """Count what spoils a fork: threads and GPU drivers do not survive it, and answers about GPUs differ by stage."""
    files = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")] if LINUX else []
    return {
        "starts CUDA": files.count("/dev/nvidia-uvm"),
        "looks for a GPU": sum(file.startswith(_ACCELERATORS) for file in files),
        "starts a thread": threading.active_count(),
    }


def libraries_among(modules: list[str], project: str) -> list[str]:
    """Return the modules that are not the project's own, which may be edited or frozen, without importing any."""
    specs = (importlib.util.find_spec(name.partition(".")[0]) for name in modules)
    places = ([spec.origin or "", *(spec.submodule_search_locations or ())] if spec else [] for spec in specs)
    return [name for name, paths in zip(modules, places) if not _any_in(project, paths)]


@functools.cache
def has_loaded(project: str) -> bool:
    """Tell whether project code was preloaded, which would escape a fork's trace. The first answer is kept."""
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] != "sweeps"]
    return _any_in(project, (str(getattr(module, "__dict__", {}).get("__file__")) for module in modules))


def _any_in(project: str, paths: Iterable[str]) -> bool:
    libraries = (sys.prefix + "/", sys.base_prefix + "/")
    roots = (project + "/", os.path.realpath(project) + "/")
    inside = (path for path in paths if path.startswith(roots))
    return any("site-packages" not in path and not path.startswith(libraries) for path in inside)


def become_stage(
    run: Callable[[], int], code_root: str, cwd: str, env: dict[str, str], logs: list[int]
) -> NoReturn:
    """Make this fork a stage's process, and end with the exit code of `run`; if that is negative, by that signal."""
    code = 1
    try:
        os.setsid()
        die_with_parent()
        for target_fd, fd in enumerate(logs):
            os.dup2(fd, target_fd)
            os.close(fd)
        sys.stdout, sys.stderr = _reopened(sys.stdout), _reopened(sys.stderr)
        sys.__stdout__, sys.__stderr__ = sys.stdout, sys.stderr  # type: ignore[misc]
        os.chdir(cwd)
        os.environ.update(env)
        _reseed()
        install_hooks()
        sys.modules[_MARK] = sys.modules[__name__]
        code = run()
        code = _finish(code_root) or code
        if code < 0:
            signal.signal(-code, signal.SIG_DFL)
            signal.raise_signal(-code)
    except BaseException:
        code = 1
        traceback.print_exc()
    finally:
        os._exit(code & 0xFF)


def _reopened(stream: Any) -> io.TextIOWrapper:
    """Reopen a stream unbuffered, like `python -u`: the log is always current, and whole if the stage crashes."""
    raw = io.FileIO(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(raw, stream.encoding, stream.errors, write_through=True)


def _reseed() -> None:
    """Reseed NumPy and torch, as forks inherit their generators' state. Python's own `random` sees to itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _finish(code_root: str) -> int:
    """Do what an interpreter does at exit, but for tearing down the libraries. Non-zero if output was lost."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # Held, so that the collector cannot close a file before the buffer that wraps it.
    files = [item for item in gc.get_objects() if issubclass(type(item), _ANY_FILE)]
    for name in list(itertools.takewhile(_MARK.__ne__, reversed(sys.modules))):
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
        if name in ("__main__", "__mp_main__") or (
            path.startswith(code_root) and "site-packages" not in path
        ):
            _unload(name)
    gc.collect()
    code = 0
    for file in sorted(files, key=_closing_order):
        try:
            file.flush() if _is_standard(file) else file.close()
        except (ValueError, BufferError):
            pass  # closed or detached already; or in memory, and still in use
        except OSError:
            code = 120
            traceback.print_exc()
    LIBC.fflush(None)
    return code


def _is_standard(file: Any) -> bool:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return bool(file.fileno() <= 2)
    return False


def _unload(name: str) -> None:
    """Let go of one of the user's modules, so that the finalizers of its objects run."""
    del sys.modules[name]
    parent, _, child = name.rpartition(".")
    getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)


def _closing_order(file: Any) -> int:
    """Sort wrappers before what they wrap: text, then compressors, then buffers, then descriptors."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, io.RawIOBase):
        return 3
    return 2 if type(file).__module__ == "_io" else 1
