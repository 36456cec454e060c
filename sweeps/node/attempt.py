"""The plain data that crosses to a node and back, for one process of one attempt."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sweeps.node.hooks.argcheck import RESUME_VARIABLE
from sweeps.status import Status

# The backend picks the GPUs, so the launcher leaves this mark for `{stage.gpu_ids}` and the node fills it in.
GPU_IDS = "\0gpu_ids\0"

GRACE_SECONDS = 10.0
DEFAULT_PRELOAD = ("numpy", "torch")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# Read when the interpreter, NumPy or torch is loaded, and so too early for a fork.
LOAD_TIME = re.compile(
    r"(LD|DYLD|MALLOC|GLIBC|LC|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|NUMEXPR|NPY|NUMPY|ATEN|C10|DNNL|ONEDNN|TRITON)_"
    r"|PYTHON|TORCH|PYTORCH|CUDA|CUBLAS|CUDNN|(LANG|TZ|TMPDIR|HOME)$"
)


def script_in(command: Sequence[str]) -> list[str]:
    """Return `[script.py]` or `[-m, module]`, if that is what follows a command's interpreter and any `-u`."""
    words = list(command[2:4] if list(command[1:2]) == ["-u"] else command[1:3])
    if len(words) == 2 and words[0] == "-m":
        return words
    return [word for word in words[:1] if word.endswith(".py") and not word.startswith("-")]


def read_at_import(variables: Iterable[str], preload: Iterable[str]) -> list[str]:
    """Return the variables that a fork would get too late. Of libraries other than the default, any may be."""
    is_known = set(preload) <= set(DEFAULT_PRELOAD)
    return [name for name in variables if LOAD_TIME.match(name) or not is_known]


def is_python_script(command: Sequence[str]) -> bool:
    """Tell whether a spec's command can be forked."""
    return list(command[:1]) == ["python"] and bool(script_in(command))


class ForkServer(NamedTuple):
    """Which of a node's fork servers to use. The default is the small one, for stages that are not forked."""

    preload: tuple[str, ...] = ()
    threads: int = 1  # the libraries read this when they are imported
    python: str | None = None  # as in the request
    project: str = ""  # whose modules are never preloaded


class AttemptRequest(NamedTuple):
    """What to execute. All paths are the node's own."""

    token: str  # names the attempt in a request to stop it
    dir: str
    checkpoint_dir: str
    project: str
    bundle: str
    results: str
    call: str | None
    bundled: bool
    fresh: bool  # a new process, not a fork
    command: list[str] | None
    params: dict[str, Any]
    file_params: dict[str, Any]  # for `SWEEPS_PARAMS`, spelt as in a command
    env: dict[str, str]
    inputs: list[str]
    collect: list[str] | None
    parse: str | list[str] | None
    timeout: float | None
    cpus: float
    rank: int
    weights: list[float]
    earlier: dict[str, dict[str, Any]]
    python: str | None = None  # an interpreter or an environment's folder: absolute, or starting with `~`
    cwd: str | None = None  # absolute, or relative to the project
    read: Sequence[str] = ()  # globs of the files that the launcher follows while it runs
    gpus: Sequence[str] = ()  # its own
    visible_gpus: Sequence[str] = ()  # its group's on this node
    secrets: Mapping[str, str] = {}  # what must not stay in its folder, each with its mark
    grace: float = GRACE_SECONDS  # between SIGTERM and SIGKILL
    depth: int = 0  # as in `Paths`
    since: float = 0  # when its launch began, or was last updated
    resume_args: Sequence[str] = ()  # the backend adds them to `command`: see `resuming`

    @property
    def code_root(self) -> str:
        """Return the folder from which `call` is imported."""
        return self.bundle if self.bundled else self.project

    def resuming(self) -> AttemptRequest:
        """Return the request with any `resume_args` added to its command. It does not look for a checkpoint."""
        if not self.resume_args:
            return self
        return self._replace(
            command=[*(self.command or ()), *self.resume_args],
            env={**self.env, RESUME_VARIABLE: json.dumps(list(self.resume_args))},
        )

    def on_gpus(self, gpus: Sequence[str]) -> AttemptRequest:
        """Return the request with the devices that the backend has picked filled in."""
        ids = {GPU_IDS: ",".join(gpus)}
        return self._replace(
            gpus=gpus,
            visible_gpus=self.visible_gpus or gpus,
            command=substituted(self.command, ids),
            cwd=substituted(self.cwd, ids),
            env=substituted(self.env, ids),
            params=substituted(self.params, ids),
            file_params=substituted(self.file_params, ids),
        )


class Outcome(NamedTuple):
    """How the process ended. Without a `returncode`, it never started or nothing more is known of it.

    The journal keeps the fields that `sweeps.store.journal.state.Replica` has too, under the same names.
    """

    status: Status
    error: str | None = None
    returncode: int | None = None
    started: float | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    cpu_wait_seconds: float | None = None
    paused_seconds: float | None = None
    peak_rss_bytes: int | None = None
    baseline_rss_bytes: int | None = None
    cpus: list[int] | None = None
    gpus: list[str] | None = None
    gpu: int | None = None
    peak_gpu_bytes: int | None = None
    gpu_shared: bool | None = None
    gpu_busy: float | None = None  # the share of its time in which its GPU computed
    device: str | None = None
    hardware: str | None = None
    warnings: list[str] | None = None
    logged: dict[str, list[str]] | None = None
    rows: int | None = None
    left_on: str | None = None
    returned: list[str] | None = None
    reading: dict[str, Any] | None = None  # the launcher adds it
    failed_at: float | None = None  # tells which of several replicas failed first
    is_unserved: bool = (
        False  # it was not started, as it would have read these `files` and not the frozen ones
    )
    imports: Mapping[str, float] = {}  # the seconds that it took to import each slow library
    metrics: Mapping[str, Any] = {}
    files: Mapping[str, str] = {}  # the fingerprints of what it read
    wrote: Mapping[str, str | None] = {}  # and of the project files that it left

    def failed(self, error: str) -> Outcome:
        """Return the outcome as failed by a fault found afterwards. An earlier fault is the cause, and stays."""
        return self._replace(status=Status.FAILED, error=error) if self.status == Status.OK else self

    def warned(self, *warnings: str) -> Outcome:
        return self._replace(warnings=[*(self.warnings or ()), *warnings]) if warnings else self


def substituted(value: Any, texts: dict[str, str]) -> Any:
    """Return plain data with each key of `texts` replaced by its value in all strings, however deeply nested."""
    if isinstance(value, dict):
        return {key: substituted(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [substituted(item, texts) for item in value]
    for old, new in texts.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value
