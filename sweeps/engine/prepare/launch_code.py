"""Which code a launch runs: the project's as it is, as it was when the launch began, or an earlier launch's."""

import contextlib
import dataclasses
import functools
import json
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.bundle import bundle_root
from sweeps.engine.options import Options
from sweeps.engine.prepare.disk import view_of
from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.node import interpreter
from sweeps.node.hooks.frozen import LISTING, WRITTEN, FrozenCode, stamp_of
from sweeps.node.hooks.reproducing import COPY_VARIABLE
from sweeps.node.own_names import CLAIMS_FOLDER, COPY_FOLDER
from sweeps.node.tracing.dependencies import Paths, is_file
from sweeps.node.tracing.fingerprints import same_contents
from sweeps.project import frozen_listing, kept, project_files
from sweeps.project.staleness import DiskView
from sweeps.spec.model import Plan
from sweeps.store import layout, linked_tree
from sweeps.store.journal.state import Attempt, State
from sweeps.study import Launch
from sweeps.wording import and_more


class Pin(NamedTuple):
    """An earlier launch, and the store that has its code."""

    store: kept.KeptCode
    launch: Launch
    read: Collection[str] = ()  # to reproduce a run: the files that it read, from the project
    began: float = 0  # and when it began


def pin_for(folder: Path, state: State, attempts: list[Attempt] | None = None) -> Pin | None:
    """Return the kept code of those attempts, by default the latest; None without any. Raises SweepError if unkept."""
    if attempts is None:
        latest = [attempt for key in state.jobs if (attempt := state.last(key))]
        attempts = [attempt for attempt in latest if attempt.status.is_final] or latest
    store = kept.KeptCode(folder)
    if launch := store.launch_that_made(attempts, state):
        return Pin(store, launch)
    if attempts:
        raise SweepError(
            f"{folder} has no kept code for these results: a release that kept none made them. "
            "To go on with today's code, launch with --stale rerun or --stale keep."
        )
    return None


def paths_for(project: Path, folder: Path) -> Paths:
    return Paths(str(project), str(bundle_root()), str(folder))


def _is_spec(path: Path) -> bool:
    is_yaml = path.suffix in (".yaml", ".yml") and path.is_file()
    return is_yaml and bool(re.search(rb"(?m)^stages *:", path.read_bytes()))


def _packages_of(plan: Plan) -> dict[str, str]:
    """Return python and its packages, here and in each environment that a stage names and this machine has."""
    packages = {"python": platform.python_version(), **kept.installed_packages()}
    for python in sorted({s.python for stage in plan.stages for s in stage.setups.values() if s.python}):
        with contextlib.suppress(ValueError):
            about = interpreter.describe(interpreter.locate(python, plan.project))
            versions = {"python": about["python"]} | about["packages"]
            packages |= {f"{name} in {python}": version for name, version in versions.items()}
    return packages


