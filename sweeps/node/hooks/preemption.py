"""Notices that a stage's Python was told from outside to end, since many scripts then save and exit with 0.

Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

_SIGTERM = 15
_RUN_OTHER_PROGRAMS = ("sh", "bash", "dash", "zsh", "ksh", "busybox", "make", "timeout", "python")


class Watch:
    """Wraps the process's handlers of SIGTERM, so that `note` is called when the signal comes."""

    def __init__(self, note: Callable[[], None]) -> None:
        self._note, self._has_sent_it = note, False
        signals: Any = sys.modules["_signal"]
        usual_set, usual_get = signals.signal, signals.getsignal

        def set_handler(number: int, handler: Any) -> Any:
            is_watched = number == _SIGTERM and callable(handler)
            return _unwrapped(usual_set(number, _Handler(self, handler) if is_watched else handler))

        signals.signal, signals.getsignal = set_handler, lambda number: _unwrapped(usual_get(number))

    def on_kill(self, target: int, number: int) -> None:
        """Note a SIGTERM that the stage sends to itself, which is its own way to end."""
        if number == _SIGTERM and abs(target) in (0, os.getpid(), os.getpgrp()):
            self._has_sent_it = True

    def on_signal(self) -> None:
        if not self._has_sent_it and _is_the_stage():
            self._note()


class _Handler:
    def __init__(self, watch: Watch, handler: Callable[..., Any]) -> None:
        self._watch, self.handler = watch, handler

    def __call__(self, *arguments: Any) -> Any:
        self._watch.on_signal()
        return self.handler(*arguments)


def _unwrapped(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _Handler) else handler


def _is_the_stage() -> bool:
    """Tell the stage's own process, or the child of a starter such as `uv run`, from a helper that it may end."""
    leader = os.getsid(0)
    if leader != os.getppid() or not os.path.exists(program := f"/proc/{leader}/exe"):
        return leader == os.getpid()
    return not os.path.basename(os.path.realpath(program)).startswith(_RUN_OTHER_PROGRAMS)
