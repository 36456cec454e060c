"""`parse: jsonl`: lines that are a JSON object, or a dict as Python prints it."""

from __future__ import annotations

import ast
import re
from typing import Any

from sweeps.metrics.numerals import WRAPPED, plain_number
from sweeps.metrics.rows import Row, json_row
from sweeps.values import flatten, plain

_LONGEST_DICT = 1 << 17
_LOOKS_LIKE_ONE = re.compile(r"""\{\s*['"].*\}""")
# As in `<function f at 0x7f>`, which is no Python.
_OBJECT = re.compile(r"(?<=[ =\[])<[\w.]+[^<>]*>(?=[,)\]}])")


class Dicts:
    def __init__(self) -> None:
        self._unread = False

    def read(self, line: str) -> list[Row]:
        line = line.strip()
        if not line.startswith("{"):
            return []
        row = json_row(line)
        if row is None and _LOOKS_LIKE_ONE.fullmatch(line):
            row = _python_row(line) or _python_row(_OBJECT.sub("None", line))
            self._unread = self._unread or row is None
        return [row] if row else []

    def warnings(self) -> list[str]:
        flaw = (
            "`parse: jsonl` passes over lines in braces that are neither one JSON object nor one Python dict"
        )
        return [flaw] if self._unread else []


def _python_row(line: str) -> Row | None:
    """Return the row in a printed Python dict, or None. The line is taken apart, and never run."""
    try:
        tree = ast.parse(line, mode="eval").body if len(line) <= _LONGEST_DICT else None
        return flatten(_value(tree)) if isinstance(tree, ast.Dict) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        keys = [key.value if isinstance(key, ast.Constant) else key and ast.unparse(key) for key in node.keys]
        return {str(key): _value(item) for key, item in zip(keys, node.values)}
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Constant) and not isinstance(node.value, str):
        return str(node.value) if isinstance(node.value, complex) else plain(node.value)
    text = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
    if text in ("np.True_", "np.False_"):
        return text == "np.True_"
    wrapped = WRAPPED.fullmatch(text)
    number = plain_number(wrapped[1] if wrapped else text)
    return text if number is None else number
