"""The controller's part for `search` and `until_clear`: it learns how trials end, and adds runs when there is room."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweeps.backends.base import Halt, Notice
from sweeps.engine.control import orders
from sweeps.engine.control.adding import Adder, probe_jobs
from sweeps.engine.control.early_stopping import EarlyStopping
from sweeps.engine.control.progress import Progress
from sweeps.engine.options import Options
from sweeps.plan import trial_results
from sweeps.plan.jobs import Job
from sweeps.plan.source import Arm, Change, RunSource
from sweeps.plan.trials import FAILED, Result, Trial
from sweeps.project.staleness import DiskView
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.grid.expand import describe
from sweeps.spec.model import Plan
from sweeps.spec.overrides import picks_search
from sweeps.spec.problems import BadValue
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.wording import counted

_MOST_READ = 32  # trials whose rows are in memory at once
_SECOND_CHANCE = (
    "a former winner was confirmed on these same seeds. If its verdict made you search on, this is a second chance "
    "that the interval does not allow for: say so when you quote it, and give `confirm` new seeds."
)


class SearchDriver:
    """Knows only what the journal and the logged rows say. Slow work is a `Question`, and one is open at a time."""

    def __init__(
        self,
        plan: Plan,
        options: Options,
        state: State,
        disk: DiskView,
        scheduler: Scheduler,
        progress: Progress,
    ) -> None:
        self._plan, self._only, self._state = plan, options.only, state
        self._scheduler, self._progress = scheduler, progress
        self._adder, self._source = Adder(plan, state, options, disk), RunSource(plan, state)
        self._stopping = EarlyStopping(plan, state) if plan.search and plan.search.stop_early else None
        self._arms: list[Arm] = []  # those that have yet to draw, or to be confirmed
        self._open: dict[Trial, Arm] = {}  # not yet told their results
        self._failed: dict[Trial, Arm] = {}
        self._typical = probe_jobs(plan, options)[-1:]  # the job by which it asks whether there is room
        self._question: orders.Question | None = None
        self._has_checked = self._has_warned = self._has_given_up = False
        self.is_busy = True  # whether it may yet add runs
        self._take_on(self._source.arms)

    def see(self, event: orders.Input, is_halted: bool) -> Iterator[orders.Step]:
        """Yield the steps that follow from an event. The controller must take each before it asks for the next."""
        if self._stopping:
            yield from self._stopping.see(event)
        if is_halted:
            self._finish()
        if not self.is_busy or isinstance(event, orders.Rows):
            return
        for trial in [trial for trial in self._failed if not self._has_ended(trial)]:
            trial.result = trial.seconds = None  # it runs again, as after its node was found to be bad
            self._follow(trial, self._failed.pop(trial))
        try:
            if isinstance(event, orders.Answer) and event.question is self._question:
                self._question = None
                yield from self._take_answer(*event)
            if self.is_busy and self._question is None:
                yield from self._go_on()
        except BadValue as error:
            self._finish()
            yield Halt(f"a new run cannot be made. {error.located()} Correct the spec")

    def undrawn(self) -> Iterator[Job]:
        """Yield a typical job for each run that would be drawn now, and could start, if there were room."""
        unfinished = self._scheduler.unfinished
        if self.is_busy and self._plan.search and self._typical:
            typical = self._typical[0]
            if not any(need.key in unfinished and not self._is_own(need) for need in typical.needs):
                like = replace(typical, key="", own=())
                yield from itertools.repeat(like, sum(map(self._source.runs_to_draw, self._arms)))

    def _go_on(self) -> Iterator[orders.Step]:
        """Conclude trials and searches that have ended, and then ask for whatever is needed next."""
        ended = filter(self._has_ended, list(self._open))
        if not self._stopping:
            for trial in ended:
                yield from self._conclude(trial)
        elif unread := self._stopping.unmeasured() or list(itertools.islice(ended, _MOST_READ)):
            yield self._ask(
                orders.ReadRows([trial_results.judged_job(self._plan, trial) for trial in unread])
            )
            return
        else:
            yield from self._stopping.catch_up()
        while arms := self._ended_search():
            yield from self._confirm(arms)
        to_come = sum(map(self._source.runs_to_come, self._arms))
        self._progress.to_come = Counter({s.name: to_come for s in self._plan.stages if s.per is None})
        drawing = [arm for arm in self._arms if self._source.has_budget(arm) and arm.trials_in_time > 0]
        if drawing and self._has_room():
            yield self._ask(orders.DrawPoint(min(drawing, key=lambda arm: (arm.index, len(arm.trials)))))
        elif drawing or self._open or self._scheduler.unfinished:
            return
        elif self._plan.until_clear and not self._only and not self._has_given_up:
            yield self._ask(orders.FindUnclear())  # verdicts are looked at only when every sample is in
        else:
            self._finish()

    def _ask(self, question: orders.Question) -> orders.Question:
        self._question = question
        return question

    def _take_answer(self, question: orders.Question, value: Any) -> Iterator[orders.Step]:
        match question:
            case orders.DrawPoint() if isinstance(value, Exception):
                raise value
            case orders.DrawPoint(arm) if value is None:
                arm.is_used_up = True
                yield orders.Say(
                    f"{self._named(arm)}the space is used up after {counted(len(arm.trials), 'trial')}"
                )
            case orders.DrawPoint(arm):
                change = self._source.add_trial(arm, value)
                self._follow(arm.trials[-1], arm)
                yield from self._steps_for(change)
            case orders.ReadRows(jobs):
                assert self._stopping
                for job, rows in zip(jobs, value, strict=True):
                    if (trial := self._stopping.measure(job, rows)) and self._has_ended(trial):
                        early, doubt = self._stopping.end(job, rows, checks=not self._has_checked)
                        yield from map(Notice, filter(None, [doubt]))
                        yield from self._conclude(trial, early)
            case orders.FindUnclear() if isinstance(value, Exception):
                self._finish()
                yield Notice(f"`until_clear` adds no runs. {value}")
            case orders.FindUnclear():
                yield from self._add_samples(value)

    def _finish(self) -> None:
        self.is_busy, self._progress.to_come = False, Counter()

    def _take_on(self, arms: list[Arm]) -> None:
        for arm in arms:
            if picks_search(self._plan, self._only, arm.choice, arm.index):
                self._arms.append(arm)
            for trial in arm.trials:
                self._follow(trial, arm)

    def _follow(self, trial: Trial, arm: Arm) -> None:
        self._open[trial] = arm
        if self._stopping:
            self._stopping.follow(trial, arm)

    def _has_ended(self, trial: Trial) -> bool:
        return not any(
            key in self._scheduler.unfinished for key in trial_results.own_keys(self._plan, trial.runs)
        )

    def _has_room(self) -> bool:
        """Tell whether another trial could start. Only then is its point drawn, so that it profits from all results."""
        if not (unfinished := self._scheduler.unfinished):
            return True
        started = {unfinished[key].unit.id for key in self._state.running}
        waiting = (job for job in unfinished.values() if job.stage.per is None and job.unit.id not in started)
        if not all(
            any(need.unit.id in started and self._is_own(need) for need in job.own) for job in waiting
        ):
            return False
        return self._scheduler.has_room(replace(self._typical[0], own=()))

    def _is_own(self, job: Job) -> bool:
        return job.stage.per is None or bool(self._plan.search and job.stage.name in self._plan.search.stages)

    def _conclude(self, trial: Trial, early: Result | None = None) -> Iterator[orders.Step]:
        """Tell a trial that has ended its result. `early` is that of one that counts as stopped."""
        plan, state, arm = self._plan, self._state, self._open.pop(trial)
        trial_results.score(plan, state, trial)
        trial.result = early or trial_results.result_of(plan, state, trial)
        if not self._has_checked and trial_results.statuses_of(plan, state, trial) == {Status.OK}:
            self._has_checked = True
            if flaw := trial_results.missing_metric(plan, state, trial.runs[0]):
                yield Notice(f"the search has nothing to go by in {trial.runs[0].name}: {flaw}")
        if trial.result == FAILED:
            self._failed[trial] = arm
        if arm in self._arms and (reason := trial_results.obstacle(plan, state, arm.trials, trial)):
            self._give_up(arm)
            yield Notice(f"{self._named(arm)}the search draws no more, since {reason}")

    def _give_up(self, arm: Arm) -> None:
        """End this search, and its arm's others too if none of them has had a trial that did not fail."""
        others = [other for other in self._source.arms if other.choice is arm.choice]
        is_hopeless = all(trial.result in (None, FAILED) for other in others for trial in other.trials)
        self._arms = [other for other in self._arms if other not in (others if is_hopeless else [arm])]
        self._has_given_up = True

    def _ended_search(self) -> list[Arm]:
        """Return the arms of the first search that has ended in all of them, and is yet to be confirmed."""
        going = {arm.index for arm in (*filter(self._source.has_budget, self._arms), *self._open.values())}
        ended = [arm for arm in self._arms if arm.index not in going]
        return [arm for arm in ended if arm.index == ended[0].index]

    def _confirm(self, ended: list[Arm]) -> Iterator[orders.Step]:
        """Confirm the arms of one search together, so that drift hits all alike."""
        self._arms = [arm for arm in self._arms if arm not in ended]
        if arms := self._source.unconfirmed(ended):
            for arm in arms:
                won = arm.winner
                best = won and f"trial {won.number} is the best{', ' * bool(won.point)}{describe(won.point)}"
                text = f"{best}; confirming it" if best else "its former winner no longer counts"
                yield orders.Say(self._named(arm) + text)
            yield from self._steps_for(change := self._source.confirm(arms))
            if not self._has_warned and trial_results.reuses_seeds(self._plan, self._state, change.added):
                self._has_warned = True
                yield Notice(_SECOND_CHANCE)
        search = self._plan.search
        for arm in (arm for arm in ended if search and not arm.winner):
            assert search
            none = ", so none is confirmed" * bool(search.confirm)
            if search.require and any(
                trial_results.misses_requirement(self._plan, self._state, t) for t in arm.trials
            ):
                yield Notice(f"{self._named(arm)}no trial meets `require: {search.require.text}`{none}.")
            elif search.confirm:
                yield Notice(f"{self._named(arm)}no trial ended ok with a value{none}.")

    def _add_samples(self, unclear: set[str]) -> Iterator[orders.Step]:
        known, change = len(self._source.arms), self._source.add_samples(unclear)
        self._take_on(new := self._source.arms[known:])
        if not change.added:
            self._finish()
            return
        added = counted(len(change.added), "run")
        more = f"going on to {new[-1].index + 1} searches" if new else f"adding {added}"
        yield orders.Say(f"not all verdicts are clear yet; {more}")
        yield from self._steps_for(change)

    def _steps_for(self, change: Change) -> Iterator[orders.Step]:
        for step in self._adder.steps_for(change, self._source.by_id):
            yield step
            if isinstance(step, orders.AddJobs):
                self._typical = [*filter(self._is_own, step.jobs)][:1] or self._typical

    def _named(self, arm: Arm) -> str:
        """Return the words that open a message about an arm, such as "optimizer=sgd, search 2: "."""
        assert self._plan.search
        search = f"search {arm.index}" if self._plan.search.searches > 1 else ""
        name = ", ".join(filter(None, (describe(arm.choice), search)))
        return f"{name}: " if name else ""
