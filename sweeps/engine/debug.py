"""One run in the foreground, without Ray, so that `breakpoint()` works. Its files never count as results."""

import asyncio
import os
import signal
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from sweeps.backends.base import LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.control.orders import Replan
from sweeps.engine.options import Options
from sweeps.engine.prepare import launch_lines
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import prepare
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.journal_file import Journal
from sweeps.store.journal.state import State
from sweeps.wording import suggest


def debug(plan: Plan, name: str, view: View) -> int:
    run = next((run for run in plan.runs if name in (run.name, run.id)), None)
    if run is None:
        raise SweepError(f"there is no run '{name}'. {suggest(name, (run.name for run in plan.runs[:5000]))}")
    plan = replace(plan, search=None, until_clear=None, max_parallel=1)
    folder, state = Path(tempfile.mkdtemp(prefix="sweeps-debug-")), State()
    code, journal = LaunchCode(plan.project, folder, view), Journal(folder, state)
    work = prepare(plan, Options(address="local"), state, code, code.disk)
    wanted = {job for own in work.chains[run.id] for job in (own, *own.needs)}
    journal.write(*launch_lines.launch_events(state, work, folder, {}, time.time()))
    launcher = LaunchInfo(plan.name, state.sweep_id, code.paths, dict(os.environ), [], False, lambda _: ())
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the stage, or its debugger

    async def execute() -> None:
        backend = LocalBackend(launcher, in_foreground=True)
        todo = [job for job in work.jobs if job in wanted]
        async with EventLoop(backend, journal, folder, view, dict(os.environ), {}) as loop:
            controller = Controller(state, code.disk, Limits(backend.gpus, lenient=True))
            consistency = Consistency(state, excused={job.key for job in wanted})
            await loop.run(controller, Replan(plan, work.jobs, todo, work.options, consistency))

    asyncio.run(execute())
    view.say(f"The files are in {folder}")
    attempts = [attempt for job in wanted if (attempt := state.last(job.key))]
    if any(replica.returncode == -signal.SIGINT for attempt in attempts for replica in attempt.replicas):
        return 130
    return int(any(attempt.status != Status.OK for attempt in attempts))
