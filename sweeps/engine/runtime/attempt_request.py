"""Works out what an attempt is given: its command, its variables, and how its process is started."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeps.backends.base import Assignment, EarlierCheckpoint, NodeJoined, Source
from sweeps.bundle import comes_from_bundle
from sweeps.engine.control.attempts import result_of
from sweeps.engine.control.orders import StartAttempt
from sweeps.engine.options import GRACE_VARIABLE
from sweeps.metrics.own_files import hidden_file
from sweeps.metrics.sources import Sources
from sweeps.node.attempt import (
    DEFAULT_PRELOAD,
    GPU_IDS,
    GRACE_SECONDS,
    AttemptRequest,
    ForkServer,
    read_at_import,
)
from sweeps.node.hooks.frozen import FROZEN_VARIABLE
from sweeps.node.own_names import PARAMS_FILE
from sweeps.node.tracing.dependencies import Paths
from sweeps.plan.jobs import Job
from sweeps.redaction import secrets_in
from sweeps.spec.model import Plan, Setup, StageSpec
from sweeps.spec.stages.resolve import invocation_of, seconds_of, setup_of
from sweeps.store.journal.state import Attempt, State


def server_for(stage: StageSpec, setup: Setup, cpus: float, can_fork: bool, project: Path) -> ForkServer:
    preload = DEFAULT_PRELOAD if setup.preload is None and setup.call else setup.preload or ()
    if not preload or read_at_import(stage.keys.get("env", ()), preload) or not can_fork:
        return ForkServer()
    return ForkServer(preload, math.ceil(cpus), _python_of(setup, project), str(project))


def _python_of(setup: Setup, project: Path) -> str | None:
    """Return the path of the stage's `python`.

    Environments are not shipped, so it lies in the project itself; `~` is left to the node.
    """
    return setup.python and (setup.python if setup.python.startswith("~") else str(project / setup.python))


def frozen_variables(paths: Paths) -> dict[str, str]:
    """Return what tells a process on the node with these paths to read the frozen code, if there is any."""
    return {FROZEN_VARIABLE: json.dumps([paths.frozen, paths.project])} if paths.frozen else {}


def usual_grace(environment: Mapping[str, str]) -> float:
    """Return the `grace` of a stage that names none."""
    return seconds_of(environment.get(GRACE_VARIABLE, GRACE_SECONDS))


def assignment_for(
    plan: Plan,
    state: State,
    order: StartAttempt,
    nodes: list[NodeJoined],
    environment: Mapping[str, str],
    variables: Mapping[str, str],
) -> Assignment:
    """Return what a backend needs to start an attempt. `environment` is the launcher's; `variables` are added."""
    (job, allocations), requests, servers = order, [], []
    attempt, setup = state.running[job.key], setup_of(job.stage, job.unit.params)
    earlier = {need: result_of(state, need) for need in job.needs}
    for rank, (node, cpus) in enumerate(zip(nodes, (each.need.cpus for each in allocations), strict=True)):
        servers.append(server := server_for(job.stage, setup, cpus, node.can_fork, plan.project))
        request = _request(
            plan, job, attempt, rank, cpus, node.paths, earlier, not server.preload, environment
        )
        requests.append(request._replace(env=request.env | dict(variables), since=state.launches[-1]["time"]))
    return Assignment(
        job=job.key,
        name=job.name,
        allocations=allocations,
        dirs=[replica.dir for replica in attempt.replicas],
        requests=requests,
        servers=servers,
        checkpoint=attempt.checkpoint,
        sources=[Source(other.replicas[0].dir, other.replicas[0].left_on) for other in earlier.values()],
        grouped="replicas" in job.stage.keys,
        checkpoints=_checkpoints(job, earlier),
    )


def _checkpoints(job: Job, earlier: dict[Job, Attempt]) -> list[EarlierCheckpoint]:
    named = job.stage.placeholders.difference(job.unit.params, job.stage.keys.get("params", ()))
    return [
        EarlierCheckpoint(earlier[other].checkpoint, kind, name, f"{prefix}{name}.checkpoint_dir" in named)
        for kind, prefix, jobs in (("own", "", job.own), ("reference", "reference.", job.reference))
        for other in jobs or ()
        for name in [other.stage.name]
    ]


def _request(
    plan: Plan,
    job: Job,
    attempt: Attempt,
    rank: int,
    cpus: float,
    paths: Paths,
    earlier: dict[Job, Attempt],
    fresh: bool,
    environment: Mapping[str, str],
) -> AttemptRequest:
    """Return the request for one replica, with the paths of its node."""
    setup, folder = setup_of(job.stage, job.unit.params), f"{paths.results}/{attempt.replicas[rank].dir}"
    late: dict[str, Any] = {
        "project.dir": paths.project,  # a stage of that name replaces it below
        "stage.dir": folder,
        "stage.checkpoint_dir": f"{paths.results}/{attempt.checkpoint}",
        "stage.params_file": hidden_file(folder, PARAMS_FILE),
        "stage.cpus": math.ceil(cpus),
        "stage.gpu_ids": GPU_IDS,
    }
    known: dict[str, dict[str, Any]] = {}
    for kind, prefix, jobs in (("own", "", job.own), ("reference", "reference.", job.reference)):
        if jobs is not None:
            known[kind] = {}
        for other in jobs or ():
            name, result = other.stage.name, earlier[other]
            folders = {
                "dir": f"{paths.results}/{result.replicas[0].dir}",
                "checkpoint_dir": f"{paths.results}/{result.checkpoint}",
            }
            late |= {f"{prefix}{name}.{which}": path for which, path in folders.items()}
            known[kind][name] = {**folders, "metrics": result.metrics or {}}
    invocation = invocation_of(plan.grid, job.stage, job.unit, late)
    passed = {name: environment[name] for name in setup.pass_env if name in environment}
    return AttemptRequest(
        token=f"{job.unit.id}.{job.stage.name}.{attempt.number}",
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
        file_params=invocation.file_params,
        env=passed | invocation.env | frozen_variables(paths),
        inputs=invocation.inputs,
        collect=invocation.collect,
        parse=job.stage.keys.get("parse"),
        read=Sources.of(job.stage.keys).read or (),
        timeout=setup.timeout,
        grace=usual_grace(environment) if setup.grace is None else setup.grace,
        cpus=cpus,
        rank=rank,
        weights=list(setup.weights),
        earlier=known,
        python=_python_of(setup, plan.project),
        cwd=invocation.cwd,
        secrets=secrets_in({}, passed) | plan.grid.secrets.marks,
        depth=paths.depth,
        resume_args=invocation.resume_args,
    )
