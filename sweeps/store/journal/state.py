"""What a journal says, as plain data. `State.apply` defines the meaning of each kind of line."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

from sweeps.redaction import EventFilter
from sweeps.status import Status
from sweeps.store.journal import events
from sweeps.store.journal.events import Event
from sweeps.study import INDEX, PHASE, TRIAL, Launch, LaunchLine

ABANDONED = "the launcher ended while this attempt was under way"

_UNFINISHED = {"finished": None, "cut_short": False}
_UNKNOWN_LAUNCH = {
    "holder": {"host": "an unknown machine", "pid": 0, "birth": None},
    "name": "unknown",
    "spec": {"stages": {}},
    "provenance": {"command": [], "git": None, "versions": {}, "bundled": False},
    "grid": {"axes": [], "derived": [], "repeats": 1, "order": "listed", "reference": None},
}


def job_key(unit: str, stage: str) -> str:
    """Return the key of a job. `unit` is the id of its run, or of the runs that share a `per` stage."""
    return f"{unit}/{stage}"


class RunRow(NamedTuple):
    id: str
    name: str
    repeat: int
    params: dict[str, Any]
    reference: str | None
    shared: dict[str, str]  # for each `per` stage, the id of the execution that this run shares
    stages: list[str]
    trial: int | None = None  # in a search: from 0 in each arm
    phase: str | None = None  # and `search` or `confirm`
    search_index: int = 0  # and which of its arm's searches it is in

    @property
    def place_in_search(self) -> dict[str, Any]:
        """Return the run's search, trial and phase by column name; empty outside a search."""
        return {INDEX: self.search_index, TRIAL: self.trial, PHASE: self.phase} if self.phase else {}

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
    peak_gpu_bytes: int | None = None  # on any one of its GPUs
    gpu_shared: bool | None = None  # whether another process was on its GPU meanwhile; None without one
    device: str | None = None
    hardware: str | None = None
    error: str | None = None
    warnings: list[str] | None = None
    logged: dict[str, list[str]] | None = None  # the kinds of value under each key of its metrics file
    rows: int | None = None  # how many rows that file has; older journals do not say
    left_on: str | None = None  # the address of the node that keeps the files which `collect` left out
    returned: list[str] | None = None  # keys that its function returned, though its rows have them too
    reading: dict[str, Any] | None = None  # what `sweeps.engine.prepare.reading` made of its output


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
    reread: bool = False  # whether its output was read anew after its end
    held: list[list[float]] | None = None  # each replica's CPUs and GPUs
    end_place: int = 0  # among all attempts, in the order in which they ended

    @property
    def seconds(self) -> float | None:
        return max((r.seconds for r in self.replicas if r.seconds is not None), default=None)

    def abandon(self) -> None:
        """Count it as lost, since no word of its end will come."""
        self.status, self.error = Status.LOST, ABANDONED
        for replica in self.replicas:
            replica.status, replica.error = Status.LOST, ABANDONED


@dataclass(slots=True)
class History:
    """All attempts of one job."""

    attempts: list[Attempt] = field(default_factory=list)
    replaced: int = 0  # how many of them a rerun has set aside
    accepted: str | None = None  # a digest of what `--stale keep` agreed to
    cancelled: bool = False  # while it was queued
    skip: tuple[str, int] | None = None  # the failed job that it waited for, and that job's attempt

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if len(self.attempts) > self.replaced else None

    def superseded(self) -> int:
        """Return how many attempts, from the first, contributed nothing to the present result."""
        index = max(len(self.attempts) - 1, self.replaced)
        while index > self.replaced and self.attempts[index].resumed:
            if self.attempts[index - 1].checkpoint != self.attempts[index].checkpoint:
                break
            index -= 1
        return index


