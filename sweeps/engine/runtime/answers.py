"""The slow work that the controller asks for. It runs in a thread, and changes nothing."""

from pathlib import Path
from typing import Any

from sweeps.engine.control.orders import DrawPoint, Question, ReadRows
from sweeps.engine.prepare.growth import unclear_ids
from sweeps.errors import SweepError
from sweeps.metrics.rows import Row
from sweeps.spec.problems import BadValue
from sweeps.store.journal.state import State
from sweeps.store.rows.logged import RowsMissing, job_rows


def answer_to(question: Question, state: State, folder: Path) -> Any:
    """Return the value of the `Answer`. An error in the spec or the results is returned, not raised."""
    if isinstance(question, ReadRows):
        return [_rows_of(folder, state, job) for job in question.jobs]
    try:
        return question.arm.draw() if isinstance(question, DrawPoint) else unclear_ids(state, folder)
    except (BadValue, SweepError) as error:
        return error


def _rows_of(folder: Path, state: State, job: str) -> list[Row] | Exception:
    try:
        return list(job_rows(folder, state, job))
    except (RowsMissing, OSError) as error:
        return error
