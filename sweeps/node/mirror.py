"""File operations for a node that cannot see the project or the results folder. Called through Ray."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import os
import re
import shutil
from typing import NamedTuple

from sweeps.metrics.output.order import ORDER_FILE
from sweeps.metrics.own_files import HIDDEN, LOG_FILES
from sweeps.metrics.rows import METRICS_FILE
from sweeps.node.own_names import CONTEXT_FILE, ENVIRONMENT_FILE, PARAMS_FILE, PULSE_FILE
from sweeps.node.process.scrubbing import Scrubber
from sweeps.node.tracing.fingerprints import cache_folder
from sweeps.node.tracing.trace import TRACE_FILE
from sweeps.redaction import known

CHUNK_BYTES = 8 << 20
LOGS = (
    *LOG_FILES,
    METRICS_FILE,
    *(HIDDEN + name for name in (*LOG_FILES, METRICS_FILE, ORDER_FILE)),
    TRACE_FILE,
    PULSE_FILE,
)
_SCRUBBED = (*LOG_FILES, *(HIDDEN + name for name in (*LOG_FILES, METRICS_FILE)))
_LOG_NAME = re.compile(r"(?i).*(\.(log|txt|csv|tsv|jsonl|ndjson|out|err|wandb)|tfevents[^/]*)|(.*/)?logs?")
INCOMING, _OUTGOING = ".incoming", ".outgoing"  # endings of a folder's next and former contents


class Entry(NamedTuple):
    """A file, folder or symbolic link in a listing."""

    path: str  # relative
    size: int  # -1 for a folder
    mtime_ns: int
    mode: int
    link: str | None = None


class Piece(NamedTuple):
    """The part of an entry that one call carries."""

    entry: Entry
    offset: int
    length: int


def entry_of(root: str, path: str, *, follow: bool = False) -> Entry:
    full = os.path.join(root, path)
    if not follow and os.path.islink(full):
        return Entry(path, 0, 0, 0, _portable_link(root, full))
    status = os.stat(full)
    size = -1 if os.path.isdir(full) else status.st_size
    return Entry(path, size, status.st_mtime_ns, status.st_mode & 0o777)


def _portable_link(root: str, link: str) -> str:
    """Return a link's target; relative if it lies in the results folder, which has another path on another machine."""
    target = os.readlink(link)
    stage_folder = re.fullmatch(r"(.*)/(?:runs|shared)/[^/]+/[^/]+", root)
    results = stage_folder[1] if stage_folder else root
    for base in (results, os.path.realpath(results)):
        if target.startswith(base + "/"):
            return os.path.relpath(results + target[len(base) :], os.path.dirname(link))
    return target


def listing(root: str) -> list[Entry] | None:
    """List all that is below a folder; None if there is no such folder."""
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


def metric_entries(root: str, globs: list[str]) -> list[Entry]:
    """Return the files that a stage's `read` matches in its own folder."""
    from sweeps.metrics.files.logger_files import find_all

    return [entry_of(root, file.name) for file in find_all(root, None, globs)]


def is_collected(path: str, patterns: list[str] | None) -> bool:
    """Tell whether a stage's `collect` brings this file back."""
    always = (*LOGS, PARAMS_FILE, CONTEXT_FILE, ENVIRONMENT_FILE)
    if patterns is None or path.startswith(HIDDEN) or path in always:
        return True
    forms = (form for p in patterns for form in (p, p.removeprefix("**/"), p.rstrip("/") + "/*"))
    return any(fnmatch.fnmatchcase(path, form) for form in forms)


def is_log(path: str) -> bool:
    """Tell by its name whether a file is appended to, and so whole at any length: also `.txt`, `.csv` and `.jsonl`."""
    return bool(_LOG_NAME.fullmatch(path))


def hash_of_start(root: str, path: str, size: int) -> str:
    digest = hashlib.sha256()
    with open(os.path.join(root, path), "rb") as file:
        for offset in range(0, size, CHUNK_BYTES):
            digest.update(file.read(min(CHUNK_BYTES, size - offset)))
    return digest.hexdigest()


