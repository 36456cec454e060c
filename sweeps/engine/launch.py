"""A launch from beginning to end. Start reading here."""

import contextlib
import errno
import gc
import os
from collections.abc import Callable
from pathlib import Path

from sweeps.engine import diagnostics
from sweeps.engine.options import Options
from sweeps.engine.prepare import notices, settled
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.runtime import reporting, signals
from sweeps.engine.runtime.attempt_request import frozen_variables
from sweeps.engine.runtime.execution import execute
from sweeps.engine.runtime.on_end import with_end
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.summary_function import write_summary
from sweeps.engine.view import View, tell
from sweeps.errors import SweepError
from sweeps.slurm.submission import refuse_if_under_way
from sweeps.spec.model import Plan
from sweeps.store import lock
from sweeps.store.follower import Follower

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.ENOENT)
_PATIENCE_SECONDS = 10
_STILL_WRITING = (
    "still writing the tables. All results are safe: Ctrl-C leaves the tables to the next launch."
)


def launch(plan: Plan, options: Options, view: View, under_way: Callable[[], None] | None = None) -> int:
    """Run a sweep and return the exit status, or raise SweepError if nothing was started.

    `under_way` is called once the launch can no longer be refused.
    It takes over this process's signals and environment, and Ray's threads stay: exit afterwards.
    """
    folder = options.results_folder(plan)

    def work() -> int:
        refuse_if_under_way(folder)
        return holding(
            folder, view, lambda: run_and_summarise(plan, options, view, under_way), options.mirror
        )

    return with_end(work, options.on_end, plan.name, folder, dict(os.environ), view)


def holding(folder: Path, view: View, work: Callable[[], tuple[int, bool]], mirror: str | None = None) -> int:
    """Do a launch's work under the folder's lock, keep its `mirror` up to date, and return the exit status.

    `work` returns that, and whether to end with the report and the table of results.
    """
    signals.raise_on_stop()
    try:
        kept = _mirrored(mirror, folder, view) if mirror else contextlib.nullcontext()
        with lock.locked(folder, view.say), diagnostics.logged_in(folder), kept:
            status, shows_results = work()
            if shows_results:
                reporting.write_final_report(folder, view)
                view.results(folder)
            return status
    except signals.Interrupted as interrupt:
        view.warn("interrupted.")
        return 128 + interrupt.signum
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise SweepError(f"cannot write to {error.filename or folder}: {error.strerror}.") from None


def _mirrored(url: str, folder: Path, view: View) -> contextlib.AbstractContextManager[None]:
    from sweeps.engine.runtime.mirroring import Mirror, check_mirror  # which imports pyarrow

    check_mirror(url, folder)
    return Mirror(url, folder, view).kept()


def run_and_summarise(
    plan: Plan, options: Options, view: View, under_way: Callable[[], None] | None = None
) -> tuple[int, bool]:
    """Run the sweep and its `summary`. Return the exit status, and whether the tables could be written."""
    folder = options.results_folder(plan)
    with LaunchCode(plan.project, folder, view) as code:
        environment = users_environment()
        status, tabled = run_sweep(plan, options, code, environment, under_way)
        signals.raise_on_stop()
        if tabled and tabled.summary and status < 128:
            write_summary(
                tabled.summary, code.runs_in, folder, environment | frozen_variables(code.paths), view
            )
    return status, bool(tabled)


def run_sweep(
    plan: Plan,
    options: Options,
    code: LaunchCode,
    environment: dict[str, str],
    under_way: Callable[[], None] | None = None,
) -> tuple[int, Plan | None]:
    """Execute what is left, and bring the tables up to date. It freezes the garbage collector's objects so far.

    Returns the exit status, and the plan as the last update left it; None if the tables could not be written.
    """
    folder, view = code.folder, code.view
    if settled.still_holds(plan, options, folder, view):
        return 0, plan
    sweep, status = OpenSweep(plan, options, code), None
    gc.freeze()  # the plan and the state are there for good; collections need not walk them
    gc.enable()
    tell(view, notices.announcement(sweep.work, sweep.state))
    try:
        with Follower(folder) as follower:
            if sweep.work.assessment.todo or sweep.work.may_grow:
                status = execute(sweep, environment, under_way)
            sweep.close(is_cut_short=bool(status))
            with signals.raising_after(_PATIENCE_SECONDS, lambda: view.say(_STILL_WRITING)):
                for warning in follower.finish(sweep.state):
                    view.warn(warning)
            if not status:
                settled.note(sweep.work, sweep.state, code)
    except OSError as error:
        if not sweep.is_recorded:
            raise
        view.warn(
            f"cannot write to {folder}: {error.strerror or error}. All that finished before is safe; "
            "put that right, and launch again."
        )
        return status or 1, None
    return status or int(not sweep.is_fulfilled()), sweep.work.spec_plan


def users_environment() -> dict[str, str]:
    """Return the environment for stages. Call it before Ray is set up, which changes it."""
    environment = dict(os.environ)
    if paths := environment.get("PYTHONPATH"):  # stages start in another folder
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment
