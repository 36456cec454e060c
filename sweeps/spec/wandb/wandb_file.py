"""Turns a Weights & Biases sweep file into a spec. What cannot be carried over exactly is refused by name."""

import math
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from sweeps.spec.grid.axes import Params
from sweeps.spec.inherited import Inherited
from sweeps.spec.model import ENDLESS
from sweeps.spec.parameter_names import is_seed, is_surely_seed
from sweeps.spec.problems import BadValue, Key, Problems
from sweeps.spec.search.space import read_dimension, size_of
from sweeps.spec.wandb.wandb_parameters import Constant, as_axis, as_dimension, checked_keys, number_at
from sweeps.spec.wandb.wandb_stage import ARGUMENT_MACROS, ENVIRONMENT_MACRO
from sweeps.wording import suggest

STAGE = "train"
_READ = ("program", "command", "method", "metric", "parameters", "run_cap", "early_terminate", "name")
_FOR_THE_SERVICE = ("entity", "project", "description", "controller", "kind", "apiVersion")
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_METHODS = {"grid": "grid", "random": "random", "bayes": "tpe"}


def is_wandb_file(written: Any) -> bool:
    return isinstance(written, dict) and "stages" not in written and "parameters" in written


def convert(
    sweep: Params, home: Path, problems: Problems, trials: Any, inherited_by: Callable[[Params], Inherited]
) -> Params:
    """Return the spec that a W&B sweep file stands for. Raises SweepError.

    `home` is the file's folder, and `trials` stands in for `run_cap`.
    `inherited_by` tells what the results folder of a spec with that name and project keeps.
    """
    for key in (key for key in sweep if key not in (*_READ, *_FOR_THE_SERVICE)):
        problems.error((key,), f"this key of a W&B sweep cannot be carried over. {suggest(key, _READ)}")
    spec: Params = {}
    parameters = dict(_parameters(sweep["parameters"], ("parameters",), problems))
    if "name" in sweep:
        spec["name"] = re.sub(r"[/\0]|^\.+", "_", str(sweep["name"]))[:50] or "sweep"
    program = str(sweep.get("program", ""))
    if program and not os.path.exists(home / program) and os.path.exists(program):
        spec["project"] = os.path.relpath(Path.cwd(), home)  # an agent starts it where it was started itself
    inherited = inherited_by(spec)
    try:
        capped = sweep if trials is None else sweep | {"run_cap": trials}
        spec |= _runs(capped, parameters, inherited.space, problems)
    except BadValue as error:
        problems.error(error.key, str(error))
    spec["stages"] = {STAGE: _stage(sweep, list(parameters), problems)}
    spec["stages"][STAGE] |= {} if STAGE in inherited.without_gpus else {"gpus": "auto"}
    if problems.errors:
        raise problems.failure()
    problems.lines["stages",] = problems.lines.get(("command",)) or problems.lines.get(("program",), 0)
    return spec


def _parameters(section: Any, key: Key, problems: Problems) -> Iterator[tuple[Key, Any]]:
    """Yield each parameter's place in the file, and what stands there."""
    if not isinstance(section, dict) or not section:
        problems.error(
            key, "this must be a mapping of names to parameters, such as {lr: {values: [0.1, 0.2]}}."
        )
        return
    for name, body in section.items():
        if isinstance(body, dict) and body.keys() == {"parameters"}:
            yield from _parameters(body["parameters"], (*key, name, "parameters"), problems)
        elif any(name.startswith(f"{other}.") and _is_mapping(section[other]) for other in section):
            problems.error(
                (*key, name), "a name with a dot cannot stand beside a mapping of its first part. Nest it."
            )
        else:
            yield (*key, name), body


def _is_mapping(body: Any) -> bool:
    """Tell whether the parameter may have a mapping for its value."""
    if not isinstance(body, dict):
        return False
    values = body["values"] if isinstance(body.get("values"), list) else [body.get("value")]
    return "parameters" in body or any(isinstance(value, dict) for value in values)


def _name_at(key: Key) -> str:
    return ".".join(map(str, key[1::2]))


