"""Declared metrics as the journal has them."""

from sweeps.metrics.declared import Taken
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