def reuse(root: str, paths: list[str], as_links: bool) -> None:
    """Put these files of a folder into its next contents."""
    os.makedirs(root + INCOMING, exist_ok=True)
    for path in paths:
        source, target = os.path.join(root, path), os.path.join(root + INCOMING, path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with contextlib.suppress(OSError):  # not every file system has links
            if as_links:
                os.link(source, target)
                continue
        shutil.copy2(source, target)


def move_in(root: str, paths: list[str]) -> None:
    """Move these files from a folder's next contents into the folder, each in one step."""
    for path in paths:
        os.makedirs(os.path.dirname(target := _inside(os.path.realpath(root), path)), exist_ok=True)
        os.replace(os.path.join(root + INCOMING, path), target)


def remove_others(root: str, kept: list[str]) -> None:
    """Remove from a folder all but these paths."""
    for path in {entry.path for entry in listing(root) or ()} - set(kept):
        with contextlib.suppress(FileNotFoundError):
            full = os.path.join(root, path)
            shutil.rmtree(full) if os.path.isdir(full) and not os.path.islink(full) else os.unlink(full)


def differing(root: str, entries: list[Entry]) -> set[str] | None:
    """Return the paths of the entries that `root` lacks with just that size and time; None if `root` is no folder."""

    def is_same(entry: Entry) -> bool:
        try:
            return entry_of(root, entry.path, follow=True)[1:3] == entry[1:3]
        except OSError:
            return False

    return {entry.path for entry in entries if not is_same(entry)} if os.path.isdir(root) else None


def holds(path: str, text: str) -> bool:
    """Tell whether the file has that text in its first 4,096 characters, and its folder can be written."""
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
    """Write pieces below `root`. Raises OSError for one that would land outside: the entries may be a node's."""
    os.makedirs(root, exist_ok=True)
    real_root = os.path.realpath(root)
    for (entry, offset, length), block in zip(pieces, blocks):
        path = _inside(real_root, entry.path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if offset == 0 and (os.path.islink(path) or os.path.isfile(path)):
            os.unlink(path)
        if entry.size < 0:
            os.makedirs(path, exist_ok=True)
        elif entry.link is not None:
            os.symlink(entry.link, path)
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
                file.seek(offset)
                file.write(block)
                file.flush()
                if entry.path in _SCRUBBED:  # a running stage's, which its node may not have gone through yet
                    Scrubber(root, known().marks).scrub_from(path, offset)
                if offset + length >= entry.size:
                    os.chmod(file.fileno(), entry.mode & 0o777)
                    os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))  # copies are known by it
                    if durable:
                        os.fsync(file.fileno())


def _inside(real_root: str, name: str) -> str:
    path = os.path.join(real_root, name)
    is_plain = "\0" not in name and {"", ".", ".."}.isdisjoint(name.split("/"))
    if not is_plain or os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
        raise OSError(f"{name!r} is not a plain path inside {real_root}, or leads through a symbolic link")
    return path


def replace_folder(path: str) -> None:
    """Put the folder `path + INCOMING` in the place of `path`. Call `recover_folder` afterwards, come what may."""
    for folder, _, _ in os.walk(path + INCOMING):
        _sync_folder(folder)
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, path + _OUTGOING)
    os.rename(path + INCOMING, path)
    _sync_folder(os.path.dirname(path))


def recover_folder(path: str) -> None:
    """Leave the old contents or the new, whole, and nothing else, wherever `replace_folder` was cut short.

    NFS cannot exchange two folders in one step, so a kill may fall between two renames.
    """
    if os.path.isdir(path + _OUTGOING) and not os.path.lexists(path):
        os.rename(path + _OUTGOING, path)
    remove([path + INCOMING, path + _OUTGOING])


def _sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    with contextlib.suppress(OSError):  # not every file system can
        os.fsync(fd)
    os.close(fd)


def remove(folders: list[str]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def prune(store: str) -> None:
    """Remove a store's empty folders. Call it only once nothing runs: an attempt may be about to use one."""
    for folder, _, _ in os.walk(store, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    if not os.path.exists(store):
        with contextlib.suppress(OSError):
            os.unlink(f"{store}.owner")


def store_for(sweep_id: str, address: str, runs_stages: bool) -> str:
    """Return where this node keeps its part of a results folder, which outlasts the launch.

    Stages that run in it get the same path on every host, unless hosts share that disk: Lightning, for one, saves
    under new names once its folder has moved.
    """
    base = os.path.realpath(os.environ.get("SWEEPS_NODE_DIR") or cache_folder())
    common, own = os.path.join(base, sweep_id), os.path.join(base, f"{sweep_id}-{address}")
    if not runs_stages or os.path.exists(own):
        return own
    os.makedirs(base, exist_ok=True)
    with contextlib.suppress(OSError):  # the first to come has it
        os.symlink(address, f"{common}.owner")
    return common if os.path.islink(f"{common}.owner") and os.readlink(f"{common}.owner") == address else own
