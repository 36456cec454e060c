"""The one rule that gives any mix of values a column type, and any name a column of its own."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa

from sweeps.values import as_text, kind_of


def typed_array(values: Sequence[Any], kinds: Iterable[str] | None = None) -> pa.Array:
    """Return an array of a native type if that holds every value exactly, or else of text that can be read back.

    `kinds` is for a column that is written in pieces: the kinds of all its values.
    """
    present = set(map(kind_of, values) if kinds is None else kinds) - {"null"}
    if (kind := column_type(present)) == pa.string() and present != {"text"}:
        values = [None if value is None else as_text(value) for value in values]
    return array_of(values, kind)


def column_type(kinds: Iterable[str]) -> pa.DataType:
    present = set(kinds) - {"null"}
    if present == {"bool"}:
        return pa.bool_()
    if present and present <= {"int", "long"}:
        return pa.int64()
    return pa.float64() if present <= {"int", "float"} else pa.string()


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    return text_array(values) if kind == pa.string() else pa.array(values, kind)


def text_array(values: Sequence[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:  # such as a file name that is not UTF-8
        return pa.array([value and encodable(value) for value in values], pa.string())


def encodable(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def column_names(keys: Iterable[str], taken: Collection[str], prefix: str, scope: str = "") -> dict[str, str]:
    """Map each key to the column `scope` + key. If that is taken, `prefix` goes before the key, as often as needed."""
    names = {key: scope + encodable(key) for key in keys}
    used = {*taken, *names.values()}
    for key, name in names.items():
        if name in taken:
            while name in used:
                name = scope + prefix + name.removeprefix(scope)
            names[key] = name
            used.add(name)
    return names
