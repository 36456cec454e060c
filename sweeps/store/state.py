"""What a journal says, as plain data. `State.apply` defines the meaning of each kind of line."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.status import Status
from sweeps.store import events
from sweeps.store.events import Event


def job_key(unit: str, stage: str) -> str:
    """A job is one stage of one run, or of the runs that share a `per` stage; `unit` is that id."""
    return f"{unit}/{stage}"


class RunRow(NamedTuple):
    id: str
    name: str
    repeat: int
    params: dict[str, Any]
    reference: str | None
    shared: dict[str, str]  # for each `per` stage, the id of the execution that this run shares
    stages: list[str]

    def key(self, stage: str) -> str:
        return job_key(self.shared.get(stage, self.id), stage)


@dataclass(slots=True)
class Replica:
    """One process of an attempt."""

    dir: str
    node: str
    status: Status = Status.RUNNING
    returncode: int | None = None
    started: float | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    cpu_wait_seconds: float | None = None  # runnable, but waiting for a core
    paused_seconds: float | None = None  # frozen along with its supervisor
    peak_rss_bytes: int | None = None
    baseline_rss_bytes: int | None = None
    cpus: list[int] | None = None
    gpus: list[str] | None = None
    gpu: int | None = None
    device: str | None = None
    hardware: str | None = None
    error: str | None = None
    warnings: list[str] | None = None
    logged: dict[str, list[str]] | None = None  # the kinds of value under each key of its metrics file
    left_on: str | None = None  # the address of the node that keeps the files which `collect` left out


@dataclass(slots=True)
class Attempt:
    number: int
    launch: int
    run: str
    checkpoint: str
    definition: str
    values: dict[str, Any]  # the derived and implied parameters, which the run's id does not pin down
    consumed: dict[str, int]
    replicas: list[Replica]
    status: Status = Status.RUNNING
    error: str | None = None
    cause: int = 0  # the rank whose outcome is the attempt's
    metrics: dict[str, Any] | None = None
    code: str | None = None  # a key of `State.code`
    wrote: dict[str, str | None] | None = None  # project files, with the fingerprints that it left
    resumed: bool = False  # whether it began with something in its checkpoint folder

    @property
    def seconds(self) -> float | None:
        return max((r.seconds for r in self.replicas if r.seconds is not None), default=None)


@dataclass(slots=True)
class History:
    """All attempts of one job."""

    attempts: list[Attempt] = field(default_factory=list)
    replaced: int = 0  # how many of them a rerun has set aside
    accepted: str | None = None  # a digest of what `--stale keep` agreed to
    skip: tuple[str, int] | None = None  # the failed job that it waited for, and that job's attempt

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if len(self.attempts) > self.replaced else None

    def superseded(self) -> int:
        """How many attempts, from the first, contributed nothing to the present result."""
        index = max(len(self.attempts) - 1, self.replaced)
        while index > self.replaced and self.attempts[index].resumed:
            if self.attempts[index - 1].checkpoint != self.attempts[index].checkpoint:
                break
            index -= 1
        return index


@dataclass
class State:
    sweep_id: str = ""
    size: int = 0  # bytes of the journal that this reflects
    launches: list[dict[str, Any]] = field(default_factory=list)
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    definitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    code: dict[str, dict[str, str]] = field(default_factory=dict)  # digest -> path -> fingerprint
    grid: list[RunRow] = field(default_factory=list)
    grid_digest: str = ""
    former: dict[str, RunRow] = field(default_factory=dict)  # runs that have left the grid
    jobs: dict[str, History] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)
    running: dict[str, Attempt] = field(default_factory=dict)  # by job: started, and not ended

    def apply(self, event: Event) -> None:
        _HANDLERS[event["event"]](self, event)

    def last(self, key: str) -> Attempt | None:
        history = self.jobs.get(key)
        return history.last if history else None

    def outcome(self, key: str) -> tuple[Status, str | None]:
        """A job's status, and the reason if it is not ok."""
        history = self.jobs.get(key)
        if history is None:
            return Status.PENDING, None
        if history.skip:
            cause_key, number = history.skip
            cause = self.last(cause_key)
            if cause and cause.number == number:
                return Status.SKIPPED, f"{cause.run}:{cause_key.partition('/')[2]} ended as {cause.status}"
        return (history.last.status, history.last.error) if history.last else (Status.PENDING, None)

    def run_outcome(self, run: RunRow) -> tuple[Status, str | None]:
        """A run takes the status of its first stage that is not ok."""
        for stage in run.stages:
            status, error = self.outcome(run.key(stage))
            if status != Status.OK:
                return status, f"{stage}: {error}" if error else None
        return Status.OK, None

    def is_stale(self, run: RunRow) -> bool:
        return bool(self.stale) and any(run.key(stage) in self.stale for stage in run.stages)

    def _history(self, key: str) -> History:
        if key not in self.jobs:
            self.jobs[key] = History()
        return self.jobs[key]

    def _format(self, event: events.Format) -> None:
        self.sweep_id = event["sweep_id"]

    def _launch(self, event: events.Launch) -> None:
        self.launches.append({**event, "last_seen": event["time"], "finished": None})
        self.definitions.update(event["definitions"])

    def _runs(self, event: events.Runs) -> None:
        self.former.update((run.id, run) for run in self.grid)
        self.grid = [RunRow._make([*row, event["stages"]]) for row in event["rows"]]
        self.grid_digest = event["digest"]
        for run in self.grid if self.former else ():
            self.former.pop(run.id, None)

    def _node(self, event: events.Node) -> None:
        self.nodes[event["name"]] = event["hardware"]

    def _code(self, event: events.Code) -> None:
        self.code[event["digest"]] = event["files"]

    def _start(self, event: events.Start) -> None:
        history = self._history(event["job"])
        history.skip = history.accepted = None
        history.attempts.append(
            Attempt(
                event["attempt"],
                len(self.launches),
                event["run"],
                event["checkpoint"],
                event["definition"],
                event["values"],
                event["consumed"],
                [Replica(folder, node, started=event["time"]) for folder, node in event["replicas"]],
                resumed=event["resumed"],
            )
        )
        self.running[event["job"]] = history.attempts[-1]
        self.launches[-1]["last_seen"] = event["time"]

    def _end(self, event: events.End) -> None:
        attempt = self.last(event["job"])
        if attempt is None or attempt.number != event["attempt"]:
            return  # its start was on a damaged line that has been removed
        for replica, fields in zip(attempt.replicas, event["replicas"], strict=True):
            for name, value in fields.items():
                setattr(replica, name, value)
            replica.status = Status(replica.status)
        self.running.pop(event["job"], None)
        attempt.cause = event["cause"]
        attempt.status = attempt.replicas[attempt.cause].status
        attempt.error = attempt.replicas[attempt.cause].error
        if attempt.error and len(attempt.replicas) > 1:
            attempt.error = f"rank {attempt.cause}: {attempt.error}"
        attempt.metrics, attempt.code = event["metrics"], event["code"]
        attempt.wrote = event.get("wrote")
        if event["time"]:
            self.launches[-1]["last_seen"] = event["time"]

    def _withdraw(self, event: events.Withdraw) -> None:
        attempt = self.last(event["job"])
        if attempt and attempt.number == event["attempt"]:
            self.jobs[event["job"]].attempts.pop()
            del self.running[event["job"]]

    def _skip(self, event: events.Skip) -> None:
        for key in event["jobs"]:
            self._history(key).skip = (event["cause"], event["attempt"])

    def _reset(self, event: events.Reset) -> None:
        for key in event["jobs"]:
            history = self._history(key)
            history.replaced, history.skip, history.accepted = len(history.attempts), None, None
            self.stale.discard(key)

    def _accept(self, event: events.Accept) -> None:
        for key, basis in event["jobs"].items():
            self._history(key).accepted = basis

    def _stale(self, event: events.Stale) -> None:
        self.stale = set(event["jobs"])

    def _finish(self, event: events.Finish) -> None:
        self.launches[-1].update(finished=event["time"], last_seen=event["time"])


_EVENTS = "format launch runs node code start end withdraw skip reset accept stale finish"
_HANDLERS = {name: getattr(State, f"_{name}") for name in _EVENTS.split()}
