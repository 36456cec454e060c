"""File operations for a node that cannot see the project or the results folder. Called through Ray."""

import contextlib
import fnmatch
import os
import shutil
from typing import NamedTuple

from sweeps.metrics.rows import METRICS_FILE
from sweeps.node.files import CONTEXT_FILE, PARAMS_FILE
from sweeps.node.trace import TRACE_FILE

CHUNK_BYTES = 8 << 20
LOGS = ("stdout.log", "stderr.log", METRICS_FILE, TRACE_FILE)


class Entry(NamedTuple):
    path: str  # relative
    size: int  # -1 for a folder
    mtime_ns: int
    mode: int
    link: str | None = None


class Piece(NamedTuple):
    entry: Entry
    offset: int
    length: int


def entry_of(root: str, path: str, *, follow: bool = False) -> Entry:
    full = os.path.join(root, path)
    if not follow and os.path.islink(full):
        return Entry(path, 0, 0, 0, os.readlink(full))
    status = os.stat(full)
    return Entry(
        path, -1 if os.path.isdir(full) else status.st_size, status.st_mtime_ns, status.st_mode & 0o777
    )


def listing(root: str) -> list[Entry] | None:
    """All below a folder, or None if there is no such folder."""
    if not os.path.isdir(root):
        return None
    entries = []
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in folders + files):
            with contextlib.suppress(FileNotFoundError):
                if os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path):
                    entries.append(entry_of(root, os.path.relpath(path, root)))
    return entries


def log_entries(root: str) -> list[Entry]:
    return [entry_of(root, name) for name in LOGS if os.path.exists(os.path.join(root, name))]


def is_collected(path: str, patterns: list[str] | None) -> bool:
    if patterns is None or path in (*LOGS, PARAMS_FILE, CONTEXT_FILE):
        return True
    forms = (form for p in patterns for form in (p, p.removeprefix("**/"), p.rstrip("/") + "/*"))
    return any(fnmatch.fnmatchcase(path, form) for form in forms)


def differing(root: str, entries: list[Entry]) -> set[str] | None:
    """The files that are not here with just that size and time; None if the folder is not."""

    def is_same(entry: Entry) -> bool:
        try:
            return entry_of(root, entry.path, follow=True)[1:3] == entry[1:3]
        except OSError:
            return False

    return {entry.path for entry in entries if not is_same(entry)} if os.path.isdir(root) else None


def holds(path: str, text: str) -> bool:
    with contextlib.suppress(OSError), open(path) as file:
        return text in file.read(4096) and os.access(os.path.dirname(path), os.W_OK)
    return False


def read(root: str, pieces: list[Piece]) -> list[bytes]:
    blocks = []
    for piece in pieces:
        if piece.length == 0:
            blocks.append(b"")
            continue
        with open(os.path.join(root, piece.entry.path), "rb", buffering=0) as file:
            blocks.append(os.pread(file.fileno(), piece.length, piece.offset))
    return blocks


def write(root: str, pieces: list[Piece], blocks: list[bytes], durable: bool) -> None:
    os.makedirs(root, exist_ok=True)
    for (entry, offset, length), block in zip(pieces, blocks, strict=True):
        path = os.path.join(root, entry.path)
        os.makedirs(path if entry.size < 0 else os.path.dirname(path), exist_ok=True)
        if entry.size < 0:
            continue
        if offset == 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        if entry.link is not None:
            os.symlink(entry.link, path)
            continue
        with open(path, "r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(block)
            file.flush()
            if offset + length >= entry.size:
                os.chmod(path, entry.mode)
                os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))  # large files are known by their time
                if durable:
                    os.fsync(file.fileno())


def remove(folders: list[str]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def prune(store: str) -> None:
    """Remove the empty folders. Only once nothing runs: an attempt may be about to use one."""
    for folder, _, _ in os.walk(store, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def store_for(sweep_id: str, address: str) -> str:
    """Where this node keeps its part of a results folder. It outlasts the launch: `collect` leaves files here."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    base = os.environ.get("SWEEPS_NODE_DIR") or os.path.join(cache, "ray-sweeps")
    return os.path.join(os.path.realpath(base), f"{sweep_id}-{address}")
