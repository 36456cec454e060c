"""Asks Optuna for a promising point. Each draw gets a new study and sampler, so that a resume changes nothing."""

import math
import warnings
from collections.abc import Container, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from sweeps.plan.trials import FAILED, Result, Trial
from sweeps.spec.grid.axes import Params
from sweeps.spec.search.arm_space import ArmSpace, Range
from sweeps.spec.search.space import Choice, Dimension

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class _History(optuna.storages.InMemoryStorage):
    """A study that begins with these trials. `add_trials` would copy them all, which takes longer than a draw."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._earlier = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        earlier = [trial for trial in self._earlier if states is None or trial.state in states]
        return super().get_all_trials(study_id, deepcopy, states) + earlier


class Learner:
    """Proposes points. Optuna sees indices and shares, never values: to it `1` is `true`, and a list is no choice."""

    def __init__(self, space: ArmSpace, method: str) -> None:
        self._space, self._method = space, method
        # A conditional range gets a name of its own, so that it learns only from the trials that had it.
        self._names = {
            each: f"{each.name} {n}" if each in space.conditional else each.name
            for n, each in enumerate(space.ranges)
        }
        self._distributions = {name: _distribution(each.dimension) for each, name in self._names.items()}
        self._converted: dict[Trial, tuple[Result | None, FrozenTrial]] = {}

    def propose(self, trials: Sequence[Trial], refused: Sequence[Params], seed: int) -> Params:
        """Return a promising point. `refused` are earlier ones for this trial, which count against their regions."""
        results = [*(trial.result for trial in trials), *[FAILED] * len(refused)]
        if self._method == "gp":
            results = _as_finite(results)
        history = [*map(self._frozen, trials, results), *map(self._convert, refused, results[len(trials) :])]
        for number, frozen in enumerate(history, 1):  # the one that is asked for is 0
            frozen.number = number
        is_grouped = bool(self._space.conditional)
        tpe = TPESampler(
            seed=seed, n_startup_trials=1, multivariate=True, group=is_grouped, constant_liar=True
        )
        sampler: BaseSampler = tpe
        if (
            self._method == "gp"
        ):  # it models the parameters that all trials have, and leaves the others to TPE
            others = TPESampler(seed=seed, n_startup_trials=1) if is_grouped else None
            sampler = GPSampler(seed=seed, n_startup_trials=1, independent_sampler=others)
        asked = optuna.create_study(storage=_History(history), sampler=sampler).ask()
        return self._space.point(lambda each: _value(each.dimension, self._suggest(asked, each)))

    def _suggest(self, asked: optuna.Trial, each: Range) -> Any:
        name, dimension = self._names[each], each.dimension
        if isinstance(dimension, Choice):
            return asked.suggest_categorical(name, tuple(range(dimension.size)))
        return (
            asked.suggest_int(name, 0, (dimension.size or 0) - 1)
            if _is_counted(dimension)
            else asked.suggest_float(name, 0, 1)
        )

    def _frozen(self, trial: Trial, result: Result | None) -> FrozenTrial:
        if trial not in self._converted or self._converted[trial][0] != result:
            self._converted[trial] = result, self._convert(trial.point, result)
        return self._converted[trial][1]

    def _convert(self, point: Params, result: Result | None) -> FrozenTrial:
        """Make an Optuna trial. TPE ranks the complete, then the pruned by progress, then those with no value."""
        ending: dict[str, Any] = {"state": TrialState.PRUNED}
        if result is None:
            ending = {"state": TrialState.RUNNING}
        elif math.isfinite(result.score) and result.stopped_at is None:
            ending = {"value": result.score}
        elif math.isfinite(result.score):
            ending["intermediate_values"] = {result.stopped_at: result.score}
        chosen = self._space.choose(lambda each: point[each.name])
        params = {self._names[each]: _coordinate(each.dimension, value) for each, value in chosen.items()}
        return create_trial(
            params=params, distributions={name: self._distributions[name] for name in params}, **ending
        )


def _as_finite(results: list[Result | None]) -> list[Result | None]:
    """Give each result a number, for the method gp: stopped is no better than any finished, and failed is worse."""
    finite = [result for result in results if result and math.isfinite(result.score)]
    best, worst = min((r.score for r in finite), default=0), max((r.score for r in finite), default=0)
    floor = max((r.score for r in finite if r.stopped_at is None), default=best)

    def number(result: Result) -> float:
        if not math.isfinite(result.score):
            return worst + ((worst - best) / 10 or 1)
        return result.score if result.stopped_at is None else max(result.score, floor)

    return [result and Result(number(result)) for result in results]


def _is_counted(dimension: Dimension) -> bool:
    """Tell whether a dimension's values are evenly spaced, and few enough for that to matter."""
    if isinstance(dimension, Choice):
        return False
    return "step" in dimension.keys and not dimension.keys.get("log") and (dimension.size or 0) < 10**6


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(range(dimension.size))
    last = (dimension.size or 0) - 1
    return IntDistribution(0, last) if _is_counted(dimension) else FloatDistribution(0, 1)


def _coordinate(dimension: Dimension, value: Any) -> float:
    if isinstance(dimension, Choice):
        return dimension.index_of(value)
    share = dimension.share_of(value)
    return int(share * (dimension.size or 0)) if _is_counted(dimension) else share


def _value(dimension: Dimension, coordinate: Any) -> Any:
    if isinstance(dimension, Choice) or _is_counted(dimension):
        return dimension.nth(int(coordinate))
    return dimension.at(float(coordinate))
