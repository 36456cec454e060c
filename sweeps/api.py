"""`sweeps.run`. The launch gets a process of its own, so the caller's signals, environment and Ray are untouched."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from sweeps.bundle import python_command
from sweeps.errors import SweepError

if TYPE_CHECKING:
    from sweeps.report.results import Results


def run(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    address: str | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    set: Mapping[str, Any] | None = None,
    repeats: int | None = None,
    only: Mapping[str, Any] | None = None,
    stale: Literal["rerun", "keep", "pin"] | None = None,
    rerun: str | None = None,
    max_failures: int | None = None,
    wait_for_nodes: float | str = 0,
    dashboard: bool = True,
    freeze: bool = False,
    detach: bool = False,
    update: bool = False,
    mirror: str | None = None,
    on_end: str | None = None,
    slurm: str | None = None,
    max_jobs: int | None = None,
    slurm_head: str | None = None,
) -> "Results":
    """Launch a sweep and return its results, failed runs included. The arguments are `sweeps launch`'s options.

    With `detach` or `slurm`, or an `update` that a running launch takes, they are the results so far.
    Raises SweepError if nothing could be started, and KeyboardInterrupt once an interrupted sweep has stopped.
    """
    options: dict[str, Any] = {
        "out": out,
        "address": address,
        "cpus": cpus,
        "gpus": gpus,
        "stale": stale,
        "rerun": rerun,
        "freeze": freeze,
        "update": update,
        "mirror": mirror,
        "on_end": on_end,
    }
    options |= {"only": list((only or {}).items()), "max_failures": max_failures, "dashboard": dashboard}
    order = {
        "spec": spec,
        "set": set,
        "repeats": repeats,
        "wait_for_nodes": wait_for_nodes,
        "detach": detach,
        "slurm": slurm,
        "max_jobs": max_jobs,
        "slurm_head": slurm_head,
        "options": options,
    }
    try:
        line = json.dumps(order, default=_jsonable) + "\n"
    except (ValueError, RecursionError, TypeError) as error:
        raise SweepError(f"the spec is not plain data: {error}.") from None
    status, answer = _converse(line)
    if "error" in answer:
        raise SweepError(answer["error"])
    if status > 128:
        raise KeyboardInterrupt
    if "folder" not in answer:
        raise SweepError(
            f"the launcher ended with status {status}; its output is above. Run again to resume."
        )
    from sweeps.report.results import load

    return load(answer["folder"])


def _jsonable(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        if len(value) <= 10**6:
            return list(value)
        return {"range": {"from": value[0], "to": value[-1], "step": value.step}}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} is not a number, text, list or mapping")


def _converse(line: str) -> tuple[int, dict[str, str]]:
    answer_end, child_end = os.pipe()
    with (
        open(answer_end) as answer,
        subprocess.Popen(
            python_command("sweeps.cli.from_python", str(child_end)),
            stdin=subprocess.PIPE,  # stays open: its closing tells the launch that we are gone
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[child_end],
            start_new_session=True,
            text=True,
            errors="replace",
        ) as child,
    ):
        os.close(child_end)
        assert child.stdin and child.stdout
        child.stdin.write(line)
        child.stdin.flush()
        interrupted = False
        while True:
            try:
                for text in child.stdout:  # through `sys.stdout`, so that a notebook shows it
                    with contextlib.suppress(OSError, UnicodeError):
                        print(text, end="", file=sys.stdout, flush=True)
                reply = json.loads(answer.read() or "{}")
                return 130 if interrupted and child.wait() else child.wait(), reply
            except KeyboardInterrupt:
                interrupted = True
                child.send_signal(signal.SIGINT)
