"""Turns the bytes of one output stream into the lines that a terminal would have shown."""

from __future__ import annotations

import codecs
import re
from typing import NamedTuple

LONGEST_LINE = 1 << 20

# Colours and cursor moves; titles and links; character sets and the other short escapes.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])")
_CUT_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)\Z")
_LONGEST_ESCAPE = 2048
_CONTROL = re.compile(rf"(\r*\n|\r|\x08+|[\x00\x07]+|{_ESCAPE.pattern})")


class Line(NamedTuple):
    text: str
    row: int  # from the top of the output; the states of a progress bar share one
    redrawn: bool = False  # the cursor has moved back on this row


def latest_states(lines: list[Line]) -> list[str]:
    """Return what is left on the screen after these lines, from the top."""
    rows: dict[int, str] = {}
    for line in lines:
        rows[line.row] = line.text.rstrip() or rows.get(line.row, "")
    return [rows[row] for row in sorted(rows)]


class Screen:
    """Gives each state of a line that is redrawn, as a terminal shows each for a while.

    It departs from a terminal in one way: writing over a line drops all that is right of the cursor. Otherwise
    `0.5` written over `0.125` would be read as `0.525`. Lines past `LONGEST_LINE` are left out.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._cut = ""  # the start of an escape whose end is yet to come
        self._text, self._row, self._column = "", 0, 0
        self._saved = (0, 0)
        self._unseen = self._redrawn = self._too_long = False
        self._lines: list[Line] = []

    def feed(self, data: bytes) -> list[Line]:
        """Return the lines that these bytes complete, blank ones included. Bytes may be cut anywhere."""
        text, self._cut = self._cut + self._decoder.decode(data), ""
        if cut := _CUT_ESCAPE.search(text, max(0, len(text) - _LONGEST_ESCAPE)):
            text, self._cut = text[: cut.start()], cut[0]
        elif text.endswith("\r"):  # it may be half of a Windows line end
            text, self._cut = text[:-1], "\r"
        if any(control in text for control in "\r\x1b\b\0\a"):
            *parts, rest = _CONTROL.split(text)
            for written, control in zip(parts[::2], parts[1::2]):
                self._write(written)
                self._obey(control)
        else:
            *whole, rest = text.split("\n")
            for written in whole:
                self._write(written)
                self._end_line()
        self._write(rest)
        return self._take()

    def pause(self) -> list[Line]:
        """Return the state of a progress bar that is on the screen. A bar's text has nothing that ends it."""
        if self._redrawn or self._cut == "\r":
            self._show()
        return self._take()

    def finish(self) -> list[Line]:
        """Return the last line, if no line end followed it."""
        self._show()
        return self._take()

    def _take(self) -> list[Line]:
        lines, self._lines = self._lines, []
        return lines

    def _show(self) -> None:
        if self._unseen and not self._too_long:
            self._lines.append(Line(self._text, self._row, self._redrawn))
        self._unseen = False

    def _write(self, text: str) -> None:
        if not text or self._too_long:
            return
        self._text = self._text[: self._column].ljust(self._column) + text
        self._column = len(self._text)
        self._unseen = self._unseen or not text.isspace()  # spaces only erase
        if self._column >= LONGEST_LINE:
            self._text, self._too_long = "", True

    def _end_line(self) -> None:
        if not (self._unseen or self._too_long or self._text.strip()):
            self._lines.append(Line("", self._row))
        self._show()
        self._text, self._row, self._column = "", self._row + 1, 0
        self._redrawn = self._too_long = False

    def _move(self, row: int, column: int) -> None:
        if row != self._row or column < self._column:
            self._redrawn = True
            self._show()
        if row != self._row or column <= 0:
            self._too_long = False
        if row != self._row:
            self._text = ""
        self._row, self._column = row, min(max(0, column), LONGEST_LINE)

    def _obey(self, control: str) -> None:
        if control[-1] == "\n":
            self._end_line()
        elif control == "\r":
            self._move(self._row, 0)
        elif control[0] == "\b":
            self._move(self._row, self._column - len(control))
        elif control in ("\x1b7", "\x1b[s"):
            self._saved = (self._row, self._column)
        elif control in ("\x1b8", "\x1b[u"):
            self._move(*self._saved)
        elif control.startswith("\x1b[") and control[-1] != "m":
            self._obey_cursor(control[-1], control[2:-1])

    def _obey_cursor(self, code: str, argument: str) -> None:
        row, column = self._row, self._column
        count = max(1, int(argument)) if argument.isdigit() and len(argument) < 5 else 1
        moves = {
            "A": (row - count, column),
            "B": (row + count, column),
            "C": (row, column + count),
            "D": (row, column - count),
            "E": (row + count, 0),
            "F": (row - count, 0),
            "G": (row, count - 1),
            "H": (row + 1, 0),  # a place on a screen whose size is unknown: as good as a new line
            "f": (row + 1, 0),
        }
        if code in moves:
            self._move(*moves[code])
        elif code in "JK" and argument in ("1", "2"):
            self._redrawn = True
            self._show()
            self._text = ""
        elif code in "JK":
            self._text = self._text[:column]