@dataclass
class State:
    sweep_id: str = ""
    format: int = events.FORMAT
    size: int = 0  # bytes of the journal that this reflects
    damaged: list[int] = field(default_factory=list)  # where the lines start that could not be read
    launches: list[Launch] = field(default_factory=list)
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    definitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    code: dict[str, dict[str, str]] = field(default_factory=dict)  # digest -> path -> fingerprint
    grid: list[RunRow] = field(default_factory=list)
    grid_digest: str = ""
    former: dict[str, RunRow] = field(default_factory=dict)  # runs that have left the grid
    jobs: dict[str, History] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)
    running: dict[str, Attempt] = field(default_factory=dict)  # by job: started, and not ended
    ended: int = 0  # how many attempts have
    begun_with: int = 0  # the number of the last launch that did not merely go on with the one before
    given_up: set[str] = field(default_factory=set)  # jobs, since that launch
    # Earlier releases wrote secrets down, and a launch applies its events as they were before the journal hid them.
    _redacted: EventFilter = field(default_factory=EventFilter, compare=False, repr=False)

    def apply(self, event: Event) -> None:
        """Take in a journal line.

        One that raises has changed nothing. Any earlier event may be missing, its line having been damaged.
        """
        _HANDLERS[event["event"]](self, self._redacted(event))

    def last(self, key: str) -> Attempt | None:
        history = self.jobs.get(key)
        return history.last if history else None

    def outcome(self, key: str) -> tuple[Status, str | None]:
        """Return a job's status, and its error or why it was skipped, if any. An unknown job is pending."""
        history = self.jobs.get(key)
        if history is None:
            return Status.PENDING, None
        if history.cancelled:
            return Status.CANCELLED, None
        if history.skip:
            cause_key, number = history.skip
            cause = self.last(cause_key)
            if cause and cause.number == number:
                return Status.SKIPPED, f"{cause.run}:{cause_key.partition('/')[2]} ended as {cause.status}"
        return (history.last.status, history.last.error) if history.last else (Status.PENDING, None)

    def run_outcome(self, run: RunRow) -> tuple[Status, str | None]:
        """Return a run's status and error, which are those of its first stage that is not ok."""
        for stage in run.stages:
            status, error = self.outcome(run.key(stage))
            if status == Status.SKIPPED and self.is_settled(run.key(stage)):
                status = Status.STOPPED  # along with another run of its trial
            if status != Status.OK:
                return status, f"{stage}: {error}" if error else None
        return Status.OK, None

    def is_settled(self, key: str) -> bool:
        """Tell whether the job is ok, or was stopped early, or follows one that was."""
        status, skip = self.outcome(key)[0], key in self.jobs and self.jobs[key].skip
        return status.is_final or bool(
            skip and status == Status.SKIPPED and self.outcome(skip[0])[0].is_final
        )

    def is_stale(self, run: RunRow) -> bool:
        return bool(self.stale) and any(run.key(stage) in self.stale for stage in run.stages)

    def _history(self, key: str) -> History:
        if key not in self.jobs:
            self.jobs[key] = History()
        return self.jobs[key]

    def _format(self, event: events.Format) -> None:
        self.sweep_id, self.format = event["sweep_id"], int(event["format"])

    def _launch(self, event: LaunchLine) -> None:
        self.definitions.update(event["definitions"])
        if self.launches and event["provenance"].get("slurm", {}).get("goes_on"):
            then, now = self.launches[-1]["spec"]["stages"], event["spec"]["stages"]
            unchanged = {name for name in now if now[name] == then.get(name)}
            self.given_up = {key for key in self.given_up if key.partition("/")[2] in unchanged}
        else:
            self.begun_with, self.given_up = len(self.launches) + 1, set()
        self.launches.append(cast(Launch, {**event, "last_seen": event["time"], **_UNFINISHED}))

    def _seen(self, time: float) -> None:
        """Note that a launch was alive. If none is under way, its line is lost, and nothing is known of it."""
        if not self.launches or self.launches[-1]["finished"]:
            self.launches.append(cast(Launch, {**_UNKNOWN_LAUNCH, "time": time, **_UNFINISHED}))
        self.launches[-1]["last_seen"] = time

    def _runs(self, event: events.Runs) -> None:
        grid = _rows_of(event)
        self.former.update((run.id, run) for run in self.grid)
        self.grid, self.grid_digest = grid, event["digest"]
        for run in self.grid if self.former else ():
            self.former.pop(run.id, None)

    def _draw(self, event: events.Draw) -> None:
        added, dropped = _rows_of(event), set(event["dropped"])
        if dropped:
            self.former.update((run.id, run) for run in self.grid if run.id in dropped)
            self.grid = [run for run in self.grid if run.id not in dropped]
        self.grid += added
        self.grid_digest = ""
        for run in added:
            self.former.pop(run.id, None)
            self.given_up.difference_update(job_key(run.id, stage) for stage in run.stages)

    def _node(self, event: events.NodeHardware) -> None:
        self.nodes[event["name"]] = event["hardware"]

    def _code(self, event: events.Code) -> None:
        self.code[event["digest"]] = event["files"]

    def _start(self, event: events.Start) -> None:
        key, time = event["job"], event["time"]
        attempt = Attempt(
            event["attempt"],
            0,
            event["run"],
            event["checkpoint"],
            sys.intern(event["definition"]),
            event["values"] or _NOTHING,
            event["consumed"] or _NOTHING,
            [Replica(folder, sys.intern(node), started=time) for folder, node in event["replicas"]],
            resumed=event["resumed"],
            held=_shared(event["held"]) if "held" in event else None,
        )
        history = self._history(key)
        if unended := self.running.get(key):  # the line that ended or withdrew it is lost
            unended.abandon()
            if unended.number == attempt.number:
                history.attempts.pop()
        self._seen(time)
        attempt.launch = len(self.launches)
        history.skip, history.accepted, history.cancelled = None, None, False
        history.attempts.append(attempt)
        self.running[key] = attempt
        self.given_up.discard(key)

    def _end(self, event: events.End) -> None:
        key, cause, code = event["job"], event["cause"], event["code"]
        attempt = self.running.get(key)
        if attempt is None or attempt.number != event["attempt"]:
            return  # its start is lost
        more = event.get("more") or [_NOTHING] * len(attempt.replicas)
        ended = [_ended(*each) for each in zip(attempt.replicas, event["replicas"], more, strict=True)]
        attempt.status, attempt.error = ended[cause].status, ended[cause].error
        if attempt.error and len(ended) > 1:
            attempt.error = f"rank {cause}: {attempt.error}"
        attempt.replicas, attempt.cause, attempt.metrics = ended, cause, event["metrics"]
        attempt.code, attempt.wrote = code and sys.intern(code), event.get("wrote") or None
        self.ended = attempt.end_place = self.ended + 1
        del self.running[key]
        if code and code not in self.code and attempt.status == Status.OK:
            self.stale.add(key)  # nobody can tell which code made it
        if event["time"]:
            self._seen(event["time"])
        elif attempt.seconds and (started := ended[0].started):  # its launcher was killed about then
            launch = self.launches[attempt.launch - 1]
            launch["last_seen"] = max(launch["last_seen"], started + attempt.seconds)

    def _reread(self, event: events.Reread) -> None:
        history = self.jobs.get(event["job"]) or History()
        for attempt in history.attempts:
            if attempt.number == event["attempt"] and attempt is not self.running.get(event["job"]):
                changes = zip(attempt.replicas, event["replicas"], strict=True)
                attempt.replicas = [
                    replace(replica, **{name: fields[name] for name in fields.keys() & _REPLICA_FIELDS})
                    for replica, fields in changes
                ]
                attempt.metrics, attempt.reread = event["metrics"], True

    def _withdraw(self, event: events.Withdraw) -> None:
        attempt = self.running.get(event["job"])
        if attempt and attempt.number == event["attempt"]:
            self.jobs[event["job"]].attempts.pop()
            del self.running[event["job"]]

    def _skip(self, event: events.Skip) -> None:
        for key in event["jobs"]:
            history = self._history(key)
            history.skip, history.cancelled = (event["cause"], event["attempt"]), False

    def _cancel(self, event: events.Cancel) -> None:
        for key in event["jobs"]:
            self._history(key).cancelled = True

    def _give_up(self, event: events.GiveUp) -> None:
        self.given_up.update(event["jobs"])

    def _reset(self, event: events.Reset) -> None:
        for key in event["jobs"]:
            history = self._history(key)
            history.replaced, history.skip, history.accepted = len(history.attempts), None, None
            history.cancelled = False
            self.stale.discard(key)
            self.given_up.discard(key)

    def _accept(self, event: events.Accept) -> None:
        for key, basis in event["jobs"].items():
            self._history(key).accepted = basis

    def _stale(self, event: events.Stale) -> None:
        self.stale = set(event["jobs"])

    def _finish(self, event: events.Finish) -> None:
        self._seen(event["time"])
        self.launches[-1]["finished"] = event["time"]
        self.launches[-1]["cut_short"] = event.get("cut_short", False)


