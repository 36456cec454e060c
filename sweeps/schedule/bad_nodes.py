"""Finds a node on which a stage keeps failing, though it works on the others."""

from collections import Counter, defaultdict
from collections.abc import Collection

from sweeps.plan.jobs import Job

LEAST_FAILURES = 3  # of different jobs in a row


class BadNodes:
    """Keeps a stage away from the nodes on which it keeps failing.

    After a few failures a node gets no more of that stage, until the last of those jobs has been tried elsewhere.
    If it fails there too, the fault is the job's, and the node has more chances. Otherwise it is set aside.
    """

    def __init__(self) -> None:
        # By stage and node: the jobs' keys.
        self._failed: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._trials: dict[str, tuple[str, str]] = {}  # by the key of the job that is tried elsewhere
        self._acquittals: Counter[str] = Counter()  # by stage
        self._bad: set[tuple[str, str]] = set()

    def avoided(self, stage: str) -> set[str]:
        return {node for own, node in (*self._bad, *self._trials.values()) if own == stage}

    def failed(self, job: Job, node: str, fits_elsewhere: bool) -> bool:
        """Take in a failure. Returns whether the job is to be tried again without charge."""
        place = (job.stage.name, node)
        if suspect := self._trials.pop(job.key, None):
            self._acquittals[job.stage.name] += 1
            self._failed.pop(suspect, None)
            return False
        if place in self._bad:
            return fits_elsewhere
        self._failed[place][job.key] = None
        is_enough = len(self._failed[place]) >= LEAST_FAILURES * 2 ** self._acquittals[job.stage.name]
        if is_enough and fits_elsewhere and place not in self._trials.values():
            self._trials[job.key] = place
        return job.key in self._trials

    def succeeded(self, job: Job, nodes: Collection[str]) -> tuple[str, list[str]] | None:
        """Take in a success. If it proves a node bad, returns that node, and the keys of the jobs that failed there."""
        for node in nodes:
            self._failed.pop((job.stage.name, node), None)
        if (suspect := self._trials.get(job.key)) and suspect in self._failed:
            self._bad.add(suspect)
            return suspect[1], list(self._failed.pop(suspect))
        return None

    def forget(self, job: Job) -> bool:
        """Take in a job that has ended for good. Returns whether a node that waited for it is free again."""
        return bool(self._trials.pop(job.key, None))
