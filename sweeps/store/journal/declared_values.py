"""Declared metrics as the journal has them."""

from collections.abc import Callable, Mapping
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
    parts = (part for part in expr.names if part in metrics or ("." in part and part not in params))
    return computed(expr, params, {part: value_named(state, metrics, part, params, key_of) for part in parts})
