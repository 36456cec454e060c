"""Lets a `RunSource` take part in a launch: tells it how trials end, and adds its runs when there is room."""

import asyncio
import functools
from dataclasses import replace
from pathlib import Path

from sweeps.backends.base import Ended, Halt, NodeJoined, NodeShared, Notice
from sweeps.engine.adding import Adder
from sweeps.engine.growth import probe_jobs, unclear_ids
from sweeps.engine.options import Options
from sweeps.engine.orders import Add, Cancel, Input, Rows, Say, StopEarly, Tick
from sweeps.engine.shell import Shell, Watcher
from sweeps.errors import SweepError
from sweeps.plan.results import (
    mean_score,
    missing_metric,
    obstacle,
    own_keys,
    result_of,
    reuses_seeds,
    statuses_of,
)
from sweeps.plan.source import Arm, Change, RunSource
from sweeps.plan.stopping import Stopper
from sweeps.plan.trials import Result, Trial
from sweeps.project.staleness import DiskView
from sweeps.spec.expand import describe
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select_arms
from sweeps.spec.problems import BadValue
from sweeps.status import Status
from sweeps.store.logged import RowsMissing, job_rows
from sweeps.store.state import State, job_key
from sweeps.wording import counted

_SECOND_CHANCE = (
    "a former winner was confirmed on these same seeds. If its verdict made you search on, this is a second chance "
    "that the interval does not allow for: say so when you quote it, and give `confirm` new seeds."
)


