"""The rows of a JSON file: results, a list of records, lists of numbers, or Hugging Face's `trainer_state.json`."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sweeps.metrics.numerals import plain_number
from sweeps.metrics.rows import Row, json_row
from sweeps.values import flatten

CUT = "ends in mid-record, and gives what it has"
MOST_CHARACTERS = 1 << 28  # of one document, which is held whole. JSON lines have no limit

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[][{},]')


def json_rows(lines: Iterable[str], flaws: set[str], by_line: bool) -> Iterator[Row]:
    """`by_line`: the file's name says JSON lines. Raises ValueError for a file that is not JSON."""
    lines = (line for line in lines if line.strip())
    head = list(itertools.islice(lines, 2))
    whole = [json_row(line) is not None for line in head]
    if whole == [True, True] or (by_line and any(whole)):
        rows = _line_rows(itertools.chain(head, lines), flaws)
    else:
        rows = (
            row for part in _documents(_text(itertools.chain(head, lines)), flaws) for row in _rows_in(part)
        )
    for row in rows:
        yield {key: _unquoted(value) for key, value in row.items() if value is not None}


def _unquoted(value: Any) -> Any:
    """A number in quotes is one, as `f"{acc:.4f}"` and strict JSON's "NaN" are. An id such as "007" is not."""
    if type(value) is not str or re.match(r"0\d", value) or (number := plain_number(value)) is None:
        return value
    return number


def _line_rows(lines: Iterable[str], flaws: set[str]) -> Iterator[Row]:
    for line in lines:
        if (row := json_row(line)) is not None:
            yield row
        else:
            flaws.add("passes over lines that are not a JSON object" if line.endswith("\n") else CUT)


def _text(lines: Iterable[str]) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MOST_CHARACTERS:
            raise ValueError(f"it is over {MOST_CHARACTERS >> 20} MB. Write JSON lines")
    return "".join(parts)


def _documents(text: str, flaws: set[str]) -> Iterator[Any]:
    """There are several where `json.dump` was called on a file opened for appending."""
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            document, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            try:
                document, end = json.loads(_closed(text[start.start() :])), len(text)
            except json.JSONDecodeError:
                raise ValueError(f"it is not JSON: {error.msg.lower()}, in line {error.lineno}") from None
            flaws.add(CUT)
        yield document


def _closed(text: str) -> str:
    """A document that was cut off, up to its last whole record or else its last whole value. Empty if it was not."""
    opened: list[tuple[str, int]] = []  # each open bracket's closer, and where its last whole item ends
    for token in _TOKEN.finditer(text):
        if token[0] in "[{":
            opened.append(("]" if token[0] == "[" else "}", token.end()))
        elif token[0] in "]},":
            del opened[len(opened) - (token[0] != ",") :]
            if not opened:
                return ""
            opened[-1] = (opened[-1][0], token.start() if token[0] == "," else token.end())
    closers = "".join(closer for closer, _ in opened)
    closers = closers[: closers.find("]") + 1] or closers
    return text[: opened[len(closers) - 1][1]] + closers[::-1] if opened else ""


def _rows_in(document: Any) -> Iterator[Row]:
    """An object's curves come first, and then its single values as one row."""
    if isinstance(document, dict) and isinstance(document.get("log_history"), list):
        document = document["log_history"]
    if _is_records(document) or document == []:
        yield from map(flatten, document)
        return
    if not isinstance(document, dict):
        raise ValueError("it is neither an object nor a list of objects")
    single, curves = {}, dict[int, dict[str, list[Any]]]()  # the curves by their length
    for name, value in document.items():
        if name == "history" and isinstance(value, dict):
            yield from _rows_in(value)
        elif _is_records(value):
            yield from map(flatten, value)
        elif isinstance(value, list) and all(v is None or type(_unquoted(v)) in (int, float) for v in value):
            curves.setdefault(len(value), {})[name] = value
        else:
            single[name] = value
    for columns in curves.values():
        yield from (dict(zip(columns, values)) for values in zip(*columns.values()))
    yield flatten(single)


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
