"""What the controller is told besides a backend's events, and the orders that it gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sweeps.backends.base import BackendEvent, Halt, Notice
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.options import Options
from sweeps.plan.jobs import Job
from sweeps.plan.source import Arm
from sweeps.schedule.ledger import Allocation, Node, Shape
from sweeps.spec.model import Plan
from sweeps.store.journal.events import Event
from sweeps.store.journal.state import Attempt


class AddJobs(NamedTuple):
    """Execute these too, each listed after those that it needs. One that is settled or under way is passed over."""

    jobs: list[Job]


class CancelJobs(NamedTuple):
    """Stop or drop these jobs. What needs them stays pending."""

    jobs: list[str]


class Replan(NamedTuple):
    """Begin with this plan, or go on with it: queue `todo` in place of the queue, and cancel what has left `jobs`."""

    plan: Plan
    jobs: list[Job]
    todo: list[Job]
    options: Options
    consistency: Consistency


class StopEarly(NamedTuple):
    """End that attempt, if it is still running, with the status `stopped`. What needs it is skipped.

    Once it has ended so, the jobs `along` are stopped too, or skipped if they have yet to start.
    """

    job: str
    attempt: int
    reason: str
    along: Sequence[str] = ()


class Interrupt(NamedTuple):
    """Stop everything; the second time, without a grace."""

    signum: int


class Tick(NamedTuple):
    """Time has passed. `nodes` includes those that are still joining, or would come on demand."""

    nodes: list[Node]


class Rows(NamedTuple):
    """New rows of an attempt that is running. `values` has its declared metrics so far, then each key's latest."""

    job: str
    attempt: int
    rows: list[dict[str, Any]]
    values: dict[str, Any]
    are_all: bool = False  # they replace those before, as a resumed attempt has done steps again


class Record(NamedTuple):
    """Append this to the journal before carrying out any other order."""

    event: Event


class StartAttempt(NamedTuple):
    """Start the attempt whose `start` line has just been recorded."""

    job: Job
    allocations: list[Allocation]


class StopAttempt(NamedTuple):
    job: str


class KillAll(NamedTuple):
    pass


class Demand(NamedTuple):
    shapes: list[Shape]


class Say(NamedTuple):
    text: str


class ShowEnd(NamedTuple):
    name: str
    attempt: Attempt
    again: bool  # whether the job gets another attempt


class DrawPoint(NamedTuple):
    """Ask for an arm's next point, or None if its space is used up. The model behind that can take seconds."""

    arm: Arm


class ReadRows(NamedTuple):
    """Ask for a list that has each of these jobs' logged rows, or the error that reading them raised."""

    jobs: list[str]


class FindUnclear(NamedTuple):
    """Ask for the ids of the runs whose verdicts are not clear yet."""


Question = DrawPoint | ReadRows | FindUnclear  # orders for slow work, which is done in a thread


class Answer(NamedTuple):
    """What a question has come to: its value, or the error in the spec or the results that it raised."""

    question: Question
    value: Any


Input = BackendEvent | Replan | AddJobs | CancelJobs | StopEarly | Interrupt | Tick | Rows | Answer
Order = Record | StartAttempt | StopAttempt | KillAll | Demand | Say | Notice | ShowEnd | Question
Step = AddJobs | CancelJobs | StopEarly | Halt | Record | Say | Notice | Question  # from the search
