"""Chooses the watchers that depend on the plan, and so are made anew when it is updated."""

from collections.abc import Iterable

from sweeps.engine.agenda import Agenda
from sweeps.engine.live import LiveRows
from sweeps.engine.live_metrics import LiveMetrics
from sweeps.engine.progress import Progress
from sweeps.engine.search import Searcher
from sweeps.engine.shell import Watcher

_STOPPING_SECONDS = 0.2  # between two looks at the rows: what a run that is stopped early may waste


def watchers_for(agenda: Agenda, progress: Progress, present: Iterable[Watcher]) -> list[Watcher]:
    """With those of `present` that do not depend on the plan."""
    plan, state = agenda.work.plan, agenda.state
    watchers = [each for each in present if not isinstance(each, LiveMetrics | Searcher | LiveRows)]
    watchers.append(LiveMetrics(plan.metrics, state, progress))
    if plan.grows:
        watchers.append(Searcher(plan, state, agenda.folder, agenda.options, agenda.on_disk))
    if plan.search and plan.search.stop_early:
        watchers.append(LiveRows(_STOPPING_SECONDS))
    elif agenda.view.is_live:
        watchers.append(LiveRows())
    return watchers
