"""One run in the foreground, without Ray, so that `breakpoint()` works. Its files never count as results."""

import asyncio
import os
import signal
import tempfile
import time
from pathlib import Path

from sweeps.backends.base import LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.control.progress import View
from sweeps.engine.prepare import disk, launch_lines
from sweeps.engine.prepare.launch_code import paths_for
from sweeps.engine.prepare.preparation import Preparation
from sweeps.engine.runtime.loop import EventLoop
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs
from sweeps.project.staleness import Assessment
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.journal_file import Journal
from sweeps.store.journal.state import State
from sweeps.wording import suggest


def debug(plan: Plan, name: str, view: View) -> int:
    run = next((run for run in plan.runs if name in (run.name, run.id)), None)
    if run is None:
        raise SweepError(f"there is no run '{name}'. {suggest(name, (run.name for run in plan.runs[:5000]))}")
    jobs, chains = build_jobs(plan)
    wanted = {job for own in chains[run.id] for job in (own, *own.needs)}
    folder = Path(tempfile.mkdtemp(prefix="sweeps-debug-"))
    paths, journal = paths_for(plan.project, folder), Journal(folder, state := State())
    work = Preparation(plan, jobs, chains, wanted, Assessment())
    journal.write_together(launch_lines.launch_events(state, work, folder, {}, time.time()))
    launcher = LaunchInfo(plan.name, state.sweep_id, paths, dict(os.environ), [], False, lambda _: ())
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the stage, or its debugger

    async def execute() -> None:
        async with EventLoop(LocalBackend(launcher, in_foreground=True), journal, folder, view) as shell:
            limits = Limits(shell.gpus, max_parallel=1, lenient=True)
            checks = Consistency(state, excused={job.key for job in wanted})
            controller = Controller(plan, state, disk.view_of(paths), os.environ, limits, checks)
            await shell.run(controller, [job for job in jobs if job in wanted])

    asyncio.run(execute())
    view.say(f"The files are in {folder}")
    attempts = [attempt for job in wanted if (attempt := state.last(job.key))]
    if any(replica.returncode == -signal.SIGINT for attempt in attempts for replica in attempt.replicas):
        return 130
    return int(any(attempt.status != Status.OK for attempt in attempts))
