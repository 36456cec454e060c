"""A launch from beginning to end. Start reading here."""

import asyncio
import contextlib
import errno
import gc
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.local import LocalBackend
from sweeps.backends.ray import start
from sweeps.engine import attempt_request, diagnostics, disk, growth, notices, record, reporting, settled
from sweeps.engine.checks import Checks
from sweeps.engine.code import LaunchCode, pin_for
from sweeps.engine.controller import Controller, Limits
from sweeps.engine.live import LiveRows
from sweeps.engine.live_metrics import LiveMetrics
from sweeps.engine.options import Options
from sweeps.engine.orders import Replan
from sweeps.engine.progress import View
from sweeps.engine.rereading import Rereading
from sweeps.engine.search import Searcher
from sweeps.engine.shell import Shell, Watcher
from sweeps.engine.steering import Steering
from sweeps.engine.summary import write_summary
from sweeps.engine.work import Work, current_staleness, paths_for, work_for
from sweeps.errors import SweepError
from sweeps.node.attempt import ForkServer
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job, build_jobs, jobs_of
from sweeps.plan.source import with_drawn
from sweeps.project.staleness import is_bundled
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.spec.resolve import invocation_of, setup_of, stand_ins
from sweeps.store import cleaning, layout, lock
from sweeps.store.follower import Follower
from sweeps.store.journal import Journal, replay

_SMALL_GRID = 200
_STOPPING_SECONDS = 0.2  # between two looks at the rows: what a run that is stopped early may waste
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOENT)


class Interrupted(KeyboardInterrupt):
    def __init__(self, signum: int) -> None:
        self.signum = signum


def launch(plan: Plan, options: Options, view: View, under_way: Callable[[], None] | None = None) -> int:
    """Returns the exit status; raises SweepError if nothing was started. `under_way` is called once that is past.

    It takes over this process's signals and environment, and Ray's threads stay: exit afterwards.
    """
    folder = options.results_folder(plan)
    _raise_on_signals()
    try:
        with lock.locked(folder, view.say), diagnostics.logged_in(folder):
            with LaunchCode(plan.project, folder, view) as code:
                environment = _users_environment()
                current = Launch(plan, options, view, folder, code, environment, under_way)
                status, has_tables = current.run()
                _raise_on_signals()
                if has_tables and (summary := current.spec_plan.summary) and status < 128:
                    write_summary(summary, code.runs_in, folder, environment | code.variables, view)
            if has_tables:
                reporting.write_final_report(folder, view)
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


