"""How far a stage, a run or a launch has come."""

import enum
from collections.abc import Mapping
from typing import Any


class Status(str, enum.Enum):
    """The status of a stage or run. Each member is also its own text, as the journal and the tables hold it."""

    PENDING = "pending"
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    LOST = "lost"  # its worker, node or launcher died
    CANCELLED = "cancelled"
    STOPPED = "stopped"  # early, by a search; its later stages are skipped, and no launch goes on with it
    SKIPPED = "skipped"  # a stage that it needs is not ok

    __str__ = str.__str__

    @property
    def is_finished(self) -> bool:
        """Tell whether this launch is done with a job of this status."""
        return self not in (Status.PENDING, Status.RUNNING)

    @property
    def is_final(self) -> bool:
        """Tell whether later launches leave a job of this status as it is."""
        return self in (Status.OK, Status.STOPPED)

    @property
    def is_failure(self) -> bool:
        """Tell whether the job ran and went wrong, so that another attempt may be in order."""
        return self in (Status.FAILED, Status.TIMEOUT, Status.LOST)


def has_run_through(header: Mapping[str, Any]) -> bool:
    """Tell by a manifest's header whether the last launch has ended, and not by a signal or a halt."""
    return bool(header["finished_utc"]) and not header.get("cut_short")
