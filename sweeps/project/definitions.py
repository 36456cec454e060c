"""What in the spec a result depends on, besides its run's id: its stage's definition, and derived values."""

import json
from typing import Any

from sweeps.node.attempt import DEFAULT_PRELOAD
from sweeps.plan.jobs import Job
from sweeps.plan.unrecorded import without_suspects
from sweeps.redaction import redacted_spec
from sweeps.spec.model import Plan, StageSpec
from sweeps.study import Launch
from sweeps.values import canonical

_NO_EFFECT = (
    "timeout",
    "grace",
    "retries",
    "memory",
    "gpu_memory",
    "collect",
    "pass_env",
    "parse",
    "read",
    "check_args",
    "resume_args",
)
_DEFAULTS = {
    "cpus": 1,
    "gpus": 0,
    "cwd": ".",
    "exclusive": False,
    "preload": list(DEFAULT_PRELOAD),
    "inputs": [],
    **{name: {} for name in ("params", "env", "labels", "resources")},
}


def definition_of(plan: Plan, stage: StageSpec) -> dict[str, Any]:
    """Return the stage's keys in their normal form, as the journal records them: with marks for secrets."""
    keys = stage.keys | ({"bundled": True} if stage.is_bundled else {})
    return dict(plan.grid.secrets.hide(normal_form(keys)))


def has_spec(launch: Launch, plan: Plan) -> bool:
    """Tell whether a recorded launch had this very spec. As JSON, `1.0` is not `1`."""
    return json.dumps(launch["spec"]) == json.dumps(redacted_spec(plan.document))


def normal_form(written: dict[str, Any]) -> dict[str, Any]:
    """Return a stage's keys that can change a result, spelled one way. Format 1 recorded them as they were written.

    Defaults are left out, so that a key added in a later release makes nothing stale.
    """
    keys = {name: value for name, value in written.items() if name not in _NO_EFFECT}
    if "command" in keys:  # the script cannot tell
        keys.pop("preload", None)
    keys["env"] = _as_text(keys.get("env", {}))
    keys["labels"] = _as_text(keys.get("labels", {}))
    keys["resources"] = {name: amount for name, amount in keys.get("resources", {}).items() if amount != 0}
    for name in keys.keys() & {"inputs", "per"}:
        keys[name] = sorted(set(keys[name]))
    if isinstance(keys.get("replicas"), list):
        usual = _DEFAULTS | {"weight": 1} | keys
        replicas = [
            {name: value for name, value in replica.items() if value not in (usual.get(name), {}, None)}
            for replica in keys["replicas"]
        ]
        keys["replicas"] = replicas if any(replicas) else len(replicas)
    return {name: value for name, value in keys.items() if name not in _DEFAULTS or value != _DEFAULTS[name]}


def values_of(plan: Plan, job: Job, *, with_secrets: bool = False) -> dict[str, Any]:
    """Return, by kind, a job's `derived`, `implied` and `shared` parameters, which can change under one run id."""
    params = job.unit.params
    groups = (("derived", plan.grid.derive), ("implied", plan.grid.implied), ("shared", job.stage.shared))
    values = {kind: {n: params[n] for n in names if n in params} for kind, names in groups if names}
    return values if with_secrets or not values else dict(plan.grid.secrets.hide(values))


def public_values(values: dict[str, Any], suspects: set[str]) -> dict[str, Any]:
    """Return an attempt's `values` as earlier releases recorded them, and without the words that it got `spelt`."""
    return {kind: without_suspects(params, suspects) for kind, params in values.items() if kind != "spelt"}


def _as_text(mapping: dict[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else canonical(value) for name, value in mapping.items()}