def _runs(sweep: Params, parameters: dict[Key, Any], searched: Collection[str], problems: Problems) -> Params:
    """Return the keys of the spec that say which runs there are."""
    if (method := sweep.get("method")) not in list(_METHODS):
        raise BadValue(("method",), "this must be grid, random or bayes.")
    params, varied = {}, {}
    for key, body in parameters.items():
        try:
            read = (as_axis if method == "grid" else as_dimension)(key, body)
        except BadValue as error:
            problems.error(error.key, str(error))
            continue
        if isinstance(read, Constant):
            params[_name_at(key)] = read.value
        else:
            varied[_name_at(key)] = read
        for section in (("params",), ("grid",), ("search", "space")):
            problems.lines[(*section, _name_at(key))] = problems.lines.get(key, 0)
    spec: Params = {"params": params} if params else {}
    metric = _metric(sweep)
    if not varied and method != "grid":  # the same run, again and again
        if "run_cap" not in sweep and not problems.errors:
            raise BadValue(
                ("method",), "this would make the same run for ever. Vary a parameter, or add `run_cap: 5`."
            )
        spec["repeats"] = _trials(sweep, None, problems)
    if not varied or (method == "grid" and not {"run_cap", "early_terminate"} & sweep.keys()):
        return spec | ({"grid": varied} if varied else {}) | _declared(metric, {*params, *varied})
    search: Params = {"method": _METHODS[method]}
    if metric:
        search |= {"metric": f"{STAGE}.{metric[0]}", "goal": metric[1]}
    elif method == "bayes" or "early_terminate" in sweep:
        raise BadValue(("metric",), "this sweep needs a metric, such as {name: val_loss, goal: minimize}.")
    if "run_cap" in sweep or method != "grid":
        size = None if method == "grid" or problems.errors else _size(varied)
        search["trials"] = _trials(sweep, size, problems)
    if method == "bayes":
        note = "bayes is carried over as tpe, which ranks runs by the metric's last value. The points will differ."
        problems.warn(("method",), note)
    if "early_terminate" in sweep:
        search["stop_early"] = _stop_early(sweep["early_terminate"], problems)
    if method == "grid":
        # Seeds are pooled, or halving would leave only the lucky ones. `run_cap` counts single runs, though.
        seeds = {name: axis for name, axis in varied.items() if is_seed(name) and "run_cap" not in sweep}
        # A folder that has searched such a name as `seed_value` goes on doing so.
        seeds = {name: axis for name, axis in seeds.items() if is_surely_seed(name) or name not in searched}
        sure = {name: axis for name, axis in seeds.items() if is_surely_seed(name)}
        seeds = seeds if len(seeds) < len(varied) else sure
        seeds = seeds if len(seeds) < len(varied) else {}
        spec |= {"grid": seeds} if seeds else {}
        varied = {name: _listed(axis) for name, axis in varied.items() if name not in seeds}
    return spec | {"search": {"space": varied, **search}}


def _listed(axis: Any) -> Any:
    if not isinstance(axis, dict):
        return axis
    return axis["range"] if axis["range"]["from"] < axis["range"]["to"] else [axis["range"]["from"]]


def _metric(sweep: Params) -> tuple[str, str] | None:
    if "metric" not in sweep:
        return None
    metric = checked_keys(("metric",), sweep["metric"], {"name"}, {"goal", "impute", "target"})
    if "target" in metric:
        raise BadValue(("metric", "target"), "a search cannot end at a target. Remove it, and set `run_cap`.")
    if metric.get("impute", "worst") != "worst":
        raise BadValue(("metric", "impute"), "a failed run always counts as the worst. Remove this.")
    if metric.get("goal", "minimize") not in ("minimize", "maximize"):
        raise BadValue(("metric", "goal"), "this must be minimize or maximize.")
    return str(metric["name"]), metric.get("goal", "minimize")[:3]


def _declared(metric: tuple[str, str] | None, parameters: set[str]) -> Params:
    if not metric:
        return {}
    name = re.sub(r"\W+", "_", metric[0], flags=re.ASCII)
    name = name if name[:1].isalpha() and name not in (*parameters, "error", "status") else f"final_{name}"
    return {"metrics": {name: {"of": f"{STAGE}.{metric[0]}", "goal": metric[1]}}}


