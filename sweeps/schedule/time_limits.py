"""Work on nodes that have a time limit: how long a job needs one, and when cutting it off again would be in vain."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sweeps.metrics.steps import position_of
from sweeps.node.attempt import Outcome
from sweeps.plan.jobs import Job
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, History, State
from sweeps.wording import duration

# A job fails once it has been cut off so often:
MOST_LONG_IN_VAIN = 3  # in a row without getting further, each time after half of a node's time or more
MOST_IN_VAIN = 10  # the same, however soon
MOST_CUT_OFFS = 100  # in all

CUT_OFF = (Status.CANCELLED, Status.LOST)

_START_SECONDS = 3
_ADVICE = (
    "Have it save to {stage.checkpoint_dir} and go on from there, as with `resume_args`, "
    "or give --slurm a longer --time"
)


class _CutOff(NamedTuple):
    seconds: float
    metrics: Mapping[str, Any]
    left_checkpoint: bool


class TimeLimits:
    """`node_seconds` is the longest that a node lasts, and `grace` that of a stage which names none.

    `has_files` looks into a checkpoint folder.
    """

    def __init__(
        self, state: State, node_seconds: float, grace: float, has_files: Callable[[str], bool]
    ) -> None:
        self._grace = grace
        self._state, self._node_seconds, self._has_files = state, node_seconds, has_files
        self._longest: dict[str, float] = {}  # by stage, of its finished jobs
        for key in state.jobs:
            self.learn(key)

    def learn(self, key: str) -> bool:
        """Take in a job that may have finished. Return whether `seconds_for` has new answers."""
        history, stage = self._state.jobs[key], key.partition("/")[2]
        is_ok = history.last and history.last.status == Status.OK
        if not is_ok or _worked(history) <= self._longest.get(stage, 0):
            return False
        self._longest[stage] = 1.05 * _worked(history)  # with some room, so that it seldom changes
        return True

    def seconds_for(self, job: Job, grace: float | None) -> float:
        """Return for how long a job needs its node: as long as any of its stage has taken, less what it has saved."""
        grace = self._grace if grace is None else grace
        work = self._longest.get(job.stage.name, grace)
        if cut_offs := self._cut_offs(job.key):
            if self._has_files(cut_offs[-1].checkpoint):
                work = max(work - _worked(self._state.jobs[job.key]), work / 10)
            else:  # it takes longer than it has had, and nobody knows by how much
                work = max(work, 2 * max(attempt.seconds or 0 for attempt in cut_offs))
        return math.ceil(work + grace + _START_SECONDS)

    def why_give_up(self, key: str, outcomes: Sequence[Outcome]) -> str | None:
        """Return why a job, whose running attempt has just been cut off with these outcomes, should fail."""
        running, earlier = self._state.running[key], self._cut_offs(key)
        cut_offs = [
            _CutOff(attempt.seconds or 0, attempt.metrics or {}, following.resumed)
            for attempt, following in zip(earlier, [*earlier[1:], running], strict=False)
        ]
        seconds = max(outcome.seconds or 0 for outcome in outcomes)
        cut_offs.append(_CutOff(seconds, outcomes[0].metrics, self._has_files(running.checkpoint)))
        in_vain = _in_vain(cut_offs)
        long = [each for each in in_vain if each.seconds >= self._node_seconds / 2]
        if len(long) >= MOST_LONG_IN_VAIN or len(in_vain) >= MOST_IN_VAIN:
            how = "got no further than before" if in_vain[-1].left_checkpoint else "saved no checkpoint"
            longest = duration(round(max(each.seconds for each in in_vain)))
            return f"was cut off {len(in_vain)} times in a row, after up to {longest}, and {how}. {_ADVICE}"
        return f"was cut off {len(cut_offs)} times. {_ADVICE}" if len(cut_offs) >= MOST_CUT_OFFS else None

    def _cut_offs(self, key: str) -> list[Attempt]:
        """Return the job's latest attempts that were cut off, since the user last launched the sweep."""
        history, found = self._state.jobs.get(key) or History(), list[Attempt]()
        for attempt in reversed(history.attempts[history.replaced :]):
            if attempt.status in CUT_OFF and attempt.launch >= self._state.begun_with:
                found.insert(0, attempt)
            elif attempt.status != Status.RUNNING:
                break
        return found


def _worked(history: History) -> float:
    return sum(attempt.seconds or 0 for attempt in history.attempts[history.superseded() :])


def _in_vain(cut_offs: list[_CutOff]) -> list[_CutOff]:
    """Return the last few that left no checkpoint, or whose logged step is not past that of every earlier one."""
    found, furthest = list[_CutOff](), (-math.inf, -math.inf)
    for each in cut_offs:
        position = position_of(dict(each.metrics))
        has_gained = each.left_checkpoint and (position is None or position > furthest)
        found, furthest = [] if has_gained else [*found, each], max(furthest, position or furthest)
    return found
