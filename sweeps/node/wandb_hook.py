"""For a stage with `wandb: true`: its config files, and a copy of what it logs to W&B, as rows.

W&B's own file is buffered, so reading that would give no row before the end.
The user's interpreter loads this, and it imports nothing else until the program imports wandb.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

VARIABLE = "SWEEPS_WANDB"
CONFIG_FILE = ".wandb-config.yaml"
ARGUMENTS_FILE = ".wandb-arguments.json"


def config_of(params: dict[str, Any]) -> dict[str, Any]:
    """By name, as an agent has them. `a.b` is left out beside a mapping `a`, which holds it."""
    nested = tuple(f"{name}." for name, value in params.items() if isinstance(value, dict))
    return {name: params[name] for name in sorted(params) if not name.startswith(nested)}


def files_for(params: dict[str, Any]) -> dict[str, dict[str, Any]]:
    config = config_of(params)
    return {ARGUMENTS_FILE: config, CONFIG_FILE: {name: {"value": value} for name, value in config.items()}}


def install() -> None:
    sys.meta_path.insert(0, _AwaitWandb())


class _AwaitWandb:
    """An import finder that has wandb adapted once the program imports it."""

    _is_looking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "wandb" or self._is_looking:
            return None
        import importlib.util

        # It stays in place: libraries ask whether wandb is there long before they import it.
        self._is_looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec and hasattr(spec.loader, "path"):  # not the folder of that name which wandb leaves behind
            spec.loader.exec_module = _followed_by(spec.loader.exec_module, _adapt)
        return spec


def _followed_by(usual: Any, then: Any) -> Any:
    @functools.wraps(usual)
    def both(*arguments: Any, **named: Any) -> Any:
        result = usual(*arguments, **named)
        then(*arguments, **named)
        return result

    return both


def _adapt(wandb: Any) -> None:
    usual_init, run = wandb.init, sys.modules["wandb.sdk.wandb_run"].Run
    next_step = 0

    @functools.wraps(usual_init)
    def init(*arguments: Any, **named: Any) -> Any:
        # A script's own `mode` beats the variable.
        return usual_init(*arguments, **{**named, "mode": "offline"})

    def log(_: Any, data: Any, step: int | None = None, commit: bool | None = None, **__: Any) -> None:
        nonlocal next_step
        _write(data, _step=next_step if step is None else step)
        next_step = max(next_step, step or 0) + bool(commit or (commit is None and step is None))

    def summarize(_: Any, record: Any) -> None:
        _write({".".join(item.key): item.value for item in record.update})

    wandb.init = init
    run.log = _followed_by(run.log, log)
    run._summary_update_callback = _followed_by(run._summary_update_callback, summarize)


def _write(data: Any, **counter: int) -> None:
    import json

    from sweeps.metrics.rows import as_row

    if row := _scalars(data):
        with open(
            os.environ["SWEEPS_METRICS"], "ab", buffering=0
        ) as file:  # one write, as others may log too
            file.write((json.dumps(as_row({**counter, **row})) + "\n").encode())


def _scalars(data: Any, prefix: str = "") -> dict[str, Any]:
    """Images, tables and the like stay with W&B."""
    row = {}
    for key, value in data.items():
        if isinstance(value, dict):
            row.update(_scalars(value, f"{prefix}{key}."))
        elif isinstance(value, (int, float, str)) or _is_one_number(value):
            row[f"{prefix}{key}"] = value
    return row


def _is_one_number(array: Any) -> bool:
    return hasattr(array, "tolist") and all(size == 1 for size in getattr(array, "shape", [0]))
