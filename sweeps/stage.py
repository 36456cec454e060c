"""`sweeps.current()`: what a stage's own code knows about itself."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.metrics.own_files import hidden_file
from sweeps.metrics.rows import METRICS_FILE, line_for, rows_so_far, survey_rows
from sweeps.node import delivery
from sweeps.node.own_names import CONTEXT_FILE
from sweeps.node.process.real_params import real_params
from sweeps.node.tracing.trace import TRACE_FILE
from sweeps.wording import suggest


@dataclass
class Stage:
    """The attempt that this process is carrying out."""

    dir: Path
    checkpoint_dir: Path
    params: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    rank: int = 0
    world_size: int = 1
    weights: list[float] = field(default_factory=lambda: [1])
    # For "own" and "reference": each earlier stage's "dir", "checkpoint_dir" and "metrics", and "ask" if
    # the checkpoint folder has yet to be brought to this node.
    _earlier: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    _metrics_fd: int | None = field(default=None, init=False, repr=False)

    def log(self, /, **metrics: Any) -> None:
        """Add a row to `metrics.parquet`. It is in the file when this returns."""
        if self._metrics_fd is None:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            self._metrics_fd = os.open(hidden_file(self.dir, METRICS_FILE), flags, 0o666)
        # One write a line, so that the lines of threads and child processes never interleave.
        line = line_for(metrics)
        while line:
            line = line[os.write(self._metrics_fd, line) :]

    def dir_of(self, stage: str, *, reference: bool = False) -> Path:
        """Return the folder of an earlier stage of this run, or of its reference run."""
        return Path(self._find(stage, reference)["dir"])

    def checkpoint_dir_of(self, stage: str, *, reference: bool = False) -> Path:
        """Return the checkpoint folder of an earlier stage of this run, or of its reference run.

        On a node that lacks the folder, this waits until it has been copied there.
        """
        found = self._find(stage, reference)
        if "ask" in found and (error := delivery.ask(*found["ask"])):
            raise SweepError(f"the checkpoint folder of '{stage}' could not be brought here: {error}.")
        return Path(found["checkpoint_dir"])

    def metrics_of(self, stage: str, *, reference: bool = False) -> dict[str, Any]:
        """Return an earlier stage's last logged values, with what it returned on top; of the reference run if asked."""
        metrics = dict(self._find(stage, reference)["metrics"])
        # This result is stale if they are read otherwise later.
        with contextlib.suppress(OSError), open(self.dir / TRACE_FILE, "a") as trace:
            trace.write(json.dumps(["metrics_of", "reference" if reference else "own", stage]) + "\n")
        return metrics

    def _find(self, stage: str, reference: bool) -> dict[str, Any]:
        if not self._earlier:
            return self._stand_in(stage)
        stages = self._earlier.get("reference" if reference else "own")
        if stages is None:
            raise SweepError("this run has no reference. Name one with the spec's `reference` key.")
        if stage not in stages:
            raise SweepError(f"'{stage}' is not an earlier stage of this run. {suggest(stage, stages)}")
        return dict(stages[stage])

    def _stand_in(self, stage: str) -> dict[str, Any]:
        """Stand in for a stage outside a sweep. All share one folder, so that `train(); audit()` works in a test."""
        metrics = survey_rows(rows_so_far(self.dir)).last
        return {"dir": self.dir, "checkpoint_dir": self.checkpoint_dir, "metrics": metrics}

    def __getstate__(self) -> dict[str, Any]:
        # A descriptor means nothing in the process that unpickles this.
        return {**self.__dict__, "_metrics_fd": None}


def current() -> Stage:
    """Return the running stage. Outside a sweep, a stand-in that works in `SWEEPS_DIR` or a temporary folder."""
    return _stage_in(os.environ.get("SWEEPS_DIR"))


@functools.cache
def _stage_in(folder: str | None) -> Stage:
    if folder is None:
        import tempfile

        folder = tempfile.mkdtemp(prefix="sweeps-")
    path = Path(folder)
    if (path / CONTEXT_FILE).exists():
        context = json.loads((path / CONTEXT_FILE).read_bytes())
        context["params"] = real_params(context["params"])
        return Stage(dir=path, **{**context, "checkpoint_dir": Path(context["checkpoint_dir"])})
    checkpoint_dir = Path(os.environ.get("SWEEPS_CHECKPOINT_DIR", path / "checkpoint"))
    path.mkdir(parents=True, exist_ok=True)
    checkpoint_dir.mkdir(parents=True, exist_ok=True)
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    rank = int(os.environ.get("RANK", 0))
    return Stage(path, checkpoint_dir, rank=rank, world_size=world_size, weights=[1] * world_size)
