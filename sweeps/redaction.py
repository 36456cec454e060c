"""Keeps secrets out of the record, which people send around.

A secret is the value of a variable under `env` whose name marks it as one, and the text of a parameter that such a
variable is made of. These functions work on plain data, so they serve for old records too. Applying one twice is
the same as applying it once.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from sweeps.values import digest, is_secret

REDACTED = "<redacted>"

# As `sweeps.spec.templates` reads them.
_BRACES = re.compile(r"\$\{(?:[^{}]|\{[^{}]*\})*\}|\{\{|\}\}|(\{[^{}]*\})")
_PARAMETER_SECTIONS = ("params", "grid", "derive", "implied", "include", "exclude", "reference")
_SHORTEST_TOKEN = 12


def is_secret_variable(name: str, value: Any) -> bool:
    return is_secret(name) and value != "" and not isinstance(value, bool)


def secret_parameters(*stages: Mapping[str, Any]) -> set[str]:
    """The parameters that may hold a secret, given stages' keys."""
    names = set()
    for keys in stages:
        own = keys.get("params") or {}
        for variable, value in (keys.get("env") or {}).items():
            if is_secret(variable):
                used = _parameters_in(value)
                names |= used.union(*(_parameters_in(own.get(name)) for name in used))
    return names


def _placeholders(value: Any) -> list[str]:
    return list(filter(None, _BRACES.findall(value))) if isinstance(value, str) else []


def _parameters_in(value: Any) -> set[str]:
    """In `postgres://{user}:{password}@db` the user is no secret."""
    names = [field[1:-1].partition(":")[0] for field in _placeholders(value)]
    return {name for name in names if len(names) == 1 or is_secret(name)}


def is_secret_parameter(name: str, value: Any, suspects: Collection[str]) -> bool:
    """Numbers and short words under a harmless name are settings: with `SHUFFLE_KEY: "{seed}"`, seeds count."""
    if name not in suspects or not isinstance(value, str) or _placeholders(value) == [value]:
        return False
    return len(value) >= (1 if is_secret(name) else _SHORTEST_TOKEN)


def redacted_parameters(value: Any, suspects: Collection[str], name: str = "") -> Any:
    """Parameters, at any depth. Different secrets stay different, so that no two points of a grid merge."""
    if isinstance(value, dict) and suspects:
        return {key: redacted_parameters(item, suspects, key) for key, item in value.items()}
    if isinstance(value, list) and suspects:
        return [redacted_parameters(item, suspects, name) for item in value]
    if is_secret_parameter(name, value, suspects) and not value.startswith(REDACTED[:-1]):
        return f"{REDACTED[:-1]} {digest(value)[:6]}>"
    return value


def redacted_stage(keys: Mapping[str, Any]) -> dict[str, Any]:
    redacted, suspects = dict(keys), secret_parameters(keys)
    if keys.get("params"):
        redacted["params"] = redacted_parameters(keys["params"], suspects)
    if keys.get("env"):
        redacted["env"] = {
            name: _without_text(value) if is_secret_variable(name, value) else value
            for name, value in keys["env"].items()
        }
    return redacted


def _without_text(value: Any) -> str:
    """A variable's value with only its placeholders left, which tell a reader what parameters are secret."""
    fields = "".join(_placeholders(value))
    return fields if fields == value else REDACTED + fields


def secrets_of(spec: Mapping[str, Any]) -> set[str]:
    """The parameters of a whole spec that may hold a secret."""
    return secret_parameters(*(spec.get("stages") or {}).values())


def redacted_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    redacted, suspects = dict(spec), secrets_of(spec)
    for section in spec.keys() & _PARAMETER_SECTIONS:
        redacted[section] = redacted_parameters(spec[section], suspects)
    if spec.get("stages"):
        redacted["stages"] = {name: redacted_stage(keys) for name, keys in spec["stages"].items()}
    return redacted


def redacted_launch(event: Any) -> Any:
    """A journal's `launch` event: its spec, its definitions, whose digests stay, and `--set token=...`."""
    spec, provenance = event.get("spec") or {}, event.get("provenance") or {}
    redacted = {**event, "definitions": {key: redacted_stage(d) for key, d in event["definitions"].items()}}
    if spec:
        redacted["spec"] = redacted_spec(spec)
    if (suspects := secrets_of(spec)) and "command" in provenance:
        command = [_redacted_option(word, suspects) for word in provenance["command"]]
        redacted["provenance"] = {**provenance, "command": command}
    return redacted


def _redacted_option(word: str, suspects: Collection[str]) -> str:
    match = re.fullmatch(r"(--[\w-]+=)?([^=]+)=(.*)", word, re.DOTALL)
    is_hidden = match and is_secret_parameter(match[2], match[3], suspects)
    return f"{match[1] or ''}{match[2]}={REDACTED}" if match and is_hidden else word


def redacted_runs(event: Any, spec: Mapping[str, Any]) -> Any:
    """A journal's `runs` event, whose digest stays."""
    if not (suspects := secrets_of(spec)):
        return event
    rows = [[*row[:3], redacted_parameters(row[3], suspects), *row[4:]] for row in event["rows"]]
    return {**event, "rows": rows}


def redacted_text(text: str, variables: Mapping[str, str]) -> str:
    """A stage's error message without the secrets among its `variables`. A short one cannot be told from a word."""
    secrets = (value for name, value in variables.items() if len(value) >= 8 and is_secret(name))
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
