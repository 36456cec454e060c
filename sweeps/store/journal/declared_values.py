"""Declared metrics as the journal has them."""

from typing import Any

from sweeps.metrics.declared import Taken
from sweeps.store.journal.state import Attempt, State


def declarations(state: State) -> list[dict[str, Any]]:
    """Those of the latest launch, each as `Declared.described` gave it."""
    return list(state.launches[-1]["grid"].get("metrics", ())) if state.launches else []


def value_of(attempt: Attempt | None, identity: str) -> Taken:
    """Values are kept under their declaration's identity, so none can pass for that of a changed declaration."""
    reading = attempt.replicas[0].reading if attempt else None
    return Taken(*(reading or {}).get("declared", {}).get(identity, ()))