def _rows_of(event: events.Runs | events.Draw) -> list[RunRow]:
    trials = event.get("trials") or [[None, None]] * len(event["rows"])
    rows = zip(event["rows"], trials, event.get("searches") or [0] * len(trials), strict=True)
    return [RunRow._make([*row, event["stages"], *trial, index]) for row, trial, index in rows]


def _ended(replica: Replica, fields: dict[str, Any], more: dict[str, Any]) -> Replica:
    ended = Replica(replica.dir, replica.node, started=replica.started)
    for name, value in (fields | more).items():
        if name in _REPLICA_FIELDS:
            setattr(ended, name, _shared(value) if name in _REPEATED else value)
    ended.status = Status(fields["status"])
    return ended


def _shared(value: Any) -> Any:
    """Return one object for equal values, never to be changed: most attempts have the same cores, keys and hardware."""
    if len(_SHARED) > 1000:
        _SHARED.clear()
    return _SHARED.setdefault(repr(value), value)


_NOTHING: dict[str, Any] = {}
_SHARED: dict[str, Any] = {}
_REPEATED = {"cpus", "gpus", "device", "hardware", "logged"}
_REPLICA_FIELDS = frozenset(Replica.__slots__)
_HANDLERS = {name: getattr(State, f"_{name}") for name in events.KINDS}
