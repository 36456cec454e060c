"""What a launch would find, for the checks before it and for `--dry-run`. It takes no lock and writes no results."""

import contextlib
from dataclasses import replace
from pathlib import Path

from sweeps.engine.options import Options
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.view import View
from sweeps.node.hooks.frozen import FrozenCode
from sweeps.slurm.submission import under_way
from sweeps.spec.inherited import Launches
from sweeps.spec.model import Plan
from sweeps.store import layout, lock
from sweeps.store.journal.journal_file import replay
from sweeps.store.journal.state import State


class Preview:
    """A look at one spec's results folder and code. Within its `with` block the journal is read only once."""

    def __init__(self, options: Options, view: View) -> None:
        self.options, self.view = options, view
        self._state: State | None = None
        self._code: LaunchCode | None = None

    def __enter__(self) -> "Preview":
        return self

    def __exit__(self, *_: object) -> None:
        self._state = self._code = None  # a launch needs the memory

    def state(self, plan: Plan) -> State:
        return self._state_of(plan.project, plan.name)

    def launches(self, project: Path, name: str) -> Launches:
        """Return the launches that the sweep's results folder has had, for `load_plan`."""
        return self._state_of(project, name).launches

    def _state_of(self, project: Path, name: str) -> State:
        self._state = self._state or replay(self.options.folder_for(project, name))
        return self._state

    def code(self, plan: Plan) -> LaunchCode:
        if self._code:
            return self._code
        options, folder = self.options, self.options.results_folder(plan)
        self._code = code = LaunchCode(plan.project, folder, self.view)
        if options.update and lock.holder_of(folder):
            code.frozen = FrozenCode.read(str(folder / layout.CODE), str(plan.project))
        if not code.frozen:
            # An update of a sweep that waits in Slurm's queue gets the code as it was submitted.
            options = replace(options, goes_on=True) if options.update and under_way(folder) else options
            is_pinned = options.stale == "pin" or options.goes_on
            code.take_pin(plan, options, self.state(plan) if is_pinned else State(), is_dry=True)
        return code

    def project(self, plan: Plan) -> contextlib.AbstractContextManager[Path]:
        """Return a context that gives the project's folder as the stages would see it, for `load_plan`."""
        return self.code(plan).as_stages_see_it()
