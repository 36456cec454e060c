"""Executes a request with the launcher's own terminal and no supervisor, so that `breakpoint()` works."""

from __future__ import annotations

import os
import select
import subprocess
from pathlib import Path

from sweeps.metrics.output.order import Recorder
from sweeps.metrics.own_files import own_file
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.process import command, outcome, private, stage_setup
from sweeps.node.ranks import without_rank
from sweeps.node.tracing.dependencies import Paths, parse_trace
from sweeps.status import Status


def execute(request: AttemptRequest, scratch: str) -> Outcome:
    with private.set_apart(request, scratch) as given:
        return _execute(given, scratch)


def _execute(request: AttemptRequest, scratch: str) -> Outcome:
    Path(request.dir).mkdir(parents=True)
    Path(request.dir, "stdout.log").touch()
    piped = subprocess.PIPE if request.parse else None
    try:
        stage_setup.write_files(request)
        env = without_rank(os.environ) | stage_setup.environment(request, scratch)
        process = subprocess.Popen(
            command.words_of(request, env),
            cwd=command.working_folder(request),
            env=env,
            stdin=subprocess.DEVNULL if request.rank else None,
            stdout=piped,
            stderr=piped,
        )
    except (OSError, ValueError) as error:
        return Outcome(Status.FAILED, f"could not be started: {error}")
    with Recorder(request.dir, request.parse):  # the logs are written here, so not before this line
        status = _wait(process, request.dir, Path(scratch, "stop", request.token))
    paths = Paths(request.project, request.bundle, request.results)
    ended = Outcome(status, returncode=process.wait())
    return outcome.gather(request, paths, ended, parse_trace(request.dir))


def _wait(process: subprocess.Popen[bytes], folder: str, stop: Path) -> Status:
    """Wait until the process ends or is told to stop. Output that `parse` needs is shown and logged."""
    pipes = {process.stdout: ("stdout.log", 1), process.stderr: ("stderr.log", 2)}
    reading = [pipe for pipe in pipes if pipe]
    while not stop.exists():
        has_ended, ready = process.poll() is not None, select.select(reading, [], [], 0.05)[0]
        for pipe in ready:
            name, fd = pipes[pipe]
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                reading.remove(pipe)
            os.write(fd, data)
            with open(own_file(folder, name), "ab") as log:
                log.write(data)
        if has_ended and not ready:
            return Status.OK
    process.kill()
    return Status.CANCELLED
