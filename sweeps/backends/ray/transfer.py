"""Moves files between the driver and nodes that share no file system with it, a chunk at a time."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sweeps.backends.ray.node import RayNode
from sweeps.node import mirror
from sweeps.node.mirror import CHUNK_BYTES, Entry, Piece


class Folder(NamedTuple):
    """A folder on a node or on the launcher's machine, on which `sweeps.node.mirror`'s functions can be called."""

    site: RayNode | None  # None is the launcher's own machine
    path: str

    async def call(self, name: str, *arguments: Any) -> Any:
        if self.site and self.site.agent:
            return await self.site.call(name, self.path, *arguments)
        return await asyncio.to_thread(getattr(mirror, name), self.path, *arguments)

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
    """`offsets` has, by path, how many bytes the target holds already."""
    for batch in _batches(entries, offsets or {}):
        await target.call("write", batch, await source.call("read", batch), target.site is None)


async def bring_up_to_date(source: Folder, target: Folder, collect: list[str] | None = None) -> list[Entry]:
    """Copy what the target lacks. Returns the files that `collect` left out."""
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
    grown = (
        e.path for e in changed if "tfevents" in e.path and e.path in ours and ours[e.path].size < e.size
    )
    await copy(source, here, changed, {name: ours[name].size for name in grown})


async def fetch_checkpoint(source: Folder, target: str, collect: list[str] | None = None) -> bool:
    """Replace our copy as a whole, and only by one that stood still meanwhile. True if nothing was left out."""
    entries = await source.listing() or []
    files = [entry for entry in entries if entry.size >= 0]
    wanted = [entry for entry in files if mirror.is_collected(entry.path, collect)]
    mirror.recover_folder(target)
    if set(wanted) != {entry for entry in mirror.listing(target) or () if entry.size >= 0}:
        try:
            await copy(source, Folder(None, target + mirror.INCOMING), wanted)
            if await source.listing() == entries:
                mirror.replace_folder(target)
        finally:
            mirror.recover_folder(target)
    return len(wanted) == len(files)