@dataclass
class LaunchCode:
    """The code that a launch's stages run. What it sets up for them lasts until its `with` block ends."""

    project: Path
    folder: Path  # the results
    view: View
    pin: Pin | None = None
    frozen: FrozenCode | None = None
    runs_in: Path = field(init=False)  # the project, or to reproduce a run, a copy of it
    variables: dict[str, str] = field(default_factory=dict)  # that stages need in such a copy
    _inputs: dict[Path, Any] = field(default_factory=dict)  # in that copy, with their stamps
    _is_submitted: bool = False  # the `pin` is the code as it was at submission

    def __post_init__(self) -> None:
        self.runs_in = self.project

    @property
    def paths(self) -> Paths:
        kept_in = str(self.folder / layout.CODE) if self.frozen else None
        return dataclasses.replace(paths_for(self.runs_in, self.folder), frozen=kept_in, depth=self._depth)

    @property
    def _depth(self) -> int:
        return len(Path(self.version.project).parts if self.pin else self._below_root.parts)

    @functools.cached_property
    def _below_root(self) -> Path:
        return self.project.relative_to(project_files.root_of(self.project))

    @property
    def disk(self) -> DiskView:
        """Return the functions that answer questions about files, as stages see them."""
        return view_of(self.paths, self.frozen)

    @property
    def is_frozen(self) -> bool:
        return bool(self.frozen or self.pin)

    def __enter__(self) -> "LaunchCode":
        self._thaw()  # after a launch that was killed
        aside = self.folder / layout.CODE / time.strftime("written-%Y%m%d-%H%M%S")
        if names := linked_tree.take_down(self.folder / layout.LINKED_TREE, aside):
            self.view.warn(
                f"an earlier launch's stages wrote {names[0]}{and_more(len(names) - 1)} in its frozen project. The "
                f"project's own is left as it was, and theirs is in {aside}."
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._thaw()
        shutil.rmtree(self.folder / CLAIMS_FOLDER, ignore_errors=True)
        for path, stamp in self._inputs.items():  # the project has them, and some may be large or private
            if path.is_symlink() or stamp_of(str(path)) == stamp:
                path.unlink()

    def _thaw(self) -> None:
        if not (self.folder / layout.CODE).is_symlink():
            shutil.rmtree((self.folder / layout.CODE / LISTING).parent, ignore_errors=True)

    @functools.cached_property
    def _live(self) -> project_files.ProjectCode:
        if not self.pin:
            return project_files.read_code(self.project)
        return project_files.read_code(self.project, depth=len(Path(self.version.project).parts))

    @functools.cached_property
    def version(self) -> kept.Version:
        return (
            self.pin.store.version(self.pin.launch) if self.pin else kept.version_of(self._live, self.project)
        )

    @functools.cached_property
    def _code(self) -> project_files.ProjectCode:
        if not self.pin:
            return self._live
        contents = {name: self.pin.store.read(name, sha) for name, sha in self.version.files.items()}
        return project_files.ProjectCode(
            self._live.root, contents, self.version.executable, [], True, self._live.modes
        )

    def take_pin(self, plan: Plan, options: Options, state: State, is_dry: bool = False) -> None:
        """Go on with kept code, if the options ask for it and there is any. `is_dry`: nothing is written."""
        self.pin = options.pin or (pin_for(self.folder, state) if options.stale == "pin" else None)
        self._is_submitted = options.goes_on
        if options.goes_on:
            self.pin = Pin(kept.KeptCode(self.folder), state.launches[-1])
        if options.pin and not is_dry:
            self._copy_project(options.pin)
        elif self.pin:
            listing = self._listing(plan, state)
            self.frozen = FrozenCode(listing, str(self.pin.store.folder), str(self.project))

    def read_again(self) -> None:
        """Forget the code that was read, so that its next use reads the project anew. Frozen code stays as it is."""
        for name in () if self.is_frozen else ("_live", "version", "_code"):
            vars(self).pop(name, None)

    def keep(self, plan: Plan) -> dict[str, Any]:
        """Copy the code into the results folder, and say what was left out. Return entries for the provenance."""
        store, packages, code = kept.KeptCode(self.folder), _packages_of(plan), self._code
        record = {
            "files": store.keep(self.version, code.files, code.modes),
            "packages": store.keep_list("packages", packages),
            "project": [str(self.project), os.path.relpath(self.project, self.folder)],  # may move together
            "frozen": self.is_frozen,
            "too_large": code.too_large[:100],
        }
        if code.too_large:
            names = ", ".join(code.too_large[:3]) + and_more(len(code.too_large) - 3)
            self.view.say(
                f"not kept with the code, being over {project_files.LARGEST_CODE_FILE // 10**6} MB: {names}"
            )
        for reason in dict.fromkeys(code.left_out.values()):
            private = [name for name, why in code.left_out.items() if why == reason]
            self.view.say(
                f"not kept with the code ({reason}): {', '.join(private[:10])}{and_more(len(private) - 10)}"
            )
        if not code.is_whole:
            self.view.warn(
                f"only a part of {code.root} is kept: the limits are {project_files.MOST_FILES:,} files or "
                f"folders, and {project_files.MOST_CODE_BYTES // 10**6} MB. List what is not code in .gitignore."
            )
        if not self.pin:
            return {"kept": record}
        then = self.pin.store.read_list(self.pin.launch["provenance"]["kept"]["packages"])
        if changes := kept.package_changes(then, packages):
            named = ", ".join(changes[:5]) + and_more(len(changes) - 5)
            self.view.warn(f"the code is as it was, but the installed packages are not: {named}.")
        return {"kept": record, "git": self.pin.launch["provenance"]["git"]}

    def freeze(self, plan: Plan, state: State) -> None:
        """Keep the code, and have stages served from it."""
        store, listing = kept.KeptCode(self.folder), self._listing(plan, state)
        store.keep(self.version, self._code.files, self._code.modes)
        (store.folder / WRITTEN).mkdir(parents=True)
        (store.folder / LISTING).write_text(json.dumps(listing))
        self.frozen = FrozenCode(listing, str(store.folder), str(self.project))

    def _listing(self, plan: Plan, state: State) -> dict[str, Any]:
        attempts = (attempt for history in state.jobs.values() for attempt in history.attempts)
        outputs = {name for attempt in attempts for name in attempt.wrote or ()}
        return frozen_listing.listing_of(self.version, self._code, plan.document, outputs, self._live.files)

    def source_of(self, name: str) -> Path:
        """Return the file that a stage reads for one of the project's."""
        return Path(self.frozen.source_of(self.runs_in / name) if self.frozen else self.runs_in / name)

    def _edited(self) -> list[str]:
        """Return the files whose kept copies now stand in for something else."""
        names = self.frozen.files if self.frozen else ()
        return [name for name in names if self.unserved({name: self.paths.fingerprint(name) or "gone"})]

    def unserved(self, read: Mapping[str, str]) -> list[str]:
        """Return the names in `read` whose fingerprints there differ from their kept copies'; none unless `frozen`."""
        hashes = {name: self.frozen.kept_hash(self.project / name) for name in read} if self.frozen else {}
        return [name for name, sha in hashes.items() if sha and not same_contents(sha, read[name])]

    def edits_passed_over(self) -> list[str]:
        """List one line naming up to 10 files edited since the freeze, specs aside; none under `--stale pin`."""
        # An edited spec takes effect by `--update`.
        edited = [] if self.pin and not self._is_submitted else self._edited()
        if not (names := [name for name in edited if not _is_spec(self.project / name)]):
            return []
        return [
            f"edited since the launch: {', '.join(names[:10])}{and_more(len(names) - 10)}. This launch's stages get "
            "the frozen code; the edits take effect at the next launch."
        ]

    @contextlib.contextmanager
    def as_stages_see_it(self) -> Iterator[Path]:
        """Give a folder to check a spec against: the project, or where frozen code differs, a likeness with that."""
        if not self.frozen or not (edited := self._edited()):
            yield self.runs_in
            return
        with tempfile.TemporaryDirectory(prefix="sweeps-") as top:
            contents = {name: self.source_of(name).read_bytes() for name in edited}
            yield frozen_listing.lay_out_for_checks(Path(top), self.project, contents)

    def _copy_project(self, pin: Pin) -> None:
        root = self._code.root
        top, read = self.folder / COPY_FOLDER, [*filter(is_file, pin.read)]
        copy, self._inputs = frozen_listing.lay_out_to_reproduce(
            top, self._code, self.version.project, read, pin.began
        )
        self.runs_in = copy / self.version.project
        pairs = {self.project: self.runs_in, self.project.resolve(): self.runs_in}
        pairs |= {live: copy for live in (root, root.resolve()) if live not in pairs}
        moves = [[str(live), str(copied)] for live, copied in pairs.items()]
        self.variables = {COPY_VARIABLE: json.dumps([str(self.folder), moves])}
