"""Moves files between the driver and nodes that share no file system with it, a chunk at a time."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from sweeps.backends.ray.cluster.node_handle import RayNode
from sweeps.node import mirror
from sweeps.node.mirror import CHUNK_BYTES, Entry, Piece


class Folder(NamedTuple):
    """A folder on a node or on the launcher's machine, on which `sweeps.node.mirror`'s functions can be called."""

    site: RayNode | None  # None is the launcher's own machine
    path: str

    async def call(self, name: str, *arguments: Any) -> Any:
        if self.site and self.site.agent:
            return await self.site.call(name, self.path, *arguments)
        return await _in_thread(getattr(mirror, name), self.path, *arguments)

    async def listing(self) -> list[Entry] | None:
        entries: list[Entry] | None = await self.call("listing")
        return entries


def _batches(entries: Iterable[Entry], offsets: dict[str, int]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for entry in entries:
        for offset in range(offsets.get(entry.path, 0), max(entry.size, 1), CHUNK_BYTES):
            batch.append(Piece(entry, offset, max(0, min(CHUNK_BYTES, entry.size - offset))))
            size += batch[-1].length + 1000
            if size >= CHUNK_BYTES:
                yield batch
                batch, size = [], 0
    yield batch


async def copy(
    source: Folder, target: Folder, entries: Iterable[Entry], offsets: dict[str, int] | None = None
) -> None:
    """Copy these entries between folders. `offsets` has, by path, how many bytes the target holds already."""
    for batch in _batches(entries, offsets or {}):
        await target.call("write", batch, await source.call("read", batch), target.site is None)


async def bring_up_to_date(source: Folder, target: Folder, collect: list[str] | None = None) -> list[Entry]:
    """Copy what the target lacks or has otherwise, and keep its other files. Return those that `collect` left out."""
    entries = await source.listing()
    if entries is None:
        raise FileNotFoundError(f"{source.path} is gone{f' from {source.site.name}' if source.site else ''}")
    present = set(await target.listing() or ())
    wanted = {entry: mirror.is_collected(entry.path, collect) for entry in entries}
    await copy(source, target, (entry for entry in entries if wanted[entry] and entry not in present))
    return [entry for entry in entries if not wanted[entry] and entry.size >= 0]


async def follow_logs(source: Folder, target: str) -> None:
    """Append what a running attempt has logged since the last call."""
    entries = [entry for entry in await source.call("log_entries") if entry.path in mirror.LOGS]
    sizes = {e.path: os.path.getsize(path) for e in entries if os.path.exists(path := f"{target}/{e.path}")}
    await copy(source, Folder(None, target), [e for e in entries if e.size > sizes.get(e.path, 0)], sizes)


async def follow_files(source: Folder, target: str, globs: list[str]) -> None:
    """Make our copies of a running attempt's metric files like the node's. Only event files just grow."""
    here = Folder(None, target)
    ours: dict[str, Entry] = {entry.path: entry for entry in await here.call("metric_entries", globs)}
    theirs: dict[str, Entry] = {entry.path: entry for entry in await source.call("metric_entries", globs)}
    for name in ours.keys() - theirs.keys():
        os.unlink(f"{target}/{name}")
    changed = [entry for name, entry in theirs.items() if entry != ours.get(name)]
    events = (entry.path for entry in changed if "tfevents" in entry.path and entry.path in ours)
    grown = {name: ours[name].size for name in events if ours[name].size < theirs[name].size}
    await copy(source, here, changed, grown)


async def replace_folder(target: str, wanted: dict[Entry, Folder]) -> bool:
    """Make a folder of ours hold just these files, each from its place, all at once or not at all.

    Returns False, and changes nothing, if one of them has changed meanwhile.
    """
    await _in_thread(mirror.recover_folder, target)
    have = {entry for entry in await Folder(None, target).listing() or () if entry.size >= 0}
    if have == {entry for entry in wanted if entry.size >= 0}:
        return True
    try:
        if is_intact := await _fetch(target, wanted, have):
            await _in_thread(mirror.replace_folder, target)
        return is_intact
    finally:
        await _in_thread(mirror.recover_folder, target)


async def add_files(target: str, wanted: dict[Entry, Folder]) -> bool:
    """Put these files into a folder of ours, each as a whole. Returns False if one has changed meanwhile."""
    have = set(await Folder(None, target).listing() or ())
    wanted = {entry: folder for entry, folder in wanted.items() if entry.size >= 0 and entry not in have}
    try:
        if is_intact := await _fetch(target, wanted, have):
            await _in_thread(mirror.move_in, target, [entry.path for entry in wanted])
        return is_intact
    finally:
        await _in_thread(mirror.remove, [target + mirror.INCOMING])


async def _fetch(target: str, wanted: dict[Entry, Folder], have: set[Entry]) -> bool:
    """Gather the files beside `target`. What we `have` is not sent again, nor the start of a log that has grown."""
    ours, sizes = Folder(None, target), {entry.path: entry.size for entry in have if not entry.link}
    same = {entry.path for entry in wanted if entry in have and entry.size > 0}
    grown: dict[str, int] = {}
    for entry, source in wanted.items():
        if mirror.is_log(entry.path) and 0 < (size := sizes.get(entry.path, 0)) < entry.size:
            hashes = {await folder.call("hash_of_start", entry.path, size) for folder in (ours, source)}
            grown |= {entry.path: size} if len(hashes) == 1 else {}
    await _in_thread(mirror.reuse, target, list(same), True)
    await _in_thread(mirror.reuse, target, list(grown), False)
    for source in dict.fromkeys(wanted.values()):
        entries = [entry for entry, folder in wanted.items() if folder == source and entry.path not in same]
        await copy(source, Folder(None, target + mirror.INCOMING), entries, grown)
        if await source.call("differing", [e for e in entries if e.size > 0 and not mirror.is_log(e.path)]):
            return False
    return True


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a thread. A caller that is cancelled waits for that, so that two never work on one folder."""
    work = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        await asyncio.wait([work])
        raise
