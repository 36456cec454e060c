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

from sweeps.backends.ray.connect import check_reachable, connect
from sweeps.backends.ray.embedded import EmbeddedRay
from sweeps.bundle import bundle_root
from sweeps.engine import notices, record, requests
from sweeps.engine.options import Options
from sweeps.engine.preview import world_at
from sweeps.engine.progress import View
from sweeps.engine.summary import write_summary
from sweeps.errors import SweepError
from sweeps.node.host import Host
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job, build_jobs, jobs_of
from sweeps.project.staleness import Verdict, assess, is_bundled
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.spec.resolve import invocation_of, setup_of, stand_ins
from sweeps.store import derived, layout, lock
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
        with lock.locked(folder):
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
    if not (folder / layout.REPORT).exists():
        gc.unfreeze()
        gc.collect()  # the report of a large sweep needs the memory that its state took
        try:
            from sweeps.report.page import write_report

            write_report(folder)
        except Exception as error:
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
        asked = select(self.plan, self.options.only)
        self.wanted = jobs_of(asked, chains)
        self.runs = record.runs_event(self.plan, chains)
        self.journal = Journal(self.folder, replay(self.folder))
        state = self.journal.state
        record.close_abandoned(self.journal, self.folder)
        verdict = self._assess(self.wanted, self.options.stale, self.options.stages_to_rerun(self.plan))
        gc.freeze()  # the plan and the state are there for good; collections need not walk them
        gc.enable()
        if verdict.undecided:
            raise SweepError(notices.stale_refusal(verdict))
        notices.announce(self.plan, verdict, len(self.wanted), state, self.view)
        try:
            if verdict.todo:
                self._execute(verdict)
            elif not record.says_nothing_new(state, self.plan, self.runs, verdict):
                self._record_launch(verdict)
            self._write_tables()
        except OSError as error:
            if not self.recorded:
                raise
            self.view.warn(
                f"cannot write to {self.folder}: {error.strerror or error}. All that finished before is safe; "
                "put that right, and launch again."
            )
            return self.status or 1, False
        return self.status or int(any(state.outcome(job.key)[0] != "ok" for job in self.wanted)), True

    def _assess(self, wanted: set[Job], policy: str | None, rerun: list[str]) -> Verdict:
        return assess(self.plan, self.jobs, wanted, self.journal.state, world_at(self.paths), policy, rerun)

    def _record_launch(self, verdict: Verdict) -> None:
        record.write_launch(self.journal, self.plan, self.folder, self.runs, verdict, self.began)
        self.recorded = True
        for name in (layout.SUMMARY, layout.REPORT):  # of results that are about to change
            (self.folder / name).unlink(missing_ok=True)

    def _execute(self, verdict: Verdict) -> None:
        with self._cluster(verdict.todo) as host:
            from sweeps.backends.ray.fleet import ClusterLost, Home
            from sweeps.engine.loop import Loop

            notices.dashboard(self.dashboard, self.view)
            inputs = self._inputs(verdict.todo)
            home = Home(self.paths, self.journal.state.sweep_id, inputs, is_bundled(self.plan), host)
            loop = Loop(self.plan, self.options, self.journal, home, self.view, self.dashboard)
            loop.attempts.excused = verdict.continued
            for code in verdict.standing_code:
                loop.attempts.compare_code(code)
            try:
                asyncio.run(loop.run(verdict.todo, lambda: self._record_launch(verdict), _stop_signals()))
            except ClusterLost:
                raise SweepError("the Ray cluster stopped answering before anything was started.") from None
            finally:
                if self.recorded:
                    for signum in _stop_signals():  # the tables get written, however often Ctrl-C is pressed
                        signal.signal(signum, signal.SIG_IGN)
        self.status = 128 + loop.signal if loop.signal else 1 if loop.attempts.edited else None
        if loop.attempts.edited or verdict.continued:
            record.write_stale(self.journal, self._assess(verdict.continued, "keep", []))

    def _inputs(self, todo: list[Job]) -> list[str]:
        jobs = (job for job in todo if "inputs" in job.stage.keys)
        invocations = (
            invocation_of(self.plan.grid, job.stage, job.unit, stand_ins(job.stage)) for job in jobs
        )
        return list({pattern for invocation in invocations for pattern in invocation.inputs})

    @contextlib.contextmanager
    def _cluster(self, todo: list[Job]) -> Iterator[Host | None]:
        if self.options.address:
            check_reachable(self.options.address)
            self.dashboard = connect(self.options.address)
            yield None
            return
        with contextlib.ExitStack() as cleanup:
            embedded = EmbeddedRay(self.options.cpus, self.options.gpus, self.options.dashboard)
            cleanup.callback(embedded.stop)
            (scratch := embedded.folder / "host").mkdir()
            host = Host(self.environment, str(scratch))
            cleanup.callback(host.close)
            # Ray takes seconds to start, much of them idle: meanwhile, load what will be needed.
            for job in {job.stage.name: job for job in reversed(todo)}.values():
                host.server(
                    *requests.server_for(job.stage, setup_of(job.stage, job.unit.params), 0, host.can_fork)
                )
            __import__("sweeps.engine.loop")
            from sweeps.report.page import warm_up

            warm_up(len(self.plan.runs))
            self.dashboard = connect(embedded.address())
            yield host

    def _write_tables(self) -> None:
        if self.recorded:
            record.write_finish(self.journal)
        self.journal.close()
        if not derived.all_current(self.folder, self.journal.state.size):
            derived.write_all(self.folder, self.journal.state)
