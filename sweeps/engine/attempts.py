"""An attempt's two ends in the driver: from a seated job to a flight, and from its outcomes to the journal."""

import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from sweeps.backends.ray.fleet import Fleet
from sweeps.backends.ray.flight import Flight, Outcome, Source
from sweeps.engine import record, requests
from sweeps.node.hardware import used_by
from sweeps.node.sources import MATCHES, ON_NODE, is_checked
from sweeps.plan.jobs import Job
from sweeps.project.overwrites import OWN_FOLDER, Writers
from sweeps.project.staleness import definition_of, shown, values_of
from sweeps.schedule.ledger import Seat
from sweeps.spec.model import Plan
from sweeps.spec.resolve import setup_of
from sweeps.store import events
from sweeps.store.journal import Journal
from sweeps.store.state import Attempt
from sweeps.values import digest

_LEAST_FREE_BYTES = 64 << 10
_MOST_NAMES = 5000


def task_name(job: Job, given: set[str]) -> str:
    """Ray keeps metrics under every task name for good, 20 kB in the launcher alone, so names are rationed."""
    if len(given) < _MOST_NAMES:
        given.add(job.name)
    return job.name if job.name in given else f"*:{job.stage.name}"


@dataclass
class Attempts:
    plan: Plan
    journal: Journal
    fleet: Fleet
    versions: dict[str, str] = field(default_factory=dict)  # each file as the results that count have seen it
    excused: Collection[Job] = ()  # told by `--stale keep` to go on from older code's checkpoint
    trouble: str | None = None  # why nothing new should start
    edited: bool = False

    def __post_init__(self) -> None:
        self._definitions = {
            stage.name: digest(definition_of(self.plan, stage)) for stage in self.plan.stages
        }
        self._compared: set[str | None] = set()
        self._names: set[str] = set()
        self._writers = Writers(self.journal.state)

    def begin(self, job: Job, seats: list[Seat]) -> Flight:
        state, setup = self.journal.state, setup_of(job.stage, job.unit.params)
        sites = [self.fleet.sites[seat.node.id] for seat in seats]
        folders = requests.next_folders(job, len(seats), state, self.fleet.home.paths.results)
        earlier = {need: requests.result_of(state, need) for need in job.needs}
        servers = [
            requests.server_for(job.stage, setup, rank, site.can_fork) for rank, site in enumerate(sites)
        ]
        built = [
            requests.build_request(self.plan, job, folders, rank, site.paths, earlier, not servers[rank][0])
            for rank, site in enumerate(sites)
        ]
        start: events.Start = {
            "event": "start",
            "job": job.key,
            "attempt": folders.attempt,
            "time": time.time(),
            "run": job.unit.name,
            "replicas": [[folder, site.name] for folder, site in zip(folders.dirs, sites, strict=True)],
            "checkpoint": folders.checkpoint,
            "resumed": folders.resumed,
            "definition": self._definitions[job.stage.name],
            "values": values_of(self.plan, job),
            "consumed": {need.key: attempt.number for need, attempt in earlier.items()},
        }
        self.journal.write(start, sync=False)
        return Flight(
            fleet=self.fleet,
            name=task_name(job, self._names),
            sites=sites,
            needs=tuple(seat.need for seat in seats),
            dirs=folders.dirs,
            requests=[request for request, _ in built],
            servers=servers,
            checkpoint=folders.checkpoint,
            sources=[
                Source(attempt.replicas[0].dir, attempt.replicas[0].left_on) for attempt in earlier.values()
            ],
            collect=built[0][1],
            grouped="replicas" in job.stage.keys,
        )

    def withdraw(self, job: Job) -> None:
        self.journal.write({"event": "withdraw", "job": job.key, "attempt": self._open(job).number})

    def end(self, job: Job, flight: Flight, outcomes: list[Outcome]) -> Attempt:
        attempt, files = self._open(job), dict[str, str]()
        disk_full = self._disk_is_full(outcomes)
        for site, replica, outcome in zip(flight.sites, attempt.replicas, outcomes, strict=True):
            process = outcome["process"]
            process |= used_by(site.hardware, process.get("gpus"))
            # A program may not notice that its output was cut short.
            if disk_full and process["status"] == "ok":
                process |= {"status": "failed", "error": "the disk filled up, so its files may be incomplete"}
            if "returncode" not in process:
                outcome |= record.remains(f"{self.fleet.home.paths.results}/{replica.dir}")
            for name, seen in outcome["files"].items():
                is_nodes_own = not site.host and self._differs_by_node(name, seen, replica.started or 0)
                files.setdefault(ON_NODE + name if is_nodes_own else name, seen)
        self._check_overwrites(job, outcomes[0], files)
        record.write_end(self.journal, job.key, attempt, outcomes, files, time.time())
        if disk_full:
            self.trouble = f"the disk that holds {self.fleet.home.paths.results} is full. Free some space"
        if attempt.status == "ok" and job not in self.excused:
            self.compare_code(attempt.code)
        return attempt

    def compare_code(self, code: str | None) -> None:
        """Results of two versions of a file must not end up side by side."""
        if code in self._compared:
            return
        self._compared.add(code)
        for name, seen in self.journal.state.code.get(code or "", {}).items():
            if is_checked(name) and self.versions.setdefault(name, seen) != seen and not self.edited:
                self.edited = True
                self.trouble = (
                    f"the runs overwrite each other's {name}. {OWN_FOLDER}"
                    if self._writers.contested(name)
                    else f"{shown(name)} changed during the sweep, so its results come from two versions. "
                    "Choose with --stale rerun or --stale keep"
                )

    def _check_overwrites(self, job: Job, outcome: Outcome, read: dict[str, str]) -> None:
        process, wrote = outcome["process"], outcome.get("wrote", {})
        self._writers.add(job.key, wrote)
        if process["status"] != "ok":
            return
        if error := self._writers.mix_up(job, read, wrote):
            process |= {"status": "failed", "error": error}
        elif doubts := self._writers.doubts(job, read, wrote):
            process["warnings"] = [*(process["warnings"] or ()), *doubts]

    def _open(self, job: Job) -> Attempt:
        return self.journal.state.jobs[job.key].attempts[-1]

    def _differs_by_node(self, name: str, seen: str, started: float) -> bool:
        """Outside the project, a node may rightly have another file than the launcher has at that path."""
        paths = self.fleet.home.paths
        if not name.removeprefix(MATCHES).startswith(("/", "../")) or paths.fingerprint(name) == seen:
            return False
        names = paths.matches(name.removeprefix(MATCHES)) if name.startswith(MATCHES) else [name]
        # If ours has changed since the attempt began, the difference is an edit and must be noticed.
        files = [os.path.join(paths.project, name) for name in names]
        return not any(os.path.exists(path) and os.stat(path).st_ctime >= started for path in files)

    def _disk_is_full(self, outcomes: list[Outcome]) -> bool:
        disk = os.statvfs(self.fleet.home.paths.results)
        free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
        errors = " ".join(outcome["process"]["error"] or "" for outcome in outcomes)
        refused = "Disk quota exceeded" in errors or (
            "No space left on device" in errors and free < 100 << 20
        )
        return refused or (disk.f_blocks > 0 and free < _LEAST_FREE_BYTES)
