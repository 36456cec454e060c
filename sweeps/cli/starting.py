"""Chooses how a checked plan gets going: as an update, through Slurm's queue, detached, or here and now."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from sweeps.cli.detach import how_to_watch, launch_detached
from sweeps.cli.steer import hand_over
from sweeps.engine.launch import launch
from sweeps.engine.options import Options
from sweeps.engine.view import View
from sweeps.spec.model import Plan

if TYPE_CHECKING:
    from sweeps.engine.submitted.submitting import SlurmRequest


def start(
    plan: Plan,
    options: Options,
    view: View,
    slurm: "SlurmRequest | None",
    detached: Callable[[Callable[[], int]], None] | None,
) -> int:
    """Return the command's exit status. `detached`, if it is to detach, is the `finish` of `launch_detached`."""
    if options.update and hand_over(plan, options, view):
        return 0
    if slurm:
        return _submit(plan, options, slurm, view)
    return launch_detached(plan, options, detached) if detached else launch(plan, options, view)


def _submit(plan: Plan, options: Options, slurm: "SlurmRequest", view: View) -> int:
    from sweeps.engine.submitted.submitting import submit

    return submit(plan, options, slurm, view, how_to_watch(options.results_folder(plan)))
