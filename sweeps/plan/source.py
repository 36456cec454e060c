"""The runs of a sweep that grows as it goes: a search's trials, their confirmation, and `until_clear`'s samples.

The journal's rows are all that it needs to go on. A recorded run counts as drawn if this spec could have drawn it.
"""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sweeps.errors import SweepError
from sweeps.plan.draws import Draws
from sweeps.plan.search_runs import confirmation_runs, recorded_trials, trial_runs
from sweeps.plan.trials import Trial
from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import named_apart, rotated
from sweeps.spec.model import Plan, Run
from sweeps.spec.problems import BadValue
from sweeps.spec.search.until_clear_keys import runs_up_to
from sweeps.store.journal.eligibility import in_time
from sweeps.store.journal.state import State
from sweeps.study import CONFIRM, SEARCH, SEARCHES
from sweeps.values import canonical

_FIRST_DRAWS = 3  # they depend on no result, so a dry run can show them


class Change(NamedTuple):
    """Runs that join the grid, in launch order, and runs that leave it."""

    added: list[Run]
    dropped: list[Run]


@dataclass(eq=False)
class Sampled:
    """A point whose number of samples can grow."""

    runs_up_to: Callable[[int], list[Run]]
    count: int = 0
    runs: list[Run] = field(default_factory=list)


@dataclass(eq=False)
class Arm:
    """One search of one arm."""

    choice: Params
    index: int  # which of the arm's searches this is, from 0
    draws: Draws
    time: float | None  # its budget in seconds
    trials: list[Trial] = field(default_factory=list)
    taken: set[str] = field(default_factory=set)  # its trials' points
    is_used_up: bool = False
    confirmed: tuple[Trial, Sampled] | None = None

    @property
    def next_number(self) -> int:
        return self.trials[-1].number + 1 if self.trials else 0

    @property
    def winner(self) -> Trial | None:
        counted = self.trials[: in_time((trial.seconds or 0 for trial in self.trials), self.time)]
        return min((t for t in counted if t.mean is not None), key=lambda t: t.mean or 0, default=None)

    @property
    def trials_in_time(self) -> float:
        """Estimate how many more trials its time allows: infinity without one, 1 at first, less those under way."""
        if self.time is None:
            return math.inf
        ended = [trial.seconds for trial in self.trials if trial.seconds is not None]
        left, under_way = self.time - sum(ended), len(self.trials) - len(ended)
        return math.ceil(left * len(ended) / sum(ended) if sum(ended) else 1) - under_way

    def draw(self) -> Params | None:
        """Return the next point, or None if the space is used up. It changes no run, and can take seconds."""
        return self.draws.next(self.next_number, self.trials, self.taken)


@contextlib.contextmanager
def refusing_bad_values() -> Iterator[None]:
    """Turn BadValue into SweepError: before a launch, a point that cannot become a run is an error in the spec."""
    try:
        yield
    except BadValue as error:
        raise SweepError(error.located()) from None


@refusing_bad_values()
def with_drawn(plan: Plan, state: State) -> Plan:
    """Return the plan with the runs that earlier launches added to it, so that they are ordinary runs."""
    if not plan.grows:
        return plan
    given = replace(plan, runs=[], order=[]) if plan.search else plan
    known = {run.id for run in given.runs}
    drawn = [run for run in RunSource(plan, state).runs if run.id not in known]
    places = {row.id: place for place, row in enumerate(state.grid)}
    drawn.sort(key=lambda run: places.get(run.id, len(places)))
    return replace(plan, runs=given.runs + drawn, order=given.order + drawn)


@refusing_bad_values()
def with_first_draws(plan: Plan, state: State) -> Plan:
    """Return the plan with the drawn runs, and each search drawn up to 3 trials, as its budget and space allow."""
    source = RunSource(plan, state)
    for arm in source.arms:
        while len(arm.trials) < _FIRST_DRAWS and source.has_budget(arm) and (point := arm.draw()) is not None:
            source.add_trial(arm, point)
    return replace(plan, runs=source.runs, order=source.runs) if plan.search else with_drawn(plan, state)


