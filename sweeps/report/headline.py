"""One sentence on a metric that can be quoted as it is. Its verdicts are those of `compare`, or of a table's bold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweeps.report.formats import estimate_and_bounds, number, samples_counted
from sweeps.stats.checks import diverged_runs, peeks, replaced_runs
from sweeps.stats.design.data import Data, Metric
from sweeps.stats.design.grid_columns import describe, row_of
from sweeps.stats.design.samples import Samples, take_samples
from sweeps.stats.findings import spoiled_points
from sweeps.stats.inference import comparison, effects
from sweeps.stats.inference.judging import Judgement, judge
from sweeps.stats.inference.ranking import Ranking, rank
from sweeps.stats.inference.summary import estimate_with_bounds, lacks_spread
from sweeps.stats.inference.tuning import tuned
from sweeps.stats.inference.verdicts import NO_BASELINE
from sweeps.stats.intervals import MIN_SAMPLES, Ints
from sweeps.wording import counted

MOST_NAMED = 3
MOST_METHODS = 7  # named in the verdict across tasks, which is a study's main result
_BETWEEN = {
    "lower": "is lower with {} than with {}",
    "higher": "is higher with {} than with {}",
    "same": "is the same, within the margin, with {} as with {}",
    "unclear": "does not clearly differ between {} and {}",
}
_STATES = {"same": "the same within the margin", "unclear": "not clearly different", "": "not comparable"}
_REASONS = {
    "failed": "runs failed or diverged",
    "stopped": "runs were stopped early",
    "ineligible": "a search had no trial that met `require`",
    "budgets": "the searches had unequal budgets",
    "too_few": "there are too few samples",
    "no_spread": "no run differed from another of its point, so the noise was not measured",
    "disagree": "the ratio and the means disagree",
}


@dataclass(frozen=True)
class Headline:
    sentence: str
    is_clear: bool = False  # whether it reports a difference, or that there is none
    advice: str = ""  # to the experimenter, on what would settle an open question


def for_headline(data: Data, metric: Metric, select: str | None = None) -> tuple[Data, Metric]:
    """Return the data and metric of each arm's winners, by the search's metric or `select`; with no search, of all."""
    search = data.grid.intent.search
    if search and (select := search.metric or select):
        data = tuned(data, metric.column, search.space, select)
    return data, data.metric(metric.column)


def headline(data: Data, metric: Metric) -> Headline | None:
    """Return what is known of a metric. In a search, `data` has each arm's winners. None if there is nothing."""
    grid = data.grid
    axes = data.varying([key for key in grid.factors if key not in grid.tasks])
    samples = take_samples(data, metric, axes, across_tasks=True)
    if np.isnan(samples.estimate.center).all() or (not axes and _tasks(samples)):
        return None
    said = _compared(samples) if axes else _mean(samples)
    lead = [f"when each is tuned with {data.budget}"] * bool(axes and data.budget and data.is_about_methods)
    lead += [f"on these {_tasks(samples):,} tasks"] * bool(_tasks(samples))
    opening = ", ".join(lead).capitalize() + ", " * bool(lead)
    sentence = "; ".join([opening + said.sentence, *_caveats(samples)])
    return Headline(f"{sentence}.", said.is_clear, said.advice)


def _compared(samples: Samples) -> Headline:
    data, metric, intent = samples.data, samples.metric, samples.data.grid.intent
    over = data.grid.tasks or None
    matched, groups, bases = comparison.match(data, metric, comparison.default_baseline(data, over), over)
    groups, bases = groups[bases != NO_BASELINE], bases[bases != NO_BASELINE]
    judged, ranking = judge(matched, groups, bases), rank(samples, metric.goal or "max")
    is_measured = bool((samples.estimate.fewest >= MIN_SAMPLES).any()) and len(groups) > 0
    is_meant = intent.until_clear or intent.search or len(samples) == 2
    # A baseline that is merely the first point interests nobody, and nor does a long list of comparisons.
    if is_measured and (is_meant or (data.grid.reference and len(groups) <= MOST_NAMED)):
        return _against_baseline(matched, groups, bases, judged)
    if len(ranking.order) > 1 and metric.goal and not len(ranking.close):
        return _ranked(samples, ranking)
    if found := _effects(samples):
        return found
    if data.grid.reference and (judged.columns["verdict"] != "unclear").any():
        return _against_baseline(matched, groups, bases, judged)
    return _ranked(samples, ranking) if len(ranking.judged) else _range(samples, ranking)


