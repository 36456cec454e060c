"""One run in the foreground, without Ray, so that `breakpoint()` works. Its files never count as results."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from sweeps.bundle import bundle_root
from sweeps.engine import requests
from sweeps.engine.progress import View
from sweeps.errors import SweepError
from sweeps.metrics import parsing, rows
from sweeps.node import outcome, prepare
from sweeps.node.call import fresh_command
from sweeps.node.hardware import describe
from sweeps.node.host import Host
from sweeps.node.request import Request, torchrun_variables, with_gpu_ids
from sweeps.node.sources import Paths
from sweeps.plan.jobs import Job, build_jobs
from sweeps.spec.model import Plan
from sweeps.spec.resolve import setup_of
from sweeps.store.state import Attempt, Replica, State
from sweeps.wording import suggest


def debug(plan: Plan, name: str, view: View) -> int:
    run = next((run for run in plan.runs if name in (run.name, run.id)), None)
    if run is None:
        raise SweepError(f"there is no run '{name}'. {suggest(name, (run.name for run in plan.runs[:5000]))}")
    jobs, chains = build_jobs(plan)
    wanted = {job for own in chains[run.id] for job in (own, *own.needs)}
    folder = tempfile.mkdtemp(prefix="sweeps-debug-")
    paths, done = Paths(str(plan.project), str(bundle_root()), folder), dict[Job, Attempt]()
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the stage, or its debugger
    with tempfile.TemporaryDirectory() as scratch:
        host = Host(dict(os.environ), scratch)
        for job in (job for job in jobs if job in wanted):
            view.say(f"== {job.name}")
            code, done[job] = _run_job(plan, job, paths, done, host, view)
            if code:
                view.warn(f"{job.name} ended with code {code}. Its files are in {folder}")
                return 130 if code == -signal.SIGINT else 1
            view.say(f"== ok {json.dumps(done[job].metrics, ensure_ascii=False)}")
    view.say(f"The files are in {folder}")
    return 0


def _run_job(
    plan: Plan, job: Job, paths: Paths, done: dict[Job, Attempt], host: Host, view: View
) -> tuple[int, Attempt]:
    needs = setup_of(job.stage, job.unit.params).needs
    folders = requests.next_folders(job, len(needs), State(), paths.results)
    gpus, port, processes = _visible_gpus(), host.free_port(), []
    try:
        for rank, need in enumerate(needs):
            request = requests.build_request(plan, job, folders, rank, paths, done, fresh=True)[0]
            if need.gpus != 0 and gpus:
                request["gpus"], request["visible_gpus"] = [gpus[rank % len(gpus)]], gpus
            if "replicas" in job.stage.keys:
                local_rank = rank % len(gpus) if request["gpus"] else rank
                variables = torchrun_variables(rank, len(needs), local_rank, len(needs), "127.0.0.1", port)
                request["env"] = variables | request["env"]
            processes.append(_start(request, host.scratch))
        code = _wait(processes, f"{paths.results}/{folders.dirs[0]}")
    finally:
        for process in processes:
            process.kill()
    folder = f"{paths.results}/{folders.dirs[0]}"
    for warning in parsing.parse_output(folder, job.stage.keys["parse"]) if "parse" in job.stage.keys else ():
        view.warn(warning)
    logged = rows.survey(f"{folder}/{rows.METRICS_FILE}").last
    found = logged | outcome.take_returned(folder).get("metrics", {})
    replicas = [Replica(folders.dirs[0], "")]
    return code, Attempt(1, 1, job.unit.name, folders.checkpoint, "", {}, {}, replicas, metrics=found)


def _visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu]
    return [str(index) for index, _ in enumerate(describe()["gpus"])]


def _start(request: Request, scratch: str) -> subprocess.Popen[bytes]:
    request = with_gpu_ids(request)
    Path(request["dir"]).mkdir(parents=True)
    prepare.write_files(request)
    words = request["command"] or fresh_command(request["call"] or "", prepare.code_root(request))
    first = request["rank"] == 0
    piped = subprocess.PIPE if request["parse"] and first else None
    try:
        return subprocess.Popen(
            [sys.executable if words[0] == "python" else words[0], *words[1:]],
            cwd=request["project"],
            env=os.environ | prepare.environment(request, scratch),
            stdin=None if first else subprocess.DEVNULL,
            stdout=piped,
            stderr=piped,
        )
    except OSError as error:
        raise SweepError(f"cannot start {words[0]}: {error.strerror}.") from None


def _wait(processes: list[subprocess.Popen[bytes]], folder: str) -> int:
    """The first code that is not 0. Output that `parse` needs is shown and logged."""
    pipes = {processes[0].stdout: ("stdout.log", 1), processes[0].stderr: ("stderr.log", 2)}
    reading = [pipe for pipe in pipes if pipe]
    while True:
        codes = [process.poll() for process in processes]
        ready = select.select(reading, [], [], 0.05)[0]
        for pipe in ready:
            name, fd = pipes[pipe]
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                reading.remove(pipe)
            os.write(fd, data)
            with open(f"{folder}/{name}", "ab") as log:
                log.write(data)
        if not ready and (any(codes) or None not in codes):
            return next(filter(None, codes), 0)
