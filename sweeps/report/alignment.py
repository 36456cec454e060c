"""Columns that line up in a terminal."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size


def padded(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return the cells, each as wide as its column. None is cut, since half a number is a wrong number."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [list(map(set_cell_size, row, widths)) for row in rows]