def _mean(samples: Samples) -> Headline:
    estimate, low, high = estimate_with_bounds(samples)
    at = f" with {point}" if (point := _point(samples, 0)) else ""
    said = f"{samples.metric.label} is {number(estimate.center[0])}{at}"
    if low[0] < high[0]:
        over = _over(samples, estimate.fewest)
        return Headline(f"{said} (95% interval {number(low[0])} to {number(high[0])}, {over})")
    return Headline(said if samples.metric.is_exact else f"{said}; {_unmeasured(samples)}")


def _against_baseline(samples: Samples, groups: Ints, bases: Ints, judged: Judgement) -> Headline:
    label, columns = samples.metric.label, judged.columns
    most = MOST_METHODS if _tasks(samples) else MOST_NAMED
    named = range(min(len(groups), most))
    rows = [{name: column[row] for name, column in columns.items()} for row in named]
    is_clear, over = bool((columns["verdict"] != "unclear").any()), _over(samples, columns["samples"])
    if len(groups) == 1:
        names = [_point(samples, groups[0]), _point(samples, bases[0])]
        if reason := _REASONS.get(judged.withheld[0]):
            if judged.withheld[0] == "no_spread" and not _tasks(samples):
                values = zip(names, (rows[0]["mean"], rows[0]["baseline_mean"]), strict=True)
                names = [f"{name} ({number(value)})" for name, value in values]
            return Headline(f"{label} cannot be compared between {names[0]} and {names[1]}, as {reason}")
        said = f"{label} {_BETWEEN[rows[0]['verdict']].format(*names)} ({_size(rows[0])}, {over})"
        advice = "" if is_clear else _what_it_takes(samples, groups[0], bases[0], 1, "them")
        return Headline(said + _on_other_tasks(rows[0]), is_clear, advice)
    states = np.where(judged.withheld == "", columns["verdict"], "")
    if len(groups) > most:
        parts = [f"{_STATES.get(s, s)} in {count:,}" for s, count in Counter(states).most_common()]
        parts[-1] += f" of {len(groups):,} comparisons"
    else:
        parts = [
            f"{_STATES.get(state, state)} with {_point(samples, group)} ({_REASONS.get(why) or _size(row)})"
            for state, group, why, row in zip(states, groups, judged.withheld, rows, strict=True)
        ]
    data = samples.data
    baseline = comparison.default_baseline(data, data.grid.tasks or None)
    against = _point(samples, bases[0]) if len(set(bases)) == 1 else describe(baseline)
    together = f"; the intervals are {over}, and hold together" * bool((states != "").any())
    return Headline(f"{label}, against {against}, is {_listed(parts)}{together}", is_clear)


