"""What is said of a search and of `until_clear`: in the manifest, for the analysis, and to people."""

from collections.abc import Mapping
from typing import Any, cast

from sweeps.metrics.declared import Declared
from sweeps.plan.halving import mark_of
from sweeps.plan.trial_results import first_verdict
from sweeps.spec.model import ENDLESS, Plan, Search
from sweeps.spec.search.arm_space import ArmSpace
from sweeps.spec.search.search_keys import DEFAULT_SEARCHES
from sweeps.store.journal.state import State
from sweeps.study import SEARCHES, AxisRecord, Goal, SearchRecord, Study
from sweeps.values import canonical
from sweeps.wording import counted, duration

_GOALS: dict[str | None, str] = {"min": "lowest", "max": "highest"}


def study_of(plan: Plan, state: State) -> Study:
    """Return what a launch records of its study. `state` has the earlier launches."""
    grid = plan.grid
    keys = Study(
        stages=[stage.name for stage in plan.stages],
        axes=[
            AxisRecord(name=a.name, kind=a.kind, keys=[*a.keys], sets=[*a.sets], values=[*a.labels])
            for a in grid.axes
        ],
        derived=list(grid.derive),
        repeats=grid.repeats,
        order=grid.order,
        reference=grid.reference,
    )
    if plan.metrics:
        keys["metrics"] = list(plan.metric_records.values())
    keys["roles"] = dict(plan.roles)
    if plan.search:
        keys["search"] = _search(plan, search := plan.search)
        is_open = search.time or search.trials == ENDLESS
        keys["search"]["runs"] = None if is_open else search.searches * search.runs_in_each(grid)
    if plan.search and (budget := first_verdict(plan, state)):
        keys["search"]["first_verdict"] = budget
    if until := plan.until_clear:
        # A look that an earlier launch may have taken counts too: raising `max` is no free second chance.
        grids = (launch["grid"] for launch in state.launches)
        untils = (each["until_clear"] for each in grids if "until_clear" in each)
        earlier = (each["looks"] for each in untils if (each["over"] == SEARCHES) == (until.over == SEARCHES))
        keys["until_clear"] = {
            "metric": until.metric,
            "over": until.over,
            "max": until.looks[-1],
            "margin": until.margin,
            "looks": sorted(set(until.looks).union(*earlier)),
        }
    return keys


def _search(plan: Plan, search: Search) -> SearchRecord:
    confirm, halving, arms = search.confirm, search.stop_early, search.arms
    record: SearchRecord = {
        "arms": list(search.arms[0]),
        "order": {
            key: [*{canonical(arm.get(key)): arm.get(key) for arm in arms}.values()] for key in arms[0]
        },
        "pooled": list({**search.samples[0], **(confirm.lists if confirm else {})}),
        "space": {name: dimension.described() for name, dimension in search.space.items()},
        "metric": search.metric.name if search.metric else None,
        "goal": cast(Goal, search.metric.goal) if search.metric else None,
        "method": search.method,
        "trials": search.trials,
        "searches": search.searches,
        "sizes": list(search.sizes),
        "stop_early": halving and {"by": halving.by, "after": halving.after, "keep": 1 / halving.factor},
        "confirm": {**confirm.lists, **confirm.fixed, "repeats": confirm.repeats} if confirm else None,
    }
    if any(each.when for space in search.spaces.values() for each in space.ranges):
        record["ranges"] = [(arm, _ranges(search.space_of(arm))) for arm in arms]
    if search.require or search.time:
        record |= {
            "stages": search.stages,
            "require": search.require.text if search.require else None,
            "time": search.time,
        }
    return record


def _ranges(space: ArmSpace) -> dict[str, dict[str, Any]]:
    """Return the range of each parameter that has only one in this space."""
    used = list(dict.fromkeys(each for case in space.cases for each in case))
    names = [each.name for each in used]
    return {each.name: each.dimension.described() for each in used if names.count(each.name) == 1}


def stopping_rule(plan: Plan) -> str | None:
    """Return a text of all that decides which trials stop early, to compare with a launch's; None if no rule does."""
    return stopping_rule_of(study_of(plan, State()), plan.document)


