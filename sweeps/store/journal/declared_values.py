"""Declared metrics as the journal has them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sweeps.expressions import parsed
from sweeps.metrics.declared import Taken, computed
from sweeps.store.journal.state import Attempt, State
from sweeps.study import MetricRecord


def declarations(state: State) -> list[MetricRecord]:
    """Return the metrics that the latest launch declared."""
    return list(state.launches[-1]["grid"].get("metrics", ())) if state.launches else []


def value_of(attempt: Attempt | None, identity: str) -> Taken:
    """Return an attempt's value of a declared metric.

    It goes by identity, so a changed declaration finds no old value.
    """
    reading = attempt.replicas[0].reading if attempt else None
    return Taken(*(reading or {}).get("declared", {}).get(identity, ()))


def is_metric(state: State, metrics: Collection[str], name: str) -> bool:
    """Tell whether a name in an expression is one of `metrics` or `<stage>.<metric>`, and no undrawn parameter."""
    study, (stage, _, key) = state.launches[-1]["grid"], name.partition(".")
    is_drawn = "search" in study and name in study["search"]["space"]
    return name in metrics or (bool(key) and stage in study["stages"] and not is_drawn)


def value_named(
    state: State,
    metrics: Mapping[str, MetricRecord],
    name: str,
    params: Mapping[str, Any],
    key_of: Callable[[str], str],
) -> Taken:
    """Return a run's value of a declared metric, or of `<stage>.<metric>`. `key_of` gives its job for a stage."""
    if name not in metrics:
        stage, _, key = name.partition(".")
        attempt = state.last(key_of(stage))
        return Taken(attempt and {"wall_seconds": attempt.seconds, **(attempt.metrics or {})}.get(key))
    if not (text := metrics[name].get("expr")):
        return value_of(state.last(key_of(metrics[name]["stage"])), metrics[name]["identity"])
    expr = parsed(text)
    parts = (part for part in expr.names if part not in params and is_metric(state, metrics, part))
    return computed(expr, params, {part: value_named(state, metrics, part, params, key_of) for part in parts})