@dataclass
class Launch:
    spec_plan: Plan  # as the spec has it, without the runs that a search draws
    options: Options
    view: View
    folder: Path
    code: LaunchCode
    environment: dict[str, str]  # the user's own, before Ray is set up
    under_way: Callable[[], None] | None = None
    status: int | None = None  # set when the launch ends otherwise than by running all that it was asked to
    recorded: bool = False
    was_updated: bool = False
    excused: set[str] = field(default_factory=set)  # jobs told to go on from older code's checkpoints

    @property
    def plan(self) -> Plan:
        """With the runs drawn so far."""
        return with_drawn(self.spec_plan, self.journal.state)

    @property
    def paths(self) -> Paths:
        return paths_for(self.code.runs_in, self.folder)

    def run(self) -> tuple[int, bool]:
        """The exit status, and whether the tables could be written."""
        if settled.still_holds(self.spec_plan, self.options, self.folder, self.view):
            return 0, True
        self.began, self.journal = time.time(), Journal(self.folder, replay(self.folder), self.view.warn)
        record.close_abandoned(self.journal, self.folder)
        self.rereading = Rereading(self.spec_plan, self.journal.state, self.folder)
        self.work, state = self._find_work(), self.journal.state
        gc.freeze()  # the plan and the state are there for good; collections need not walk them
        gc.enable()
        grows = growth.may_grow(self.work.plan, state, self.folder, self.options)
        notices.announce(self.work, state, self.view, grows)
        self.rereading.announce(self.view)
        try:
            with Follower(self.folder) as follower:
                if self.work.assessment.todo or grows:
                    self._execute()
                elif self.rereading.events or not record.says_nothing_new(state, self.work):
                    self._record_launch()
                self._write_tables(follower)
        except OSError as error:
            if not self.recorded:
                raise
            self.view.warn(
                f"cannot write to {self.folder}: {error.strerror or error}. All that finished before is safe; "
                "put that right, and launch again."
            )
            return self.status or 1, False
        return self.status or int(not all(state.is_settled(job.key) for job in self._wanted())), True

    def _wanted(self) -> set[Job]:
        """With the jobs of the runs that this launch has drawn."""
        if not self.spec_plan.grows:
            return self.work.wanted
        return jobs_of(select(plan := self.plan, self.options.only), build_jobs(plan)[1])

    def _expected(self) -> list[Job]:
        return self.work.assessment.todo + growth.probe_jobs(self.work.plan, self.options)

    def _find_work(self) -> Work:
        options, state, code = self.options, self.journal.state, self.code
        code.pin = options.pin or (pin_for(self.folder, state) if options.stale == "pin" else None)
        if code.pin:
            code.freeze()
        pinned = code.version if code.pin else None
        work = work_for(self.plan, options, state, disk.view_of(self.paths), pinned)
        if work.assessment.undecided:
            raise SweepError(notices.stale_refusal(work.assessment, state, self.folder, code.runs_in))
        self.excused = {job.key for job in work.assessment.continued}
        return work

    def _record_launch(self) -> None:
        lines = record.launch_events(
            self.journal.state, self.work, self.folder, self.code.keep(self.spec_plan), self.began
        )
        self.journal.write_together([record.finish_event(), *lines] if self.recorded else lines)
        self.journal.append(*self.rereading.events)  # the state has them already
        self.recorded = True
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        for name in (layout.SUMMARY, layout.REPORT):
            (self.folder / name).unlink(missing_ok=True)

    def _execute(self) -> None:
        disk.check_temporary_folder()
        if self.spec_plan.freeze or self.options.freeze or self.options.stale == "pin":
            self.code.freeze()
        steering = Steering(self)
        with steering.listening(self.folder), self._backend(self._expected()) as (backend, dashboard):
            if dashboard:
                self.view.dashboard(dashboard)
            try:
                controller = asyncio.run(self._drive(backend, steering))
            finally:
                if self.recorded:
                    # The journal gets its last line, however often Ctrl-C is pressed.
                    for signum in _stop_signals():
                        signal.signal(signum, signal.SIG_IGN)
        for hint in controller.placement.idle_gpus.hints():
            self.view.say(hint)
        conflict, state = controller.checks.conflict, self.journal.state
        self.status = 128 + controller.signal if controller.signal else 1 if conflict else None
        if conflict or self.excused:
            assessment = current_staleness(self.plan, state, self.paths, self.excused)
            self.journal.write_together(record.stale_events(state, assessment))
            if conflict and (edits := notices.edits(assessment.stale, state, self.folder, self.code.runs_in)):
                self.view.say(f"The edit:\n{edits.rstrip()}")

    async def _drive(self, backend: Backend, steering: Steering) -> Controller:
        plan, options, todo = self.work.plan, self.options, self.work.assessment.todo
        async with Shell(backend, self.journal, self.folder, self.view) as shell:
            if self.under_way and options.wait_for_nodes and backend.can_grow:  # that wait can be long
                self._begin()
            await shell.admit(self._expected(), options.wait_for_nodes)
            shell.catch(_stop_signals())
            if not self.recorded:
                self._begin()
            limits = Limits(shell.gpus, plan.max_parallel, options.max_failures, options.wait_for_nodes)
            on_disk, checks = disk.view_of(self.paths), self._checks()
            controller = Controller(plan, self.journal.state, on_disk, self.environment, limits, checks)
            controller.assigner.variables = self.code.variables
            self._standing_watchers = [steering, reporting.LiveReport()]
            await shell.run(controller, todo, [*self._standing_watchers, *self._watchers(controller)])
        return controller

    def _begin(self) -> None:
        self._record_launch()
        if len((state := self.journal.state).grid) <= _SMALL_GRID:  # the follower's first comes seconds later
            from sweeps.store import manifest

            with layout.replacing(self.folder / layout.MANIFEST) as draft:
                manifest.write(draft, state, manifest.header(state, state.grid))
        if self.under_way:
            self.under_way()

    def _watchers(self, controller: Controller) -> list[Watcher]:
        """Those that depend on the plan, and are made anew when it is replaced."""
        plan, state = self.work.plan, self.journal.state
        watchers: list[Watcher] = [LiveMetrics(plan.metrics, state, controller.progress)]
        if plan.grows:
            watchers.append(Searcher(plan, state, self.folder, self.options, disk.view_of(self.paths)))
        if plan.search and plan.search.stop_early:
            return [*watchers, LiveRows(_STOPPING_SECONDS)]
        return [*watchers, *([LiveRows()] if self.view.is_live else [])]

    def _checks(self) -> Checks:
        frozen = self.code.version if self.code.is_frozen else None
        cleaned = cleaning.removed_from(self.folder)
        return Checks(self.journal.state, self.work.assessment.standing_code, self.excused, frozen, cleaned)

    def replace_work(self, shell: Shell, given: Plan, work: Work, options: Options) -> None:
        """Go on with an edited spec. In the journal, one write ends this launch and begins another."""
        self.spec_plan, self.work, self.options, self.began = given, work, options, time.time()
        self.excused |= {job.key for job in work.assessment.continued}
        self.code.read_again()
        self.was_updated = True
        self.rereading.announce(self.view)
        self._record_launch()
        shell.controller.checks = self._checks()
        shell.handle(Replan(work.plan, work.jobs, work.assessment.todo))
        shell.watch([*self._standing_watchers, *self._watchers(shell.controller)])

    def _backend(self, todo: list[Job]) -> contextlib.AbstractContextManager[tuple[Backend, str | None]]:
        plan, options = self.work.plan, self.options
        firsts = {job.stage.name: job for job in reversed(todo)}.values()

        def servers(can_fork: bool) -> set[ForkServer]:
            setups = ((job.stage, setup_of(job.stage, job.unit.params)) for job in firsts)
            return {
                attempt_request.server_for(stage, setup, 0, can_fork, plan.project) for stage, setup in setups
            }

        inputs, sweep_id = sorted(set(_inputs(plan, todo))), self.journal.state.sweep_id
        launcher = LaunchInfo(
            plan.name, sweep_id, self.paths, self.environment, inputs, is_bundled(plan), servers
        )
        if options.address:
            return start.joined(launcher, options.address)
        if "SWEEPS_TEST_LOCAL" in os.environ:
            return contextlib.nullcontext((LocalBackend(launcher, options.cpus, options.gpus), None))
        size = (options.cpus, options.gpus)
        return start.embedded(
            launcher, *size, options.dashboard, lambda: reporting.warm_up(len(plan.runs)), self.view.say
        )

    def _write_tables(self, follower: Follower) -> None:
        if self.was_updated:  # an attempt that was just ending may have been read by the old spec
            self.journal.append(*Rereading(self.spec_plan, self.journal.state, self.folder).events)
        if self.recorded:
            self.journal.write(record.finish_event())
            self._remove_outdated()  # `sweeps report` may have drawn a half-finished sweep
        self.journal.close()
        for warning in follower.finish(self.journal.state):
            self.view.warn(warning)
        if not self.status:
            settled.note(self.work, self.journal.state, self.folder)


def _inputs(plan: Plan, jobs: list[Job]) -> Iterator[str]:
    for job in (job for job in jobs if "inputs" in job.stage.keys):
        yield from invocation_of(plan.grid, job.stage, job.unit, stand_ins(job.stage)).inputs
