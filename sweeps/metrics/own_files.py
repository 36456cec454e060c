"""Keeps our files in an attempt's folder apart from the stage's, which may use any name that is not hidden.

Ours lie under hidden names. The two logs have their plain names for as long as the stage does not want those, and
folders of earlier releases have only plain names. Every interpreter that a stage starts loads this, so it keeps to
Python 3.8.
"""

from __future__ import annotations

import contextlib
import os
from typing import Any

HIDDEN = ".sweeps."
LOG_FILES = ("stdout.log", "stderr.log")


def hidden_file(folder: str | os.PathLike[str], name: str) -> str:
    return os.path.join(folder, HIDDEN + name)


def own_file(folder: str | os.PathLike[str], name: str) -> str:
    """Return the path of our file of this name: the hidden one if that exists, else the plain one, there or not."""
    return path if os.path.exists(path := hidden_file(folder, name)) else os.path.join(folder, name)


def make_way(folder: str, path: Any) -> None:
    """Hide one of the attempt's logs, if the stage is about to write a file of its own at `path`."""
    if isinstance(path, int) or (name := os.path.basename(text := os.fsdecode(path))) not in LOG_FILES:
        return
    hidden = hidden_file(folder, name)
    if os.path.samefile(os.path.dirname(text) or ".", folder) and not os.path.exists(hidden):
        os.rename(text, hidden)  # whoever has it open goes on writing to it


def publish(folder: str, name: str) -> None:
    """Give a hidden file its plain name too, once the stage has ended without taking that."""
    with contextlib.suppress(OSError):
        os.link(hidden_file(folder, name), os.path.join(folder, name))
