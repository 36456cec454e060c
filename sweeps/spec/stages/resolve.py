"""A stage's keys with one run's values put in."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sweeps.metrics.sources import Sources
from sweeps.node.hooks.argcheck import SENT_VARIABLE
from sweeps.spec import templates
from sweeps.spec.grid.axes import Params
from sweeps.spec.grid.expand import describe, without_implied
from sweeps.spec.model import Grid, Need, Run, Setup, StageSpec
from sweeps.spec.problems import BadValue
from sweeps.spec.schema import DURATION, MEMORY, STAGE_KEYS
from sweeps.spec.stages.arguments import (
    Style,
    for_argcheck,
    format1_words_for,
    render_command,
    render_word,
    words_for,
)
from sweeps.spec.validation import violations
from sweeps.spec.wandb.wandb_stage import from_environment, with_wandb
from sweeps.values import as_argument, as_word, digest, for_programs, is_secret, plain

SETUP_KEYS = (
    "call",
    "cpus",
    "gpus",
    "memory",
    "gpu_memory",
    "resources",
    "labels",
    "exclusive",
    "replicas",
    "timeout",
    "grace",
    "retries",
    "preload",
    "python",
    "pass_env",
)

_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Invocation(NamedTuple):
    """A stage's parameters, command and variables for one attempt, with every placeholder filled in."""

    params: Params  # for a function, and `sweeps.current()`
    file_params: Params  # for `SWEEPS_PARAMS`, where `1e5` is an integer as it is in a command
    command: list[str] | None
    env: dict[str, str]
    inputs: list[str]
    collect: list[str] | None
    cwd: str | None
    resume_args: list[str]  # to follow the command if the checkpoint folder holds a file


def unit_of(grid: Grid, stage: StageSpec, run: Run) -> Run:
    """Return the run that a stage's job belongs to: with `per`, its own, with those parameters and the constants."""
    if stage.per is None:
        return run
    params = {name: run.params[name] for name in stage.per if name in run.params}
    named = {
        name: params[name] for name in stage.keys["per"] if name in params and name not in grid.constants
    }
    # A confirmation or a later search may give a constant another value.
    params |= {
        name: run.params[name] for name in stage.shared if repr(run.params[name]) != repr(grid.params[name])
    }
    constants = {name: value for name, value in grid.params.items() if name in grid.constants}
    unit_id = digest({"per": without_implied(params, grid.implied)})
    params |= {name: value for name, value in constants.items() if name not in params}
    return Run(unit_id, describe(grid.secrets.hide_in_name(named)) or "all", 0, params, None)


def seconds_of(duration: float | str) -> float:
    if not isinstance(duration, str):
        return float(duration)
    if not re.match(DURATION, duration):
        raise ValueError(f"'{duration}' is not a time such as 90, 90s, 30m or 2h.")
    parts = re.findall(r"([0-9.]+)\s*([a-z]*)", duration)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _bytes_of(size: float | str) -> int:
    if match := isinstance(size, str) and re.match(MEMORY, size):
        return int(float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2].lower()) + 1))
    return int(size)


def _amount(key: str, value: float) -> float:
    if not math.isfinite(value) or (value > 1 and value != int(value)) or 0 < value < 0.001:
        raise BadValue((key,), f"this must be a whole number, or a fraction from 0.001 to 1, but is {value}.")
    return int(value) if value == int(value) else value


def setup_of(stage: StageSpec, params: Params) -> Setup:
    """Return a stage's resources and limits for these parameters, cached on the stage. Raises BadValue."""
    identity = repr([params.get(name) for name in stage.setup_params])
    if identity not in stage.setups:
        scope = dict(params)
        keys = {name: value for name, value in stage.keys.items() if name in SETUP_KEYS}
        own = stage.keys.get("params", {})
        scope |= {
            f.name: templates.render(own[f.name], params) for f in templates.fields_in(keys) if f.name in own
        }
        keys = templates.render(keys, scope)
        for name in ("preload", "pass_env"):
            if len(keys.get(name, ())) == 1 and isinstance(keys[name][0], list):
                keys[name] = keys[name][0]
        for name, value in keys.items():
            for _, message in violations(value, STAGE_KEYS[name]):
                raise BadValue((name,), message)
        try:
            stage.setups[identity] = _setup(keys)
        except BadValue:
            raise
        except (TypeError, OverflowError, ValueError) as error:
            raise BadValue((), f"its resources or limits cannot be read: {error}.") from None
    return stage.setups[identity]


def _setup(keys: dict[str, Any]) -> Setup:
    replicas = keys.get("replicas", 1)
    replicas = replicas if isinstance(replicas, list) else [{}] * int(replicas)
    weights = tuple(replica.get("weight", 1) for replica in replicas)
    if not 0 < sum(weights) < math.inf:
        raise BadValue(("replicas",), "the weights must add up to a number above 0.")
    if reserved := {"CPU", "GPU", "memory"} & (keys.get("resources") or {}).keys():
        raise BadValue(("resources",), f"ask for {reserved.pop()} with `cpus`, `gpus` or `memory`.")
    needs = [_need(keys, replica) for replica in replicas]
    if all(need.gpus != 0 and "cpus" not in keys | own for need, own in zip(needs, replicas, strict=True)):
        needs = [need._replace(cpus_by_gpus=True) for need in needs]
    return Setup(
        needs=tuple(needs),
        grace=seconds_of(keys["grace"]) if "grace" in keys else None,
        weights=weights,
        exclusive=keys.get("exclusive", False),
        timeout=seconds_of(keys["timeout"]) if keys.get("timeout") else None,
        retries=int(keys.get("retries", 0)),
        call=keys.get("call"),
        preload=tuple(keys["preload"]) if "preload" in keys else None,
        python=keys.get("python"),
        pass_env=tuple(keys.get("pass_env", ())),
        gpu_memory=size if (size := keys.get("gpu_memory")) in (None, "auto") else _bytes_of(size),
    )


