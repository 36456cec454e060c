"""Works out what a job's next attempt is given: its folders, its command, and how its process is started."""

import math
import os
import re
from typing import Any, NamedTuple

from sweeps.bundle import comes_from_bundle
from sweeps.node.files import PARAMS_FILE
from sweeps.node.request import DEFAULT_PRELOAD, GPU_IDS, Request
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job
from sweeps.spec.model import Plan, Setup, StageSpec
from sweeps.spec.resolve import invocation_of, setup_of
from sweeps.store import layout
from sweeps.store.state import Attempt, State

# Read when the interpreter, NumPy or torch is loaded, and so too early for a fork.
_LOAD_TIME = re.compile(
    r"(LD|DYLD|MALLOC|GLIBC|LC|OMP|GOMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|NUMEXPR|NPY|NUMPY|ATEN|C10|DNNL|ONEDNN|TRITON)_"
    r"|PYTHON|TORCH|PYTORCH|CUDA|CUBLAS|CUDNN|(LANG|TZ|TMPDIR|HOME)$"
)
SMALL_SERVER: tuple[tuple[str, ...], int] = ((), 1)


class Folders(NamedTuple):
    """Relative to the results folder."""

    attempt: int
    dirs: list[str]
    checkpoint: str
    resumed: bool


def has_files(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return False


def next_folders(job: Job, replicas: int, state: State, results: str) -> Folders:
    history, stage = state.jobs.get(job.key), job.stage.name
    if history and history.attempts:
        number, home = history.attempts[-1].number + 1, os.path.dirname(history.attempts[-1].checkpoint)
    else:
        number, home = 1, layout.run_folder(job.unit.name, job.unit.id, shared=job.stage.per is not None)
    # A folder that the journal does not know, as after a power cut, is never written into.
    while any(
        os.path.lexists(f"{results}/{folder}")
        for folder in (
            layout.attempt_folder(home, stage, number),
            layout.checkpoint_folder(home, stage, number),
        )
    ):
        number += 1
    dirs = [layout.attempt_folder(home, stage, number, rank) for rank in range(replicas)]
    if history and history.last:
        return Folders(
            number, dirs, history.last.checkpoint, has_files(f"{results}/{history.last.checkpoint}")
        )
    return Folders(number, dirs, layout.checkpoint_folder(home, stage, number), False)


def server_for(stage: StageSpec, setup: Setup, rank: int, can_fork: bool) -> tuple[tuple[str, ...], int]:
    """The libraries and thread count of the fork server. The small one executes commands and fresh interpreters."""
    preload = DEFAULT_PRELOAD if setup.preload is None else setup.preload
    names = stage.keys.get("env", ())
    # Which variables another library reads at import, we cannot know.
    too_early = any(map(_LOAD_TIME.match, names)) or (names and not set(preload) <= set(DEFAULT_PRELOAD))
    if not setup.call or not preload or too_early or not can_fork:
        return SMALL_SERVER
    return preload, math.ceil(setup.needs[rank].cpus)


def result_of(state: State, job: Job) -> Attempt:
    attempt = state.last(job.key)
    assert attempt and attempt.status == "ok", "a job starts only after all that it needs"
    return attempt


def build_request(
    plan: Plan,
    job: Job,
    folders: Folders,
    rank: int,
    paths: Paths,
    earlier: dict[Job, Attempt],
    fresh: bool,
) -> tuple[Request, list[str] | None]:
    """The request for one replica, with the paths of its node; and the stage's `collect`."""
    setup, folder = setup_of(job.stage, job.unit.params), f"{paths.results}/{folders.dirs[rank]}"
    late: dict[str, Any] = {
        "stage.dir": folder,
        "stage.checkpoint_dir": f"{paths.results}/{folders.checkpoint}",
        "stage.params_file": f"{folder}/{PARAMS_FILE}",
        "stage.cpus": math.ceil(setup.needs[rank].cpus),
        "stage.gpu_ids": GPU_IDS,
    }
    known: dict[str, dict[str, Any]] = {}
    for kind, prefix, jobs in (("own", "", job.own), ("reference", "reference.", job.reference)):
        if jobs is not None:
            known[kind] = {}
        for other in jobs or ():
            path = late[f"{prefix}{other.stage.name}.dir"] = (
                f"{paths.results}/{earlier[other].replicas[0].dir}"
            )
            known[kind][other.stage.name] = {"dir": path, "metrics": earlier[other].metrics or {}}
    invocation = invocation_of(plan.grid, job.stage, job.unit, late)
    request = Request(
        token=f"{job.unit.id}.{job.stage.name}.{folders.attempt}",
        server="",
        dir=folder,
        checkpoint_dir=late["stage.checkpoint_dir"],
        project=paths.project,
        bundle=paths.bundle,
        results=paths.results,
        call=setup.call,
        bundled=bool(setup.call and comes_from_bundle(setup.call, plan.project)),
        fresh=fresh,
        command=invocation.command,
        params=invocation.params,
        env=invocation.env,
        inputs=invocation.inputs,
        parse=job.stage.keys.get("parse"),
        timeout=setup.timeout,
        cpus=setup.needs[rank].cpus,
        gpus=[],
        visible_gpus=[],
        rank=rank,
        weights=list(setup.weights),
        earlier=known,
    )
    return request, invocation.collect
