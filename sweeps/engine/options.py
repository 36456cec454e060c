"""What a launch is asked to do, besides its spec."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeps.errors import SweepError
from sweeps.spec.model import Plan
from sweeps.spec.schema import DURATION
from sweeps.wording import suggest

if TYPE_CHECKING:
    from sweeps.engine.prepare.launch_code import Pin
    from sweeps.slurm.heads import HeadJob

GRACE_VARIABLE = "SWEEPS_GRACE"  # for the stages that name no `grace`

_JOB_CACHE = "/runtime_resources/working_dir_files/"


@dataclass
class Options:
    out: str | None = None
    address: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    only: list[tuple[str, Any]] = field(default_factory=list)
    stale: str | None = None
    rerun: str | None = None
    max_failures: int | None = None
    wait_for_nodes: float = 0
    dashboard: bool = True
    freeze: bool = False
    update: bool = False
    mirror: str | None = None
    on_end: str | None = None
    pin: "Pin | None" = None  # another folder's kept code, for `sweeps reproduce`
    is_submitted: bool = False  # to Slurm, whose heads take the spec and the options from the journal
    goes_on: bool = False  # with such a sweep: with its kept code, and without what it has given up
    head: "HeadJob | None" = None  # if this process is such a head

    def __post_init__(self) -> None:
        sized = self.cpus is not None or self.gpus is not None
        self.address = self.address or os.environ.get("RAY_ADDRESS") or None
        if self.address == "local" or self.is_submitted:
            self.address = None
        if self.address and sized:
            raise SweepError(
                f"--cpus and --gpus size the embedded Ray, but this launch would join {self.address}. "
                "Leave them out, or add --address local."
            )
        if "://" in (self.out or ""):
            raise SweepError(
                f"--out {self.out}: results go to a folder of this machine. Give a path, and the URL to --mirror."
            )
        if not re.match(DURATION, grace := os.environ.get(GRACE_VARIABLE, "0")):
            raise SweepError(f"{GRACE_VARIABLE}={grace}: give a time such as 90s or 5m.")
        if self.stale not in (None, "rerun", "keep", "pin"):
            raise SweepError(f"--stale {self.stale}: choose rerun, keep or pin.")
        for name, least in (("cpus", 1), ("gpus", 0), ("max_failures", 1)):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise SweepError(f"--{name.replace('_', '-')} {value}: give a whole number from {least}.")

    @property
    def on_cluster(self) -> bool:
        """Tell whether stages may run on machines that have programs and modules which this one lacks."""
        return bool(self.address or self.goes_on)

    def results_folder(self, plan: Plan) -> Path:
        return self.folder_for(plan.project, plan.name)

    def folder_for(self, project: Path, name: str) -> Path:
        """Return `out`, else <project>/results/<name>; under ~/ray-sweeps-results if Ray would delete the latter."""
        folder = Path(os.path.abspath(os.path.expanduser(self.out or project / "results" / name)))
        if _JOB_CACHE not in str(folder):
            return folder
        if self.out:
            raise SweepError(
                f"--out {self.out} is inside a job's working folder, which Ray deletes. Give an absolute path."
            )
        return Path.home() / "ray-sweeps-results" / name

    def stages_to_rerun(self, plan: Plan) -> list[str]:
        names = [stage.name for stage in plan.stages]
        if self.rerun is None:
            return []
        if self.rerun not in names:
            raise SweepError(f"--rerun {self.rerun}: there is no such stage. {suggest(self.rerun, names)}")
        return names[names.index(self.rerun) :]