class Searcher(Watcher):
    """For a plan with `search` or `until_clear`. All that it knows comes from the journal and the logged rows."""

    is_busy = True

    def __init__(self, plan: Plan, state: State, folder: Path, options: Options, on_disk: DiskView) -> None:
        self._plan, self._state, self._folder, self._only = plan, state, folder, options.only
        self._adder = Adder(plan, state, options, on_disk)
        self._own_keys = functools.partial(own_keys, plan)
        self._source, search = RunSource(plan, state), plan.search
        picked = select_arms(plan, options.only)
        self._arms = [arm for arm in self._source.arms if arm.choice in picked]  # those that go on
        self._open = {trial: arm for arm in self._source.arms for trial in arm.trials}  # not yet told
        self._stoppers: dict[Arm, Stopper] = {}
        if search and search.stop_early and search.metric:
            stopper = functools.partial(Stopper, search.stop_early, search.metric, plan.max_parallel == 1)
            self._stoppers = {arm: stopper() for arm in self._source.arms}
        self._judged = {self._judged_job(trial): trial for trial in self._open if self._stoppers}
        self._expected, self._has_checked = 0, False
        self._typical = probe_jobs(plan, options)[-1:]  # the job by which it asks whether there is room
        self._changed = asyncio.Event()
        self._held: list[Rows] | None = []  # until the stoppers know the trials that had ended before
        self._under_way = {(key, attempt.number) for key, attempt in state.running.items()}

    def see(self, event: Input) -> None:
        if isinstance(event, Ended | Add | Cancel | NodeJoined | NodeShared | Tick):
            self._changed.set()
        elif isinstance(event, Rows) and self._held is not None:
            self._held.append(event)
        elif isinstance(event, Rows) and (trial := self._judged.get(event.job)):
            stopper, is_taken_over = self._stoppers[self._open[trial]], self._is_taken_over(event)
            if reason := stopper.see(trial, event.attempt, event.rows, is_taken_over):
                self._shell.post(StopEarly(event.job, event.attempt, reason, self._own_keys(trial.runs[1:])))

    def _is_taken_over(self, rows: Rows) -> bool:
        """Whether the attempt's first rows are from before an update, or from before its checkpoint."""
        attempt = self._state.running.get(rows.job)
        return (rows.job, rows.attempt) in self._under_way or bool(attempt and attempt.resumed)

    async def run(self, shell: Shell) -> None:
        self._shell = shell
        try:
            await shell.caught_up()  # the launch's own jobs come first
            self._finish_stopping()
            await self._collect()
            held, self._held = self._held or [], None
            for rows in held:
                self.see(rows)
            while not shell.controller.halted and await self._step():
                pass
        except BadValue as error:
            shell.post(Halt(f"a new run cannot be made. {error.located()} Correct the spec"))
        finally:
            self._expect(0)
            self.is_busy = False
            shell.post(Add([]))  # so that the shell looks again whether it is done

    async def _step(self) -> bool:
        """Add something, or wait for a change. False when there will be nothing more."""
        self._changed.clear()
        await self._collect()
        arms = [arm for arm in self._arms if self._source.has_budget(arm)]
        self._expect(sum(map(self._source.runs_to_come, self._arms)))
        if arms and self._has_room():
            await self._draw(min(arms, key=lambda arm: len(arm.trials)))
        elif self._open or self._shell.controller.scheduler.unfinished:
            await self._changed.wait()
        elif not arms:
            return await self._next_round()
        return True

    def _has_room(self) -> bool:
        """A point is drawn only when it can start, so that it profits from all results so far."""
        controller = self._shell.controller
        unfinished = controller.scheduler.unfinished
        if not unfinished:
            return not self._open
        started = {unfinished[key].unit.id for key in self._state.running}
        if not all(job.unit.id in started for job in unfinished.values() if job.stage.per is None):
            return False
        return controller.scheduler.has_room(replace(self._typical[0], own=()))

    async def _draw(self, arm: Arm) -> None:
        point = await asyncio.to_thread(self._source.draw, arm)
        if point is None:
            arm.is_used_up = True
            self._say(arm, f"the space is used up after {counted(len(arm.trials), 'trial')}")
        elif not self._shell.controller.halted:
            change = self._source.add_trial(arm, point)
            self._open[trial := arm.trials[-1]] = arm
            if self._stoppers:
                self._judged[self._judged_job(trial)] = trial
            self._apply(change)

    async def _next_round(self) -> bool:
        """All arms are confirmed together, and verdicts are looked at only when every sample is in."""
        if arms := self._source.unconfirmed(self._arms):
            for arm in arms:
                best = arm.winner and f"trial {arm.winner.number} is the best, {describe(arm.winner.point)}"
                self._say(arm, f"{best}; confirming it" if best else "its former winner no longer counts")
            self._apply(change := self._source.confirm(arms))
            if reuses_seeds(self._plan, self._state, change.added):
                self._shell.handle(Notice(_SECOND_CHANCE))
            return True
        for arm in self._arms if self._plan.search and self._plan.search.confirm else ():
            if not arm.winner:
                self._shell.handle(
                    Notice(f"{_named(arm)}no trial ended ok with a value, so none is confirmed.")
                )
        self._arms = []
        if not self._plan.until_clear or self._only:
            return False
        try:
            change = self._source.add_samples(await asyncio.to_thread(unclear_ids, self._state, self._folder))
        except SweepError as error:
            self._shell.handle(Notice(f"`until_clear` adds no runs. {error}"))
            return False
        if change.added:
            self._shell.handle(
                Say(f"not all verdicts are clear yet; adding {counted(len(change.added), 'run')}")
            )
            self._apply(change)
        return bool(change.added)

    async def _collect(self) -> None:
        """Tell each trial that has ended its result."""
        unfinished = self._shell.controller.scheduler.unfinished
        for trial, arm in list(self._open.items()):
            if not any(key in unfinished for key in self._own_keys(trial.runs)):
                early = await self._early_result(trial, arm) if self._stoppers else None
                self._tell(trial, early)
                del self._open[trial]
                if arm in self._arms and (reason := obstacle(self._plan, self._state, arm.trials, trial)):
                    self._arms.remove(arm)
                    self._shell.handle(Notice(f"{_named(arm)}the search draws no more, since {reason}"))

    async def _early_result(self, trial: Trial, arm: Arm) -> Result | None:
        key, stopper = self._judged_job(trial), self._stoppers[arm]
        del self._judged[key]
        status, rows = self._state.outcome(key)[0], []
        try:
            rows = await asyncio.to_thread(lambda: list(job_rows(self._folder, self._state, key)))
        except (RowsMissing, OSError) as error:
            self._shell.handle(Notice(f"`stop_early` cannot compare with {trial.runs[0].name}: {error}."))
        else:
            if status == Status.OK and not self._has_checked and (flaw := stopper.flaw_in(rows)):
                self._shell.handle(
                    Notice(f"`stop_early` could not have stopped {trial.runs[0].name}: {flaw}")
                )
        return stopper.end(trial, rows, was_stopped=status == Status.STOPPED, is_ok=status == Status.OK)

    def _tell(self, trial: Trial, early: Result | None) -> None:
        plan, state = self._plan, self._state
        trial.mean = mean_score(plan, state, trial)
        trial.result = early or result_of(plan, state, trial)
        if not self._has_checked and statuses_of(plan, state, trial) == {Status.OK}:
            self._has_checked = True
            if flaw := missing_metric(plan, state, trial.runs[0]):
                self._shell.handle(Notice(f"the search has nothing to go by in {trial.runs[0].name}: {flaw}"))

    def _finish_stopping(self) -> None:
        """A launcher may have died between stopping a trial's first run and the others."""
        for key, trial in self._judged.items():
            if (attempt := self._state.last(key)) and attempt.status == Status.STOPPED:
                self._shell.handle(StopEarly(key, attempt.number, "", self._own_keys(trial.runs[1:])))

    def _apply(self, change: Change) -> None:
        for event in self._adder.inputs_for(change, self._source.by_id):
            self._shell.handle(event)
            if isinstance(event, Add):
                self._typical = [job for job in event.jobs if job.stage.per is None][:1] or self._typical

    def _expect(self, runs: int) -> None:
        """Count the runs that are yet to be drawn among those that are left, for the progress line."""
        for stage in self._plan.stages:
            self._shell.controller.progress.left[stage.name] += (runs - self._expected) * (stage.per is None)
        self._expected = runs

    def _judged_job(self, trial: Trial) -> str:
        assert self._plan.search and self._plan.search.metric
        return job_key(trial.runs[0].id, self._plan.search.metric.stage)

    def _say(self, arm: Arm, text: str) -> None:
        self._shell.handle(Say(_named(arm) + text))


def _named(arm: Arm) -> str:
    return f"{describe(arm.choice)}: " if arm.choice else ""
