"""`parse: csv`: the tables among a program's other lines."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass, field
from typing import Any

from sweeps.metrics.numerals import WRAPPED, typed, why_not_a_number
from sweeps.metrics.rows import Row

_SEPARATORS = ",;\t"
_MOST_HELD = 1000
_NO_VALUE = re.compile(r"(?i)|-+|#?n/?a|null|none|error|fail(ed)?|timeout|oom|skipped")


@dataclass
class _Table:
    names: list[str]
    spaced: bool  # its header has a space after a comma, as a sentence has
    numeric: list[bool] = field(default_factory=list)  # the cells of its latest row that are numbers


@dataclass
class _Words:
    """A line without a number. The next row tells whether it was a header, a row or a remark."""

    table: _Table
    values: list[Any]
    after_gap: bool


class Tables:
    """A header is a line of distinct names, and its rows are the lines as wide that follow and hold a number."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, int], _Table] = {}  # by separator and width
        self._words: dict[tuple[str, int], list[_Words]] = {}  # since that table's latest row
        self._held: list[Row] = []  # of a single column: a word and then a number may be chatter
        self._gap = False  # the line before was empty, or a rule
        self._flaws: dict[str, None] = {}

    def read(self, line: str) -> list[Row]:
        splits = [] if line.startswith("#") else self._splits(line)
        after_gap, self._gap = self._gap, not line.strip(' ,;\t"-')
        if self._gap or not splits:
            return self._release() if not line else []
        known = (split for split in splits if split[0] in self._tables or split[0] in self._words)
        shape, cells = next(known, splits[0])
        values = [typed(cell) for cell in cells]
        numeric = [value is not None and _is_number(value) for value in values]
        if not any(numeric):
            words = self._words.setdefault(shape, [])
            words.append(_Words(_Table(cells, ", " in line), values, after_gap))
            del words[:-_MOST_HELD]
            return []
        rows = self._settle(shape, numeric)
        if not (table := self._tables.get(shape)):
            if all(numeric) and len(cells) > 1 and self._tables:
                self._flaws["passes over rows of numbers that have more or fewer cells than the header"] = (
                    None
                )
            return []
        table.numeric = numeric
        rows.append(_row(table, values))
        if shape[1] > 1:
            self._held = []
            self._tables.pop((",", 1), None)
            return rows
        self._held += rows
        return self._release() if len(self._held) >= _MOST_HELD else []

    def finish(self) -> list[Row]:
        """The rows that were waiting for a later line."""
        rows = self._release()
        for shape, table in self._tables.items():
            rows += _rows_of_words(table, self._words.pop(shape, []))
        return rows

    def warnings(self) -> list[str]:
        return [f"`parse: csv` {flaw}" for flaw in self._flaws]

    def _release(self) -> list[Row]:
        rows, self._held = self._held, []
        return rows

    def _splits(self, line: str) -> list[tuple[tuple[str, int], list[str]]]:
        """The line's cells by each separator that it may have, widest first. All tables share one."""
        line = WRAPPED.sub(r"\1", line) if "(" in line else line
        in_use = [separator for separator, width in self._tables if width > 1 and separator == ","]
        splits = []
        for separator in [s for s in in_use[:1] or _SEPARATORS if s in line] or ",":
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            splits.append(((separator, len(cells)), [cell.strip() for cell in cells]))
        return sorted(splits, key=lambda split: -split[0][1])

    def _settle(self, shape: tuple[str, int], numeric: list[bool]) -> list[Row]:
        """A row with a number has come: take up a new header, if one came before it. Returns the rows of words."""
        old, words = self._tables.get(shape), self._words.pop(shape, [])
        headers = [index for index, line in enumerate(words) if self._is_header(line, old, numeric)]
        if not headers:
            return _rows_of_words(old, words) if old else []
        index = headers[-1]
        new = self._tables[shape] = words[index].table
        return (_rows_of_words(old, words[:index]) if old else []) + _rows_of_words(new, words[index + 1 :])

    def _is_header(self, line: _Words, old: _Table | None, numeric: list[bool]) -> bool:
        names = line.table.names
        named = list(filter(None, names))
        if len(set(named)) < len(named):
            return False
        if all(_NO_VALUE.fullmatch(name) for name, number in zip(names, numeric) if number):
            # Unless only the index is a number, in a table from pandas.
            return old is None and not names[0] and all(names[1:])
        if len(names) == 1:
            return line.after_gap or not self._tables
        if old is None or line.after_gap:
            return (
                old is None
                or old.spaced
                or not line.table.spaced
                or (line.after_gap and numeric != old.numeric)
            )
        if line.table.spaced and not old.spaced:
            return False
        if all(old.numeric) or numeric != old.numeric or set(named) & set(old.names):
            return True
        self._flaws[
            "takes a line of words for a row. If it heads a new table, print an empty line before it"
        ] = None
        return False


def _is_number(value: Any) -> bool:
    """Also for `0,5` and `55%`, which make a line a row, though they are read as text."""
    return not isinstance(value, str) or why_not_a_number(value) is not None


def _row(table: _Table, values: list[Any]) -> Row:
    cells = enumerate(zip(table.names, values), 1)
    return {name or f"column_{place}": value for place, (name, value) in cells if name or value is not None}


def _rows_of_words(table: _Table, lines: list[_Words]) -> list[Row]:
    """Those that are rows such as `slow,timeout`, and neither a sentence nor the header of an empty table."""
    rows = []
    for line in lines if len(table.names) > 1 else ():
        missing = any(_NO_VALUE.fullmatch(cell) for cell in line.table.names)
        like_a_row = (
            not line.table.spaced and not line.after_gap and not set(line.table.names) & set(table.names)
        )
        if line.table.names != table.names and (
            like_a_row or (missing and line.table.spaced <= table.spaced)
        ):
            rows.append(_row(table, line.values))
    return rows
