"""`parse` with regular expressions. A number is read whole, also where its pattern is too narrow for it."""

from __future__ import annotations

import math
import re
from typing import Any

from sweeps.metrics.numerals import WRAPPED, plain_number, typed
from sweeps.metrics.rows import Row

# What stands just before, or just after, a piece of a longer number.
_BEFORE = re.compile(r"(\d\.?|(?<![\w.])\.|\d\.?[eE][-+]?|\d[dD][-+]|(?<![\w)\]-])[-\u2212])\Z")
_AFTER = re.compile(r"\.?\d|\.?[eE][-+]?\d|[dD][-+]\d")
_GROUP_BEFORE, _GROUP_AFTER = re.compile(r"(?<![\d.])\d+[,'_\xa0\u202f]\Z"), re.compile(r"[,'_\xa0\u202f]\d")
_GROUP = re.compile(r"\d{3}(?!\d)|\d+(?![\d.])")  # thousands, or what follows a decimal comma
_NEIGHBOURS = frozenset("0123456789.,'_\xa0\u202f+-\u2212eEdD")
_SEPARATOR = r"[,'_\xa0\u202f]"
_DIGITS = rf"\.?\d(?:\d|(?:\.|{_SEPARATOR})(?=\d)|\.?[eEdD][-+]?(?=\d))*"
_WHOLE = re.compile(rf"(?:(?<![\w)\]-])[-\u2212])?{_DIGITS}")
_IN_THOUSANDS = re.compile(rf"[-\u2212]?\d{{1,3}}({_SEPARATOR}\d{{3}})+(\.\d+)?")
_UNUSUAL = re.compile(
    rf"{WRAPPED.pattern}|(?<![\w.])(?i:-?(?:nan|inf(?:inity)?)\b|-?[\d.]{{1,30}}e[-+]?\d+|-\.?\d[\d.]*(?<!\.)"
    r"|\d{1,3}(?:,\d{3})+(?:\.\d+)?)"
)
_STAND_INS = ("7357", "7.3570")


class Patterns:
    """Gives a row for each line that some pattern matches."""

    def __init__(self, texts: list[str]) -> None:
        self._patterns = [_Pattern(text) for text in texts]

    def read(self, line: str) -> list[Row]:
        row: Row = {}
        for pattern in self._patterns if line else ():
            row.update(pattern.read(line))
        return [row] if row else []

    def warnings(self) -> list[str]:
        return [warning for pattern in self._patterns for warning in pattern.warnings()]


class _Pattern:
    def __init__(self, text: str) -> None:
        self._regex, self._matched = re.compile(text), False
        self._unreadable: dict[str, None] = {}  # the keys that had such a number

    def read(self, line: str) -> Row:
        match = self._regex.search(line)
        row = self._row_of(match) if match else self._row_with_unusual_numbers(line)
        self._matched = self._matched or bool(match or row)
        return row

    def _row_of(self, match: re.Match[str]) -> Row:
        row = {key: typed(text) for key, text in match.groupdict().items() if text is not None}
        for key, value in row.items():
            if isinstance(value, (int, float)) and self._is_cut(match, key):
                start, end = match.span(key)
                near = _WHOLE.finditer(match.string, max(0, start - 100), end + 100)
                around = (each[0] for each in near if each.end() > start)
                row[key] = self._number(key, next(around, ""))
        return row

    def _number(self, key: str, text: str) -> Any:
        """Return the number, or NaN for one that may mean two things, as 12,500 does."""
        if _IN_THOUSANDS.fullmatch(text) and not re.fullmatch(r"[^,.]*,\d+", text):
            text = re.sub(_SEPARATOR, "", text)
        number = typed(re.sub(r"(?<=[\d.])[dD](?=[-+]?\d)", "e", text))
        if not isinstance(number, (int, float)):
            self._unreadable[key] = None
            return math.nan
        return number

    def _is_cut(self, match: re.Match[str], key: str) -> bool:
        line, (start, end) = match.string, match.span(key)
        if line[start - 1 : start] in _NEIGHBOURS and match[key][0] not in " [(":
            near = max(0, start - 30)
            grouped = _GROUP_BEFORE.search(line, near, start) and _GROUP.match(line, start)
            signed = match[key][0] in "+-" and line[start - 1] not in "eE"
            cut = not signed and (grouped or _BEFORE.search(line, near, start))
            if cut and not self._asks_for(match, key, start - 1):
                return True
        if line[end : end + 1] in _NEIGHBOURS and match[key][-1] in "0123456789.,":
            end -= match[key][-1] == ","
            whole = isinstance(plain_number(line[start:end]), int)
            grouped = _GROUP_AFTER.match(line, end) and _GROUP.match(line, end + 1) if whole else None
            return bool(grouped or _AFTER.match(line, end)) and not self._asks_for(match, key, match.end(key))
        return False

    def _asks_for(self, match: re.Match[str], key: str, index: int) -> bool:
        """Tell whether the pattern needs that very character beside the group, and so splits the number on purpose."""
        line = match.string
        others = (
            self._regex.match(line[:index] + other + line[index + 1 :], match.start()) for other in " ~"
        )
        return not any(other and other.span(key) == match.span(key) for other in others)

    def _row_with_unusual_numbers(self, line: str) -> Row:
        """Read a line that would have matched but for a number such as nan, -1 or 3e-05, by way of stand-ins."""
        numbers = list(_UNUSUAL.finditer(line))
        for stand_in in _STAND_INS if numbers else ():
            usual, places = "", []
            for before, number in zip([None, *numbers], numbers):
                usual += line[before.end() if before else 0 : number.start()] + stand_in
                places.append((len(usual) - len(stand_in), len(usual), number[0]))
            if match := self._regex.search(usual + line[numbers[-1].end() :]):
                return {
                    key: self._restored(match, key, places)
                    if any(_meets(match, key, p) for p in places)
                    else value
                    for key, value in self._row_of(match).items()
                }
        return {}

    def _restored(self, match: re.Match[str], key: str, places: list[tuple[int, int, str]]) -> Any:
        text, (first, last) = match[key], match.span(key)
        for start, end, number in (place for place in reversed(places) if _meets(match, key, place)):
            if not isinstance(typed(match[key]), str):
                return self._number(key, number)
            text = text[: max(start - first, 0)] + number + text[min(end, last) - first :]
        return text

    def warnings(self) -> list[str]:
        flaws = [
            f"finds '{key}' in a number that is ambiguous, as 12,500 is, and records NaN. Print it plainly"
            for key in self._unreadable
        ]
        flaws += [] if self._matched else ["matched no line of the output"]
        return [f"the `parse` pattern '{self._regex.pattern}' {flaw}" for flaw in flaws]


def _meets(match: re.Match[str], key: str, place: tuple[int, int, str]) -> bool:
    return match.start(key) < place[1] and place[0] < match.end(key)
