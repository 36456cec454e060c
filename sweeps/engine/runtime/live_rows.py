"""Brings the rows of running stages to the launch, for the live view and for stopping early."""

import asyncio
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sweeps.engine.control.orders import Rows
from sweeps.metrics.declared import Declared, Reducer
from sweeps.metrics.rows import MOST_KEYS
from sweeps.metrics.steps import counter_named, is_measured
from sweeps.store.journal.state import State
from sweeps.store.rows.tail import Tail

_PACE = 5  # a flood of rows takes at most a sixth of a core

_log = logging.getLogger(__name__)


class Followed:
    """One running attempt."""

    def __init__(self, folder: Path, state: State, key: str, declared: list[Declared]) -> None:
        self.key, self.attempt = key, state.running[key]
        self._tail: Tail | None = Tail(folder, state, key)
        self._declared = [each for each in declared if each.stage == key.partition("/")[2]]
        self._reducer = Reducer(self._declared)
        self._latest: dict[str, Any] = {}

    def look(self) -> Rows | None:
        try:
            rows = self._tail.read() if self._tail else []
        except Exception:  # a stage's odd output must not end the launch; its end is read by itself
            _log.exception("%s cannot be followed", self.attempt.replicas[0].dir)
            self._tail, rows = None, []
        if not rows:
            return None
        if are_all := bool(self._tail and self._tail.began_anew):
            self._reducer, self._latest = Reducer(self._declared), {}
        for row in rows:
            self._latest.update(row if len(self._latest) < MOST_KEYS else ())
        self._latest = {
            key: value for key, value in self._latest.items() if is_measured(key) or counter_named(key)
        }
        taken = self._reducer.add(rows).values()
        values = {name: value for name, (value, _) in taken.items() if value is not None}
        return Rows(self.key, self.attempt.number, rows, values | self._latest | values, are_all)


async def follow(
    folder: Path, state: State, declared: list[Declared], post: Callable[[Rows], None], seconds: float
) -> None:
    """Post running attempts' new rows until cancelled. At least `seconds` pass before each look, the first too."""
    followed: dict[str, Followed] = {}
    pause = seconds
    while await asyncio.sleep(pause, True):
        followed = {key: each for key, each in followed.items() if state.running.get(key) is each.attempt}
        for key, attempt in state.running.items():
            if key not in followed and time.time() - (attempt.replicas[0].started or 0) >= seconds:
                followed[key] = Followed(folder, state, key, declared)
        found, took = await asyncio.to_thread(_look, list(followed.values())) if followed else ([], 0)
        for rows in found:
            if state.running.get(rows.job) is followed[rows.job].attempt:
                post(rows)
        pause = max(seconds, _PACE * took)


def _look(followed: list[Followed]) -> tuple[list[Rows], float]:
    began = time.thread_time()
    return [rows for each in followed if (rows := each.look())], time.thread_time() - began