def _ranked(samples: Samples, ranking: Ranking) -> Headline:
    """Say which points lead, and how many are clearly worse."""
    label, order, goal = samples.metric.label, ranking.order, samples.metric.goal
    leading, over = [order[0], *ranking.close], _over(samples, samples.estimate.fewest[order])
    best, worse = "lowest" if goal == "min" else "highest", len(order) - len(leading)
    if worse and goal is None:
        said = f"{label} clearly differs among the {len(order):,} points ({_means(samples, order)}{over})"
        return Headline(said + _unranked(ranking), True, "Declare its `goal`, to say which way is better.")
    if not worse:
        said = f"{label} has no clear {best if goal else 'extreme'} among the {len(order):,} points"
        pair = "them" if len(order) == 2 else "the highest and the lowest"
        advice = _what_it_takes(samples, order[-1], order[0], ranking.pairs, pair)
        return Headline(f"{said} ({_means(samples, order)}{over}){_unranked(ranking)}", False, advice)
    named = [_point(samples, group) for group in leading[:MOST_NAMED]]
    named += [counted(len(leading) - MOST_NAMED, "more point")] * (len(leading) > MOST_NAMED)
    others = "the other point is" if worse == 1 else f"the other {worse:,} points are"
    said = f"{label} is {best} with {' or '.join(named)} ({_means(samples, leading)}{over})"
    advice = (
        _what_it_takes(samples, leading[1], order[0], ranking.pairs, "the first two") if leading[1:] else ""
    )
    return Headline(f"{said}, and {others} clearly worse{_unranked(ranking)}", True, advice)


def _effects(samples: Samples) -> Headline | None:
    """Name the axes that matter on average. Without seeds, the other axes' settings can stand in only for a cost."""
    data, metric = samples.data, samples.metric
    if len(samples.points.columns) < 2:
        return None
    data = effects.held_still(data, effects.inert_axes(data, metric))
    found = effects.clear_effects(data, data.metric(metric.column))
    found = [effect for effect in found if metric.is_cost or effect.samples.design.unit != "setting"]
    if not found:
        return None
    found = sorted(found, key=lambda effect: -abs(effect.row["difference"]))[:MOST_NAMED]
    parts = [
        f"{e.row['verdict']} with {_point(e.samples, e.group)} than with {_point(e.samples, e.base)} ({_size(e.row)})"
        for e in found
    ]
    over = _over(found[0].samples, [effect.row["samples"] for effect in found])
    if found[0].samples.design.unit == "setting":
        return Headline(f"{metric.label} is {_listed(parts)}, {over} of the other axes", True)
    return Headline(f"{metric.label} is {_listed(parts)}, {over}, each averaged over the other axes", True)


def _range(samples: Samples, ranking: Ranking) -> Headline:
    """Give the extremes of points that cannot be compared."""
    label, order, means = samples.metric.label, ranking.order, samples.estimate.center
    if not len(order) or _tasks(samples):
        return Headline(f"{label} cannot be compared among the {len(samples):,} points{_unranked(ranking)}")
    low, high = sorted([order[0], order[-1]], key=means.__getitem__)
    is_alike = number(means[low]) == number(means[high])
    inert = [] if is_alike else effects.inert_axes(samples.data, samples.metric)
    ends = [f"{number(means[group])} ({_point(samples, group, inert)})" for group in (low, high)]
    if len(order) == 1:
        return Headline(f"{label} is {ends[0]}{_unranked(ranking)}")
    alike = f"is {number(means[low])} at all {len(order):,} points"
    said = alike if is_alike else f"ranges from {' to '.join(ends)}"
    said += f", and does not depend on {_listed(inert, 'or')}" if inert else ""
    if samples.metric.is_exact:
        return Headline(f"{label} {said}{_unranked(ranking)}")
    advice = f"It takes {MIN_SAMPLES} {_noun(samples)}s at each point to measure it."
    is_few = bool((samples.estimate.fewest < MIN_SAMPLES).any())
    return Headline(f"{label} {said}; {_unmeasured(samples)}{_unranked(ranking)}", False, advice * is_few)


