"""`parse`: turns an unmodified program's output into logged lines."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from sweeps.metrics.rows import METRICS_FILE, Row, read_lines, read_rows
from sweeps.metrics.terminal import COLOUR

_INTEGER = re.compile(r"[-+]?\d{1,300}", re.ASCII)
_FLOAT = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
_EXPONENT = re.compile(r"e[-+]?\d", re.IGNORECASE)
_MORE_DIGITS = re.compile(r"\.?\d")
_TRAILING = re.compile(r"[%,;)\]|]|m?s$")
_UNUSUAL = re.compile(r"(?<![\w.])(-?(nan|inf)\b|-\d+)", re.IGNORECASE)
_STAND_IN = "7357"


def parse_output(folder: str, parse: str | list[str]) -> list[str]:
    """Append what `parse` finds in the attempt's logs to its metrics file. Returns warnings."""
    stdout, stderr = os.path.join(folder, "stdout.log"), os.path.join(folder, "stderr.log")
    patterns = [] if isinstance(parse, str) else [_Pattern(text) for text in parse]
    if parse == "csv":
        rows = _csv_rows(stdout)
    elif parse == "jsonl":
        rows = read_rows(stdout)
    else:
        rows = _matched_rows([stdout, stderr], patterns)
    count = 0
    with open(os.path.join(folder, METRICS_FILE), "a") as file:
        if file.tell():
            file.write("\n")  # the stage may have left its last line open
        for row in rows:
            file.write(json.dumps(row) + "\n")
            count += 1
    if isinstance(parse, str):
        return [] if count else [f"`parse: {parse}` found no rows in the standard output"]
    return [warning for pattern in patterns for warning in pattern.warnings()]


def _typed(text: str) -> Any:
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text or None


class _Pattern:
    """A pattern that is slightly off gives numbers that look fine, so it is watched as it is used."""

    def __init__(self, text: str) -> None:
        self._regex, self._matched = re.compile(text), False
        self._flaws: dict[str, None] = {}

    def read(self, line: str) -> Row:
        if not (match := self._regex.search(line)):
            self._check_miss(line)
            return {}
        self._matched = True
        row = {key: _typed(text) for key, text in match.groupdict().items() if text is not None}
        for key, value in row.items():
            self._check_value(match, key, value)
        return row

    def _check_value(self, match: re.Match[str], key: str, value: Any) -> None:
        if isinstance(value, str):
            if (number := _FLOAT.match(value)) and _TRAILING.fullmatch(value, number.end()):
                self._flaws[f"reads '{key}' as text, for the '{value[number.end() :]}' after its number"] = (
                    None
                )
        elif value is not None:
            line, end = match.string, match.end(key)
            if _EXPONENT.match(line, end) or (end == match.end() and _MORE_DIGITS.match(line, end)):
                self._flaws[rf"reads only the first part of a number as '{key}'; \S+ takes any number"] = None

    def _check_miss(self, line: str) -> None:
        usual, changes = _UNUSUAL.subn(_STAND_IN, line)
        if changes and (match := self._regex.search(usual)):
            for key in (
                key for key, text in match.groupdict().items() if text and text.startswith(_STAND_IN)
            ):
                flaw = rf"passes over lines whose '{key}' is nan, inf or negative; \S+ takes any number"
                self._flaws[flaw] = None

    def warnings(self) -> list[str]:
        flaws = [*self._flaws] or ([] if self._matched else ["matched no line of the output"])
        return [f"the `parse` pattern '{self._regex.pattern}' {flaw}" for flaw in flaws]


def _matched_rows(paths: list[str], patterns: list[_Pattern]) -> Iterator[Row]:
    """A row for each line that some pattern matches."""
    for path in paths:
        for line in filter(None, read_lines(path)):
            text = COLOUR.sub("", line)
            if row := {key: value for pattern in patterns for key, value in pattern.read(text).items()}:
                yield row


def _csv_lines(path: str) -> Iterator[tuple[list[str], bool]]:
    """Each line's cells, and whether it looks like data: it has a number, or no space after its commas."""
    for line in filter(None, read_lines(path)):
        with contextlib.suppress(csv.Error):
            if not line.startswith("#"):
                cells = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
                yield cells, any(map(_FLOAT.fullmatch, cells)) or (len(cells) > 1 and ", " not in line)


def _csv_rows(path: str) -> Iterator[Row]:
    """The table among the chatter. Its header is the last line of names before a row with a number."""
    names: dict[int, list[str]] = {}  # the latest candidate for a header, by width
    header: list[str] = []
    for cells, _ in _csv_lines(path):
        if not any(map(_FLOAT.fullmatch, cells)) and all(cells) and len(set(cells)) == len(cells):
            names[len(cells)] = cells
        elif len(cells) in names and len(cells) > len(header):  # a word and then a number may be chatter too
            header = names[len(cells)]
    begun = False
    for cells, is_data in _csv_lines(path) if header else ():
        if begun and cells != header and len(cells) == len(header) and is_data:
            yield dict(zip(header, map(_typed, cells), strict=True))
        begun = begun or cells == header
