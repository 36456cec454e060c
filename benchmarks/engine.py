"""What the launcher itself costs: driving attempts that take no time, and keeping the code.

python benchmarks/engine.py [attempts] [code]
"""

import contextlib
import sys
import time
from pathlib import Path
from unittest import mock

from harness import jobs, workplace
from sweeps.backends.base import Backend, Ended, NodeJoined
from sweeps.cli.display.terminal_view import QuietEndView
from sweeps.engine.launch import run_sweep
from sweeps.engine.options import Options
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.node.attempt import Outcome
from sweeps.node.hardware import describe
from sweeps.schedule.ledger import Node
from sweeps.spec.load import load_plan
from sweeps.status import Status
from sweeps.store.journal.state import State

ATTEMPTS = 20_000


class Instant(Backend):
    """Every attempt is ok at once. Requests are built, and the journal is written and synced, as ever."""

    nodes = (Node("here", ("here",), {"CPU": 64}),)

    def __init__(self, paths) -> None:
        super().__init__()
        self.paths, self.times = paths, []

    async def open(self, emit) -> None:
        await super().open(emit)
        emit(NodeJoined(self.nodes[0], describe(), self.paths, True))

    def start(self, attempt) -> None:
        self.times.append(time.perf_counter())
        outcome = Outcome(Status.OK, None, 0, time.time(), 0.001, 0.001, cpus=[0], metrics={"loss": 0.5})
        self.emit(Ended(attempt.job, [outcome]))

    def stop(self, job) -> None: ...
    def kill(self) -> None: ...


def attempts(folder: Path) -> None:
    from sweeps.engine import diagnostics

    plan, view = load_plan(jobs(ATTEMPTS, command="true {seed}") | {"project": str(folder)}), QuietEndView()
    (out := folder / "out").mkdir()
    with diagnostics.logged_in(out), LaunchCode(folder, out, view) as code:
        backend = Instant(code.paths)
        with mock.patch(
            "sweeps.engine.runtime.execution.backend_for", lambda *_: contextlib.nullcontext((backend, None))
        ):
            assert run_sweep(plan, Options(), code, {}) == (0, plan)
    print(
        f"one launcher drives {(ATTEMPTS - 1) / (backend.times[-1] - backend.times[0]):,.0f} attempts a second"
    )


def code(folder: Path) -> None:
    project, out = folder / "project", folder / "kept"
    for number in range(1000):
        (path := project / f"package{number // 25}" / f"module{number}.py").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(f"VALUE = {number}\n" * 500)
    (project / ".gitignore").write_text(
        "".join(f"*.ending{number}\nfolder{number}/\n" for number in range(80))
    )
    out.mkdir()
    plan, size = load_plan(jobs(1, command="true {seed}") | {"project": str(project)}), 0
    for turn in ("first", "second"):
        with LaunchCode(project, out, QuietEndView()) as kept:
            began = time.perf_counter()
            kept.keep(plan)
            seconds, before = time.perf_counter() - began, size
            size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
            began = time.perf_counter()
            kept.freeze(plan, State())
            frozen = time.perf_counter() - began
        print(
            f"1,000 files, {turn}: kept in {seconds:.2f} s, {size - before:,} new bytes; frozen in {frozen:.2f} s"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (attempts, code)}
    with workplace() as place:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](place)
