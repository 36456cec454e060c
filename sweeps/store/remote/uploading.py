"""Brings a mirror up to date, in an order that leaves it a whole, resumable folder at every moment."""

import contextlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.node import snapshots
from sweeps.node.mirror import Entry, entry_of, is_log, listing, remove
from sweeps.node.process.scrubbing import Scrubber
from sweeps.redaction import known
from sweeps.store import layout
from sweeps.store.journal import journal_file
from sweeps.store.journal.state import Attempt, State
from sweeps.store.remote.bucket import OWNER, TOP, VERSIONS, Bucket, Listing

_THREADS = 8
_SNAPSHOT = ".for-mirror"


def sweep_id_in(journal: bytes) -> str | None:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(json.loads(journal.partition(b"\n")[0])["sweep_id"])
    return None


def continues(journal: bytes, earlier: bytes) -> bool:
    """Tell whether a journal has all of an earlier one. The first line's format may have been raised."""
    lines, before = (each.partition(b"\n")[2] for each in (journal, earlier))
    return not before or (sweep_id_in(journal) == sweep_id_in(earlier) and lines.startswith(before))


def local_journal(folder: Path) -> bytes:
    return (folder / layout.JOURNAL).read_bytes() if (folder / layout.JOURNAL).is_file() else b""


def check_place(folder: Path, bucket: Bucket) -> int:
    """Return how much of the folder's journal the mirror has. Raises SweepError if this would overwrite other work."""
    theirs, ours, url = bucket.read(layout.JOURNAL) or b"", local_journal(folder), bucket.url
    if not bucket.owner() and not bucket.is_empty():
        raise SweepError(f"--mirror {url} holds other files. Give a place that is empty.")
    if continues(ours, theirs):
        return len(theirs)
    fetch = f"`sweeps fetch '{url}' DIR` brings it back, to go on from"
    if sweep_id_in(ours) == sweep_id_in(theirs):
        raise SweepError(f"--mirror {url} has work that {folder} lacks. {fetch}; or give another place.")
    raise SweepError(f"--mirror {url} holds another sweep. {fetch}. For a new sweep, give another place.")


