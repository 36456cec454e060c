"""Keeps the results folder's copy of a checkpoint current, where the stage saves on nodes that do not see it."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sweeps.backends.base import Emit, LostAttempt, Notice
from sweeps.backends.ray.cluster.node_handle import NodeGone, RayNode
from sweeps.backends.ray.files import transfer
from sweeps.backends.ray.files.transfer import Folder
from sweeps.node import mirror
from sweeps.node.mirror import Entry, is_log
from sweeps.node.snapshots import SNAPSHOT
from sweeps.wording import duration

_PAUSE_SECONDS = float(os.environ.get("SWEEPS_TEST_COPY_SECONDS", 10))
_LEFT_ON = ".left-on"  # follows a folder's path: a file with the addresses of the nodes that keep the rest
_PACE = 3  # copying takes at most a quarter of the time
_OLD_SECONDS = 60 * _PAUSE_SECONDS

_log = logging.getLogger(__name__)


@dataclass
class Checkpoint:
    """One checkpoint folder, here in `results` and on the `nodes` of an attempt."""

    results: str
    folder: str
    nodes: Collection[RayNode]
    _sent: set[Entry] = field(default_factory=set)
    _copies_all: bool = False  # whether the stage writes large files in place

    @property
    def _ours(self) -> Folder:
        return Folder(None, f"{self.results}/{self.folder}")

    @property
    def _theirs(self) -> dict[RayNode, Folder]:
        apart = (node for node in self.nodes if not node.sees_results)
        return {node: Folder(node, f"{node.store}/{self.folder}") for node in apart}

    async def send(self) -> None:
        """Make the folder like ours on each node that does not see the results, deleting any other files in it."""
        for theirs in self._theirs.values():
            os.makedirs(self._ours.path, exist_ok=True)
            self._sent = set(await self._ours.listing() or ())
            await theirs.call("remove_others", [entry.path for entry in self._sent])
            await transfer.bring_up_to_date(self._ours, theirs)

    async def follow(self, name: str, emit: Emit) -> None:
        """Copy the checkpoint back again and again, until cancelled. `name` is the attempt's, for a warning."""
        pause, copied, has_warned = _PAUSE_SECONDS, time.monotonic(), False
        while await asyncio.sleep(pause, True):
            began, why = time.monotonic(), "its files are never at rest. Save to a new file, and rename that"
            try:
                if await self._copy_snapshot():
                    copied, why = began, "copying it takes long. Save less, or use a shared file system"
            except (NodeGone, OSError) as error:
                why = f"it cannot be copied ({str(error) or 'a node is gone'})"
            pause = max(_PAUSE_SECONDS, _PACE * (time.monotonic() - began))
            if (age := time.monotonic() - copied) > _OLD_SECONDS and not has_warned:
                has_warned = True
                emit(
                    Notice(
                        f"{name}: if its node fails, it goes back {duration(age)} to our copy of its checkpoint: {why}."
                    )
                )

    async def _copy_snapshot(self) -> bool:
        have, theirs = await self._ours.listing() or [], self._theirs
        taken = await asyncio.gather(
            *(n.call("take_snapshot", f.path, have, self._copies_all) for n, f in theirs.items())
        )
        folders = [Folder(node, folder.path + SNAPSHOT) for node, folder in theirs.items()]
        try:
            if not all(taken):
                return False
            wanted = self._merged(dict(zip(folders, (each.entries for each in taken), strict=True)))
            if not all(each.is_whole for each in taken) and _looks_torn(wanted, have):
                return False
            is_intact = await self._take(wanted)
            self._copies_all |= not is_intact
            return is_intact
        finally:
            for node, folder in zip(theirs, folders, strict=True):
                await node.tell("remove", [folder.path])

    async def bring_back(self, collect: list[str] | None, was_killed: bool) -> None:
        """Replace our copy once the stage has ended, unless a kill left theirs torn. Raises NodeGone and OSError."""
        if not self._theirs:
            return
        found = self._merged({folder: await folder.listing() or [] for folder in self._theirs.values()})
        wanted = {entry: place for entry, place in found.items() if mirror.is_collected(entry.path, collect)}
        if was_killed and _looks_torn(wanted, await self._ours.listing() or []):
            _log.warning("%s looks half written on its node, so the copy from before stands", self.folder)
        elif not await self._take(wanted):
            raise OSError(f"{self.folder} changed on its node while it was copied")
        holders = {place.site for entry, place in found.items() if entry.size >= 0 and entry not in wanted}
        self._dispose()
        note = Path(self._ours.path + _LEFT_ON)
        if holders:
            note.write_text("".join(sorted(f"{node.address}\n" for node in holders if node)))
            for node, folder in self._theirs.items():
                node.disposable -= {folder.path} if node in holders else set()
        else:
            note.unlink(missing_ok=True)

    async def recover(self) -> None:
        """Copy what a lost attempt saved on its nodes, if that is newer than ours."""
        found = [entry for folder in self._theirs.values() for entry in await folder.listing() or ()]
        if _saved_at(found) > _saved_at(await self._ours.listing() or ()):
            _log.info("%s is newer on %s", self.folder, [node.name for node in self.nodes])
            await self.bring_back(None, was_killed=True)
        self._dispose()

    def _dispose(self) -> None:
        for node, folder in self._theirs.items():
            node.disposable |= {folder.path, folder.path + SNAPSHOT}

    def _merged(self, listings: dict[Folder, list[Entry]]) -> dict[Entry, Folder]:
        """Return each file's newest version, and its place. One that was sent, and that a node removed, is gone."""
        pairs = sorted(
            ((e, f) for f, entries in listings.items() for e in entries),
            key=lambda p: (p[0] not in self._sent, p[0].mtime_ns),
        )
        everywhere = set.intersection(*({entry.path for entry in entries} for entries in listings.values()))
        newest = {entry.path: (entry, folder) for entry, folder in pairs}
        return {e: folder for e, folder in newest.values() if e.path in everywhere or e not in self._sent}

    async def _take(self, wanted: dict[Entry, Folder]) -> bool:
        if len(self._theirs) == len(set(self.nodes)):
            return await transfer.replace_folder(self._ours.path, wanted)
        # Other ranks are writing to ours directly.
        new = {entry: folder for entry, folder in wanted.items() if entry not in self._sent}
        return await transfer.add_files(self._ours.path, new)


