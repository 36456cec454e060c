"""What the controller is told besides a backend's events, and the orders that it gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sweeps.backends.base import Assignment, BackendEvent, Notice
from sweeps.plan.jobs import Job
from sweeps.schedule.ledger import Node, Shape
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
    """Go on with another plan: queue `todo` in place of what is queued, and cancel what has left `jobs`."""

    plan: Plan
    jobs: list[Job]
    todo: list[Job]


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
    """Time has passed. `nodes` includes those that are still joining."""

    nodes: list[Node]


class Rows(NamedTuple):
    """New rows of an attempt that is running. `values` has its declared metrics so far, then each key's latest."""

    job: str
    attempt: int
    rows: list[dict[str, Any]]
    values: dict[str, Any]
    are_all: bool = False  # they replace those before, as a resumed attempt has done steps again


class Record(NamedTuple):
    """Append this to the journal before carrying out any other order. The controller passes on one that it is sent."""

    event: Event


class StartAttempt(NamedTuple):
    attempt: Assignment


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


Input = BackendEvent | AddJobs | CancelJobs | Replan | StopEarly | Interrupt | Tick | Rows | Record | Say
Order = Record | StartAttempt | StopAttempt | KillAll | Demand | Say | Notice | ShowEnd
