"""Numbers as programs print them."""

from __future__ import annotations

import re
from typing import Any

NUMBER = r"[-+\u2212]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|infinity|inf))"
_WRAPPER = r"(?:(?:meta)?tensor|(?:tf\.)?Tensor|array|(?:Device)?Array|Decimal|(?:np|numpy)\.\w+)"
# As in `tensor([0.25], device='cuda:0', grad_fn=<MeanBackward0>)`.
WRAPPED = re.compile(
    rf"\b{_WRAPPER}\(\[*\s*'?({NUMBER})'?\s*\]*(?:,\s*\w+=(?:\([^()]*\)|[^(),])*)*\)", re.ASCII
)

_PLAIN = re.compile(NUMBER, re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,300}", re.ASCII)
_DRESSED = re.compile(
    rf"""(?: {_WRAPPER}\( (?: '?({NUMBER})'? | \[+\s*({NUMBER})\s*\]+ ) (?:,|,\s*\w+=.*)?  # \S+ stops at a space
           | \[+\s*({NUMBER})\s*\]  |  \(({NUMBER}),\)  |  ['"]({NUMBER})['"]  |  ({NUMBER})
         ) [,;:.|)\]}}]*""",
    re.ASCII | re.VERBOSE,
)
_WITH_COMMA = re.compile(r"[-+]?(\d{1,3}([,.]\d{3})*,\d+(\.\d+)?|\d+,\d+)([eE][-+]?\d+)?[,;:.|)\]}]*")
_GROUPED = re.compile(r"[-+]?\d{1,3}(['_ \xa0\u202f]\d{3})+([.,]\d+)?")
_WITH_UNIT = re.compile(
    rf"{NUMBER}(%|[mnuµμ]?s|sec|min|[kKMGT]i?B|[A-Za-z]+/[A-Za-z]+|[,;|](?=[A-Za-z]))(?:[,;:.|)\]}}]*$|(?<=[,;|]))"
)
_OPEN_LIST = re.compile(rf"({_WRAPPER}\()?[\[(]+{NUMBER},?")


def plain_number(text: str) -> int | float | None:
    """Return the int or float that the whole text spells, `nan` and `inf` included; else None, even for a space."""
    if not _PLAIN.fullmatch(text):
        return None
    text = text.replace("\u2212", "-")
    return int(text) if _INTEGER.fullmatch(text) else float(text)


def typed(text: str) -> Any:
    """Return the number, also in brackets, `tensor(...)` or before punctuation; else the stripped text or None."""
    text = text.strip()
    if (number := plain_number(text)) is not None:
        return number
    if dressed := _DRESSED.fullmatch(text):
        return plain_number(next(filter(None, dressed.groups())))
    return text or None


def why_not_a_number(text: str) -> str | None:
    """Return why `typed` leaves a text as it is, if it was probably meant as a number."""
    if _WITH_COMMA.fullmatch(text):
        return (
            "for the comma in its number, which is ambiguous: 12,500 may be 12500 or 12.5. Print it without"
        )
    if _GROUPED.fullmatch(text):
        return "as its digits are in groups. Print it without"
    if unit := _WITH_UNIT.match(text):
        return f"for the '{unit[1]}' after its number"
    if text[:1] == "(" and text[-1] == ")" and _PLAIN.fullmatch(text[1:-1]):
        return "for its parentheses, which may stand for a minus"
    if _OPEN_LIST.fullmatch(text):
        return "as it begins a list of numbers"
    return None
