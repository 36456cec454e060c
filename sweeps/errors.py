"""The one exception that users are meant to see, and the wording that its messages share."""

from collections.abc import Iterable


class SweepError(Exception):
    """A request that cannot be carried out. The message says where, what, and how to fix it."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known name, else the names to choose from."""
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
    return f"{digits} {noun}{'' if number == 1 else 's'}"
