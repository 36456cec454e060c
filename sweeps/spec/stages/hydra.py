"""Writes values in the grammar of Hydra's overrides. Hydra itself may not be installed beside the launcher."""

import re
from typing import Any

from sweeps.values import as_argument

_QUOTED = r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """
_BARE = r"\\[\\()\[\]{}:=, \t] | [\w/\\+.$%*@?| \t-]"
_SCALAR = re.compile(
    rf"(?: {_QUOTED} ) | (?: \$\{{[^}}]+\}} | {_BARE} | : )+", re.ASCII | re.DOTALL | re.VERBOSE
)
_KEY = re.compile(rf"(?: {_BARE} )+ :[ \t]*", re.ASCII | re.VERBOSE)
_COMMA = re.compile(r"[ \t]*,[ \t]*")
_FUNCTION = re.compile(  # Hydra's others make sweeps
    r"""(int|float|bool)(?=\(([-+\d.e,\[\]'" ]+|true|false|inf|nan)\))|(json_)?str(?=\()|(sort|shuffle)(?=\(\[)"""
)
_CLOSING = {"[": "]", "{": "}", "(": ")"}


def as_override(value: Any) -> str:
    """Spell a value for Hydra. Text that it takes for one value stays, so `"[1,2]"` and `${lr}` keep their meaning."""
    if isinstance(value, str) and _is_one_value(value):
        return value
    return _literal(value)


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        keys = (re.sub(r"[\\()\[\]{}:=,]", r"\\\g<0>", key) for key in value)
        entries = (f"{key}:{_literal(item)}" for key, item in zip(keys, value.values(), strict=True))
        return "{" + ",".join(entries) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_literal, value)) + "]"
    if isinstance(value, str):  # a backslash is special only before a quote
        count = value.count('"') + 1
        return '"' + re.sub(r'(\\*)("|\Z)', lambda m: m[1] * 2 + (m[2] and '\\"'), value, count=count) + '"'
    return as_argument(value)


def _is_one_value(text: str) -> bool:
    text = text.lstrip(" \t")
    try:
        return not text or _end_of_value(text, 0) == len(text)
    except (ValueError, RecursionError):
        return False


def _end_of_value(text: str, at: int) -> int:
    """Return the end of the value that starts at this index. Raises ValueError if none does."""
    if function := _FUNCTION.match(text, at):
        at = function.end()
    elif not text.startswith(("[", "{"), at):
        return _after(_SCALAR, text, at)
    opening = text[at]
    closing = re.compile(rf"[ \t]*\{_CLOSING[opening]}")
    at = _after(re.compile(r".[ \t]*"), text, at)
    if opening == "(" or not closing.match(text, at):
        while True:
            at = _end_of_value(text, _after(_KEY, text, at) if opening == "{" else at)
            if opening == "(" or not _COMMA.match(text, at):
                break
            at = _after(_COMMA, text, at)
    return _after(closing, text, at)


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    if match := pattern.match(text, at):
        return match.end()
    raise ValueError
