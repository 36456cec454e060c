"""An attempt's two ends: from a job with allocations to its assignment, and from its outcomes to journal events."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields

from sweeps.backends.base import Assignment, NodeJoined, Source
from sweeps.engine.runtime import attempt_request
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.tracing.fingerprints import across_attempts
from sweeps.plan.jobs import Job
from sweeps.project.definitions import definition_of, values_of
from sweeps.project.staleness import DiskView
from sweeps.schedule.ledger import Allocation
from sweeps.spec.model import Plan
from sweeps.spec.stages.resolve import respelt, setup_of
from sweeps.status import Status
from sweeps.store import layout
from sweeps.store.journal import events
from sweeps.store.journal.state import Attempt, Replica, State
from sweeps.values import digest

_BLAME = (Status.LOST, Status.TIMEOUT, Status.FAILED, Status.STOPPED, Status.CANCELLED, Status.OK)
_PEER_LOSS = re.compile(r"(closed|reset) by peer|broken pipe|remote process exited|DistNetworkError", re.I)
_RECORDED = [field.name for field in fields(Replica) if field.name in Outcome._fields]


def result_of(state: State, job: Job) -> Attempt:
    attempt = state.last(job.key)
    assert attempt and attempt.status == Status.OK, "a job starts only after all that it needs"
    return attempt


@dataclass
class Assigner:
    plan: Plan
    state: State
    disk: DiskView
    environment: Mapping[str, str]  # the launcher's
    nodes: dict[str, NodeJoined] = field(default_factory=dict)  # by id; those that have left too
    variables: Mapping[str, str] = field(default_factory=dict)  # for every stage

    def __post_init__(self) -> None:
        self.use(self.plan)

    def use(self, plan: Plan) -> None:
        self.plan = plan
        self._definitions = {stage.name: digest(definition_of(plan, stage)) for stage in plan.stages}

    def start_event(self, job: Job, allocations: list[Allocation], now: float) -> events.Start:
        history, stage = self.state.jobs.get(job.key), job.stage.name
        if history and history.attempts:
            number, home = history.attempts[-1].number + 1, os.path.dirname(history.attempts[-1].checkpoint)
        else:
            number, home = 1, layout.run_folder(job.unit.name, job.unit.id, shared=job.stage.per is not None)
        # A folder that the journal does not know, as after a power cut, is never written into.
        kinds = (layout.attempt_folder, layout.checkpoint_folder)
        while any(self.disk.has_folder(kind(home, stage, number)) for kind in kinds):
            number += 1
        last, spelt = history and history.last, respelt(self.plan.grid, job.stage, job.unit)
        start = events.Start(
            event="start",
            job=job.key,
            attempt=number,
            time=now,
            run=job.unit.name,
            replicas=[
                [layout.attempt_folder(home, stage, number, r), s.node.names[0]]
                for r, s in enumerate(allocations)
            ],
            checkpoint=last.checkpoint if last else layout.checkpoint_folder(home, stage, number),
            resumed=bool(last and self.disk.has_files(last.checkpoint)),
            definition=self._definitions[stage],
            values=values_of(self.plan, job) | ({"spelt": spelt} if spelt else {}),
            consumed={need.key: result_of(self.state, need).number for need in job.needs},
        )
        if (held := [[allocation.need.cpus, allocation.need.gpus or 0] for allocation in allocations]) != [
            [1, 0]
        ]:
            start["held"] = held
        return start

    def assignment(self, job: Job, allocations: list[Allocation]) -> Assignment:
        """For the attempt whose start the state has just taken in."""
        attempt, setup = self.state.running[job.key], setup_of(job.stage, job.unit.params)
        nodes = [self.nodes[allocation.node.id] for allocation in allocations]
        earlier = {need: result_of(self.state, need) for need in job.needs}
        servers = [
            attempt_request.server_for(
                job.stage, setup, allocation.need.cpus, node.can_fork, self.plan.project
            )
            for allocation, node in zip(allocations, nodes, strict=True)
        ]

        def request_for(rank: int) -> AttemptRequest:
            paths, fresh = nodes[rank].paths, not servers[rank].preload
            request = attempt_request.build_request(
                self.plan,
                job,
                attempt,
                rank,
                allocations[rank].need.cpus,
                paths,
                earlier,
                fresh,
                self.environment,
            )
            request.env.update(self.variables)
            return request._replace(since=self.state.launches[-1]["time"] if self.state.launches else 0)

        return Assignment(
            job=job.key,
            name=job.name,
            allocations=allocations,
            dirs=[replica.dir for replica in attempt.replicas],
            requests=[request_for(rank) for rank in range(len(nodes))],
            servers=servers,
            checkpoint=attempt.checkpoint,
            sources=[Source(other.replicas[0].dir, other.replicas[0].left_on) for other in earlier.values()],
            grouped="replicas" in job.stage.keys,
        )


def files_read(outcomes: list[Outcome]) -> dict[str, str]:
    return {name: seen for outcome in reversed(outcomes) for name, seen in outcome.files.items()}


def first_cause(outcomes: list[Outcome]) -> int:
    """The rank whose end explains the others'. Those that merely lost a peer may well be quicker to fail."""

    def blame(rank: int) -> tuple[float, ...]:
        outcome = outcomes[rank]
        later = (bool(_PEER_LOSS.search(outcome.error or "")), outcome.failed_at or 0)
        return (_BLAME.index(outcome.status), *(later if outcome.status == Status.FAILED else ()))

    return min(range(len(outcomes)), key=blame) if len(outcomes) > 1 else 0


def end_events(state: State, key: str, outcomes: list[Outcome], now: float | None) -> Iterator[events.Event]:
    attempt, files, metrics = state.running[key], files_read(outcomes), dict(outcomes[0].metrics)
    if attempt.resumed and (before := state.jobs[key].attempts[-2:-1]):
        # Its result rests on the code that wrote the checkpoint too, and on what that logged.
        files = across_attempts(state.code.get(before[0].code or "", {}), files)
        metrics = (before[0].metrics or {}) | metrics
    code = digest(files) if files else None
    if code and code not in state.code:
        yield events.Code(event="code", digest=code, files=files)
    end = events.End(
        event="end",
        job=key,
        attempt=attempt.number,
        time=now,
        cause=first_cause(outcomes),
        replicas=[{name: v for name in _RECORDED if (v := getattr(o, name)) is not None} for o in outcomes],
        metrics=metrics or None,
        code=code,
    )
    if outcomes[0].wrote:
        end["wrote"] = dict(outcomes[0].wrote)
    yield end
