"""A launch from beginning to end. Start reading here."""

import asyncio
import contextlib
import errno
import gc
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from sweeps.backends.base import Backend, Launcher
from sweeps.backends.local import LocalBackend
from sweeps.backends.ray import start
from sweeps.bundle import bundle_root
from sweeps.engine import diagnostics, disk, notices, record, requests
from sweeps.engine.checks import Checks
from sweeps.engine.controller import Controller, Limits
from sweeps.engine.options import Options
from sweeps.engine.progress import View
from sweeps.engine.shell import Shell
from sweeps.engine.summary import write_summary
from sweeps.errors import SweepError
from sweeps.node.attempt import ForkServer
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job, build_jobs, jobs_of
from sweeps.project.staleness import Verdict, assess, is_bundled
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.spec.resolve import invocation_of, setup_of, stand_ins
from sweeps.store import layout, lock
from sweeps.store.follower import Follower
from sweeps.store.journal import Journal, replay

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOENT)


class Interrupted(KeyboardInterrupt):
    def __init__(self, signum: int) -> None:
        self.signum = signum


def launch(plan: Plan, options: Options, view: View) -> int:
    """Returns the exit status; raises SweepError if nothing was started.

    It takes over this process's signals and environment, and Ray's threads stay: exit afterwards.
    """
    folder = options.results_folder(plan)
    _raise_on_signals()
    try:
        with lock.locked(folder, view.say), diagnostics.logged_in(folder):
            environment = _users_environment()
            status, has_tables = Launch(plan, options, view, folder, environment).run()
            if has_tables:
                _raise_on_signals()
                if plan.summary and status < 128:
                    write_summary(plan.summary, plan.project, folder, environment, view)
                _write_report(folder, view)
                view.results(folder)
            return status
    except Interrupted as interrupt:
        view.warn("interrupted.")
        return 128 + interrupt.signum
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise SweepError(f"cannot write to {error.filename or folder}: {error.strerror}.") from None


def _stop_signals() -> list[int]:
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


def _raise_on_signals() -> None:
    def interrupt(signum: int, _: object) -> NoReturn:
        raise Interrupted(signum)

    for signum in _stop_signals():
        signal.signal(signum, interrupt)


def _users_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if paths := environment.get("PYTHONPATH"):  # stages start in another folder
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment


def _write_report(folder: Path, view: View) -> None:
    """Unless it was drawn after the journal's last line."""
    report = folder / layout.REPORT
    if "SWEEPS_TEST_NO_REPORT" in os.environ or (
        report.exists() and report.stat().st_mtime_ns > (folder / layout.JOURNAL).stat().st_mtime_ns
    ):
        return
    gc.unfreeze()
    gc.collect()  # the report of a large sweep needs the memory that its state took
    try:
        from sweeps.report.page import write_report

        write_report(folder)
    except Exception as error:
        report.unlink(missing_ok=True)
        view.warn(f"could not draw {layout.REPORT}; the results are whole. {error!r}")