def _need(stage: dict[str, Any], replica: dict[str, Any]) -> Need:
    keys = stage | replica
    labels = (stage.get("labels") or {}) | (replica.get("labels") or {})
    gpus, resources = keys.get("gpus", int("gpu_memory" in keys)), keys.get("resources") or {}
    return Need(
        cpus=_amount("cpus", keys.get("cpus", 1)),
        gpus=None if gpus == "auto" else _amount("gpus", gpus),
        memory=_bytes_of(keys.get("memory", 0)),
        resources=tuple((name, _amount("resources", n)) for name, n in sorted(resources.items())),
        labels=tuple((name, as_word(value)) for name, value in sorted(labels.items())),
        node=keys.get("node"),
    )


def invocation_of(
    grid: Grid,
    stage: StageSpec,
    unit: Run,
    late: Mapping[str, Any],
    variable: Callable[[str], str] = from_environment,
) -> Invocation:
    """Return a stage's parameters, command and variables for one attempt.

    `late` has the placeholders that only the attempt knows: its folders, cores and GPUs.
    `variable` gives the text for a W&B file's `${envvar:NAME}`.
    """
    return _invocation(grid, stage, unit, late, words_for, variable)


def _invocation(
    grid: Grid,
    stage: StageSpec,
    unit: Run,
    late: Mapping[str, Any],
    style: Style,
    variable: Callable[[str], str] = from_environment,
) -> Invocation:
    scope = {"run.name": unit.name, "run.id": unit.id, "run.repeat": unit.repeat, **late, **unit.params}
    own = _rendered(stage.keys.get("params", {}), scope)
    scope |= own
    params = unit.params | own
    env = {name: as_argument(value) for name, value in _rendered(stage.keys.get("env", {}), scope).items()}
    command, resume_args = None, _words(stage.keys.get("resume_args", ()), scope)
    if stage.command is not None:
        passed = {name: value for name, value in params.items() if name not in grid.labels}
        command, sent = render_command(stage.command, scope, passed, style)
        # A null that all runs share is a way to ask for the program's default.
        sent = [s for s in sent if s.value is not None or not (s.name in grid.constants or s.name in own)]
        env |= for_argcheck(sent) if stage.keys.get("check_args", True) else {}
        if stage.keys.get("wandb"):
            folder = scope.get("stage.dir", "<stage.dir>")
            command, env = with_wandb(command, env, params, folder, variable)
            resume_args = with_wandb(resume_args, {}, params, folder, variable)[0]
    collect = cwd = None
    if "collect" in stage.keys:
        collect = [*_words(stage.keys["collect"], scope), *Sources.of(stage.keys).to_collect()]
    if "cwd" in stage.keys:
        cwd = as_argument(_rendered(stage.keys["cwd"], scope))
    inputs = _words(stage.keys.get("inputs", ()), scope)
    return Invocation(plain(params), for_programs(params), command, env, inputs, collect, cwd, resume_args)


def _rendered(value: Any, scope: Mapping[str, Any]) -> Any:
    return value and templates.render(value, scope, as_argument)


def _words(words: list[str], scope: Mapping[str, Any]) -> list[str]:
    return [text for word in words for text in render_word(word, scope)]


def respelt(grid: Grid, stage: StageSpec, unit: Run) -> list[str]:
    """Return the words, variables and parameters of a job that format 1 spelt otherwise, such as `--share=1.0`.

    Mostly empty. Neither ids nor definitions tell `1` from `1.0`, so they cannot show that a result is affected.
    """
    words = stage.keys.get("command")
    values = [unit.params, stage.keys.get("params"), stage.keys.get("env")]
    if words == stage.command and "{args:hydra}" not in (words or ()) and not _has_whole_float(values):
        return []
    late = stand_ins(stage)
    new = invocation_of(grid, stage, unit, late)
    then = replace(stage, keys=plain(stage.keys), command=stage.keys.get("command"))
    old = _invocation(grid, then, unit._replace(params=plain(unit.params)), late, format1_words_for)
    found = list((Counter(new.command) - Counter(old.command)).elements())
    found += [
        name if is_secret(name) else f"{name}={text}"
        for name, text in new.env.items()
        if name != SENT_VARIABLE and text != old.env[name]
    ]
    params = new.file_params if stage.reads_params_file else new.params if "call" in stage.keys else {}
    return found + [
        f"{name}={json.dumps(value)}"
        for name, value in params.items()
        if json.dumps(value) != json.dumps(old.params[name])
    ]


def _has_whole_float(value: Any) -> bool:
    if isinstance(value, (dict, list)):
        return any(map(_has_whole_float, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and value.is_integer()


def stand_ins(stage: StageSpec, cpus: float = 1) -> dict[str, Any]:
    """Return "<name>" for each placeholder but `run.*`, and `cpus` for `stage.cpus`, to try a stage with no attempt."""
    late = stage.placeholders - {"run.name", "run.id", "run.repeat"}
    return {**{name: f"<{name}>" for name in late}, "stage.cpus": cpus}
