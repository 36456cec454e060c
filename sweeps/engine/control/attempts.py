"""The journal's lines for an attempt's start and end."""

import re
from collections.abc import Iterator
from dataclasses import fields

from sweeps.node.attempt import Outcome
from sweeps.node.tracing.fingerprints import across_attempts
from sweeps.plan.jobs import Job
from sweeps.project.definitions import definition_of, values_of
from sweeps.project.staleness import DiskView
from sweeps.schedule.ledger import Allocation
from sweeps.spec.model import Plan
from sweeps.spec.stages.resolve import respelt
from sweeps.status import Status
from sweeps.store import layout
from sweeps.store.journal import events
from sweeps.store.journal.state import Attempt, Replica, State
from sweeps.values import digest

_BLAME = (Status.LOST, Status.TIMEOUT, Status.FAILED, Status.STOPPED, Status.CANCELLED, Status.OK)
_PEER_LOSS = re.compile(r"(closed|reset) by peer|broken pipe|remote process exited|DistNetworkError", re.I)
FROM_OUTCOME = [field.name for field in fields(Replica) if field.name in Outcome._fields]


def result_of(state: State, job: Job) -> Attempt:
    attempt = state.last(job.key)
    assert attempt and attempt.status == Status.OK, "a job starts only after all that it needs"
    return attempt


class StartLines:
    """Numbers a plan's attempts, and chooses their folders."""

    def __init__(self, plan: Plan, state: State, disk: DiskView) -> None:
        self.plan, self.state, self.disk = plan, state, disk
        self._definitions = {stage.name: digest(definition_of(plan, stage)) for stage in plan.stages}

    def line_for(self, job: Job, allocations: list[Allocation], now: float) -> events.Start:
        history, stage = self.state.jobs.get(job.key), job.stage.name
        if history and history.attempts:
            number, home = history.attempts[-1].number + 1, history.attempts[-1].checkpoint.rpartition("/")[0]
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
        held = [[allocation.need.cpus, allocation.need.gpus or 0] for allocation in allocations]
        if held != [[1, 0]]:
            start["held"] = held
        return start


def files_read(outcomes: list[Outcome]) -> dict[str, str]:
    return {name: seen for outcome in reversed(outcomes) for name, seen in outcome.files.items()}


def first_cause(outcomes: list[Outcome]) -> int:
    """Return the rank whose end explains the others'. Those that merely lost a peer may well be quicker to fail."""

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
        replicas=[
            {name: v for name in FROM_OUTCOME if (v := getattr(o, name)) is not None} for o in outcomes
        ],
        metrics=metrics or None,
        code=code,
    )
    if outcomes[0].wrote:
        end["wrote"] = dict(outcomes[0].wrote)
    yield end
