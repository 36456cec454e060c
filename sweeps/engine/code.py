"""Which code a launch runs: the project as it is, a frozen copy of it, or an earlier launch's kept code."""

import contextlib
import functools
import json
import os
import platform
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.bundle import bundle_root
from sweeps.engine.options import Options
from sweeps.engine.progress import View
from sweeps.errors import SweepError
from sweeps.node import interpreter
from sweeps.node.frozen import FROZEN_VARIABLE
from sweeps.node.sources import Paths
from sweeps.project import files, frozen, kept
from sweeps.project.provenance import git
from sweeps.spec.model import Plan
from sweeps.store import layout
from sweeps.store.state import Attempt, State
from sweeps.wording import and_more


class Pin(NamedTuple):
    """An earlier launch, and the store that has its code."""

    store: kept.KeptCode
    launch: dict[str, Any]
    read: Collection[str] = ()  # the files that its attempts read, from the project
    spared: Collection[str] = ()  # those in the project that must not be written again


def pin_for(folder: Path, state: State, attempts: list[Attempt] | None = None) -> Pin | None:
    """The code that made those attempts; by default, the results so far. None if nothing has been launched."""
    if attempts is None:
        latest = [attempt for key in state.jobs if (attempt := state.last(key))]
        attempts = [attempt for attempt in latest if attempt.status.is_final] or latest
    store = kept.KeptCode(folder)
    if launch := store.launch_that_made(attempts, state):
        return Pin(
            store,
            launch,
            {name for code in {a.code for a in attempts} for name in state.code.get(code or "", {})},
        )
    if attempts:
        raise SweepError(
            f"{folder} has no kept code for these results: a release that kept none made them. "
            "To go on with today's code, launch with --stale rerun or --stale keep."
        )
    return None


def paths_for(project: Path, folder: Path) -> Paths:
    return Paths(str(project), str(bundle_root()), str(folder))


def _packages_of(plan: Plan) -> dict[str, str]:
    """Python and its packages, here and in each environment that a stage names and this machine has."""
    packages = {"python": platform.python_version(), **kept.installed_packages()}
    for python in sorted({s.python for stage in plan.stages for s in stage.setups.values() if s.python}):
        with contextlib.suppress(ValueError):
            about = interpreter.describe(interpreter.locate(python, plan.project))
            packages |= {
                f"{name} in {python}": v
                for name, v in ({"python": about["python"]} | about["packages"]).items()
            }
    return packages


