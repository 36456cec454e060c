"""Finds a row's step and epoch, under whatever names they are logged, and joins the rows of one step."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from sweeps.metrics.own_files import HIDDEN

Row = dict[str, Any]
Position = tuple[float, float]  # epoch and step; 0 for one that a row lacks

COUNTERS = ("step", "epoch")
# What we add to a row. Keys that begin with `HIDDEN` are no metrics.
STAMP = f"{HIDDEN}at"  # when it was written, in seconds since 1970
UNNUMBERED = f"{HIDDEN}unnumbered"  # its `_step` only counts this process's rows
TIME = "sweeps.time"  # the stage's seconds of work by then
# The last word of a name that counts a run's progress. These serve guesses; only `_NAMES` make a row's step.
STEP_WORDS = {"step", "steps", "timestep", "timesteps", "epoch", "epochs", "it", "iter", "iteration", "batch"}
STEP_WORDS |= {"episode", "round", "generation", "update"}

_NAMES = {
    "step": re.compile(
        r"(?i)_?step|(\w+/)?global[_ ]?step|iter(ation)?|(time/)?(total_)?timesteps?|episode|update"
    ),
    "epoch": re.compile(r"(?i)epoch"),
}


@functools.lru_cache(1 << 14)
def counter_named(key: str) -> str | None:
    """Return `step` for a key such as `global_step`, `epoch` for `Epoch`, and None for any other."""
    return next((counter for counter, rule in _NAMES.items() if rule.fullmatch(key)), None)


@functools.lru_cache(1 << 14)
def is_measured(key: str) -> bool:
    """Tell whether a key is neither a counter nor one of ours."""
    return not (counter_named(key) or key == TIME or key.startswith(HIDDEN))


def counters_of(row: Row) -> Row:
    """Return the row's `step` and `epoch`, where it has them. The plain names come first, and W&B's `_step` last."""
    found = {name: row[name] for name in COUNTERS if row.get(name) is not None}
    for key in filter(counter_named, row) if len(found) < len(COUNTERS) else ():
        if key != "_step" and row[key] is not None:
            found.setdefault(counter_named(key) or "", row[key])
    if "_step" in row and UNNUMBERED not in row:
        found.setdefault("step", row["_step"])
    return found


def position_of(row: Row) -> Position | None:
    """Return where a row is on its curve. The epoch comes first, as some scripts count their steps anew in each."""
    counters = counters_of(row)
    epoch, step = counters.get("epoch"), counters.get("step")
    has_epoch, has_step = type(epoch) in (int, float), type(step) in (int, float)
    position: Any = (epoch if has_epoch else 0, step if has_step else 0)
    return position if has_epoch or has_step else None


def labels_of(row: Row) -> tuple[str, ...]:
    """Return the row's text values that have no digit. They tell kinds of row apart, such as `train` and `val`."""
    return tuple(value for value in row.values() if type(value) is str and not re.search(r"\d", value))


def joined(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield neighbours with the same step as one row, unless a key would lose a value by it."""
    held: Row = {}
    held_step = None
    for row in rows:
        step = row["step"] if "step" in row else counters_of(row).get("step")
        if step is not None and step == held_step and all(_fits(held, *pair) for pair in row.items()):
            held.update(row)
            continue
        if held:
            yield held
        held, held_step = dict(row), step
    if held:
        yield held


def _fits(held: Row, key: str, value: Any) -> bool:
    if key not in held:
        return True
    return held[key] == value if counter_named(key) else not is_measured(key)
