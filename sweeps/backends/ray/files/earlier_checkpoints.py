"""Brings earlier stages' checkpoint folders to a node. They may be large, so only those that a stage asks for."""

import asyncio
import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sweeps.backends.base import EarlierCheckpoint
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import NodeGone, RayNode
from sweeps.backends.ray.files import transfer
from sweeps.backends.ray.files.checkpoint_copies import left_on
from sweeps.backends.ray.files.transfer import Folder
from sweeps.node import delivery
from sweeps.node.attempt import AttemptRequest
from sweeps.node.mirror import Entry, Piece

_POLL_SECONDS = 1


@dataclass
class Courier:
    """Serves one process of an attempt: before its start for placeholders, and later for `checkpoint_dir_of`."""

    cluster: Cluster
    node: RayNode
    request: AttemptRequest
    _on_demand: dict[str, str] = field(default_factory=dict)  # folders, by their name in the mailbox

    async def prepare(self, checkpoints: Sequence[EarlierCheckpoint]) -> AttemptRequest:
        """Send the folders that placeholders name. Returns the request, which tells how to ask for the others."""
        earlier = {kind: dict(stages) for kind, stages in self.request.earlier.items()}
        for index, checkpoint in enumerate(checkpoints):
            ours = self._ours(checkpoint.dir).path
            is_partial = bool(left_on(ours))
            if self.node.sees_results and not is_partial:
                continue
            if checkpoint.is_named or not (is_partial or (os.path.isdir(ours) and os.listdir(ours))):
                await self._deliver(checkpoint.dir)
            else:
                self._on_demand[str(index)] = checkpoint.dir
                stages, ask = earlier[checkpoint.kind], [self._mailbox.path, str(index)]
                stages[checkpoint.stage] = {**stages[checkpoint.stage], "ask": ask}
        return self.request._replace(earlier=earlier)

    async def serve(self) -> None:
        """Answer the stage's requests until cancelled."""
        waiting = dict(self._on_demand)
        while waiting:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(NodeGone, OSError):
                for name in waiting.keys() & {entry.path for entry in await self._mailbox.listing() or ()}:
                    await self._answer(name)
                    del waiting[name]

    async def close(self) -> None:
        if self._on_demand and not self.node.gone:
            await self.node.tell("remove", [self._mailbox.path])

    @property
    def _mailbox(self) -> Folder:
        return Folder(self.node, self.request.dir + delivery.MAILBOX)

    def _ours(self, folder: str) -> Folder:
        return Folder(None, f"{self.cluster.launcher.paths.results}/{folder}")

    async def _answer(self, name: str) -> None:
        error = b""
        try:
            await self._deliver(self._on_demand[name])
        except (NodeGone, OSError) as cause:
            error = (str(cause) or "a node that held it is gone").encode(errors="replace")
        files = {name + delivery.ERROR: error, name + delivery.DONE: b""}
        entries = (Entry(path, len(text), time.time_ns(), 0o644) for path, text in files.items())
        await self._mailbox.call("write", [Piece(e, 0, e.size) for e in entries], list(files.values()), False)

    async def _deliver(self, folder: str) -> None:
        """Copy a folder to the node, once for all the attempts that read it there."""
        copies = self.node.copies
        if folder not in copies:
            copies[folder] = asyncio.ensure_future(self._copy(folder))
        try:
            await asyncio.shield(copies[folder])
        except (NodeGone, OSError):
            copies.pop(folder, None)
            raise

    async def _copy(self, folder: str) -> None:
        """Make the node's folder hold the final files: ours, and those that `collect` left on other nodes."""
        ours = self._ours(folder)
        target = ours if self.node.sees_results else Folder(self.node, f"{self.node.paths.results}/{folder}")
        listings = {ours: await ours.listing() or []}
        for address in left_on(ours.path):
            holders = (node for node in self.cluster.nodes.values() if node.address == address and node.store)
            place = next((Folder(node, f"{node.store}/{folder}") for node in holders), None)
            if not place or (entries := await place.listing()) is None:
                why = (
                    "which no longer has it. Make"
                    if place
                    else "which is not in the cluster. Bring that node back, or make"
                )
                raise OSError(
                    f"`collect` left part of {folder} on {address}, {why} the files again with --rerun"
                )
            listings[place] = entries
        pairs = sorted(((e, f) for f, found in listings.items() for e in found), key=lambda p: p[0].mtime_ns)
        newest = {entry.path: (entry, place) for entry, place in pairs}
        if target not in listings:
            await target.call("remove_others", list(newest))  # an interrupted attempt may have run there
            self.node.disposable.add(target.path)
        present = set(await target.listing() or ())
        for place in (place for place in listings if place != target):
            await transfer.copy(
                place, target, (e for e, f in newest.values() if f == place and e not in present)
            )
