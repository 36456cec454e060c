"""Lets a `RunSource` take part in a launch: tells it how trials end, and adds its runs when there is room."""

import asyncio
import contextlib
import functools
from dataclasses import replace
from pathlib import Path

from sweeps.backends.base import Ended, Halt, NodeJoined, NodeShared, Notice
from sweeps.engine.control.adding import Adder
from sweeps.engine.control.orders import AddJobs, CancelJobs, Input, Rows, Say, StopEarly, Tick
from sweeps.engine.options import Options
from sweeps.engine.prepare.growth import probe_jobs, unclear_ids
from sweeps.engine.runtime.loop import EventLoop, Watcher
from sweeps.errors import SweepError
from sweeps.metrics.rows import Row
from sweeps.plan.source import Arm, Change, RunSource
from sweeps.plan.stopping import Stopper
from sweeps.plan.trial_results import (
    finished_in_order,
    judged_job,
    mean_score,
    missing_metric,
    obstacle,
    own_keys,
    result_of,
    reuses_seeds,
    statuses_of,
)
from sweeps.plan.trials import FAILED, Result, Trial
from sweeps.project.staleness import DiskView
from sweeps.spec.grid.expand import describe
from sweeps.spec.model import Plan
from sweeps.spec.overrides import picks_search
from sweeps.spec.problems import BadValue
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.store.rows.logged import RowsMissing, job_rows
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
        self._source = RunSource(plan, state)
        self._arms: list[Arm] = []  # those that have yet to draw, or to be confirmed
        self._open: dict[Trial, Arm] = {}  # not yet told their results
        self._failed: dict[Trial, tuple[Arm, list[str]]] = {}  # with the keys of their jobs
        self._stoppers: dict[Arm, Stopper] = {}
        self._judged: dict[str, Trial] = {}  # by the job whose rows may stop it
        self._measured: set[Trial] = set()  # those that were offered to a stopper to place its rungs by
        self._take_on(self._source.arms)
        self._expected = 0
        self._has_checked = self._has_warned = self._has_given_up = False
        self._typical = probe_jobs(plan, options)[-1:]  # the job by which it asks whether there is room
        self._changed = asyncio.Event()
        self._held: list[Rows] | None = []  # until the stoppers know the trials that had ended before
        self._under_way = {(key, attempt.number) for key, attempt in state.running.items()}

    def _take_on(self, arms: list[Arm]) -> None:
        plan, search = self._plan, self._plan.search
        for arm in arms:
            if picks_search(plan, self._only, arm.choice, arm.index):
                self._arms.append(arm)
            if search and search.stop_early and search.metric:
                self._stoppers[arm] = Stopper(search.stop_early, search.metric, plan.max_parallel == 1)
            for trial in arm.trials:
                self._follow(trial, arm)

    def _follow(self, trial: Trial, arm: Arm) -> None:
        self._open[trial] = arm
        if self._stoppers:
            self._judged[judged_job(self._plan, trial)] = trial

    def see(self, event: Input) -> None:
        if isinstance(event, Ended | AddJobs | CancelJobs | NodeJoined | NodeShared | Tick):
            self._changed.set()
            self._reopen()
        elif isinstance(event, Rows) and self._held is not None:
            self._held.append(event)
        elif isinstance(event, Rows) and (trial := self._judged.get(event.job)):
            stopper, is_taken_over = self._stoppers[self._open[trial]], self._is_taken_over(event)
            if reason := stopper.see(trial, event.attempt, event.rows, is_taken_over, event.are_all):
                self._shell.post(StopEarly(event.job, event.attempt, reason, self._own_keys(trial.runs[1:])))

    def _reopen(self) -> None:
        """Follow the failed trials that run again, as after their node was found to be bad."""
        unfinished = self._shell.controller.scheduler.unfinished if self._failed else {}
        for trial in [
            trial for trial, (_, keys) in self._failed.items() if not unfinished.keys().isdisjoint(keys)
        ]:
            trial.result = None
            self._follow(trial, self._failed.pop(trial)[0])

    def _is_taken_over(self, rows: Rows) -> bool:
        """Whether the attempt's first rows are from before an update, or from before its checkpoint."""
        attempt = self._state.running.get(rows.job)
        return (rows.job, rows.attempt) in self._under_way or bool(attempt and attempt.resumed)

    async def run(self, shell: EventLoop) -> None:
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
            shell.post(AddJobs([]))  # so that the shell looks again whether it is done

    async def _step(self) -> bool:
        """Add something, or wait for a change. False when there will be nothing more."""
        self._changed.clear()
        await self._collect()
        arms = [arm for arm in self._arms if self._source.has_budget(arm)]
        unfinished = {arm.index for arm in (*arms, *self._open.values())}
        if ended := [arm for arm in self._arms if arm.index not in unfinished]:
            self._confirm([arm for arm in ended if arm.index == ended[0].index])
            return True
        self._expect(sum(map(self._source.runs_to_come, self._arms)))
        if arms and self._has_room():
            await self._draw(min(arms, key=lambda arm: (arm.index, len(arm.trials))))
        elif self._open or self._shell.controller.scheduler.unfinished:
            await self._changed.wait()
        elif not arms:
            return await self._next_look()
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
            self._follow(arm.trials[-1], arm)
            self._apply(change)

    def _confirm(self, ended: list[Arm]) -> None:
        """Confirm the arms of one search together, so that drift hits all alike."""
        self._arms = [arm for arm in self._arms if arm not in ended]
        if arms := self._source.unconfirmed(ended):
            for arm in arms:
                best = arm.winner and f"trial {arm.winner.number} is the best, {describe(arm.winner.point)}"
                self._say(arm, f"{best}; confirming it" if best else "its former winner no longer counts")
            self._apply(change := self._source.confirm(arms))
            if not self._has_warned and reuses_seeds(self._plan, self._state, change.added):
                self._has_warned = True
                self._shell.handle(Notice(_SECOND_CHANCE))
        for arm in ended if self._plan.search and self._plan.search.confirm else ():
            if not arm.winner:
                self._shell.handle(
                    Notice(f"{self._named(arm)}no trial ended ok with a value, so none is confirmed.")
                )

    async def _next_look(self) -> bool:
        """Add what `until_clear` asks for. Verdicts are looked at only when every sample is in."""
        if not self._plan.until_clear or self._only or self._has_given_up:
            return False
        known = len(self._source.arms)
        try:
            change = self._source.add_samples(await asyncio.to_thread(unclear_ids, self._state, self._folder))
        except SweepError as error:
            self._shell.handle(Notice(f"`until_clear` adds no runs. {error}"))
            return False
        self._take_on(new := self._source.arms[known:])
        if change.added:
            more = (
                f"going on to {new[-1].index + 1} searches"
                if new
                else f"adding {counted(len(change.added), 'run')}"
            )
            self._shell.handle(Say(f"not all verdicts are clear yet; {more}"))
            self._apply(change)
        return bool(change.added)

    async def _collect(self) -> None:
        """Tell each trial that has ended its result."""
        unfinished = self._shell.controller.scheduler.unfinished
        for trial, arm in list(self._open.items()):
            if self._stoppers and not self._stoppers[arm].has_rungs:
                await self._place_rungs(arm)
            if not any(key in unfinished for key in self._own_keys(trial.runs)):
                early = await self._early_result(trial, arm) if self._stoppers else None
                self._tell(trial, early)
                del self._open[trial]
                if trial.result == FAILED:
                    self._failed[trial] = arm, self._own_keys(trial.runs)
                if arm in self._arms and (reason := obstacle(self._plan, self._state, arm.trials, trial)):
                    self._give_up(arm, reason)

    def _give_up(self, arm: Arm, reason: str) -> None:
        """End this search, and its arm's others too if none of them has had a trial that did not fail."""
        others = [other for other in self._source.arms if other.choice is arm.choice]
        is_hopeless = all(trial.result in (None, FAILED) for other in others for trial in other.trials)
        self._arms = [other for other in self._arms if other not in (others if is_hopeless else [arm])]
        self._has_given_up = True
        self._shell.handle(Notice(f"{self._named(arm)}the search draws no more, since {reason}"))

    async def _place_rungs(self, arm: Arm) -> None:
        """Give the stopper the arm's first finished trial. The journal tells which, so a resumed launch agrees."""
        stopper = self._stoppers[arm]
        unseen = (trial for trial, own in self._open.items() if own is arm and trial not in self._measured)
        for trial in finished_in_order(self._plan, self._state, unseen):
            self._measured.add(trial)
            if not stopper.has_rungs:
                with contextlib.suppress(RowsMissing, OSError):  # which is said when the trial ends
                    stopper.place_rungs(await self._rows_of(trial))

    async def _rows_of(self, trial: Trial) -> list[Row]:
        key = judged_job(self._plan, trial)
        return await asyncio.to_thread(lambda: list(job_rows(self._folder, self._state, key)))

    async def _early_result(self, trial: Trial, arm: Arm) -> Result | None:
        key, stopper = judged_job(self._plan, trial), self._stoppers[arm]
        del self._judged[key]
        status, rows = self._state.outcome(key)[0], []
        try:
            rows = await self._rows_of(trial)
        except (RowsMissing, OSError) as error:
            self._shell.handle(Notice(f"`stop_early` cannot compare with {trial.runs[0].name}: {error}."))
        else:
            if status == Status.OK and not self._has_checked and (flaw := stopper.flaw_in(rows)):
                self._shell.handle(
                    Notice(f"`stop_early` could not have stopped {trial.runs[0].name}: {flaw}")
                )
        self._measured.discard(trial)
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
            if isinstance(event, AddJobs):
                self._typical = [job for job in event.jobs if job.stage.per is None][:1] or self._typical

    def _expect(self, runs: int) -> None:
        """Count the runs that are yet to be drawn among those that are left, for the progress line."""
        for stage in self._plan.stages:
            self._shell.controller.progress.left[stage.name] += (runs - self._expected) * (stage.per is None)
        self._expected = runs

    def _say(self, arm: Arm, text: str) -> None:
        self._shell.handle(Say(self._named(arm) + text))

    def _named(self, arm: Arm) -> str:
        """Return the words that open a message about an arm, such as "optimizer=sgd, search 2: "."""
        assert self._plan.search
        search = f"search {arm.index}" if self._plan.search.searches > 1 else ""
        name = ", ".join(filter(None, (describe(arm.choice), search)))
        return f"{name}: " if name else ""
