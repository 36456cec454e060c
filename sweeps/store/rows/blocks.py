"""Logged rows by column, at a cost that follows their values, and a scratch file that keeps them so."""

import os
import pickle
import struct
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sweeps.values import kind_of

BLOCK_VALUES = 1 << 17

_HEADER = struct.Struct("QQ")  # the lengths of a record's name and of its blocks


class Column(NamedTuple):
    """The values of one key, without the nulls."""

    positions: "array[int]"  # in the block
    values: Sequence[Any]
    kinds: set[str]


class Block(NamedTuple):
    """Consecutive rows of one process."""

    rows: int
    columns: dict[str, Column]


def blocks_of(rows: Iterable[dict[str, Any]]) -> Iterator[Block]:
    remaining = iter(rows)
    while True:
        cells: dict[str, list[Any]] = defaultdict(list)  # positions and values, in turn
        count = size = 0
        for row in remaining:
            for key, value in row.items():
                if value is not None:
                    cells[key] += count, value
            count, size = count + 1, size + len(row)
            if size >= BLOCK_VALUES:
                break
        if not count:
            return
        yield Block(count, {key: _column(found[::2], found[1::2]) for key, found in cells.items()})


def _column(positions: list[int], values: list[Any]) -> Column:
    types = set(map(type, values))
    if types == {float}:
        return Column(array("i", positions), array("d", values), {"float"})
    if types == {int} and kind_of(min(values)) == kind_of(max(values)) == "int":
        return Column(array("i", positions), array("q", values), {"int"})
    return Column(array("i", positions), values, set(map(kind_of, values)))


class BlockCache:
    """Blocks under a name, in an open file that has no path. One process adds; another may read after it."""

    def __init__(self, fd: int) -> None:
        self._file = open(fd, "r+b", closefd=False)  # noqa: SIM115
        self._spans: dict[str, tuple[int, int]] = {}
        self._end = 0
        # A header is written last, so one of zeros marks where the writer was killed.
        while any(header := os.pread(fd, _HEADER.size, self._end)):
            name_size, size = _HEADER.unpack(header)
            start = self._end + _HEADER.size + name_size
            self._end = start + size
            self._spans[os.fsdecode(os.pread(fd, name_size, start - name_size))] = (start, self._end)

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    def get(self, name: str) -> Iterator[Block]:
        position, end = self._spans[name]
        while position < end:
            self._file.seek(position)
            block = pickle.load(self._file)
            position = self._file.tell()
            yield block

    def add(self, name: str, blocks: Iterable[Block]) -> None:
        """Keep the blocks under a name. If `blocks` raises, nothing is added."""
        file, encoded = self._file, os.fsencode(name)
        file.seek(self._end)
        file.truncate()
        file.write(bytes(_HEADER.size) + encoded)
        start = file.tell()
        for block in blocks:
            pickle.dump(block, file)
        end = file.tell()
        file.flush()
        os.pwrite(file.fileno(), _HEADER.pack(len(encoded), end - start), self._end)
        self._spans[name], self._end = (start, end), end
