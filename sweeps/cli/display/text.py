"""Printing. Whatever a user wrote stays text: no markup, no escape codes, no rewrapping."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from sweeps.redaction import known, shown
from sweeps.report.alignment import padded
from sweeps.status import Status
from sweeps.values import as_text, printable

STYLES: dict[str, str] = {
    Status.OK: "green",
    Status.FAILED: "red",
    Status.TIMEOUT: "red",
    Status.LOST: "yellow",
    Status.RUNNING: "cyan",
}


class _Lenient(io.FileIO):
    """A file that ignores errors in writing, so that a sweep goes on when its terminal or pipe has closed."""

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data) or len(data)
        return len(data)


def make_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    try:
        raw = _Lenient(stream.fileno(), "w", closefd=False)
        stream = io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, "backslashreplace")
    except (AttributeError, OSError):  # closed from the start, or not a file
        stream = stream or io.StringIO()
    # Jupyter sets FORCE_COLOR, which would have the live view redraw itself into a cell or a log.
    terminal = None if stream.isatty() else False
    return Console(
        file=stream, force_terminal=terminal, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def say(console: Console, text: str, label: str = "", style: str = "") -> None:
    body = "\n".join(map(printable, shown(text).split("\n")))
    if console.is_terminal:
        console.print(Text.assemble((label, style), body))
    else:  # many times quicker, which shows at hundreds of lines a second
        print(label + body, file=console.file, flush=True)


def print_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. No cell is cut or wrapped, since names must survive copy and paste."""
    cells = [[printable(known().hide(cell)) for cell in row] for row in (header, *rows)]
    for number, row in enumerate(padded(cells)):
        line = Text(style="" if number else "bold")
        for name, cell in zip(header, row, strict=True):
            line.append(f"{cell}  ", STYLES.get(cell.rstrip()) if name == "status" else None)
        line.rstrip()
        console.print(line)


def brief(value: Any) -> str:
    """Return a value as text: a float to four significant digits, None as "", and anything else in full."""
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else as_text(value)


def short_path(path: Path) -> str:
    with contextlib.suppress(ValueError, OSError):
        return str(path.relative_to(os.getcwd()))
    return str(path)
