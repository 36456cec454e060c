"""The plan of a spec that has been through JSON: in a request for an update, or in the journal."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan
from sweeps.store.journal.state import State


def plan_of(
    spec: dict[str, Any],
    floats: Iterable[Iterable[str | int]],
    project: Path,
    name: str,
    state: State,
    code: Callable[[Plan], AbstractContextManager[Path]],
    on_cluster: bool,
) -> Plan:
    """Read a `Plan.document` again, as `load_plan` does. `floats` are its `kept_places`. Raises SweepError."""
    plan = load_plan(
        spec | {"project": str(project), "name": name},
        on_cluster=on_cluster,
        code=code,
        kept=floats,
        launches=lambda *_: state.launches,
    )
    # As written, so that a later launch of the same file has nothing new to record.
    plan.document = {key: spec[key] if key in ("project", "name") else plan.document[key] for key in spec}
    return plan
