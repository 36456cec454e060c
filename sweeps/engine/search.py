"""Lets a `RunSource` take part in a launch: tells it how trials end, and adds its runs when there is room."""

import asyncio
import functools
from dataclasses import replace
from pathlib import Path

from sweeps.backends.base import Ended, Halt, NodeJoined, NodeShared, Notice
from sweeps.engine import record
from sweeps.engine.growth import probe_jobs, unclear_ids
from sweeps.engine.options import Options
from sweeps.engine.orders import Add, Cancel, Input, Record, Rows, Say, StopEarly, Tick
from sweeps.engine.shell import Shell, Watcher
from sweeps.errors import SweepError
from sweeps.plan.jobs import Job, build_jobs
from sweeps.plan.results import mean_score, missing_metric, own_keys
from sweeps.plan.source import Arm, Change, RunSource
from sweeps.plan.stopping import Stopper
from sweeps.plan.trials import FAILED, Result, Trial
from sweeps.project.staleness import World, assess
from sweeps.spec.expand import describe
from sweeps.spec.model import Plan, Run
from sweeps.spec.overrides import select_arms
from sweeps.spec.problems import BadValue
from sweeps.spec.resolve import invocation_of, setup_of, stand_ins
from sweeps.status import Status
from sweeps.store import events
from sweeps.store.logged import job_rows
from sweeps.store.state import State, job_key
from sweeps.wording import counted


