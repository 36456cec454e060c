"""Watches rows as they are read, for signs that their last values are not what the user expects."""

from __future__ import annotations

import re
from typing import Any

from sweeps.metrics.numerals import plain_number, why_not_a_number
from sweeps.metrics.rows import MOST_KEYS, Row
from sweeps.metrics.steps import STAMP, STEP_WORDS

_STEP = re.compile(rf"(?i)(^|[\W_])({'|'.join(sorted(STEP_WORDS))})$")
_CASE = re.compile(r"(?i)(^|[\W_])(size|threads|workers|procs|processes)$")
_DIGIT = re.compile(r"\d")


class Doubts:
    """Collects warnings about rows.

    `from_text` is for rows whose numbers were told from text by `typed`, and not by a format such as JSON.
    """

    def __init__(self, from_text: bool, key: str = "parse") -> None:
        self._from_text, self._key = from_text, key
        self._last: dict[str, Any] = {}
        self._numeric: set[str] = set()
        self._texts: dict[str, str] = {}  # for a key, a text that it had; one with a digit if there was one
        self._reasons: dict[str, str] = {}
        self._labels: dict[str, None] = {}

    def see(self, row: Row) -> None:
        for key, value in row.items():
            if value is None or key == STAMP or (key not in self._last and len(self._last) >= MOST_KEYS):
                continue
            changed, self._last[key] = self._last.get(key, value) != value, value
            if _is_number(value):
                self._numeric.add(key)
            elif isinstance(value, str):
                self._see_text(key, value)
                if changed and isinstance(plain_number(value), float):
                    self._reasons[key] = "as its numbers are in quotes, which in JSON makes them text"
            if changed and key not in self._labels and _is_label(key, value, row):
                self._labels[key] = None

    def _see_text(self, key: str, text: str) -> None:
        if key not in self._texts or _DIGIT.search(text):
            self._texts[key] = text
        if self._from_text and key not in self._reasons and (reason := why_not_a_number(text)):
            self._reasons[key] = reason

    def warnings(self) -> list[str]:
        found = [f"reads '{key}' as text, {reason}" for key, reason in self._reasons.items()]
        found += [
            f"reads '{key}' as a number in some lines and as text in others"
            for key, text in self._texts.items()
            if key in self._numeric
            and key not in self._reasons
            and (_DIGIT.search(text) or isinstance(self._last[key], str))
        ]
        labels = [key for key in self._labels if key not in self._texts or key not in self._numeric]
        found += [
            f"gives a row for each '{key}', and runs.parquet holds only the last. "
            "All are in metrics.parquet, which is `sweeps.load(DIR).metrics`"
            for key in labels[:1]
        ]
        return [f"`{self._key}` {doubt}" for doubt in found]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_label(key: str, value: Any, row: Row) -> bool:
    """Tell whether a value that changes from row to row names a case.

    A time of day does not, nor anything by a step.
    """
    named = (
        not value[:1].isdigit() if isinstance(value, str) else next(iter(row)) == key and _CASE.search(key)
    )
    measured = named and any(_is_number(other) for name, other in row.items() if name not in (key, STAMP))
    return bool(measured) and not any(map(_STEP.search, row))
