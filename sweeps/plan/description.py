"""What is said of a search and of `until_clear`: in the manifest, for the analysis, and to people."""

from collections.abc import Iterable, Mapping
from typing import Any

from sweeps.plan.halving import mark_of
from sweeps.spec.model import Plan, Search
from sweeps.wording import counted

_GOALS: dict[str | None, str] = {"min": "lowest", "max": "highest"}


def described(plan: Plan, launches: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """More keys for a launch's `grid`. `launches` are the earlier ones."""
    keys: dict[str, Any] = {"search": _search(plan.search)} if plan.search else {}
    if until := plan.until_clear:
        # A look that an earlier launch may have taken counts too: raising `max` is no free second chance.
        earlier = (launch["grid"].get("until_clear", {}).get("looks", ()) for launch in launches)
        keys["until_clear"] = {
            "metric": until.metric,
            "over": until.over,
            "max": until.looks[-1],
            "margin": until.margin,
            "looks": sorted(set(until.looks).union(*earlier)),
        }
    return keys


def _search(search: Search) -> dict[str, Any]:
    confirm, halving = search.confirm, search.stop_early
    return {
        "arms": list(search.arms[0]),
        "pooled": list({**search.samples[0], **(confirm.lists if confirm else {})}),
        "space": {name: dimension.described() for name, dimension in search.space.items()},
        "metric": search.metric and search.metric.name,
        "goal": search.metric and search.metric.goal,
        "method": search.method,
        "trials": search.trials,
        "stop_early": halving and {"by": halving.by, "after": halving.after, "keep": 1 / halving.factor},
        "confirm": confirm and {**confirm.lists, **confirm.fixed, "repeats": confirm.repeats},
    }


def budget_text(plan: Plan) -> str:
    """One sentence for people: all that the sweep may come to."""
    search, until, parts = plan.search, plan.until_clear, []
    if search:
        each = len(search.samples) * plan.grid.repeats
        arms = f"{counted(len(search.arms), 'arm')} x " if len(search.arms) > 1 else ""
        runs = f" x {counted(each, 'run')}" if each > 1 else ""
        goal = f", for the {_GOALS[search.metric.goal]} {search.metric.name}" if search.metric else ""
        parts.append(f"search of {arms}{counted(search.trials, 'trial')}{runs} by {search.method}{goal}")
    if search and (halving := search.stop_early):
        marks = ", ".join(f"{mark_of(halving, rung):g}" for rung in range(3))
        parts.append(f"at {halving.unit} {marks}, ... one in {halving.factor:.3g} goes on")
    if search and (confirm := search.confirm):
        count = confirm.size // confirm.repeats
        fresh = counted(count, "fresh seed") if confirm.lists else counted(confirm.repeats, "fresh repeat")
        parts.append(f"each winner is confirmed on {fresh}")
    if until:
        looks = ", ".join(map(str, until.looks))
        parts.append(f"until {until.metric} is clear, the samples over {until.over} grow to {looks}")
    return "; ".join(parts)
