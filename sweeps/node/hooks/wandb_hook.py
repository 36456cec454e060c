"""For a stage with `wandb: true`: its config files, and a copy of what it logs to W&B, as rows.

W&B's own file is buffered, so reading that would give no row before the end.
The user's interpreter loads this, and it imports nothing else until the program imports wandb.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from typing import Any

VARIABLE = "SWEEPS_WANDB"
SWEEP_ID_VARIABLE = "WANDB_SWEEP_ID"  # by which scripts tell a sweep from a plain run
CONFIG_FILE = ".wandb-config.yaml"
ARGUMENTS_FILE = ".wandb-arguments.json"


def config_of(params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters by name, as W&B's agent does. `a.b` is left out beside a mapping `a`, which holds it."""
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
    from sweeps.metrics.steps import UNNUMBERED
    from sweeps.node.tracing.trace import TRACE_FILE

    usual_init, run = wandb.init, sys.modules["wandb.sdk.wandb_run"].Run
    sweep_id, summaries, next_step = os.environ.get(SWEEP_ID_VARIABLE, ""), _Summaries(), 0

    @functools.wraps(usual_init)
    def init(*arguments: Any, **named: Any) -> Any:
        # W&B itself must not learn the id: it has no such sweep, and would refuse to sync the run.
        os.environ.pop(SWEEP_ID_VARIABLE, None)
        try:
            return usual_init(*arguments, **{**named, "mode": "offline"})  # a script's own beats the variable
        finally:
            os.environ[SWEEP_ID_VARIABLE] = sweep_id

    def log(_: Any, data: Any, step: int | None = None, commit: bool | None = None, **__: Any) -> None:
        nonlocal next_step
        counter = {"_step": next_step, UNNUMBERED: True} if step is None else {"_step": step}
        _write(row := _scalars(data), {**counter, **summaries.after(row)})
        next_step = max(next_step, step or 0) + bool(commit or (commit is None and step is None))

    def summarize(_: Any, record: Any) -> None:
        _write(_scalars({".".join(item.key): item.value for item in record.update}), {})

    def finish(_: Any, exit_code: int | None = None, *__: Any, **___: Any) -> None:
        if exit_code:
            with open(os.path.join(os.environ["SWEEPS_DIR"], TRACE_FILE), "a") as trace:
                trace.write(json.dumps(["failed", f"it ended its W&B run with exit_code={exit_code}"]) + "\n")

    wandb.init = init
    run.finish = _followed_by(run.finish, finish)
    run.sweep_id = property(lambda _: sweep_id)
    run.log = _followed_by(run.log, log)
    run.define_metric = _followed_by(run.define_metric, summaries.define)
    run._summary_update_callback = _followed_by(run._summary_update_callback, summarize)


class _Summaries:
    """What `define_metric` asks for, under W&B's names, such as `val_acc.max`."""

    def __init__(self) -> None:
        self._wanted: dict[str, dict[str, str]] = {}  # by name or glob: each summary's name and kind
        self._so_far: dict[str, dict[str, float]] = {}

    def define(self, _: Any, name: str, *arguments: Any, **named: Any) -> None:
        named.update(zip(("step_metric", "step_sync", "hidden", "summary", "goal"), arguments))
        best = "max" if str(named.get("goal")).startswith("max") else "min"
        kinds = (kind.strip() for kind in (named.get("summary") or "").lower().split(","))
        self._wanted.setdefault(name, {}).update({kind: best if kind == "best" else kind for kind in kinds})

    def after(self, row: dict[str, Any]) -> dict[str, float]:
        """Take in a logged row, and return the summaries of its keys so far."""
        from sweeps.metrics.rows import as_row

        found = {}
        for key, value in as_row(row).items() if self._wanted else ():
            globs = (glob for glob in self._wanted if glob.endswith("*") and key.startswith(glob[:-1]))
            wanted = self._wanted.get(key) or self._wanted.get(next(globs, ""))
            if wanted and isinstance(value, (int, float)) and value == value:
                initial = {"first": value, "min": value, "max": value, "n": 0, "sum": 0}
                own = self._so_far.setdefault(key, initial)
                own.update(last=value, min=min(own["min"], value), max=max(own["max"], value))
                own.update(n=own["n"] + 1, sum=own["sum"] + value, mean=(own["sum"] + value) / (own["n"] + 1))
                found.update({f"{key}.{name}": own[kind] for name, kind in wanted.items() if kind in own})
        return found


def _write(row: dict[str, Any], added: dict[str, Any]) -> None:
    from sweeps.metrics.rows import line_for

    if row:
        with open(os.environ["SWEEPS_METRICS"], "ab", buffering=0) as file:
            file.write(line_for({**added, **row}))  # one write, as others may log too


def _scalars(data: Any, prefix: str = "") -> dict[str, Any]:
    """Return the numbers and texts of logged data as a flat row. Images, tables and the like stay with W&B."""
    row = {}
    for key, value in data.items():
        if isinstance(value, dict):
            row.update(_scalars(value, f"{prefix}{key}."))
        elif isinstance(value, (int, float, str)) or _is_one_number(value):
            row[f"{prefix}{key}"] = value
    return row


def _is_one_number(array: Any) -> bool:
    return hasattr(array, "tolist") and all(size == 1 for size in getattr(array, "shape", [0]))
