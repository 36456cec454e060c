"""The rows of a CSV file, as loggers, pandas and spreadsheets write it."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from sweeps.metrics.numerals import WRAPPED, plain_number, typed
from sweeps.metrics.rows import Row

_SEPARATORS = "\t;|, "  # commas come late, as numbers and text hold them too
_LOOKED_AT = 100  # lines, for the separator and the header
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "-", "na", "n/a", "#n/a", "<na>", "null", "none")),
    "true": True,
    "false": False,
}


def csv_rows(lines: Iterable[str], flaws: set[str]) -> Iterator[Row]:
    """`lines` have their endings. An empty cell is no value. Raises ValueError where there is no table."""
    lines = (WRAPPED.sub(r"\1", line) if "(" in line else line for line in lines)
    head = list(itertools.islice(lines, _LOOKED_AT))
    if not "".join(head).strip():
        return
    separator, place = _layout(head)
    table = itertools.islice(_split(itertools.chain(head, lines), separator), place, None)
    names = _names(header := next(table))
    for cells in table:
        if not any(cells) or cells == header or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if not _has_number(cells) and not set(cells).isdisjoint(names):  # appended, with other columns
            header, names = cells, _names(cells)
        elif len(cells) < len(names) or any(cells[len(names) :]):
            flaws.add("passes over lines that have more or fewer cells than the header")
        else:
            yield {name: value for name, cell in zip(names, cells) if (value := _value(cell)) is not None}


def _split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().removeprefix("# ") for line in lines)
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in cells]


def _layout(lines: list[str]) -> tuple[str, int]:
    """The first separator that parts most rows into several cells, and the place of the header."""
    even = [s for s in _SEPARATORS[:-1] if len({len(c) for c in _split(lines, s) if any(c)} - {1}) == 1]
    even = [s for s in even if all(s in line for line in lines if line.strip())]  # it parts the header too
    for separator in [*even, *_SEPARATORS, None]:  # at last, a single column
        table = list(_split(lines, separator or ","))
        if separator == " " and not any(map(_has_number, table)):
            continue
        widths = [len(cells) for cells in table if any(cells)][::-1]  # of equally many, those further down
        width = Counter(widths).most_common(1)[0][0] if widths else 0
        if width > 1 or not separator:
            if (place := _header_in(table, width)) is not None:
                return separator or ",", place
            break
    raise ValueError("it has no header with a name for each column")


def _header_in(table: list[list[str]], width: int) -> int | None:
    """The fullest line of names before the numbers begin: a spreadsheet pads its titles with empty cells."""
    merits = {}
    for place, cells in enumerate(table):
        if len(cells) != width or not any(cells):
            continue
        if not _has_number(cells):
            merits[place] = (sum(map(bool, cells)), place > 0 and not any(table[place - 1]))
        elif any(named > width / 2 for named, _ in merits.values()):
            break
        elif all(cells[1:]) and not _has_number(cells[:1]) and _has_number([*table[place + 1 :], []][0][:1]):
            return place  # as in `epoch,0,1`
    return max(merits, key=merits.__getitem__, default=None)


def _has_number(cells: list[str]) -> bool:
    return any(plain_number(cell) is not None for cell in cells)


def _names(header: list[str]) -> list[str]:
    names = [cell.removeprefix("# ") or f"column_{place}" for place, cell in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"its header has '{twice[0]}' twice")
    return names


def _value(cell: str) -> Any:
    return _WORDS[word] if (word := cell.lower()) in _WORDS else typed(cell)
