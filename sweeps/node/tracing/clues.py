"""Tells from an attempt's own words whether a file that someone opened can have been its data."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable

from sweeps.node.tracing import file_groups
from sweeps.node.tracing.code_files import CODE_SUFFIXES

_WORDS = [re.compile(pattern) for pattern in (r"\w+", r"[\w+-]+", r"[\w.+-]*\w", r"\*\*|\*\.\w+|\.\w+")]
_NEVER = (".py", ".pyc", ".ipynb", ".lock", ".swp", "~", "-journal", "-wal", "-shm")
_WRITINGS = (".md", ".rst", ".tex", ".bib", ".pdf", ".html", ".log", ".out", ".err")
_MOST_BYTES, _MOST_FILES = 2 << 20, 500


def is_data(name: str) -> bool:
    """Tell whether a file or group may be data, being neither code, a config, a notebook, a log nor a document."""
    if (name.endswith(".json") and "conf" in name) or file_groups.NOTE.fullmatch(os.path.basename(name)):
        return False
    return not name.lower().endswith((*CODE_SUFFIXES, *_NEVER, *_WRITINGS))


def words_in(text: str) -> set[str]:
    return {word for pattern in _WORDS for word in pattern.findall(text)}


def words_of(paths: Iterable[str]) -> set[str]:
    """Return the words in the first 2 MiB of up to 500 files: scripts, configs, programs and lists, not other data."""
    words: set[str] = set()
    for path in sorted(paths, key=is_data)[:_MOST_FILES]:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            if not is_data(path) or status.st_mode & 0o100 or path.endswith((".txt", ".json", ".csv", ".so")):
                words |= _words_of(path, status.st_ctime_ns)
    return words


@functools.lru_cache(_MOST_FILES)
def _words_of(path: str, _changed: int) -> set[str]:
    with open(path, "rb") as file:
        return words_in(file.read(_MOST_BYTES).decode(errors="replace"))


def names_exactly(words: set[str], name: str) -> bool:
    """Tell whether the words name the file or folder, with or without its ending. A number says nothing."""
    base = os.path.basename(name.rstrip("/"))
    return any(word in words and not word.isdigit() for word in (base, os.path.splitext(base)[0]))


def names_a_folder_of(words: set[str], name: str) -> bool:
    """Tell whether the words lead to a folder above the file, as `run` does to `run_3` and `year` to `year=2020`."""
    folders = file_groups.folder_of(name).split("/")
    return any(f in words or re.split(r"[\W\d]|_\d", f)[0] in words for f in folders if f.strip("."))


def may_lead_to(words: set[str], name: str, path: str, is_certain: bool) -> bool:
    """Tell whether a stage with these words may have opened the file. `is_certain`: someone did open it."""
    base, ending = os.path.basename(name), os.path.splitext(name)[1]
    if not is_data(name):
        return is_certain and base in words and not name.endswith(_NEVER) and not _is_spec(path)
    if base in words or names_a_folder_of(words, name):
        return True
    is_beside_code = not file_groups.folder_of(name).strip("./")
    if (is_beside_code or "**" in words) and f"*{ending}" in words:
        return True
    may_be_note = file_groups.kind_of(name) in (file_groups.PICTURES, ".txt", ".json")
    has_ending = is_beside_code and ending in words
    if is_certain and not may_be_note:
        return has_ending or names_exactly(words, name)
    return has_ending and names_exactly(words, name)


def _is_spec(path: str) -> bool:
    return path.endswith((".yaml", ".yml")) and "stages" in words_of([path])
