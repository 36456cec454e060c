"""What a launch must know beforehand of a sweep that grows, by `search` or `until_clear`."""

from pathlib import Path

from sweeps.engine.options import Options
from sweeps.errors import SweepError
from sweeps.plan.source import RunSource
from sweeps.plan.trial_results import score
from sweeps.project.definitions import has_spec
from sweeps.spec.model import Plan
from sweeps.spec.overrides import picks_search
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.study import SEARCH


def may_grow(plan: Plan, state: State, folder: Path, options: Options) -> bool:
    """Tell whether the launch may add runs, and so has work even if all so far are done. True if finding out fails."""
    if not plan.grows:
        return False
    source = RunSource(plan, state)
    arms = [arm for arm in source.arms if picks_search(plan, options.only, arm.choice, arm.index)]
    for trial in (trial for arm in arms for trial in arm.trials):
        score(plan, state, trial)
    try:
        if any(map(source.can_draw, arms)) or source.unconfirmed(arms):
            return True
        if not plan.until_clear or options.only:
            return False
        # The verdicts go by the spec that the folder has recorded.
        is_recorded = state.launches and has_spec(state.launches[-1], plan)
        return not is_recorded or bool(source.add_samples(unclear_ids(state, folder)).added)
    except (SweepError, ValueError):
        return True  # the launch will say what is wrong


def unclear_ids(state: State, folder: Path) -> set[str]:
    """Return the ids of runs that need more samples; empty while any run but a trial's is pending or cancelled."""
    from sweeps.report.best_points import unclear_runs

    statuses = {state.run_outcome(run)[0] for run in state.grid if run.phase != SEARCH}
    return unclear_runs(folder) if statuses and not statuses & {Status.PENDING, Status.CANCELLED} else set()