def stopping_rule_of(grid: Study, spec: Mapping[str, Any]) -> str | None:
    """Return `stopping_rule` for a launch's recorded `grid` and `spec`; None if it had no `stop_early`."""
    search = grid.get("search")
    if not search or not search["stop_early"] or not search["metric"]:
        return None
    name, (stage, _, key) = search["metric"], search["metric"].partition(".")
    declared = {each["name"]: each for each in grid.get("metrics", ())}
    metric = declared.get(name) or Declared(name, stage, key).described()
    sources = [spec["stages"][metric["stage"]].get(source) for source in ("parse", "read")]
    return canonical(
        [
            search["stop_early"],
            metric["identity"],
            search["goal"],
            sources,
            sorted(search["arms"]),
            search.get("require"),
        ]
    )


def budget_text(plan: Plan) -> str:
    """Say in one line what a search or `until_clear` may come to; empty for a plain grid."""
    search, until = plan.search, plan.until_clear
    parts = _search_parts(plan, search) if search else []
    if until and search and until.over == SEARCHES:
        looks, most = ", ".join(map(str, until.looks)), until.looks[-1] * search.runs_in_each(plan.grid)
        limit = "" if search.time else f", or at most {most:,} runs"
        parts.append(f"until {until.metric} is clear, the searches grow to {looks}{limit}")
    elif until:
        looks = ", ".join(map(str, until.looks))
        parts.append(f"until {until.metric} is clear, the samples over {until.over} grow to {looks}")
    return "; ".join(parts) + (_searches_advice(plan, search) if search else "")


def _search_parts(plan: Plan, search: Search) -> list[str]:
    total, each = search.searches * search.runs_in_each(plan.grid), len(search.samples) * plan.grid.repeats
    searches = f"{search.searches:,} searches" if search.searches > 1 else "a search"
    arms = f"{counted(len(search.arms), 'arm')} x " if len(search.arms) > 1 else ""
    runs = f" x {counted(each, 'run')}" if each > 1 else ""
    goal = f", for the {_GOALS[search.metric.goal]} {search.metric.name}" if search.metric else ""
    is_uneven = any(size < search.trials for _, size in search.sizes) and len({*search.spaces.values()}) > 1
    parts = [
        f"{counted(total, 'run')} {'at first' if plan.until_clear else 'in all'}: "
        f"{searches} of {arms}{'up to ' * is_uneven}{counted(search.trials, 'trial')}{runs} by {search.method}{goal}"
    ]
    if search.time:
        most = "" if search.trials == ENDLESS else f", or {counted(search.trials, 'trial')} if that is sooner"
        parts = [f"{searches} of {arms}{duration(search.time)} of trials{most}, by {search.method}{goal}"]
    elif search.trials == ENDLESS:
        parts = [f"{searches} by {search.method}{goal}, until you stop it with Ctrl-C or `sweeps cancel`"]
    if search.require:
        parts.append(f"only a trial with {search.require.text} can win")
    if halving := search.stop_early:
        marks = ", ".join(f"{mark_of(halving, rung):g}" for rung in range(3))
        when = f"at {halving.unit} {marks}, ..." if halving.after else "from a third of a trial's length,"
        parts.append(f"{when} one in {halving.factor:.3g} goes on")
    if confirm := search.confirm:
        count = confirm.size // confirm.repeats
        fresh = counted(count, "fresh seed") if confirm.lists else counted(confirm.repeats, "fresh repeat")
        parts.append(f"each winner is confirmed on {fresh}")
    return parts


def _searches_advice(plan: Plan, search: Search) -> str:
    """Say how to get another number of searches, where a default chose it and arms are compared."""
    if "searches" in plan.document["search"] or not search.confirm or len(search.arms) < 2:
        return ""
    if search.searches == 1:
        return (
            ". This folder was begun with one search, whose verdict is on its winners alone; for one on the "
            f"methods, --set search.searches={DEFAULT_SEARCHES}"
        )
    if plan.document.get("until_clear", {}).get("over") == SEARCHES:
        return ""
    size = "" if search.time else f" of {counted(search.runs_in_each(plan.grid), 'run')}"
    return f". For one search{size}, whose verdict is on its winners alone, --set search.searches=1"
