"""The one reader of CSV: for `parse: csv` among a program's other lines, and for the files of `read`."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sweeps.metrics.numerals import WRAPPED, typed, why_not_a_number
from sweeps.metrics.rows import Row

_SEPARATORS = ",;\t"
_WEAK_SEPARATORS = "| "  # any text has these
_MOST_HELD = 1000
_MOST_QUOTED_LINES = 100
_NO_VALUE = re.compile(
    r"(?i)|-+|#?n/?a|null|none|error|fail(ed)?|timeout|oom|skipped|diverged|crashed|killed"
)
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "-", "na", "n/a", "#n/a", "<na>", "null", "none")),
    "true": True,
    "false": False,
}


def csv_rows(lines: Iterable[str], flaws: set[str]) -> Iterator[Row]:
    """Yield the rows of a file's lines, with numbers typed. An empty cell, `-` or `NA` is None.

    Adds to `flaws` a warning for each kind of line that could not be read.
    """
    tables, has_rows, has_digits = Tables(), False, False
    for line in lines:
        rows, has_digits = tables.read(line.rstrip("\n")), has_digits or bool(re.match(r"\W*\d", line))
        has_rows = has_rows or bool(rows)
        yield from rows
    yield from (rows := tables.finish())
    flaws.update(tables.flaws())
    if has_digits and not (has_rows or rows or flaws):
        flaws.add("has no header with a name for each column")


class Tables:
    """Takes lines as they come. Bars and spaces part cells only where most of the text is such a table."""

    def __init__(self) -> None:
        self._reader = _Reader(_SEPARATORS)
        self._rivals: dict[_Reader, list[Row]] = {_Reader(each): [] for each in _WEAK_SEPARATORS}
        self._lines = 0

    def read(self, line: str) -> list[Row]:
        if rows := self._reader.read(line):
            self._rivals.clear()
        self._lines += bool(line.strip())
        for rival, held in self._rivals.items():
            held += rival.read(line)
        return self._choose() if any(len(held) >= _MOST_HELD for held in self._rivals.values()) else rows

    def finish(self) -> list[Row]:
        """Return the rows that were waiting for a later line."""
        return self._choose() + self._reader.finish()

    def _choose(self) -> list[Row]:
        rivals, self._rivals = self._rivals, {}
        for rival, held in rivals.items():
            if held and 2 * (len(held) + 1) >= self._lines:
                self._reader = rival
                return held
        return []

    def flaws(self) -> list[str]:
        return list(self._reader.flaws)

    def warnings(self) -> list[str]:
        return [f"`parse: csv` {flaw}" for flaw in self.flaws()]


@dataclass
class _Table:
    names: list[str]
    spaced: bool  # its header has a space after a comma, as a sentence has
    numeric: list[bool] = field(default_factory=list)  # the cells of its latest row that are numbers
    all_floats: bool = False  # in that row. Then a line of empty cells is a row, as pandas writes it


@dataclass
class _Words:
    """A line without a number. The next row tells whether it was a header, a row or a remark."""

    table: _Table
    values: list[Any]
    after_gap: bool


class _Reader:
    """A header is a line of distinct names, and its rows are the lines as wide that follow and hold a number."""

    def __init__(self, separators: str) -> None:
        self._separators = separators
        self._tables: dict[tuple[str, int], _Table] = {}  # by separator and width
        self._words: dict[tuple[str, int], list[_Words]] = {}  # since that table's latest row
        self._numbered: list[str] = []  # the line before, if it could be a header such as `epoch,0,1`
        self._held: list[Row] = []  # of a single column: a word and then a number may be chatter
        self._quoted: list[str] = []  # the lines of a row whose quotes are still open
        self._gap = False  # the line before was empty, or a rule
        self.flaws: dict[str, None] = {}

    def read(self, line: str) -> list[Row]:
        is_odd = line.count('"') % 2
        if not self._quoted and not (is_odd and re.search(r'(^|[,;\t])"', line)):
            return self._read(line)
        self._quoted.append(line)
        if len(self._quoted) > 1 and is_odd and self._is_known(self._cells("\n".join(self._quoted))[0]):
            line, self._quoted = "\n".join(self._quoted), []
            return self._read(line)
        return self._unquote() if len(self._quoted) > (1 if is_odd else _MOST_QUOTED_LINES) else []

    def _unquote(self) -> list[Row]:
        """Read the waiting lines one by one, since the quote opened no cell."""
        (first, *others), self._quoted = self._quoted, []
        return self._read(first) + [row for line in others for row in self.read(line)]

    def _read(self, line: str) -> list[Row]:
        shape, cells = self._cells(line.removeprefix("# "))
        after_gap, self._gap = self._gap, not line.strip(' ,;\t"-|')
        table, values = self._tables.get(shape), [_value(cell) for cell in cells]
        if self._gap:
            is_row = table and table.all_floats and line.strip() and "-" not in line
            return self._taken(shape, [_row(table, values)]) if table and is_row else self._release(not line)
        numeric = [value is not None and _is_number(value) for value in values]
        numbered, self._numbered = self._numbered, []
        # A comment is at most the first header, as NumPy writes it.
        if (line.startswith("#") and (any(numeric) or self._is_known(shape))) or not cells:
            return []
        if not any(numeric):
            words = self._words.setdefault(shape, [])
            words.append(_Words(_Table(cells, ", " in line), values, after_gap))
            del words[:-_MOST_HELD]
            return []
        rows = self._settle(shape, numeric)
        if shape not in self._tables and len(set(numbered)) == len(cells) and numeric[0]:
            self._tables[shape] = _Table(numbered, False)
        if not (table := self._tables.get(shape)):
            self._numbered = cells if all(cells) and not numeric[0] and shape[0] != " " else []
            if len(cells) > 1 and self._tables and sum(numeric) > len(cells) / 2:
                self.flaws["passes over rows of numbers that have more or fewer cells than the header"] = None
            return []
        table.numeric, table.all_floats = numeric, all(type(value) is float for value in values)
        return self._taken(shape, [*rows, _row(table, values)])

    def _taken(self, shape: tuple[str, int], rows: list[Row]) -> list[Row]:
        if shape[1] > 1:
            self._held = []
            self._tables.pop((",", 1), None)
            return rows
        self._held += rows
        return self._release(len(self._held) >= _MOST_HELD)

    def finish(self) -> list[Row]:
        rows = []
        while self._quoted:
            rows += self._unquote()
        rows += self._release(True)
        for shape, table in self._tables.items():
            rows += _rows_of_words(table, self._words.pop(shape, []))
        return rows

    def _release(self, is_due: bool) -> list[Row]:
        rows, self._held = (self._held, []) if is_due else ([], self._held)
        return rows

    def _is_known(self, shape: tuple[str, int]) -> bool:
        return shape in self._tables or shape in self._words

    def _cells(self, line: str) -> tuple[tuple[str, int], list[str]]:
        """Split a line by the separator that gives a known shape, or else the most cells. All tables share one."""
        line = WRAPPED.sub(r"\1", line) if "(" in line else line
        line = line.strip(" |") if self._separators in _WEAK_SEPARATORS else line
        in_use = [separator for separator, width in self._tables if width > 1 and separator == ","]
        splits = []
        for separator in [s for s in in_use[:1] or self._separators if s in line] or ",":
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            cells = [cell.strip() for cell in cells]
            if not self._is_known((separator, len(cells))):  # empty cells past a table's width don't count
                widths = (n for n in range(len(cells) - 1, 1, -1) if not any(cells[n:]))
                cells = cells[: next((n for n in widths if self._is_known((separator, n))), None)]
            splits.append(((separator, len(cells)), cells))
        splits.sort(key=lambda split: (not self._is_known(split[0]), -split[0][1]))
        return splits[0] if splits and splits[0][0][0] in self._separators else ((",", 0), [])

    def _settle(self, shape: tuple[str, int], numeric: list[bool]) -> list[Row]:
        """Take up a new header, if one came before this row with a number. Returns the rows of words."""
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
        if twice := len(set(named)) < len(named) and max(named, key=named.count):
            if not self._tables and not _NO_VALUE.fullmatch(twice):
                self.flaws[f"has '{twice}' twice in a header"] = None
            return False
        if all(_NO_VALUE.fullmatch(name) for name, number in zip(names, numeric) if number):
            # Unless only the index is a number, in a table from pandas.
            return old is None and not names[0] and all(names[1:])
        if len(names) == 1:
            return line.after_gap or not self._tables
        if old is None:
            return True
        if line.after_gap:
            return old.spaced or not line.table.spaced or numeric != old.numeric
        if line.table.spaced and not old.spaced:
            return False
        if all(old.numeric) or numeric != old.numeric or set(named) & set(old.names):
            return True
        flaw = "takes a line of words for a row. If it heads a new table, print an empty line before it"
        self.flaws[flaw] = None
        return False


def _value(cell: str) -> Any:
    return _WORDS[word] if (word := cell.lower()) in _WORDS else typed(cell)


def _is_number(value: Any) -> bool:
    """Tell whether a cell is a number. `0,5` and `55%` count: they make a line a row, though they are read as text."""
    return not isinstance(value, str) or (" " not in value and why_not_a_number(value) is not None)


def _row(table: _Table, values: list[Any]) -> Row:
    cells = enumerate(zip(table.names, values), 1)
    return {name or f"column_{place}": value for place, (name, value) in cells if name or value is not None}


def _rows_of_words(table: _Table, lines: list[_Words]) -> list[Row]:
    """Return the lines of words that are rows, such as `slow,timeout`: no sentence, nor an empty table's header."""
    rows = []
    for line in lines if len(table.names) > 1 else ():
        cells, spaced = line.table.names, line.table.spaced
        missing = any(map(_NO_VALUE.fullmatch, cells))
        like_a_row = not spaced and not line.after_gap and not set(cells) & set(table.names)
        if cells != table.names and (like_a_row or (missing and spaced <= table.spaced)):
            rows.append(_row(table, line.values))
    return rows
