"""The rows of a JSON file: results, a list of records, lists of numbers, or Hugging Face's `trainer_state.json`."""

from __future__ import annotations

import heapq
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sweeps.metrics.numerals import plain_number
from sweeps.metrics.rows import Row, json_row
from sweeps.metrics.steps import COUNTERS, position_of
from sweeps.values import flatten

CUT = "ends in mid-record, and gives what it has"
MOST_CHARACTERS = 1 << 28  # of one document, which is held whole. JSON lines have no limit

_DECODER = json.JSONDecoder()
_NOT_SPACE = re.compile(r"\S")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[][{},]')
_SETTINGS = re.compile(r"(config|cfg|args|h?params|settings)\.")  # whose lists are no curves
_OWN_STEPS = re.compile(r"(?i)(.+?[._/])(?:global_)?(step|iter(?:ation)?|epoch)s?")
_CURVE = re.compile(r"(?i)loss|step|epoch|iter|history|curve")


def json_rows(lines: Iterable[str], flaws: set[str], by_line: bool) -> Iterator[Row]:
    """Yield flat rows, with quoted numbers as numbers, or raise ValueError. `by_line`: the name says JSON lines."""
    lines = (line for line in lines if line.strip())
    head = list(itertools.islice(lines, 2))
    whole = [json_row(line) is not None for line in head]
    if whole == [True, True] or (by_line and any(whole)):
        rows = _line_rows(itertools.chain(head, lines), flaws)
    else:
        documents = _documents(_text(itertools.chain(head, lines)), flaws)
        rows = (row for document in documents for row in _rows_in(document, flaws))
    for row in rows:
        yield {key: _unquoted(value) for key, value in row.items()}


def _unquoted(value: Any) -> Any:
    """Turn a number in quotes into one, as from `f"{acc:.4f}"` or strict JSON's "NaN". An id such as "007" stays."""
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
    """Yield a text's JSON documents. There are several where `json.dump` was called on a file opened for appending."""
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
    """Close a cut-off document after its last whole record, or else value. Return "" if it was not cut off."""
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


def _rows_in(document: Any, flaws: set[str]) -> Iterator[Row]:
    """Yield a document's rows: an object's curves first, and then its single values as one row."""
    if isinstance(document, dict) and isinstance(document.get("log_history"), list):
        document = document["log_history"]
    if _is_records(document) or document == []:
        yield from map(flatten, document)
        return
    if not isinstance(document, dict):
        raise ValueError("it is neither an object nor a list of objects")
    single, tables, curves = {}, dict[str, list[Row]](), dict[int, dict[str, list[Any]]]()
    flat = flatten(document)
    for name, value in flat.items():
        if _SETTINGS.match(name) or not isinstance(value, list):
            single[name] = value
        elif _is_records(value):
            tables[name] = list(map(flatten, value))
        elif all(item is None or type(_unquoted(item)) in (int, float) for item in value):
            short = name.removeprefix("history.")
            curves.setdefault(len(value), {})[name if short in curves.get(len(value), ()) else short] = value
        else:
            single[name] = value
    keys = [*({key for row in rows for key in row} for rows in tables.values()), *curves.values()]
    shared = {key for key, count in Counter(itertools.chain(*keys)).items() if count > 1} - set(COUNTERS)
    for name, rows in tables.items():  # as in {"train": [{"loss": 1}], "val": [{"loss": 2}]}
        yield from ({f"{name}.{k}" if k in shared else k: v for k, v in row.items()} for row in rows)
    yield from heapq.merge(*_with_own_steps(curves.values()), key=lambda row: position_of(row) or (0, 0))
    for length, columns in curves.items():
        if length > 1 and columns and not any(_CURVE.search(name) or name not in flat for name in columns):
            flaws.add(
                f"gives a row for each number in '{min(columns)}', and runs.parquet holds only the last"
            )
        yield from (dict(zip(columns, values)) for values in zip(*columns.values()))
    yield single


def _with_own_steps(groups: Iterable[dict[str, list[Any]]]) -> Iterator[list[Row]]:
    """Take the series that have steps of their own, such as `val.loss` with `val.steps`, out of lists of one length."""
    for columns in groups:
        for match in sorted(filter(None, map(_OWN_STEPS.fullmatch, columns)), key=lambda m: -len(m[1])):
            steps, names = columns.get(match[0]), [name for name in columns if name.startswith(match[1])]
            rises = steps and all(type(n) in (int, float) for n in steps) and steps == sorted(set(steps))
            if steps and rises and len(names) > 1:
                counter = "epoch" if match[2].lower() == "epoch" else "step"
                own = {name: columns.pop(name) for name in names} | {counter: steps}
                yield [dict(zip(own, values)) for values in zip(*own.values())]


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
