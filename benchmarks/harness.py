"""What the benchmarks share: a private network, a folder to work in, and whole processes timed."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support import network  # noqa: E402
from support.processes import peak_kb_until_exit  # noqa: E402


class Timed(NamedTuple):
    seconds: float
    peak_bytes: int  # of the process itself
    output: str


@contextlib.contextmanager
def workplace() -> Iterator[Path]:
    """A copy of the jobs' code. Every Ray started from here, a peer's too, keeps to loopback."""
    network.isolate()
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.setdefault("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib"))
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        os.environ.update(network.quiet_variables(Path(folder, "home")))
        yield Path(shutil.copytree(HERE / "work", Path(folder, "work")))


def timed(
    command: list[Any], folder: Path, beside: Callable[[subprocess.Popen], None] | None = None
) -> Timed:
    """`beside` is called with the process, in a thread."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        if beside:
            threading.Thread(target=beside, args=[process], daemon=True).start()
        peak = 1024 * peak_kb_until_exit(process)
        seconds = time.perf_counter() - began
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{command} ended with {process.returncode}:\n{output[-3000:]}")
    return Timed(seconds, peak, output)


def launcher(folder: Path, spec: dict[str, Any], *options: Any) -> list[Any]:
    """The command that runs a spec into a new folder, `folder / "out"`."""
    (folder / "spec.json").write_text(json.dumps(spec))
    shutil.rmtree(folder / "out", ignore_errors=True)
    return [sys.executable, "-m", "sweeps.launch", "spec.json", "--out", "out", "--no-dashboard", *options]


def jobs(count: int, **stage: Any) -> dict[str, Any]:
    return {"grid": {"seed": {"range": {"from": 1, "to": count}}}, "stages": {"job": stage}}


def span_of(stages: Any) -> float:
    """Seconds from the first start to the last end."""
    starts = (stages.started_utc - stages.started_utc.min()).dt.total_seconds()
    return float((starts + stages.seconds).max())
