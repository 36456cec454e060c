"""Phrases that messages, tables and the report share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any


def suggest(word: object, known: Iterable[str]) -> str:
    """Return the sentence that follows "unknown X": the nearest known name, else the first 20 to choose from."""
    import difflib

    names = [str(name) for name in known]
    folded = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(str(word).lower(), folded, n=1):
        return f"Did you mean '{folded[near[0]]}'?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


def counted(number: float, noun: str) -> str:
    digits = f"{number:,}" if isinstance(number, int) else f"{number:g}"
    return f"{digits} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def duration(seconds: float) -> str:
    """Return a time such as "2 min 5 s" or "1 h 3 min". A float below 10 gets two decimals; an `int` gets none."""
    if seconds < 10 and isinstance(seconds, float):
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def compute_of(header: Mapping[str, Any]) -> str:
    """Return words such as "12.5 CPU hours, 3.1 GPU hours" for a manifest; none for one that lacks the figures."""
    hours = {kind: header.get(f"{kind.lower()}_hours") for kind in ("CPU", "GPU")}
    return ", ".join(
        f"{n:,.{max(1, 1 - math.floor(math.log10(n)))}f} {kind} hours" for kind, n in hours.items() if n
    )
