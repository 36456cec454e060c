"""Placeholders such as `{width}` and `{lr:g}`: finding them, and putting values in their place."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from sweeps.spec.problems import Key
from sweeps.values import as_word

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


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield each scalar in a value, with the keys and indices that lead to it."""
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*key, name))
    else:
        yield key, value


def fields_in(value: Any) -> list[Field]:
    texts = (leaf for _, leaf in leaves(value) if isinstance(leaf, str))
    return [part for text in texts for part in parse(text) if isinstance(part, Field)]


def formatted(field: Field, value: Any, spell: Callable[[Any], str] = as_word) -> str:
    if not field.format:
        return spell(value)
    if field.format[-1] in "dbxXo" and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        if re.search(r"\d{4}", field.format):
            raise ValueError
        return format(value, field.format)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(f"{field} cannot format the value {as_word(value)}.") from None


def render(value: Any, scope: Mapping[str, Any], spell: Callable[[Any], str] = as_word) -> Any:
    """Fill in placeholders at any depth; a lone one with no format keeps its type. Raises KeyError for unknown ones."""
    if isinstance(value, list):
        return [render(item, scope, spell) for item in value]
    if isinstance(value, dict):
        return {key: render(item, scope, spell) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    parts = parse(value)
    if len(parts) == 1 and isinstance(parts[0], Field) and not parts[0].format:
        return scope[parts[0].name]
    return "".join(
        part if isinstance(part, str) else formatted(part, scope[part.name], spell) for part in parts
    )
