"""Brings a results folder back from its mirror."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweeps.errors import SweepError
from sweeps.metrics.files.logger_files import may_hold_metrics
from sweeps.node.mirror import Entry, is_log
from sweeps.node.tracing.fingerprints import cache_folder
from sweeps.store import layout, lock
from sweeps.store.journal import journal_file
from sweeps.store.remote.bucket import TOP, Bucket
from sweeps.store.remote.uploading import continues, local_journal, sweep_id_in
from sweeps.store.tables import derived

_THREADS = 16
_TRIES = 3  # a launch that runs may replace a checkpoint meanwhile
_AHEAD = ".fetched"  # a folder for the mirror's journal, until its files are here


def fetch(url: str, folder: Path) -> bool:
    """Make a folder as its mirror is. Return False, changing nothing, if it has all of that already."""
    bucket = Bucket(url)
    journal = _journal_of(bucket)
    with lock.locked(folder):
        if continues(ours := local_journal(folder), journal):
            return False
        if not continues(journal, ours):
            raise SweepError(f"{folder} has work that {url} lacks. Fetch into a new folder.")
        _bring(bucket, journal, folder, for_reading=False)
    return True


def copy_to_read(url: str) -> Path:
    """Return a folder in the user's cache that has a mirror's tables, or else what those are made from."""
    bucket = Bucket(url)
    journal = _journal_of(bucket)
    digest = hashlib.sha256(f"{url} {sweep_id_in(journal)}".encode()).hexdigest()[:16]
    folder = Path(
        cache_folder(), "mirrors", digest, url.partition("?")[0].rstrip("/").rpartition("/")[2] or "sweep"
    )
    folder.mkdir(parents=True, exist_ok=True)
    _bring(bucket, journal, folder, for_reading=True)
    return folder


def _journal_of(bucket: Bucket) -> bytes:
    try:
        if journal := bucket.read(layout.JOURNAL):
            return journal
    except OSError as error:
        raise SweepError(f"{bucket.url} cannot be read: {error}") from None
    raise SweepError(f"{bucket.url} holds no sweep. Give the very URL that `--mirror` had.")


def _bring(bucket: Bucket, journal: bytes, folder: Path, for_reading: bool) -> None:
    """Download the files, and last of all the journal: a fetch that is cut short can be done again."""
    try:
        (ahead := folder / _AHEAD).mkdir(exist_ok=True)
        (ahead / layout.JOURNAL).write_bytes(journal)
        if not local_journal(folder):  # its first line makes this a results folder
            (folder / layout.JOURNAL).write_bytes(journal.partition(b"\n")[0] + b"\n")
        state = journal_file.replay(ahead)
        attempts = [attempt for history in state.jobs.values() for attempt in history.attempts]
        places = {place for each in attempts for place in (each.checkpoint, *(r.dir for r in each.replicas))}
        _download(bucket, folder, TOP, lambda _: True)
        if for_reading and derived.all_current(folder, len(journal)):
            places.clear()
        wanted = _holds_rows if for_reading else lambda _: True
        with ThreadPoolExecutor(_THREADS) as threads:
            inner = places if for_reading else {*places, layout.CODE}
            list(threads.map(lambda place: _download(bucket, folder, place, wanted), inner))
        if not for_reading:
            os.sync()  # the journal must not outlast its files
        os.replace(ahead / layout.JOURNAL, folder / layout.JOURNAL)
        ahead.rmdir()
    except OSError as error:
        raise SweepError(f"{bucket.url} could not be brought to {folder}: {error}\nTry again.") from None


def _holds_rows(entry: Entry) -> bool:
    return entry.path.startswith(".") or is_log(entry.path) or may_hold_metrics(entry.path)


def _download(
    bucket: Bucket, folder: Path, place: str, wanted: Callable[[Entry], bool], tries: int = _TRIES
) -> None:
    root = folder if place == TOP else _inside(folder, place)
    root.mkdir(parents=True, exist_ok=True)
    entries = {entry: key for entry, key in bucket.listing(place).items() if wanted(entry)}
    if place.endswith(".checkpoint"):  # an older one's files must not mix in
        named = {root / entry.path for entry in entries}
        for path in [path for path in root.rglob("*") if path not in named and not path.is_dir()]:
            path.unlink()
    try:
        for entry, key in entries.items():
            _put_back(bucket, _inside(root, entry.path), entry, key)
    except FileNotFoundError:
        if tries == 1:
            raise
        _download(bucket, folder, place, wanted, tries - 1)


def _inside(root: Path, relative: str) -> Path:
    """Return a path below a folder. The mirror may be someone else's, so one that leads out of it is refused."""
    path = root / relative
    if ".." in path.parts[len(root.parts) :] or not path.parent.resolve().is_relative_to(root.resolve()):
        raise SweepError(f"the mirror lists a path that leads out of its folder: {relative}")
    return path


def _put_back(bucket: Bucket, path: Path, entry: Entry, key: str) -> None:
    (path if entry.size < 0 else path.parent).mkdir(parents=True, exist_ok=True)
    if entry.link:
        path.unlink(missing_ok=True)
        path.symlink_to(entry.link)
    elif entry.size >= 0 and not (
        path.exists() and (path.stat().st_size, path.stat().st_mtime_ns) == entry[1:3]
    ):
        with open(draft := path.with_name(f".{path.name[:200]}.draft"), "wb") as file:
            os.fchmod(file.fileno(), entry.mode & 0o777 | 0o600)
            file.writelines(bucket.pieces(key))
        os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns))
        draft.replace(path)
