"""Chooses the watchers that depend on the plan, and so are made anew when it is updated."""

from collections.abc import Iterable

from sweeps.engine.control.live_metrics import LiveMetrics
from sweeps.engine.control.progress import Progress
from sweeps.engine.control.search import Searcher
from sweeps.engine.runtime.live_rows import LiveRows
from sweeps.engine.runtime.loop import Watcher
from sweeps.engine.runtime.open_sweep import OpenSweep

_STOPPING_SECONDS = 0.2  # between two looks at the rows: what a run that is stopped early may waste


def watchers_for(sweep: OpenSweep, progress: Progress, present: Iterable[Watcher]) -> list[Watcher]:
    """With those of `present` that do not depend on the plan."""
    plan, state = sweep.work.plan, sweep.state
    watchers = [each for each in present if not isinstance(each, LiveMetrics | Searcher | LiveRows)]
    watchers.append(LiveMetrics(plan.metrics, state, progress))
    if plan.grows:
        watchers.append(Searcher(plan, state, sweep.folder, sweep.options, sweep.on_disk))
    if plan.search and plan.search.stop_early:
        watchers.append(LiveRows(_STOPPING_SECONDS))
    elif sweep.view.is_live:
        watchers.append(LiveRows())
    return watchers