@dataclass
class Launch:
    plan: Plan
    options: Options
    view: View
    folder: Path
    environment: dict[str, str]  # the user's own, before Ray is set up
    status: int | None = None  # set when the launch ends otherwise than by running all that it was asked to
    recorded: bool = False

    def run(self) -> tuple[int, bool]:
        """The exit status, and whether the tables could be written."""
        self.began = time.time()
        self.paths = Paths(str(self.plan.project), str(bundle_root()), str(self.folder))
        self.jobs, chains = build_jobs(self.plan)
        wanted = jobs_of(select(self.plan, self.options.only), chains)
        self.runs = record.runs_event(self.plan, chains)
        self.journal = Journal(self.folder, replay(self.folder), self.view.warn)
        state = self.journal.state
        record.close_abandoned(self.journal, self.folder)
        verdict = self._assess(wanted, self.options.stale, self.options.stages_to_rerun(self.plan))
        gc.freeze()  # the plan and the state are there for good; collections need not walk them
        gc.enable()
        if verdict.undecided:
            raise SweepError(notices.stale_refusal(verdict))
        notices.announce(self.plan, verdict, wanted, state, self.view)
        try:
            with Follower(self.folder) as follower:
                if verdict.todo:
                    self._execute(verdict)
                elif not record.says_nothing_new(state, self.plan, self.runs, verdict):
                    self._record_launch(verdict)
                self._write_tables(follower)
        except OSError as error:
            if not self.recorded:
                raise
            self.view.warn(
                f"cannot write to {self.folder}: {error.strerror or error}. All that finished before is safe; "
                "put that right, and launch again."
            )
            return self.status or 1, False
        return self.status or int(not all(state.is_settled(job.key) for job in wanted)), True

    def _assess(self, wanted: set[Job], policy: str | None, rerun: list[str]) -> Verdict:
        return assess(
            self.plan, self.jobs, wanted, self.journal.state, disk.world_at(self.paths), policy, rerun
        )

    def _record_launch(self, verdict: Verdict) -> None:
        record.write_launch(self.journal, self.plan, self.folder, self.runs, verdict, self.began)
        self.recorded = True
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        for name in (layout.SUMMARY, layout.REPORT):
            (self.folder / name).unlink(missing_ok=True)

    def _execute(self, verdict: Verdict) -> None:
        disk.check_temporary_folder()
        with self._backend(verdict.todo) as (backend, dashboard):
            if dashboard:
                self.view.dashboard(dashboard)
            try:
                controller = asyncio.run(self._drive(backend, verdict))
            finally:
                if self.recorded:
                    # The journal gets its last line, however often Ctrl-C is pressed.
                    for signum in _stop_signals():
                        signal.signal(signum, signal.SIG_IGN)
        conflict = controller.checks.conflict
        self.status = 128 + controller.signal if controller.signal else 1 if conflict else None
        if conflict or verdict.continued:
            record.write_stale(self.journal, self._assess(verdict.continued, "keep", []))

    async def _drive(self, backend: Backend, verdict: Verdict) -> Controller:
        plan, options, state = self.plan, self.options, self.journal.state
        async with Shell(backend, self.journal, self.folder, self.view) as shell:
            await shell.admit(verdict.todo, options.wait_for_nodes)
            shell.catch(_stop_signals())
            self._record_launch(verdict)
            limits = Limits(shell.gpus, plan.max_parallel, options.max_failures, options.wait_for_nodes)
            checks = Checks(state, verdict.standing_code, verdict.continued)
            controller = Controller(plan, state, disk.world_at(self.paths), self.environment, limits, checks)
            await shell.run(controller, verdict.todo)
        return controller

    def _backend(self, todo: list[Job]) -> contextlib.AbstractContextManager[tuple[Backend, str | None]]:
        plan, options = self.plan, self.options
        firsts = {job.stage.name: job for job in reversed(todo)}.values()

        def servers(can_fork: bool) -> set[ForkServer]:
            return {
                requests.server_for(j.stage, setup_of(j.stage, j.unit.params), 0, can_fork, plan.project)
                for j in firsts
            }

        def warm_up() -> None:
            if "SWEEPS_TEST_NO_REPORT" not in os.environ:
                from sweeps.report.page import warm_up

                warm_up(len(plan.runs))

        inputs = sorted(set(_inputs(plan, todo)))
        launcher = Launcher(
            plan.name,
            self.journal.state.sweep_id,
            self.paths,
            self.environment,
            inputs,
            is_bundled(plan),
            servers,
        )
        if options.address:
            return start.joined(launcher, options.address)
        if "SWEEPS_TEST_LOCAL" in os.environ:
            return contextlib.nullcontext((LocalBackend(launcher, options.cpus, options.gpus), None))
        return start.embedded(launcher, options.cpus, options.gpus, options.dashboard, warm_up, self.view.say)

    def _write_tables(self, follower: Follower) -> None:
        if self.recorded:
            record.write_finish(self.journal)
            self._remove_outdated()  # `sweeps report` may have drawn a half-finished sweep
        self.journal.close()
        for warning in follower.finish(self.journal.state):
            self.view.warn(warning)


def _inputs(plan: Plan, jobs: list[Job]) -> Iterator[str]:
    for job in (job for job in jobs if "inputs" in job.stage.keys):
        yield from invocation_of(plan.grid, job.stage, job.unit, stand_ins(job.stage)).inputs
