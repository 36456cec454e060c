"""Placeholders such as `{width}` and `{lr:g}`: finding them, and putting values in their place."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sweeps.values import as_word

ARGS_STYLES = ("", "flags", "hydra")

_TOKEN = re.compile(r"\$\{(?:[^{}]|\{[^{}]*\})*\}|\{\{|\}\}|\{([^{}]*)\}|\{")


class Field(NamedTuple):
    name: str
    format: str

    def __str__(self) -> str:
        return f"{{{self.name}:{self.format}}}" if self.format else f"{{{self.name}}}"


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> tuple[str | Field, ...]:
    parts: list[str | Field] = []
    position = 0
    for match in _TOKEN.finditer(text):
        if match[0] == "{":
            raise ValueError(f"a '{{' in '{text}' is never closed. Write '{{{{' for a brace.")
        parts.append(text[position : match.start()])
        position = match.end()
        if match[1] is None:
            parts.append(match[0] if match[0][0] == "$" else match[0][0])
        else:
            name, _, format_spec = match[1].partition(":")
            parts.append(Field(name, format_spec))
    return tuple(part for part in (*parts, text[position:]) if part)


def fields_in(value: Any) -> Iterator[Field]:
    if isinstance(value, str):
        yield from (part for part in parse(value) if isinstance(part, Field))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in(item)


def formatted(field: Field, value: Any) -> str:
    if not field.format:
        return as_word(value)
    if field.format[-1] in "dbxXo" and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        if re.search(r"\d{4}", field.format):
            raise ValueError
        return format(value, field.format)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"{field} cannot format the value {as_word(value)}.") from None


def render(value: Any, scope: Mapping[str, Any]) -> Any:
    """The value with its placeholders filled in. One that is exactly a placeholder keeps its type."""
    if isinstance(value, list):
        return [render(item, scope) for item in value]
    if isinstance(value, dict):
        return {key: render(item, scope) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    parts = parse(value)
    if len(parts) == 1 and isinstance(parts[0], Field) and not parts[0].format:
        return scope[parts[0].name]
    return "".join(part if isinstance(part, str) else formatted(part, scope[part.name]) for part in parts)


def render_command(
    words: list[str], scope: Mapping[str, Any], params: Mapping[str, Any], labels: Collection[str]
) -> list[str]:
    """Words are filled in one by one, so no value can become two words, or a word of the shell's."""
    result: list[str] = []
    for word in words:
        parts = parse(word)
        if len(parts) == 1 and isinstance(parts[0], Field) and parts[0].name == "args":
            left_out = {*labels, *(field.name for field in fields_in(words) if field.name != "args")}
            for key, value in params.items():
                if key not in left_out and value is not None:
                    result += _argument(key, value, parts[0].format)
        else:
            value = render(word, scope)
            result += map(as_word, value if isinstance(value, list) else [value])
    return result


def _argument(key: str, value: Any, style: str) -> list[str]:
    if style == "hydra":
        return [f"{key}={_hydra(value) if isinstance(value, list | dict) else as_word(value)}"]
    if style == "flags" and isinstance(value, bool):
        return [f"--{key}"] if value else []
    if isinstance(value, list):
        return [f"--{key}", *map(as_word, value)]
    return [f"--{key}={as_word(value)}"]


def _hydra(value: Any) -> str:
    """JSON, but for keys: Hydra wants them bare."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_hydra, value)) + "]"
    return as_word([value])[1:-1]
