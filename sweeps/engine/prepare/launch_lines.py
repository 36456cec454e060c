"""The journal's lines for a launch as a whole. Those for its attempts come from the controller."""

import time
from pathlib import Path
from typing import Any

from sweeps.engine.control.adding import runs_event
from sweeps.engine.prepare.preparation import Preparation
from sweeps.plan import unrecorded
from sweeps.plan.description import study_of
from sweeps.project.definitions import definition_of, has_spec
from sweeps.project.provenance import provenance
from sweeps.project.staleness import Assessment
from sweeps.spec import floats
from sweeps.store.journal.events import Accept, Event, Finish, Reset, Stale
from sweeps.store.journal.state import State
from sweeps.store.lock import this_process
from sweeps.study import LaunchLine
from sweeps.values import digest

SPELLING = 2  # how values reach programs. Launches without it sent `1` for `1.0`, and no null to Hydra


def says_nothing_new(state: State, work: Preparation) -> bool:
    plan, assessment = work.plan, work.assessment
    return bool(
        state.launches
        and state.launches[-1]["finished"]
        and not state.launches[-1]["cut_short"]
        and state.grid_digest == runs_event(plan, work.chains)["digest"]
        and has_spec(state.launches[-1], plan)
        and not work.rereading.events
        and not (assessment.reset or assessment.accept or assessment.stale != state.stale)
    )


def launch_events(
    state: State, work: Preparation, folder: Path, code: dict[str, Any], began: float
) -> list[Event]:
    """Return the lines that begin a launch. `code` is what the provenance says of the kept code."""
    plan, runs = work.plan, runs_event(work.plan, work.chains)
    definitions = [definition_of(plan, stage) for stage in plan.stages]
    spelling = {
        "spelling": SPELLING,
        "floats": floats.kept_places(plan.document),
        unrecorded.RECORDS_ALL: True,
    }
    launch = LaunchLine(
        event="launch",
        time=began,
        holder=this_process(),
        name=plan.name,
        spec=plan.document,
        provenance=provenance(plan.project, folder, plan.is_bundled) | spelling | code | _options_of(work),
        definitions={digest(definition): definition for definition in definitions},
        grid=study_of(plan, state),
    )
    lines: list[Event] = [launch]
    lines += [Reset(event="reset", jobs=work.assessment.reset)] if work.assessment.reset else []
    lines += stale_events(state, work.assessment) + [runs] * (state.grid_digest != runs["digest"])
    return [*lines, *work.rereading.events]


def _options_of(work: Preparation) -> dict[str, Any]:
    """Return the options that later launches must know: the mirror, and those for a submitted sweep's heads."""
    options, hide = work.options, work.plan.grid.secrets.hide
    record = {
        "goes_on": options.goes_on,
        "job": options.head and options.head.id,
        "only": [[key, hide(value, key)] for key, value in options.only],
        "max_failures": options.max_failures,
    }
    return ({"slurm": record} if options.is_submitted else {}) | (
        {"mirror": options.mirror} if options.mirror else {}
    )


def stale_events(state: State, assessment: Assessment) -> list[Event]:
    lines: list[Event] = [Accept(event="accept", jobs=assessment.accept)] if assessment.accept else []
    return lines + [Stale(event="stale", jobs=sorted(assessment.stale))] * (assessment.stale != state.stale)


def finish_event(is_cut_short: bool = False) -> Finish:
    event = Finish(event="finish", time=time.time())
    return {**event, "cut_short": True} if is_cut_short else event