@dataclass
class LaunchCode:
    """Use it as a context: a frozen copy, once there is one, lasts until that ends."""

    project: Path
    folder: Path  # the results
    view: View
    pin: Pin | None = None
    runs_in: Path = field(init=False)  # the project's folder, as stages see it
    variables: dict[str, str] = field(default_factory=dict)  # that stages need for it

    def __post_init__(self) -> None:
        self.runs_in = self.project

    @property
    def paths(self) -> Paths:
        return paths_for(self.runs_in, self.folder)

    @property
    def pinned(self) -> kept.Version | None:
        return self.version if self.pin else None

    @property
    def is_frozen(self) -> bool:
        return bool(self.variables)

    def __enter__(self) -> "LaunchCode":
        if (self.folder / layout.FROZEN).exists():  # of a launch that was killed
            self._take_down()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_frozen:
            self._take_down()

    @functools.cached_property
    def _live(self) -> files.Code:
        if not self.pin:
            return files.read_code(self.project)
        return files.read_code(self.project, depth=len(Path(self.version.project).parts))

    @functools.cached_property
    def version(self) -> kept.Version:
        return (
            self.pin.store.version(self.pin.launch) if self.pin else kept.version_of(self._live, self.project)
        )

    @functools.cached_property
    def _code(self) -> files.Code:
        if not self.pin:
            return self._live
        contents = {name: self.pin.store.read(name, sha) for name, sha in self.version.files.items()}
        return files.Code(self._live.root, contents, self.version.executable, [], True)

    def take_pin(self, options: Options, state: State, tree: Path | None = None) -> None:
        """Go on with kept code, if the options ask for it and there is any. It is laid out in `tree`."""
        self.pin = options.pin or (pin_for(self.folder, state) if options.stale == "pin" else None)
        if self.pin:
            self.freeze(tree)

    def read_again(self) -> None:
        """The project may have been edited since. A frozen copy stays as it is."""
        for name in () if self.is_frozen else ("_live", "version", "_code"):
            vars(self).pop(name, None)

    def keep(self, plan: Plan) -> dict[str, Any]:
        """Copy the code into the results folder. Returns what the launch's provenance says of it."""
        store, packages, code = kept.KeptCode(self.folder), _packages_of(plan), self._code
        record = {
            "files": store.keep(self.version, code.files),
            "packages": store.keep_list("packages", packages),
            "project": [
                str(self.project),
                os.path.relpath(self.project, self.folder),
            ],  # the two may move together
            "frozen": self.is_frozen,
            "too_large": code.too_large[:100],
        }
        if code.too_large:
            names = ", ".join(code.too_large[:3]) + and_more(len(code.too_large) - 3)
            self.view.say(
                f"not kept with the code, being over {files.LARGEST_CODE_FILE // 10**6} MB: {names}"
            )
        if not code.is_whole:
            self.view.warn(
                f"only a part of {code.root} is kept: the limits are {files.MOST_FILES:,} files or folders, and "
                f"{files.MOST_CODE_BYTES // 10**6} MB. List what is not code in .gitignore."
            )
        if not self.pin:
            return {"kept": record}
        then = self.pin.store.read_list(self.pin.launch["provenance"]["kept"]["packages"])
        if changes := kept.package_changes(then, packages):
            named = ", ".join(changes[:5]) + and_more(len(changes) - 5)
            self.view.warn(f"the code is as it was, but the installed packages are not: {named}.")
        return {"kept": record, "git": self.pin.launch["provenance"]["git"]}

    def freeze(self, tree: Path | None = None) -> None:
        tree, root = tree or self.folder / layout.FROZEN, self._live.root
        if self.is_frozen:
            return
        then = self.pin and self.pin.launch["provenance"]["git"]
        commit = then["commit"] if then else git(root, "rev-parse", "HEAD")
        copy = frozen.place_of(tree, root)
        self.runs_in = copy / self.version.project
        pairs = {self.project: self.runs_in, self.project.resolve(): self.runs_in}
        pairs |= {live: copy for live in (root, root.resolve()) if live not in pairs}
        self.variables = {FROZEN_VARIABLE: json.dumps([[str(a), str(b)] for a, b in pairs.items()])}
        if linked := frozen.lay_out(
            tree, frozen.Layout(self._code, self.version.project, commit, self._hidden()), self._live
        ):
            self.view.warn(
                f"{linked[0]}{and_more(len(linked) - 1)} lies among code and has too many files to be linked one by "
                "one. It is one link in the frozen project, which os.walk and rglob do not follow from above."
            )

    def _hidden(self) -> set[str]:
        """Code that the pinned version did not have yet, unless it is what a stage made and the results read."""
        if not self.pin:
            return set()
        read, spared = (
            {os.path.normpath(f"{self.version.project}/{name}") for name in names if not os.path.isabs(name)}
            for names in (self.pin.read, self.pin.spared)
        )
        return {name for name in (self._live.files.keys() - read) | spared if not name.startswith("../")}

    def _take_down(self) -> None:
        aside = self.folder / layout.CODE / time.strftime("written-%Y%m%d-%H%M%S")
        if names := frozen.take_down(self.folder / layout.FROZEN, aside):
            self.view.warn(
                f"stages wrote {names[0]}{and_more(len(names) - 1)} in the frozen project. The project's own is "
                f"left as it was, and theirs is in {aside}."
            )