class RunSource:
    """The runs of a growing sweep. Callers set results on its trials. Adding a run that is invalid raises BadValue."""

    def __init__(self, plan: Plan, state: State) -> None:
        self.plan, self._state = plan, state
        self.arms: list[Arm] = []
        self._points: list[Sampled] = []
        self.by_id = {} if plan.search else {run.id: run for run in plan.runs}
        self._names = {run.name for run in self.by_id.values()}
        self._recorded = {*state.former, *(row.id for row in state.grid)}
        if plan.search:
            self._restore_search()
        elif plan.until_clear:
            self._points = [Sampled(functools.partial(runs_up_to, plan, p)) for p in plan.until_clear.points]
            self._extend({point: self._recorded_count(point) for point in self._points})

    @property
    def runs(self) -> list[Run]:
        return list(self.by_id.values())

    def has_budget(self, arm: Arm) -> bool:
        assert self.plan.search
        has_time = arm.time is None or sum(trial.seconds or 0 for trial in arm.trials) < arm.time
        return len(arm.trials) < self.plan.search.trials and has_time and not arm.is_used_up

    def runs_to_come(self, arm: Arm) -> int:
        """Estimate the number of runs in the trials that an arm has yet to draw, and in its confirmation."""
        search = self.plan.search
        assert search
        return self.runs_to_draw(arm) + (0 if arm.confirmed else search.confirmation_size)

    def runs_to_draw(self, arm: Arm) -> int:
        """Estimate the number of runs in the trials that an arm has yet to draw."""
        search = self.plan.search
        assert search
        trials = int(max(min(search.trials - len(arm.trials), arm.trials_in_time), 0)) * self.has_budget(arm)
        return trials * len(search.samples) * self.plan.grid.repeats

    def can_draw(self, arm: Arm) -> bool:
        """Tell whether the arm has both budget and points left. A space with no known size is taken to have some."""
        return self.has_budget(arm) and arm.draws.has_more(arm.next_number, arm.taken)

    def add_trial(self, arm: Arm, point: Params, number: int = 0) -> Change:
        """Add a trial at this point. An arm that searches on has no winner yet, so its confirmation leaves the grid."""
        number, dropped = max(number, arm.next_number), self._unconfirm(arm)
        runs = trial_runs(self.plan, arm.index, arm.choice, point)
        runs = [run._replace(trial=number, phase=SEARCH) for run in runs]
        arm.trials.append(Trial(number, point, self._admit(runs)))
        arm.taken.add(canonical(point))
        return Change(arm.trials[-1].runs, dropped)

    def unconfirmed(self, arms: Iterable[Arm]) -> list[Arm]:
        """Return the arms whose winner is not the trial that they have confirmed; none if the spec has no `confirm`."""
        wanted = self.plan.search and self.plan.search.confirm
        return [arm for arm in arms if wanted and arm.winner is not (arm.confirmed and arm.confirmed[0])]

    def confirm(self, arms: Iterable[Arm]) -> Change:
        """Add the runs that confirm each arm's winner. Call it when these arms' trials have all ended."""
        dropped, counts = [], {}
        for arm in self.unconfirmed(arms):
            dropped += self._unconfirm(arm)
            if arm.winner:
                arm.confirmed = arm.winner, (point := self._confirmation(arm, arm.winner))
                counts[point] = self._recorded_count(point)
        return Change(self._extend(counts), dropped)

    def add_samples(self, unclear: Collection[str]) -> Change:
        """Take the points with any of these runs to the next look. A baseline that is ahead waits for the others.

        Searches that are added join `arms`, each with its first trial.
        """
        until = self.plan.until_clear
        assert until
        if self.plan.search and until.over == SEARCHES:
            return Change(self._add_searches(unclear, until.looks), [])
        points = self._points or [arm.confirmed[1] for arm in self.arms if arm.confirmed]
        points = [point for point in points if any(run.id in unclear for run in point.runs)]
        look = _next_look(until.looks, [point.count for point in points])
        return Change(self._extend({point: look for point in points if point.count < look}), [])

    def _admit(self, runs: list[Run]) -> list[Run]:
        runs = named_apart([run for run in runs if run.id not in self.by_id], self._names)
        self.by_id.update((run.id, run) for run in runs)
        return runs

    def _extend(self, counts: dict[Sampled, int]) -> list[Run]:
        """Grow points to these counts. New runs come in rounds that each start elsewhere, so drift hits all alike."""
        wanted = {point: point.runs_up_to(count) for point, count in counts.items()}
        ids = {run.id for runs in wanted.values() for run in runs}
        columns = []
        for point, runs in wanted.items():
            runs = [r for r in runs if not r.reference or r.reference in ids or r.reference in self.by_id]
            columns.append(self._admit(runs))
            point.count, point.runs = counts[point], [self.by_id[run.id] for run in runs]
        return rotated([run for run in row if run] for row in itertools.zip_longest(*columns))

    def _recorded_count(self, point: Sampled) -> int:
        """Return the last look whose runs the journal has, or else the first."""
        looks = self.plan.until_clear.looks if self.plan.until_clear else [0]
        reached = itertools.takewhile(
            lambda look: all(run.id in self._recorded for run in point.runs_up_to(look)), looks[1:]
        )
        return max(reached, default=looks[0])

    def _unconfirm(self, arm: Arm) -> list[Run]:
        runs, arm.confirmed = arm.confirmed[1].runs if arm.confirmed else [], None
        for run in runs:
            self._names.discard(self.by_id.pop(run.id).name)
        return runs

    def _confirmation(self, arm: Arm, trial: Trial) -> Sampled:
        return Sampled(functools.partial(confirmation_runs, self.plan, arm.index, arm.choice, trial))

    def _add_arm(self, choice: Params, index: int) -> Arm:
        plan = self.plan
        assert plan.search
        is_shuffled = plan.grid.order == "shuffled"
        draws = Draws(
            plan.search, choice, lambda point: bool(trial_runs(plan, 0, choice, point)), is_shuffled, index
        )
        self.arms.append(Arm(choice, index, draws, plan.search.time))
        return self.arms[-1]

    def _add_searches(self, unclear: Collection[str], looks: list[int]) -> list[Run]:
        """Add the next look's searches, each with its first trial, so that one journal line records the whole look."""
        counts = Counter(canonical(arm.choice) for arm in self.arms)
        choices = {
            canonical(arm.choice): arm.choice
            for arm in self.arms
            if arm.confirmed and any(run.id in unclear for run in arm.confirmed[1].runs)
        }
        look, added = _next_look(looks, [counts[key] for key in choices]), []
        for index, (key, choice) in itertools.product(range(look), choices.items()):
            if index >= counts[key] and (point := (arm := self._add_arm(choice, index)).draw()) is not None:
                added += self.add_trial(arm, point).added
        return added

    def _restore_search(self) -> None:
        search, until = self.plan.search, self.plan.until_clear
        recorded = recorded_trials(self.plan, self._state)
        assert search
        later_looks = until.looks[1:] if until and until.over == SEARCHES else []
        counts = {
            key: max((look for look in later_looks if (look - 1, key) in recorded), default=search.searches)
            for key in map(canonical, search.arms)
        }
        confirming = [row for row in self._state.grid if row.phase == CONFIRM and search.confirm]
        numbers, ids = {(row.search_index, row.trial) for row in confirming}, {row.id for row in confirming}
        for index, choice in itertools.product(range(max(counts.values())), search.arms):
            if index >= counts[canonical(choice)]:
                continue
            arm = self._add_arm(choice, index)
            for number, point in recorded.get((index, canonical(choice)), ()):
                self.add_trial(arm, point, number)
            for trial in (trial for trial in arm.trials if (index, trial.number) in numbers):
                sampled = self._confirmation(arm, trial)
                count = self._recorded_count(sampled)
                if any(run.id in ids for run in sampled.runs_up_to(count)):
                    arm.confirmed = trial, sampled
                    self._extend({sampled: count})
                    break


def _next_look(looks: list[int], counts: list[int]) -> int:
    """Return the first look beyond the smallest count; 0 if there is none."""
    return next((look for look in looks if counts and look > min(counts)), 0)
