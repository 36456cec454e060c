"""The caption of a paper's table: what its numbers are, and what is wrong with them that no analysis can mend."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeps.report.formats import samples_counted, samples_noun
from sweeps.stats.checks import causes_of_missing, diverged_runs, peeks, replaced_runs, two_peaked
from sweeps.stats.design.grid_columns import describe
from sweeps.stats.design.samples import Samples
from sweeps.stats.findings import Table, spoiled_points
from sweeps.stats.inference.judging import budgets, short_of_time
from sweeps.stats.inference.overall import MethodsByTasks
from sweeps.stats.inference.summary import lacks_spread
from sweeps.stats.intervals import MIN_SAMPLES, Mask
from sweeps.wording import counted

LACKS, DIVERGED, TWO_PEAKS = "\N{DAGGER}", "\N{DOUBLE DAGGER}", "\N{SECTION SIGN}"


class Part(NamedTuple):
    """One metric of a table."""

    samples: Samples
    summary: Table
    goal: str | None
    bold: Mask  # by group
    pairs: int  # how many comparisons the bold allows for


def caption(parts: list[Part], where: Mapping[str, Any] | None, among: str, shows_tuned: bool) -> str:
    """Return the caption. `among` names the cells that a bold one is the best of, such as "in its column"."""
    has_bounds = any((part.summary.rows["ci_low"] < part.summary.rows["ci_high"]).any() for part in parts)
    said = [
        _subject(parts, where, has_bounds),
        *_tuning(parts[0].samples, has_bounds, shows_tuned),
        *_bold(parts, among),
    ]
    return " ".join([*said, *_doubts([part.samples for part in parts])])


def overall_caption(summed: list[MethodsByTasks], kinds: Sequence[str], has_bold: bool) -> str:
    """Say what the rows or columns across the tasks are. `summed` has an entry a metric."""
    if not summed:
        return ""
    first, said = summed[0], []
    tasks = counted(first.rankable.shape[1], "task")
    if "mean" in kinds:
        geometric = [found.across.metric.label for found in summed if found.across.design.geometric]
        name = "Geometric mean" if len(geometric) == len(summed) else "Mean"
        some = f" (geometric for {', '.join(geometric)})" * (0 < len(geometric) < len(summed))
        said.append(f"{name}: across the {tasks}, equally weighted{some}")
        if any(np.isfinite(found.mean()[1]).any() for found in summed):
            said[-1] += (
                f", within each {samples_noun(first.across)}; its interval is for these tasks, not for others"
            )
            said[-1] += ", and its bold is judged apart from theirs" * has_bold
        if not all(found.complete.all() for found in summed):
            said.append("A method that lacks a task has no overall value")
    if "rank" in kinds:
        said.append(
            f"Mean rank: by the means on each of the {tasks}, where 1 is the best and ties share their ranks; "
            "it does not allow for noise"
        )
        if any(np.isnan(found.rankable).any() for found in summed):
            said.append("Only methods with every task, and no failed, stopped or ineligible run, are ranked")
    return " ".join(f"{sentence}." for sentence in said)


def _counts(parts: list[Part]) -> list[int]:
    return sorted({int(count) for part in parts for count in part.summary.rows["samples"] if count} or {0})


def _subject(parts: list[Part], where: Mapping[str, Any] | None, has_bounds: bool) -> str:
    samples, counts = parts[0].samples, _counts(parts)
    over = samples_counted(samples, counts)
    if pooled := ", ".join(samples.design.pooled):
        over += f" of {pooled}" if samples.design.unit == "setting" else f", each averaged over {pooled}"
    bounds = ", too few for an interval" * (counts[-1] < MIN_SAMPLES)
    if has_bounds:
        bounds = ", with its 95% confidence interval"
        bounds += ", which shows their spread and not the noise of a run" * (samples.design.unit == "setting")
        bounds += ", widened for their shared data" * any(fold for _, fold in samples.design.margins)
    subject = ", ".join(part.samples.metric.label for part in parts)
    return f"{subject}{f' at {describe(where)}' if where else ''}: the mean over {over}{bounds}."


def _tuning(samples: Samples, has_bounds: bool, shows_tuned: bool) -> list[str]:
    data, said = samples.data, []
    if data.choice:
        tried = 1 if data.choices is None else int(data.choices["tried"].max())
        most = "up to " * (data.choices is not None and data.choices["tried"].nunique() > 1)
        of_many = "" if data.budget else f", of {most}{tried:,} tried"
        allowed = f"{of_many}; the intervals allow for that choice" * (tried > 1 and has_bounds)
        said.append(f"{data.choice_sentence[:-1]}{allowed}.")
        if not data.is_about_methods:
            said.append("Another search may find others, so this is no verdict on the methods.")
    if data.is_of_searches and shows_tuned:
        said.append("Tuned values are given as the range of the searches' winners, or the commonest.")
    if data.grid.intent.until_clear and has_bounds:
        said.append("The intervals allow for samples having been added while a verdict was unclear.")
    if data.had_second_chance and has_bounds:
        said.append("The budget was raised after an earlier verdict, which the intervals do not allow for.")
    return said


def _bold(parts: list[Part], among: str) -> list[str]:
    if not (bolded := [part for part in parts if part.bold.any()]):
        return []
    best = "best" if len(parts) > 1 else "lowest" if bolded[0].goal == "min" else "highest"
    unit, pairs = parts[0].samples.design.unit, max(part.pairs for part in bolded)
    paired = f" {unit} by {unit}" * (unit != "repeat")
    allowing = f", allowing for all {pairs:,} pairs" * (pairs > 1)
    said = [f"Bold: the {best} {among}, and any that is not clearly worse{paired}{allowing}."]
    return said + ["A cell with too few samples is not compared."] * (_counts(parts)[0] < MIN_SAMPLES)


def _doubts(parts: list[Samples]) -> list[str]:
    data, said = parts[0].data, list[str]()
    lacking: dict[int, str] = {}
    for one in parts:
        runs, label = np.flatnonzero(np.isnan(one.metric.values)), one.metric.label
        lacking |= dict(zip(runs, causes_of_missing(one)[runs], strict=True))
        if replaced := int(replaced_runs(one).sum()):
            said.append(
                f"{label} is {one.metric.if_failed:g} for {counted(replaced, 'run')} that failed or diverged."
            )
        if peeks(one):
            said.append(f"{label} is each run's best value on the test set, which flatters it.")
    causes = ", ".join(f"{count:,} {cause}" for cause, count in Counter(lacking.values()).items())
    passed = 0 if data.choices is None else int(data.choices.drop_duplicates("arm")["passed"].sum())
    trials, exhausted = budgets(parts[0])
    short = short_of_time(parts[0])
    is_short = trials < trials.max() if short is None else short
    doubts = {
        "A cell whose runs do not differ by seed has no interval, and two such cells are not compared.": any(
            (lacks_spread(one) & (one.estimate.fewest >= MIN_SAMPLES)).any() for one in parts
        ),
        "Cells with unequal budgets are not compared.": (is_short & ~exhausted).any(),
        "A cell that misses the requirement is never bold.": (data.ineligible & ~data.stand_ins).any(),
        f"{LACKS} Runs are left out ({causes}); a cell with a failed run is never bold.": lacking,
        f"{DIVERGED} Counts a run that diverged.": any(diverged_runs(one).any() for one in parts),
        f"{TWO_PEAKS} Its samples fall into two groups, so with so few the interval may miss the mean.": any(
            two_peaked(one).any() for one in parts
        ),
        f"Tuning passed over {spoiled_points(passed)}.": passed,
        "Not every winner is confirmed: some values are the search's own, which selection flatters.": (
            data.unconfirmed.any()
        ),
        "Some runs are stale.": data.stale.any() or data.passed_over_stale,
    }
    return said + [text for text, applies in doubts.items() if applies]