def left_on(path: str) -> list[str]:
    """Return the addresses of the nodes on which `collect` left part of this checkpoint folder of ours."""
    try:
        return Path(path + _LEFT_ON).read_text().split()
    except FileNotFoundError:
        return []


def _saved(entries: Iterable[Entry]) -> list[Entry]:
    files = [entry for entry in entries if entry.size >= 0]
    return [entry for entry in files if not is_log(entry.path)] or files


def _saved_at(entries: Iterable[Entry]) -> int:
    return max((entry.mtime_ns for entry in _saved(entries)), default=0)


def _looks_torn(theirs: Iterable[Entry], ours: Iterable[Entry]) -> bool:
    """Tell whether a save was cut short: most of the bytes are gone, or the last file written has shrunk."""
    new, old = _saved(theirs), {entry.path: entry.size for entry in _saved(ours)}
    last = max(new, key=lambda entry: entry.mtime_ns, default=None)
    is_smaller = last and last.size < 0.9 * old.get(last.path, 0)
    has_shrunk = last and is_smaller and (last.size % 512 == 0 or last.size > 4096)
    return bool(has_shrunk) or sum(entry.size for entry in new) < 0.4 * sum(old.values())


async def recover(results: str, attempt: LostAttempt, nodes: Collection[RayNode]) -> None:
    """Bring back a lost attempt's logs once it has ended, and a newer checkpoint if these nodes had all its ranks."""
    holders = {}
    for folder, node in ((folder, node) for folder in attempt.dirs for node in nodes):
        with contextlib.suppress(NodeGone):
            if await node.call("log_entries", f"{node.store}/{folder}"):
                holders[folder] = node
    for folder, node in holders.items():
        theirs = Folder(node, f"{node.store}/{folder}")
        while await node.call("is_running", theirs.path):  # it has its grace to save
            await asyncio.sleep(0.2)
        await transfer.follow_logs(theirs, f"{results}/{folder}")
        await transfer.follow_files(theirs, f"{results}/{folder}", attempt.read)
    if len(holders) == len(attempt.dirs):  # some ranks' files alone would not fit the others'
        await Checkpoint(results, attempt.checkpoint, set(holders.values())).recover()
