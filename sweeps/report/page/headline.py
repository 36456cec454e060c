"""What the top of the page says of a metric: the differences that are clear, and no winner that is not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweeps.report.formats import bounds, number, ratio_and_bounds
from sweeps.stats import effects
from sweeps.stats.data import Data, Metric
from sweeps.stats.findings import Table, spoiled_points
from sweeps.stats.grid import describe, row_of, word
from sweeps.stats.intervals import MIN_SAMPLES
from sweeps.stats.ranking import Ranking, pairs_among, rank, standing
from sweeps.stats.samples import Samples, take_samples
from sweeps.stats.summary import estimate_with_bounds
from sweeps.wording import and_more, counted

MOST_NAMED = 3


@dataclass
class Headline:
    value: str = ""  # only of a clear winner, or of the one point that there is
    interval: str = ""
    title: str = ""
    clear: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def headline(data: Data, metric: Metric, compared: Table | None, against: str) -> Headline:
    """`compared` is the comparison with the baseline that the page shows, and `against` names that baseline."""
    unranked, inert = _unranked(data, metric), effects.inert_axes(data, metric)
    data = effects.held_still(data, inert)
    metric, grid = data.metric(metric.column), data.grid
    samples = take_samples(data, metric, data.varying(grid.factors))
    ranking = rank(samples, metric.goal or "max")
    said, order = Headline(), ranking.order
    if len(samples) == 1:
        _name_winner(said, "Mean", samples, 0)
    elif len(order) and metric.goal and not len(ranking.close):
        _name_winner(said, "Lowest" if metric.goal == "min" else "Highest", samples, order[0])
        others = "the other point" if len(order) == 2 else f"all {len(order) - 1:,} others"
        said.clear += [f"Clearly better than {others}."] * (len(order) > 1)
    found = [] if grid.intent.until_clear else effects.clear_effects(data, metric)
    worse = len(order) - len(ranking.close) - 1 if metric.goal else 0
    # A baseline that is merely the first point interests nobody, as long as there is more to say.
    meant = grid.reference or grid.intent.until_clear or grid.intent.search
    if found:
        _add_effects(said, found, samples)
    elif compared is not None and (meant or worse < 1):
        said.clear += _verdicts(compared, against, grid.tuned)
    if len(ranking.close):
        _say_what_is_open(said, samples, ranking)
    if metric.goal is None and len(ranking.close) + 1 < len(order):
        said.doubts.append("The points differ, but nothing says which way is better: declare a `goal`.")
    if data.choices is not None and data.choices["tried"].max() > 1:
        said.doubts.append("Not confirmed, so flattered by selection.")
    said.doubts += unranked + [f"No effect at all: {', '.join(inert)}."] * bool(inert)
    return said


def _unranked(data: Data, metric: Metric) -> list[str]:
    found = standing(take_samples(data, metric, data.grid.factors), "max")
    spoiled, waiting = int(found.spoiled.sum()), int(found.waiting.sum())
    said = {spoiled_points(spoiled): spoiled, f"{counted(waiting, 'point')} with no finished run": waiting}
    return [f"Not ranked: {points}." for points, count in said.items() if count and len(found.scores) > 1]


def _point(samples: Samples, group: int) -> str:
    return describe(row_of(samples.shown, group))


def _name_winner(said: Headline, title: str, samples: Samples, group: int) -> None:
    estimate, low, high = estimate_with_bounds(samples)
    said.value = number(estimate.center[group])
    said.interval = bounds(low[group], high[group]) if low[group] < high[group] else ""
    said.title = " at ".join(filter(None, [title, _point(samples, group)]))
    if estimate.samples[group] < MIN_SAMPLES:
        said.doubts.append("Too few samples for an interval.")
    if missing := int(samples.count(np.isnan(samples.metric.values))[group]):
        said.doubts.append(f"It lacks {counted(missing, 'run')}.")


def _add_effects(said: Headline, found: list[effects.Effect], samples: Samples) -> None:
    for effect in found:
        side = "higher" if effect.center > (1 if effect.is_ratio else 0) else "lower"
        size = f"difference {bounds(effect.low, effect.high)}"
        if effect.is_ratio:
            size = _size(
                {"ratio": effect.center, "ci_low": effect.low, "ci_high": effect.high, "verdict": side}
            )
        value = describe({effect.axis: effect.value})
        said.clear.append(f"{value} is {side} than {word(effect.base)}: {size}.")
    seeds = max(min(effect.seeds for effect in found), 1)
    few = f", but from only {counted(seeds, 'seed')}" * (seeds < MIN_SAMPLES and _depends_on_seed(samples))
    said.doubts.append(f"That is across the settings of the other axes{few}.")


def _depends_on_seed(samples: Samples) -> bool:
    return samples.data.grid.seeded and samples.metric.kind in ("quality", "other")


def _size(row: Mapping[str, Any]) -> str:
    ratio, interval = ratio_and_bounds(row)
    return interval if interval.startswith("difference") else f"{ratio}\N{MULTIPLICATION SIGN} {interval}"


def _verdicts(compared: Table, against: str, tuned: Sequence[str]) -> list[str]:
    arms = compared.points.drop(columns=list(tuned), errors="ignore")
    rows = np.flatnonzero(compared.rows["verdict"] != "unclear")
    lines = []
    for position in rows[:MOST_NAMED]:
        row = row_of(compared.rows, position)
        verb = "the same, within the margin, as" if row["verdict"] == "same" else f"{row['verdict']} than"
        lines.append(f"{describe(row_of(arms, position))} is {verb} {against}: {_size(row)}.")
    more = len(rows) - len(lines)
    return lines + [f"{counted(more, 'more comparison')} with a verdict: see Results."] * bool(more)


def _say_what_is_open(said: Headline, samples: Samples, ranking: Ranking) -> None:
    order, goal = ranking.order, samples.metric.goal
    leading = [order[0], *ranking.close]
    means = estimate_with_bounds(samples)[0].center[leading]
    span = " to ".join(dict.fromkeys(map(number, (means.min(), means.max()))))
    rival, pair = leading[1], "the first two"
    if len(leading) == len(order) and not said.clear:
        said.title = f"The {len(order):,} points cannot be told apart."
        said.doubts.append(f"Their means: {span}.")
        rival, pair = order[-1], "them" if len(order) == 2 else "the highest and the lowest"
    elif goal is None:
        return
    elif len(leading) == len(order):
        said.doubts.append(f"No one point is clearly the best. Their means: {span}.")
    else:
        named = "; ".join(_point(samples, row) for row in leading[:MOST_NAMED])
        said.clear.append(
            f"Clearly worse than the best: {len(order) - len(leading):,} of {len(order):,} points."
        )
        said.doubts.append(
            f"The other {len(leading):,} cannot be told apart, at {span}. From the best: "
            f"{named}{and_more(len(leading) - MOST_NAMED)}."
        )
    said.doubts.append(_what_it_takes(samples, ranking, rival, pair))


def _what_it_takes(samples: Samples, ranking: Ranking, rival: int, pair: str) -> str:
    by_seed = samples.data.varying(samples.data.grid.seeds) or _depends_on_seed(samples)
    noun = "seeds" if by_seed else "repeats"
    if rival not in ranking.judged:
        return f"It takes at least {MIN_SAMPLES} {noun} of each to measure the noise."
    tests = float(pairs_among(np.array(len(ranking.order))))
    if (needed := effects.samples_needed(samples, rival, ranking.order[0], tests)) is None:
        return f"It would take over {effects.MOST_SAMPLES} {noun} to separate {pair}."
    about = needed if needed <= 12 else -(-needed // 5) * 5
    return f"About {about} {noun} would separate {pair}, if their gap is real."
