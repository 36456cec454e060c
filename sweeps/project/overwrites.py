"""Notices runs that meet in a project file, as scripts with a fixed output path do."""

from collections.abc import Mapping

from sweeps.node.tracing.fingerprints import parts_of, same_contents
from sweeps.plan.jobs import Job
from sweeps.store.journal.state import State

OWN_FOLDER = "Write outputs to {stage.dir}, and give later stages {train.dir} and the like"


class Writers:
    """The record of which jobs have written which project files, in this launch or an earlier one."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._units: dict[str, set[str]] = {}  # by file: the runs, or `per` units, that wrote it
        self._makers: dict[tuple[str, str], set[str]] = {}  # by file, and stamp or hash: the jobs
        for key, history in state.jobs.items():
            for attempt in history.attempts:
                self.add(key, attempt.wrote or {})

    def add(self, key: str, wrote: Mapping[str, str | None]) -> None:
        """Note the files that the job `key` wrote, with the fingerprints that it left."""
        for name, left in wrote.items():
            self._units.setdefault(name, set()).add(key.partition("/")[0])
            for part in filter(None, parts_of(left or "")):
                self._makers.setdefault((name, part), set()).add(key)

    def contested(self, name: str) -> bool:
        """Tell whether several runs have written this file."""
        return len(self._units.get(name, ())) > 1

    def mix_up(self, job: Job, read: Mapping[str, str], wrote: Mapping[str, str | None]) -> str | None:
        """Say why the job's result cannot count, if it meant to read its own run's output, and got another's."""
        for name in sorted(filter(self.contested, read.keys() - wrote.keys())):
            attempts = (self._state.last(earlier.key) for earlier in job.own)
            left = [a.wrote[name] for a in attempts if a and a.wrote and name in a.wrote]
            if left and not any(same_contents(read[name], version) for version in left):
                return f"it read {name} after another run had overwritten this run's. {OWN_FOLDER}"
        return None

    def doubts(self, job: Job, read: Mapping[str, str], wrote: Mapping[str, str | None]) -> list[str]:
        """Return up to two warnings: on the first output shared with other runs, and the first leftover read."""
        doubts = []
        if shared := sorted(filter(self.contested, wrote)):
            doubts.append(
                f"it wrote {shared[0]}, as other runs do, so they overwrite each other. {OWN_FOLDER}"
            )
        expected = {need.key for need in job.needs}
        for name in sorted(read.keys() - wrote.keys()):
            makers = [self._makers.get((name, part or ""), set()) for part in parts_of(read[name])]
            if any(makers) and all(jobs.isdisjoint(expected) for jobs in makers):
                doubts.append(
                    f"it read {name}, which another attempt left in the project. Such a cache outlives changes to "
                    "what it was made from: make it in a `per` stage"
                )
                break
        return doubts