def _caveats(samples: Samples) -> list[str]:
    data, metric = samples.data, samples.metric
    replaced, diverged = int(replaced_runs(samples).sum()), int(diverged_runs(samples).sum())
    waiting = int((np.isnan(metric.values) & ~metric.failed & ~data.stand_ins).sum())
    caveats = {
        f"one search of {data.budget} found these configurations, so this is no verdict on the methods": (
            len(samples) > 1 and not data.is_about_methods
        ),
        "the winners were not run again on fresh seeds, so they are flattered by selection": (
            data.choices is not None and data.choices["tried"].max() > 1
        ),
        f"{counted(replaced, 'run')} that failed or diverged counted as {metric.if_failed or 0:g}": replaced,
        f"it counts {counted(diverged, 'run')} that diverged": diverged,
        f"it lacks {counted(waiting, 'run')} that did not finish": waiting,
        f"it lacks {counted(int(metric.failed.sum()), 'run')} that failed or diverged": (
            len(samples) == 1 and metric.failed.any() and not replaced
        ),
        "each run's value is its best on the test set, which flatters it": peeks(samples),
        "the budget was raised after an earlier verdict, which the intervals do not allow for": (
            len(samples) > 1 and data.had_second_chance
        ),
        "some runs are stale": data.stale.any() or data.passed_over_stale,
    }
    return [text for text, applies in caveats.items() if applies]


def _tasks(samples: Samples) -> int:
    tasks = samples.data.varying(samples.data.grid.tasks)
    return samples.data.count(tasks) if tasks else 0


def _point(samples: Samples, group: int, without: Sequence[str] = ()) -> str:
    """Name a group: a method by its arm, and a configuration by all its values."""
    is_method = samples.data.is_of_searches or (samples.data.budget and samples.data.is_about_methods)
    points = (samples.points if is_method else samples.shown).drop(columns=list(without))
    varying = [column for column in points if points[column].nunique(dropna=False) > 1]
    return describe(row_of(points[varying or [*points]], group))


def _over(samples: Samples, counts: Sequence[int] | Ints) -> str:
    return f"over {samples_counted(samples, counts)}"


def _means(samples: Samples, groups: Sequence[int] | Ints) -> str:
    """Give the span of these groups' means, with a comma after it. Tasks have no mean in common."""
    means = samples.estimate.center[groups]
    span = " to ".join(dict.fromkeys(map(number, (means.min(), means.max()))))
    return "" if _tasks(samples) else f"{'mean' if len(groups) == 1 else 'means'} {span}, "


def _size(row: Mapping[str, Any]) -> str:
    center, low, high = estimate_and_bounds(row)
    return f"{row['scale']} {center}" + f", 95% interval {low} to {high}" * (low != high)


def _on_other_tasks(row: Mapping[str, Any]) -> str:
    if np.isnan(row.get("tasks_low", np.nan)):
        return ""
    _, low, high = estimate_and_bounds(row, on_tasks=True)
    return f"; on tasks like these, the interval is {low} to {high}"


def _unranked(ranking: Ranking) -> str:
    spoiled = int(ranking.standing.spoiled.sum())
    return f"; that leaves out {spoiled_points(spoiled)}" * bool(spoiled)


def _noun(samples: Samples) -> str:
    """Name what there should be more of."""
    if samples.design.unit in ("search", "fold", "seed"):
        return samples.design.unit
    return "seed" if samples.data.grid.seeded and not samples.metric.is_cost else "repeat"


def _unmeasured(samples: Samples) -> str:
    most, noun = int(samples.estimate.fewest.max()), _noun(samples)
    if samples.ignores_seed:
        return "no seed made a difference, so the sweep has not measured its noise"
    if most >= MIN_SAMPLES and lacks_spread(samples).any():
        return f"all {counted(most, noun)} gave the same value, so the sweep has not measured its noise"
    had = "one run" if most == 1 and noun == "repeat" else f"one {noun}" if most == 1 else counted(most, noun)
    return f"with {had}, the sweep has not measured its noise"


def _what_it_takes(samples: Samples, one: int, other: int, tests: int, pair: str) -> str:
    noun = _noun(samples)
    if (needed := effects.samples_needed(samples, one, other, tests)) is None:
        return f"It would take over {counted(effects.MOST_SAMPLES, noun)} to separate {pair}."
    about = needed if needed <= 12 else -(-needed // 5) * 5
    return f"About {counted(about, noun)} would separate {pair}, if their gap is real."


def _listed(parts: Sequence[str], link: str = "and") -> str:
    return f" {link} ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
