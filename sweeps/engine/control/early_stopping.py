"""The controller's part for `stop_early`: it gives each search's `Stopper` the rows of its trials."""

from collections.abc import Iterator

from sweeps.engine.control.orders import Input, Replan, Rows, StopEarly
from sweeps.metrics.rows import Row
from sweeps.plan.source import Arm
from sweeps.plan.stopping import Stopper
from sweeps.plan.trial_results import finished_in_order, judged_job, misses_requirement, own_keys
from sweeps.plan.trials import Result, Trial
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.state import State


class EarlyStopping:
    def __init__(self, plan: Plan, state: State) -> None:
        self._plan, self._state = plan, state
        self._stoppers: dict[Arm, Stopper] = {}
        self._judged: dict[str, tuple[Trial, Stopper]] = {}  # by the job whose rows may stop the trial
        self._measured: set[Trial] = set()  # those that were offered to a stopper to place its rungs by
        self._held: list[Rows] | None = []  # until the stoppers know the trials that had ended before
        self._under_way = {(key, attempt.number) for key, attempt in state.running.items()}

    def follow(self, trial: Trial, arm: Arm) -> None:
        search = self._plan.search
        assert search and search.stop_early and search.metric
        if arm not in self._stoppers:
            self._stoppers[arm] = Stopper(search.stop_early, search.metric, self._plan.max_parallel == 1)
        self._judged[judged_job(self._plan, trial)] = trial, self._stoppers[arm]

    def see(self, event: Input) -> Iterator[StopEarly]:
        if isinstance(event, Replan):
            # A launcher may have died between stopping a trial's first run and the others.
            for job in list(self._judged):
                if (attempt := self._state.last(job)) and attempt.status == Status.STOPPED:
                    yield self._stop(job, attempt.number, "")
        elif isinstance(event, Rows) and self._held is not None:
            self._held.append(event)
        elif isinstance(event, Rows) and event.job in self._judged:
            (trial, stopper), running = self._judged[event.job], self._state.running.get(event.job)
            # Its first rows may be from before an update, or from before its checkpoint.
            is_taken_over = (event.job, event.attempt) in self._under_way or bool(running and running.resumed)
            if reason := stopper.see(trial, event.attempt, event.rows, is_taken_over, event.are_all):
                yield self._stop(event.job, event.attempt, reason)

    def catch_up(self) -> Iterator[StopEarly]:
        """Judge the rows that have been held back. Call it once all trials that have ended are known."""
        held, self._held = self._held or [], None
        for rows in held:
            yield from self.see(rows)

    def _stop(self, job: str, attempt: int, reason: str) -> StopEarly:
        return StopEarly(job, attempt, reason, own_keys(self._plan, self._judged[job][0].runs[1:]))

    def unmeasured(self) -> list[Trial]:
        """List at most one finished trial to place rungs by: the journal's first, so that a resume agrees."""
        unseen = (
            t for t, stopper in self._judged.values() if not stopper.has_rungs and t not in self._measured
        )
        return finished_in_order(self._plan, self._state, unseen)[:1]

    def measure(self, job: str, rows: list[Row] | Exception) -> Trial | None:
        """Place rungs by a job's rows and return None, if they were read for that. Otherwise return its trial."""
        trial, stopper = self._judged[job]
        if not stopper.has_rungs and self.unmeasured() == [trial]:
            self._measured.add(trial)
            if isinstance(rows, list):  # an error is told when the trial ends
                stopper.place_rungs(rows)
            return None
        return trial

    def end(self, job: str, rows: list[Row] | Exception, checks: bool) -> tuple[Result | None, str | None]:
        """Take in a trial that has ended. Return its result if it counts as stopped, and a warning if there is one.

        `checks`: whether to find out if the rule could have stopped such a trial at all.
        """
        (trial, stopper), status, doubt = self._judged.pop(job), self._state.outcome(job)[0], None
        if isinstance(rows, Exception):
            rows, doubt = [], f"`stop_early` cannot compare with {trial.runs[0].name}: {rows}."
        elif checks and status == Status.OK and (flaw := stopper.flaw_in(rows)):
            doubt = f"`stop_early` could not have stopped {trial.runs[0].name}: {flaw}"
        self._measured.discard(trial)
        can_win = status == Status.OK and not misses_requirement(self._plan, self._state, trial)
        result = stopper.end(trial, rows, was_stopped=status == Status.STOPPED, is_ok=can_win)
        return result, doubt
