"""`wandb: true`: a command gets the words and variables that a Weights & Biases agent would give it, but offline."""

import json
import os
import re
from collections.abc import Callable
from typing import Any

from sweeps.node.hooks.wandb_hook import ARGUMENTS_FILE, CONFIG_FILE, SWEEP_ID_VARIABLE, VARIABLE, config_of
from sweeps.spec.grid.axes import Params
from sweeps.values import for_programs, plain

ENVIRONMENT_MACRO = re.compile(r"\$\{envvar:([A-Z0-9_]*)\}")


def _flag(name: str, value: Any) -> list[str]:
    return [f"--{name}"] * value if isinstance(value, bool) else [f"--{name}={value}"]


# Each value is spelt as Python prints it.
_FOR_EACH: dict[str, Callable[[str, Any], list[str]]] = {
    "${args}": lambda name, value: [f"--{name}={value}"],
    "${args_no_boolean_flags}": _flag,
    "${args_no_equals}": lambda name, value: [f"--{name}", f"{value}"],
    "${args_no_hyphens}": lambda name, value: [f"{name}={value}"],
    "${args_append_hydra}": lambda name, value: [f"+{name}={value}"],
    "${args_override_hydra}": lambda name, value: [f"++{name}={value}"],
}
ARGUMENT_MACROS = (*_FOR_EACH, "${args_json}", "${args_json_file}")


def with_wandb(
    command: list[str], env: dict[str, str], params: Params, folder: str, variable: Callable[[str], str]
) -> tuple[list[str], dict[str, str]]:
    """Return the command with W&B's macros filled in, and the variables. `folder` is the attempt's."""
    config, words = config_of(plain(for_programs(params))), list[str]()
    for word in command:
        if word in _FOR_EACH:
            words += (own for name, value in config.items() for own in _FOR_EACH[word](name, value))
        elif word in ARGUMENT_MACROS:
            words.append(json.dumps(config) if word == "${args_json}" else f"{folder}/{ARGUMENTS_FILE}")
        else:
            words.append(_with_variables(word, variable))
    return words, {name: _with_variables(value, variable) for name, value in env.items()} | {
        VARIABLE: "1",
        SWEEP_ID_VARIABLE: "sweeps",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": folder,
        "WANDB_SWEEP_PARAM_PATH": f"{folder}/{CONFIG_FILE}",
    }


def from_environment(name: str) -> str:
    return os.environ.get(name, name)


def _with_variables(text: str, variable: Callable[[str], str]) -> str:
    return ENVIRONMENT_MACRO.sub(lambda match: variable(match[1]), text)