class Uploader:
    """Its methods raise OSError in an outage, and may then be called again; SweepError if the mirror is not ours."""

    def __init__(self, folder: Path, bucket: Bucket) -> None:
        self._folder, self._bucket, self._state = folder, bucket, State()
        self._claim, self._checked_at = secrets.token_hex(8), 0.0
        self._sent: int | None = None  # bytes of the journal; None until the mirror is claimed
        self._due: dict[
            str, bool
        ] = {}  # the folders that unsent lines name, with whether each is a live checkpoint
        self._listings: dict[str, Listing] = {}  # of the folders that may change again
        self._in_place: set[str] = set()  # checkpoint folders whose large files are written over

    def send(self, with_running: bool, with_tables: bool) -> None:
        """Send the files that new lines name, then the journal; perhaps running stages' files and the tables too."""
        if self._sent is None and not self._take_over():
            return
        self._check_owner()
        event: Any
        for event in journal_file.read_on(self._folder, self._state):
            if self._state.size > (self._sent or 0):
                self._due.update(self._named_by(event))
        due = dict(self._due)
        for attempt in self._state.running.values() if with_running else ():
            due.update(_folders_of(attempt))
        # A checkpoint is taken first and put in place last, so the rows and the trace that go with it are there.
        live = [folder for folder, is_live in due.items() if is_live]
        with ThreadPoolExecutor(_THREADS) as threads:
            staged = list(threads.map(self._stage_checkpoint, live))
            list(threads.map(self._send_folder, due.keys() - live))
            list(threads.map(self._replace_listing, live, staged))
        if self._state.size != self._sent:
            self._check_owner(0)
            self._bucket.upload(layout.JOURNAL, str(self._folder / layout.JOURNAL), self._state.size)
        self._sent, self._due = self._state.size, {}
        if with_tables:
            self._send_folder(TOP)
        running = (folder for attempt in self._state.running.values() for folder, _ in _folders_of(attempt))
        self._listings = {
            key: self._listings[key] for key in self._listings.keys() & {TOP, layout.CODE, *running}
        }

    def _take_over(self) -> bool:
        """Claim the mirror, once a launch is in the journal: by then that is mended, and the sweep has its id."""
        if not (folder_state := journal_file.replay(self._folder)).launches or folder_state.damaged:
            return False
        sent = check_place(self._folder, self._bucket)
        self._bucket.write(
            OWNER, [json.dumps({"sweep_id": folder_state.sweep_id, "launch": self._claim}).encode()]
        )
        self._sent = sent
        return True

    def _check_owner(self, every: float = 1) -> None:
        if time.monotonic() - self._checked_at >= every:
            if (self._bucket.owner() or {}).get("launch") != self._claim:
                raise SweepError(f"another launch has taken over {self._bucket.url}, or it was emptied.")
            self._checked_at = time.monotonic()

    def _named_by(self, event: Any) -> Iterator[tuple[str, bool]]:
        if event["event"] == "launch":
            yield layout.CODE, False
        if event["event"] in ("end", "reread") and (history := self._state.jobs.get(event["job"])):
            # It may have added to the folders of the attempts that it went on from, and of earlier stages.
            earlier = (self._state.last(job) for job in history.attempts[-1].consumed)
            own = (
                a for a in history.attempts if a.number == event["attempt"] or history.attempts[-1].resumed
            )
            for attempt in filter(None, (*earlier, *own)):
                yield from _folders_of(attempt)

    def _listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = self._bucket.listing(folder)
        return self._listings[folder]

    def _send_folder(self, folder: str) -> None:
        self._check_owner()
        root = str(self._folder if folder == TOP else self._folder / folder)
        entries = _top_entries(root) if folder == TOP else listing(root) or []
        entries = [entry for entry in entries if folder != layout.CODE or not entry.path.startswith(".")]
        if not entries:
            return
        Scrubber(root, known().marks).scrub()  # a running stage's own scrubbing lags by a moment
        before, now, prefix = self._listing(folder), Listing(), "" if folder == TOP else f"{folder}/"
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                now[entry] = prefix + entry.path
                if _is_file(entry) and before.get(entry) != now[entry]:
                    # A table is replaced whole, so a newer one may be longer than was listed.
                    size = os.stat(f"{root}/{entry.path}").st_size if folder == TOP else entry.size
                    self._bucket.upload(now[entry], f"{root}/{entry.path}", size)
                continue
            del now[entry]
        self._replace_listing(folder, now)

    def _stage_checkpoint(self, folder: str) -> Listing | None:
        """Upload a checkpoint's new files beside the old, and return its listing; None if it was not caught at rest."""
        root = str(self._folder / folder)
        if not os.path.isdir(root) or not os.listdir(root):
            return None
        before, staged = self._listing(folder), Listing()
        version = f"{VERSIONS}/{folder}/{secrets.token_hex(4)}"
        try:
            taken = snapshots.take(root, before, folder in self._in_place, _SNAPSHOT)
            if not taken or not taken.is_whole:
                return None
            for entry in taken.entries:
                staged[entry] = before.get(entry, f"{version}/{entry.path}")
                if _is_file(entry) and entry not in before:
                    self._bucket.upload(staged[entry], f"{root}{_SNAPSHOT}/{entry.path}", entry.size)
                    if not is_log(entry.path) and entry_of(root + _SNAPSHOT, entry.path) != entry:
                        self._in_place.add(folder)  # the snapshot only had a link to it
                        self._delete(staged, before)
                        return None
            return staged
        finally:
            remove([root + _SNAPSHOT])

    def _replace_listing(self, folder: str, now: Listing | None) -> None:
        if now is not None and now != (before := self._listing(folder)):
            self._bucket.put_listing(folder, now)
            self._listings[folder] = now
            self._delete(before, now)

    def _delete(self, old: Listing, kept: Listing) -> None:
        for key in {key for entry, key in old.items() if _is_file(entry)}.difference(kept.values()):
            self._bucket.delete(key)


def _is_file(entry: Entry) -> bool:
    return entry.size >= 0 and not entry.link


def _folders_of(attempt: Attempt) -> Iterator[tuple[str, bool]]:
    yield from ((replica.dir, False) for replica in attempt.replicas)
    yield attempt.checkpoint, not attempt.status.is_final


def _top_entries(root: str) -> list[Entry]:
    names = (
        *layout.DERIVED,
        layout.SUMMARY,
        layout.REPORT,
        layout.CLEANED,
        layout.DIAGNOSTICS,
        layout.OUTPUT,
    )
    return [entry_of(root, name) for name in names if os.path.isfile(f"{root}/{name}")]
