"""An attempt's files on their way to a node and back, where the node does not see ours."""

import asyncio
import contextlib
import os
import time
from dataclasses import dataclass
from typing import Any

from sweeps.backends.base import Assignment, Source
from sweeps.backends.ray.cluster.membership import Cluster
from sweeps.backends.ray.cluster.node_handle import NodeGone, RayNode
from sweeps.backends.ray.files import transfer
from sweeps.backends.ray.files.transfer import Folder
from sweeps.node import pulse
from sweeps.node.attempt import Outcome
from sweeps.node.tracing import file_groups
from sweeps.node.tracing.dependencies import CONTENTS, LISTED, MATCHES, ON_NODE, PACKAGE
from sweeps.project import shipping
from sweeps.status import Status

_LOG_SECONDS = 2
_MOST_UNAWARE_SECONDS = 90  # until a node that is cut off tells its stages to end


def without_files(outcome: Outcome, error: Exception) -> Outcome:
    """Return the outcome after a failed copy back: lost if its node is gone, else failed unless it was not ok."""
    if isinstance(error, NodeGone):
        return outcome._replace(status=Status.LOST, error="its node died before its files were back")
    return outcome.failed(f"its files could not be brought back: {error}")


@dataclass
class Files:
    """The files of one attempt on one node."""

    cluster: Cluster
    node: RayNode
    attempt: Assignment

    def _ends(self, folder: str) -> tuple[Folder, Folder]:
        """Return a folder of the results as the launcher has it, and as the node does."""
        ours = Folder(None, f"{self.cluster.launcher.paths.results}/{folder}")
        return ours, Folder(self.node, f"{self.node.paths.results}/{folder}")

    async def send(self) -> None:
        """Send the earlier stages' folders that the node lacks, once each, and make our folders for its ranks."""
        node, attempt = self.node, self.attempt
        for source in attempt.sources:
            if source.left_on or not node.sees_results:
                if source.dir not in node.copies:
                    node.copies[source.dir] = asyncio.ensure_future(self._send_source(source))
                try:
                    await node.copies[source.dir]
                except (NodeGone, OSError):
                    node.copies.pop(source.dir, None)
                    raise
        for folder, allocation in zip(attempt.dirs, attempt.allocations, strict=True):
            if not node.sees_results and allocation.node is node.node:
                os.makedirs(self._ends(folder)[0].path, exist_ok=True)

    async def _send_source(self, source: Source) -> None:
        ours, theirs = self._ends(source.dir)
        holders = (node for node in self.cluster.nodes.values() if node.address == source.left_on)
        holder = next((node for node in holders if node.store), None)
        if source.left_on and not holder:
            raise OSError(
                f"`collect` left part of {source.dir} on {source.left_on}, which is not in the cluster. "
                "Bring that node back, or make the files again with --rerun"
            )
        origin = Folder(holder, f"{holder.store}/{source.dir}") if holder else ours
        if origin != theirs:
            await transfer.bring_up_to_date(origin, theirs)
            if not self.node.sees_results:
                self.node.disposable.add(theirs.path)

    async def follow(self, rank: int, result: asyncio.Future[Any]) -> None:
        """Bring back a rank's logs and metric files while it runs."""
        ours, theirs = self._ends(self.attempt.dirs[rank])
        pause: float = _LOG_SECONDS
        while not self.node.sees_results and not (await asyncio.wait([result], timeout=pause))[0]:
            with contextlib.suppress(NodeGone, OSError):
                began = time.monotonic()
                await transfer.follow_logs(theirs, ours.path)
                await self._follow_files(rank)
                pause = max(_LOG_SECONDS, 3 * (time.monotonic() - began))  # a large CSV comes whole each time

    async def _follow_files(self, rank: int) -> None:
        if globs := list(self.attempt.requests[rank].read):
            ours, theirs = self._ends(self.attempt.dirs[rank])
            await transfer.follow_files(theirs, ours.path, globs)

    async def wait_for_end(self, rank: int) -> None:
        """Wait while a stage that has lost its worker uses its grace, since the next attempt needs what it saves."""
        ours, theirs = self._ends(self.attempt.dirs[rank])
        deadline = time.monotonic() + self.attempt.requests[rank].grace + _MOST_UNAWARE_SECONDS
        with contextlib.suppress(NodeGone, OSError):
            while time.monotonic() < deadline and (
                pulse.is_running(ours.path)
                if self.node.sees_results
                else await self.node.call("is_running", theirs.path)
            ):
                await asyncio.sleep(0.1)

    async def bring_back(self, rank: int, outcome: Outcome) -> Outcome:
        """Bring back a rank's files, and return its outcome as it holds on the launcher's side."""
        if not self.node.sees_results and not self.node.gone:
            outcome = await self._fetch(rank, outcome)
        if not self.node.sees_project:
            outcome = self._explain_copy(outcome)
            outcome = outcome._replace(files=await asyncio.to_thread(self._with_our_groups, outcome))
        if self.node.host:
            return outcome
        files = {
            ON_NODE * self._is_nodes_own(n, seen, outcome) + n: seen for n, seen in outcome.files.items()
        }
        return outcome._replace(files=files)

    async def _fetch(self, rank: int, outcome: Outcome) -> Outcome:
        node, collect = self.node, self.attempt.requests[0].collect
        ours, theirs = self._ends(self.attempt.dirs[rank])
        try:
            await self._follow_files(rank)  # which removes those that the stage has removed
            if await transfer.bring_up_to_date(theirs, ours, collect):
                outcome = outcome._replace(left_on=node.address)
            else:
                node.disposable.add(theirs.path)
        except (NodeGone, OSError) as error:
            return without_files(outcome, error)
        return outcome

    def _explain_copy(self, outcome: Outcome) -> Outcome:
        node, project = self.node, self.cluster.launcher.paths.project
        for name in list(outcome.wrote)[:1]:
            warning = f"it wrote {name} into a temporary copy of the project; write to {{stage.dir}}"
            outcome = outcome.warned(warning)._replace(wrote={})
        if outcome.status == Status.FAILED and (
            missing := shipping.unshipped_in(outcome.error or "", project, node.paths.project, node.shipped)
        ):
            return outcome._replace(
                error=f"{outcome.error}\n{missing} was not shipped to {node.name}, which cannot see the project: it is "
                "outside the project, or over the size limits. Put it inside and list it under `inputs`, or copy it "
                "to the node."
            )
        return outcome

    def _with_our_groups(self, outcome: Outcome) -> dict[str, str]:
        """Return the fingerprints with the project's own groups, unless changed since: a copy may lack some files."""
        paths, files = self.cluster.launcher.paths, dict(outcome.files)
        for name in (name for name in outcome.files if name.startswith((LISTED, CONTENTS))):
            group = name.partition(":")[2]
            names = [file_groups.folder_of(group), *file_groups.members(paths.project, group)]
            if not file_groups.changed_since(paths.project, names, self.attempt.requests[0].since):
                files[name] = paths.fingerprint(name) or files[name]
        return files

    def _is_nodes_own(self, name: str, seen: str, outcome: Outcome) -> bool:
        """Tell whether a file or package is the node's own. Outside the project, it may rightly differ from ours."""
        paths, path = self.cluster.launcher.paths, name.removeprefix(MATCHES)
        if name.startswith(PACKAGE):
            versions = self.cluster.packages.setdefault(name, set())
            if seen not in versions:
                versions.add(paths.fingerprint(name))
            return seen not in versions
        if name.startswith((LISTED, CONTENTS)):
            path = name.partition(":")[2]
        if not path.startswith(("/", "../")) or paths.fingerprint(name) == seen:
            return False
        # If ours has changed since the attempt began, the difference is an edit and must be noticed.
        ours = [os.path.join(paths.project, n) for n in ([name] if path == name else paths.matches(path))]
        began = outcome.started or 0
        return not any(os.path.exists(file) and os.stat(file).st_ctime >= began for file in ours)
