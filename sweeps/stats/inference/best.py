"""The best point, of all or of each group, and whether it is clearly so."""

import numpy as np
import pandas as pd

from sweeps.errors import SweepError
from sweeps.stats.design.data import Data
from sweeps.stats.design.grid_columns import Names, describe, first_rows, group_ids, row_of
from sweeps.stats.design.samples import Samples, take_samples, with_tasks
from sweeps.stats.design.undrawn import marked, marked_points
from sweeps.stats.findings import ADVICE, Finding, Table, spoiled_points, tabulate
from sweeps.stats.inference.ranking import Ranking, goal_of, rank, standing
from sweeps.stats.inference.summary import summarize_samples
from sweeps.stats.inference.tuning import is_confirmation, reported
from sweeps.stats.intervals import MIN_SAMPLES, Ints
from sweeps.study import INDEX
from sweeps.wording import and_more, counted

# Every point is weighed against the winner, so these findings concern it wherever they are.
_ANYWHERE = ("stale", "hardware", "text", "waited", "paused", "gpu_shared")


def best(data: Data, name: str, mode: str | None, by: Names = ()) -> tuple[Table, pd.DataFrame, list[str]]:
    """Return the summary's rows for the best point of each group and task, the first run of each, and warnings."""
    data = reported(data, data.grid.resolve(by, "by"))
    metric, columns = data.metric(name), with_tasks(data, data.grid.resolve(by, "by"))
    samples = take_samples(data, metric, [*dict.fromkeys([*columns, *data.grid.factors])])
    family = group_ids(samples.points, columns)
    ranking = rank(samples, goal_of(metric, mode), family, choosing=True)
    if not len(winners := ranking.winners):
        raise SweepError(
            f"best: no point has a finite '{metric.column}' in all its finished runs. "
            f"See summary('{metric.column}')."
        )
    everything = summarize_samples(samples)
    table = _rows(everything, winners)
    anywhere = {kind: text for kind, text in everything.warnings().items() if kind in _ANYWHERE}
    messages = table.warnings() | anywhere
    usable = np.flatnonzero(~np.isnan(metric.values) & ~metric.failed)
    if data.is_of_searches:
        usable = usable[np.isin(usable, _runs_of_best_search(samples, goal_of(metric, mode)))]
    first = np.zeros(len(samples), dtype=np.intp)
    first[np.unique(samples.run_group[usable])] = usable[first_rows(samples.run_group[usable])]
    doubts = _doubts(samples, ranking, columns, family)
    if (search := data.grid.intent.search) and not is_confirmation(data)[first[winners]].all():
        advice = ADVICE["unconfirmed" if search.confirms else "flattered"]
        doubts.append(f"the best of a search's trials is flattered by selection. {advice}")
        messages.pop("unconfirmed", None)
    runs = data.runs.iloc[first[winners]].reset_index(drop=True)
    if data.is_of_searches:
        table = _at_one_search(
            table, marked(data, data.grid.tuned).iloc[first[winners]].reset_index(drop=True)
        )
    return table, runs, [*messages.values(), *(f"{metric.column}: {doubt}" for doubt in doubts)]


def _runs_of_best_search(samples: Samples, goal: str) -> Ints:
    """Return the runs of each group's best search, by the search's own metric."""
    data, by = samples.data, list(samples.points.columns)
    search = data.grid.intent.search
    metric = data.metric(search.metric) if search and search.metric else samples.metric
    each = take_samples(data, metric, [*by, INDEX])
    leaders = standing(each, metric.goal or goal).leaders(group_ids(each.points, by))
    return np.flatnonzero(np.isin(each.run_group, leaders))


def _at_one_search(table: Table, runs: pd.DataFrame) -> Table:
    """Show the values of these runs, which one can use, and move the range of all winners to the notes."""
    keys = [str(key) for key in table.points if key in runs]
    spans = [describe(row_of(table.points[keys], row)) for row in range(len(runs))]
    said = [f"the mean is over all searches, whose winners have {span}" for span in spans]
    finding = Finding("searches", {row: text for row, text in enumerate(said) if spans[row]})
    values = table.rows.iloc[:, table.points.shape[1] : -1]
    points = table.points.assign(**{key: runs[key] for key in keys})
    return tabulate(points, table.metric, {str(c): values[c] for c in values}, [finding, *table.findings])


def _rows(table: Table, kept: Ints) -> Table:
    findings = [
        Finding(f.kind, {new: f.notes[old] for new, old in enumerate(kept) if old in f.notes})
        for f in table.findings
    ]
    rows, points = (frame.iloc[kept].reset_index(drop=True) for frame in (table.rows, table.points))
    values = rows.iloc[:, points.shape[1] : -1]
    return tabulate(points, table.metric, {str(c): values[c] for c in values}, findings)


def _doubts(samples: Samples, ranking: Ranking, columns: list[str], family: Ints) -> list[str]:
    doubts, found = [], ranking.standing
    points = marked_points(samples.data, list(samples.points.columns))
    if spoiled := int(found.spoiled.sum()):
        top = np.flatnonzero(found.spoiled)[np.argsort(found.scores[found.spoiled])[0]]
        mean = samples.estimate.center[top]
        rest = f", whose other runs have a mean of {mean:.4g}" * bool(np.isfinite(mean))
        named = describe(row_of(points, top)) + rest + and_more(spoiled - 1)
        doubts.append(f"passed over {spoiled_points(spoiled)}: {named}.")
    if waiting := int(found.waiting.sum()):
        doubts.append(f"no run has finished at {counted(waiting, 'point')}, so the best may yet change.")
    if partial := int((found.partial & found.whole).sum() - found.partial[ranking.winners].sum()):
        doubts.append(
            f"ranked last {counted(partial, 'point')} with runs yet to finish, or one that diverged."
        )
    if len(lacking := np.setdiff1d(family, family[ranking.winners])):
        group = describe(row_of(samples.points[columns], int(first_rows(family)[lacking[0]])))
        why = "no point is whole" + " and meets `require`" * bool(samples.data.ineligible.any())
        doubts.append(f"there is no row for {group}{and_more(len(lacking) - 1)}, where {why}.")
    if len(close := ranking.close):
        rivals = describe(row_of(points, close[0])) + and_more(len(close) - 1)
        whose = "the best of its group" if columns else "the best"
        more = "searches" if samples.design.unit == "search" else "seeds or repeats"
        is_few = (samples.estimate.fewest[[*close, *ranking.winners]] < MIN_SAMPLES).any()
        can_tell = is_few or np.isin(close, ranking.judged).all()
        advice = f"More {more} would tell." if can_tell else "`compare` says why there is no verdict."
        doubts.append(f"{whose} is not clearly better than {rivals}. {advice}")
    return doubts