class Searcher(Watcher):
    """For a plan with `search` or `until_clear`. All that it knows comes from the journal and the logged rows."""

    is_busy = True

    def __init__(self, plan: Plan, state: State, folder: Path, options: Options, world: World) -> None:
        self._plan, self._state, self._folder, self._options, self._world = (
            plan,
            state,
            folder,
            options,
            world,
        )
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
        self._assessed = {job.key for job in self._jobs_of(plan.runs)}
        self._queued, self._expected, self._has_checked = len(plan.runs), 0, False
        self._typical = probe_jobs(plan, options)[-1:]  # the job by which it asks whether there is room
        self._changed = asyncio.Event()

    def see(self, event: Input) -> None:
        if isinstance(event, Ended | Add | Cancel | NodeJoined | NodeShared | Tick):
            self._changed.set()
        elif isinstance(event, Rows) and (trial := self._judged.get(event.job)):
            reason = self._stoppers[self._open[trial]].see(trial, event.attempt, event.rows)
            if reason:
                self._shell.post(StopEarly(event.job, event.attempt, reason, self._own_keys(trial.runs[1:])))

    async def run(self, shell: Shell) -> None:
        self._shell = shell
        try:
            await self._until_settled()
            self._finish_stopping()
            while not shell.controller.halted and await self._step():
                pass
        except BadValue as error:
            shell.post(Halt(f"a new run cannot be made. {error.located()} Correct the spec"))
        finally:
            self._expect(0)
            self.is_busy = False
            shell.post(Add([]))  # so that the shell looks again whether it is done

    async def _until_settled(self) -> None:
        """Until the launch's own jobs, and whatever else has been posted, have reached the controller."""
        while await asyncio.sleep(0, True) and not self._shell.inbox.empty():
            pass

    async def _step(self) -> bool:
        """Add something, or wait for a change. False when there will be nothing more."""
        self._changed.clear()
        await self._collect()
        arms = [arm for arm in self._arms if self._source.has_budget(arm)]
        self._expect(sum(self._source.runs_to_come(arm) for arm in arms))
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
            self._apply(self._source.confirm(arms))
            return True
        for arm in self._arms if self._plan.search and self._plan.search.confirm else ():
            if not arm.winner:
                self._shell.handle(
                    Notice(f"{_named(arm)}no trial ended ok with a value, so none is confirmed.")
                )
        self._arms = []
        if not self._plan.until_clear or self._options.only:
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
                self._check_shared_stages(trial, arm)

    async def _early_result(self, trial: Trial, arm: Arm) -> Result | None:
        key, stopper = self._judged_job(trial), self._stoppers[arm]
        del self._judged[key]
        rows = await asyncio.to_thread(lambda: list(job_rows(self._folder, self._state, key)))
        status = self._state.outcome(key)[0]
        if status == Status.OK and not self._has_checked and (flaw := stopper.flaw_in(rows)):
            self._shell.handle(Notice(f"`stop_early` could not have stopped {trial.runs[0].name}: {flaw}"))
        return stopper.end(trial, rows, was_stopped=status == Status.STOPPED, is_ok=status == Status.OK)

    def _tell(self, trial: Trial, early: Result | None) -> None:
        statuses = [self._state.outcome(key)[0] for key in self._own_keys(trial.runs)]
        trial.mean = mean_score(self._plan, self._state, trial)
        if early or trial.mean is not None:
            trial.result = early or Result(trial.mean or 0)
        elif any(status.is_failure for status in statuses) or not {Status.PENDING, Status.CANCELLED} & {
            *statuses
        }:
            trial.result = FAILED
        if set(statuses) == {Status.OK} and not self._has_checked:
            self._has_checked = True
            if flaw := missing_metric(self._plan, self._state, trial.runs[0]):
                self._shell.handle(Notice(f"the search has nothing to go by in {trial.runs[0].name}: {flaw}"))

    def _check_shared_stages(self, trial: Trial, arm: Arm) -> None:
        """Without a stage that all its trials share, an arm would spend its budget on runs that are skipped."""
        assert self._plan.search
        if trial.result is FAILED and arm in self._arms:
            varying = {*self._plan.search.space, *self._plan.grid.derive}
            for job in self._jobs_of(trial.runs):
                is_common = job.stage.per is not None and varying.isdisjoint(job.stage.per)
                if is_common and self._state.outcome(job.key)[0].is_failure:
                    self._arms.remove(arm)
                    self._shell.handle(Notice(f"{_named(arm)}the search cannot go on without {job.name}."))
                    return

    def _finish_stopping(self) -> None:
        """A launcher may have died between stopping a trial's first run and the others."""
        for key, trial in self._judged.items():
            if (attempt := self._state.last(key)) and attempt.status == Status.STOPPED:
                self._shell.handle(StopEarly(key, attempt.number, "", self._own_keys(trial.runs[1:])))

    def _apply(self, change: Change) -> None:
        plan, known = self._plan, self._source.by_id
        references = [known[run.reference] for run in change.added if run.reference]
        order = list({run.id: run for run in (*change.added, *references)}.values())
        jobs, chains = build_jobs(replace(plan, order=order), self._queued)
        self._queued += len(order)
        jobs = [job for job in jobs if job.key not in self._assessed or job.stage.per is not None]
        for job in jobs:
            _check(plan, job)
        event = record.runs_event(replace(plan, runs=change.added), chains)
        self._shell.handle(Record({**event, "event": "draw", "dropped": [run.id for run in change.dropped]}))
        self._shell.handle(Cancel(self._own_keys(change.dropped)))
        self._assessed.difference_update(self._own_keys(change.dropped))
        self._assess(chains, jobs)
        self._typical = [job for job in jobs if job.stage.per is None][:1] or self._typical
        self._shell.handle(Add(jobs))

    def _assess(self, chains: dict[str, tuple[Job, ...]], jobs: list[Job]) -> None:
        """An earlier launch may have run these very jobs, with other code. Unless told to keep them, they run again."""
        new = {job for job in jobs if job.key not in self._assessed}
        self._assessed.update(job.key for job in new)
        if not any(self._state.last(job.key) for job in new):
            return
        whole = list(dict.fromkeys(job for stage in zip(*chains.values(), strict=True) for job in stage))
        policy, rerun = (
            "keep" if self._options.stale == "keep" else "rerun",
            self._options.stages_to_rerun(self._plan),
        )
        verdict = assess(self._plan, whole, new, self._state, self._world, policy, rerun)
        keys = {job.key for job in new}
        stale = (self._state.stale - keys) | (verdict.stale & keys)
        lines: list[events.Event] = [{"event": "reset", "jobs": sorted(keys.intersection(verdict.reset))}]
        lines += [{"event": "accept", "jobs": verdict.accept}, {"event": "stale", "jobs": sorted(stale)}]
        for line in lines:
            self._shell.handle(Record(line))

    def _expect(self, runs: int) -> None:
        """Count the runs that are yet to be drawn among those that are left, for the progress line."""
        for stage in self._plan.stages:
            self._shell.controller.progress.left[stage.name] += (runs - self._expected) * (stage.per is None)
        self._expected = runs

    def _jobs_of(self, runs: list[Run]) -> list[Job]:
        return build_jobs(replace(self._plan, order=runs))[0]

    def _judged_job(self, trial: Trial) -> str:
        assert self._plan.search and self._plan.search.metric
        return job_key(trial.runs[0].id, self._plan.search.metric.stage)

    def _say(self, arm: Arm, text: str) -> None:
        self._shell.handle(Say(_named(arm) + text))


def _named(arm: Arm) -> str:
    return f"{describe(arm.choice)}: " if arm.choice else ""


def _check(plan: Plan, job: Job) -> None:
    """What the spec's own runs go through before a launch. Raises BadValue."""
    try:
        setup_of(job.stage, job.unit.params)
        invocation_of(plan.grid, job.stage, job.unit, stand_ins(job.stage))
    except ValueError as error:
        key = error.key if isinstance(error, BadValue) else ()
        raise BadValue(
            ("stages", job.stage.name, *key), f"in the run {job.unit.name[:200]}, {error}"
        ) from None