def _size(space: Params) -> int | None:
    return size_of({name: read_dimension(name, body) for name, body in space.items()})


def _trials(sweep: Params, size: int | None, problems: Problems) -> int:
    """Return the number of trials. `size` is the number of points, if random draws can use them up."""
    if (cap := sweep.get("run_cap")) is not None and (type(cap) is not int or cap < 1):
        raise BadValue(("run_cap",), "this must be a whole number from 1.")
    if size and size < (cap or ENDLESS):
        note = (
            f"this ends after its {size:,} points, where W&B would draw them again. For that, use --repeats."
        )
        problems.warn(("run_cap" if cap else "method",), note)
    return int(cap or min(size or ENDLESS, ENDLESS))


def _stop_early(written: Any, problems: Problems) -> Params:
    key = ("early_terminate",)
    keys = checked_keys(key, written, {"type"}, {"min_iter", "max_iter", "s", "eta", "strict"})
    if keys["type"] != "hyperband":
        raise BadValue((*key, "type"), "only hyperband can be carried over.")
    if not 1.12 <= (eta := number_at(key, keys, "eta", 3)) <= 100:
        raise BadValue((*key, "eta"), "this must be a number from 1.12 to 100.")
    if "max_iter" in keys and "s" in keys:
        last, brackets = number_at(key, keys, "max_iter"), number_at(key, keys, "s")
        brackets = min(brackets, math.floor(math.log(max(last, 1), eta) + 1e-9))
        first = last / eta**brackets if brackets >= 1 else 0
    elif "min_iter" in keys:
        first = number_at(key, keys, "min_iter")
    else:
        raise BadValue(key, "give `min_iter`, or `max_iter` with `s`.")
    if first < 1:
        raise BadValue(key, "this leaves no iteration to stop at. Give a `min_iter` from 1.")
    problems.warn(
        key,
        f"hyperband is carried over as `stop_early`: when a run has logged the metric {int(first)} times, and at each "
        f"{eta:g} times that, it goes on only if it is among the best 1/{eta:g} so far. W&B may stop other runs.",
    )
    return {"after": int(first), "keep": round(1 / eta, 4)}


def _stage(sweep: Params, parameters: list[Key], problems: Problems) -> Params:
    written = sweep.get("command") or _DEFAULT_COMMAND
    if not isinstance(written, list):
        problems.error(("command",), "this must be a list of words, such as [python, train.py, '${args}'].")
        return {}
    words = [_word(("command", index), str(word), sweep, problems) for index, word in enumerate(written)]
    env = {}
    if words[0] == "${env}":  # that is, /usr/bin/env
        del words[0]
        while words and (setting := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
            env[setting[1]] = setting[2]
            del words[0]
    nested: Params = {}
    for key in (key for key in parameters if len(key) > 2):
        parent = nested
        for name in key[1:-1:2]:
            parent = parent.setdefault(str(name), {})
        parent[str(key[-1])] = f"{{{_name_at(key)}}}"
    stage = {"command": ["env" if word == "${env}" else word for word in words], "env": env, "params": nested}
    return {name: value for name, value in stage.items() if value or name == "command"} | {"wandb": True}


def _word(key: Key, word: str, sweep: Params, problems: Problems) -> str:
    if word == "${program}":
        if "program" not in sweep:
            problems.error(
                ("program",),
                "the script to run is missing. Add `program: train.py`, or give --program train.py.",
            )
        word = str(sweep.get("program"))
    macros = ["${env}", "${interpreter}", *ARGUMENT_MACROS]
    if re.fullmatch(r"\$\{[^{}]*\}", word) and word not in macros and not ENVIRONMENT_MACRO.match(word):
        problems.error(key, f"unknown macro {word}. {suggest(word, [*macros, '${program}'])}")
    for name in (name for name in ENVIRONMENT_MACRO.findall(word) if name not in os.environ):
        problems.warn(key, f"{name} is not set here, so the program gets the text '{name}'. Export it.")
    if word == "${interpreter}":
        return "python"
    return re.sub(r"(\$\{(?:[^{}]|\{[^{}]*\})*\})|[{}]", lambda match: match[1] or match[0] * 2, word)
