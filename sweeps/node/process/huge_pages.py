"""Moves a fork server's memory into huge pages, which makes each fork cheaper.

A fork copies the page table, and its end takes the copy apart: for torch that is 55,000 entries. A huge page is one
entry in place of 512, until it is written to. What a stage allocates itself is not affected.
"""

from __future__ import annotations

import contextlib
import ctypes
import re

from sweeps.node.process.descendants import LIBC, LINUX

_MADV_COLLAPSE = 25  # Linux before 6.1 refuses it, and nothing changes
_ANONYMOUS = re.compile(
    r"^(\w+)-(\w+) rw-p \w+ 00:00 0 +(?:\[heap\])?\n(?:\w+:.*\n)*?Rss: +(\d+) kB", re.MULTILINE
)
_LEAST_USED = 0.25  # of a mapping, since a huge page takes its whole size


def make_huge() -> None:
    if not LINUX:
        return
    with contextlib.suppress(OSError), open("/proc/self/smaps", errors="replace") as file:
        for first, last, kilobytes in _ANONYMOUS.findall(file.read()):
            start, size = int(first, 16), int(last, 16) - int(first, 16)
            if 1024 * int(kilobytes) >= _LEAST_USED * size:
                LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_COLLAPSE)
