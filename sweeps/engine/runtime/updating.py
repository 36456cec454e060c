"""`launch --update` in the launch that is running: an edited spec is taken whole, or refused."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

from sweeps.engine.options import Options
from sweeps.engine.prepare import notices
from sweeps.engine.prepare.passed_spec import plan_of
from sweeps.engine.prepare.preparation import Preparation, prepare
from sweeps.engine.runtime.admission import misfits
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.view import tell
from sweeps.errors import SweepError
from sweeps.schedule import fit
from sweeps.spec.model import Plan
from sweeps.store import layout

_log = logging.getLogger(__name__)


async def update(sweep: OpenSweep, loop: EventLoop, request: dict[str, Any]) -> list[str]:
    """Go on with the request's edited spec, and return what to tell the asker. Raises SweepError with a refusal."""
    try:
        plan = await asyncio.to_thread(_read, sweep, request)
        options = dataclasses.replace(sweep.work.options, **request["options"])
        if (
            options.on_cluster
        ):  # a node may have a copy of the project, and an update that is refused leaves it
            await loop.backend.ship(_prepared(sweep, loop, plan, options, is_dry=True).inputs)
        await loop.caught_up()  # rows that are on their way are for the old plan
        work = _prepared(sweep, loop, plan, options)
    except SweepError:
        raise
    except Exception as error:  # it must not cost the stages that are running
        _log.exception("the update failed")
        raise SweepError(
            f"the update failed with {error!r}; see {sweep.folder / layout.DIAGNOSTICS}."
        ) from None
    said = [notices.of_update(work, sweep.state), *notices.of_changed_search(work, sweep.state)]
    tell(sweep.view, work.rereading.messages())
    sweep.update(work)
    loop.handle(sweep.replan())
    said += sweep.code.edits_passed_over()
    loop.view.say("\n".join(said))
    return [*said, *_passed_over(sweep, request)]


def _read(sweep: OpenSweep, request: dict[str, Any]) -> Plan:
    old, spec = sweep.work.spec_plan, request["spec"]
    for key in ("project", "freeze"):
        if spec.get(key) != old.document.get(key):
            raise SweepError(f"`{key}` cannot change while a launch runs.")
    on_cluster, seen = sweep.work.options.on_cluster, sweep.code.as_stages_see_it
    return plan_of(spec, request["floats"], old.project, old.name, sweep.state, lambda _: seen(), on_cluster)


def _prepared(
    sweep: OpenSweep, loop: EventLoop, plan: Plan, options: Options, is_dry: bool = False
) -> Preparation:
    """Return the work of the edited spec, or raise SweepError with a refusal."""
    if loop.controller.halted:
        raise SweepError("the launch is stopping. Launch again once it has ended.")
    # Frozen code is as good as pinned while all results agree with it.
    if options.stale == "pin" and not (sweep.code.pin or (sweep.code.is_frozen and not sweep.state.stale)):
        raise SweepError("--stale pin cannot change the code of a launch that is running.")
    work = prepare(
        plan, options, sweep.state, sweep.code, sweep.code.disk, is_dry=is_dry, excused=sweep.excused
    )
    if work.refusal:
        raise SweepError(work.refusal)
    nodes = loop.backend.possible_nodes
    if (unmet := misfits(work.expected_jobs, nodes, loop.backend.gpus)) and not options.wait_for_nodes:
        raise SweepError(fit.explain_misfits(unmet, nodes))
    return work


def _passed_over(sweep: OpenSweep, request: dict[str, Any]) -> Iterator[str]:
    """Yield what the asker has given otherwise than the launch, which no update can change."""
    running = dataclasses.replace(sweep.work.options, freeze=sweep.code.is_frozen)
    project = sweep.code.project
    for name, value in request.get("fixed", {}).items():
        if value != getattr(running, name):
            yield f"--{name.replace('_', '-')} cannot change while a launch runs, so it has no effect."
    if request.get("project") not in (None, os.path.realpath(project)):
        yield f"The stages still run in {project}, the project of the launch."
