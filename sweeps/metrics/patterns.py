"""`parse` with regular expressions. One that is slightly off gives numbers that look fine, so each is watched."""

from __future__ import annotations

import re

from sweeps.metrics.numerals import WRAPPED, plain_number, typed
from sweeps.metrics.rows import Row

# What stands just before, or just after, a piece of a longer number.
_BEFORE = re.compile(r"(\d\.?|(?<![\w.])\.|\d\.?[eE][-+]?|\d[dD][-+]|(?<![\w)\]-])[-\u2212])\Z")
_AFTER = re.compile(r"\.?\d|\.?[eE][-+]?\d|[dD][-+]\d")
_GROUP_BEFORE, _GROUP_AFTER = re.compile(r"(?<![\d.])\d+[,'_\xa0\u202f]\Z"), re.compile(r"[,'_\xa0\u202f]\d")
_GROUP = re.compile(r"\d{3}(?!\d)|\d+(?![\d.])")  # thousands, or what follows a decimal comma
_NEIGHBOURS = frozenset("0123456789.,'_\xa0\u202f+-\u2212eEdD")
_UNUSUAL = re.compile(
    r"(?<![\w.])(-?(nan|inf)\b|-?[\d.]{1,30}e[-+]?\d+|-\d+|\d{1,3}(,\d{3})+)", re.IGNORECASE
)
_STAND_IN = "7357"
_ADVICE = r"\S+ takes any number"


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
        self._cut: dict[str, str] = {}  # for a key, the part of its number that was read
        self._missed: dict[str, None] = {}

    def read(self, line: str) -> Row:
        if not (match := self._regex.search(line)):
            self._check_miss(line)
            return {}
        self._matched = True
        row = {key: typed(text) for key, text in match.groupdict().items() if text is not None}
        for key, value in row.items():
            if isinstance(value, (int, float)) and key not in self._cut:
                self._check_ends(match, key)
        return row

    def _check_ends(self, match: re.Match[str], key: str) -> None:
        line, (start, end) = match.string, match.span(key)
        if line[start - 1 : start] in _NEIGHBOURS and match[key][0] not in " [(":
            near = max(0, start - 30)
            grouped = _GROUP_BEFORE.search(line, near, start) and _GROUP.match(line, start)
            signed = match[key][0] in "+-" and line[start - 1] not in "eE"
            cut = not signed and (grouped or _BEFORE.search(line, near, start))
            if cut and not self._asks_for(match, key, start - 1):
                self._cut[key] = "last"
        if line[end : end + 1] in _NEIGHBOURS and match[key][-1] in "0123456789.,":
            end -= match[key][-1] == ","
            whole = isinstance(plain_number(line[start:end]), int)
            grouped = _GROUP_AFTER.match(line, end) and _GROUP.match(line, end + 1) if whole else None
            if (grouped or _AFTER.match(line, end)) and not self._asks_for(match, key, match.end(key)):
                self._cut[key] = "first"

    def _asks_for(self, match: re.Match[str], key: str, index: int) -> bool:
        """Whether the pattern needs that very character beside the group, and so splits the number on purpose."""
        line = match.string
        others = (
            self._regex.match(line[:index] + other + line[index + 1 :], match.start()) for other in " ~"
        )
        return not any(other and other.span(key) == match.span(key) for other in others)

    def _check_miss(self, line: str) -> None:
        """Would the line have matched with an everyday number in it?"""
        usual = _UNUSUAL.sub(_STAND_IN, WRAPPED.sub(_STAND_IN, line) if "(" in line else line)
        if usual != line and (match := self._regex.search(usual)):
            for key, text in match.groupdict().items():
                if text and text.startswith(_STAND_IN):
                    self._missed[key] = None

    def warnings(self) -> list[str]:
        flaws = [
            f"reads only the {part} part of a number as '{key}'; {_ADVICE}" for key, part in self._cut.items()
        ]
        flaws += [
            f"passes over lines whose '{key}' is nan, inf, negative or a tensor, "
            f"or has an exponent or a comma; {_ADVICE}"
            for key in self._missed
        ]
        flaws = flaws or ([] if self._matched else ["matched no line of the output"])
        return [f"the `parse` pattern '{self._regex.pattern}' {flaw}" for flaw in flaws]
