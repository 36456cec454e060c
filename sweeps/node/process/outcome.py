"""What an attempt's process left in its folder, summed up for the journal."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
from typing import Any

from sweeps.metrics import rows
from sweeps.metrics.output import parsing
from sweeps.metrics.output.terminal import failure_lines
from sweeps.metrics.own_files import HIDDEN, own_file, publish
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.hooks import argcheck
from sweeps.node.own_names import ENVIRONMENT_FILE, PARAMS_FILE, RETURN_FILE
from sweeps.node.process import command, private
from sweeps.node.process.scrubbing import Scrubber
from sweeps.node.tracing import dependencies
from sweeps.redaction import Secrets, shown
from sweeps.status import Status
from sweeps.wording import counted

_LONGEST_ERROR = 6000
_MOST_WRITTEN = 32
_OWN_FOLDER = 'Write outputs to {stage.dir}, or give the stage `cwd: "{stage.dir}"`'


def gather(
    request: AttemptRequest, paths: dependencies.Paths, ended: Outcome, trace: dependencies.Trace
) -> Outcome:
    """Complete an outcome that has only the process's own facts. Its `error` may tell why it was killed.

    Its status is ok unless it was stopped, and then `failed_at` says when.
    """
    folder, code = request.dir, ended.returncode or 0
    returned, (wrong_values, warnings) = take_returned(folder), argcheck.verdicts(folder)
    scrubber = Scrubber(folder, secrets := private.secrets_for(request))
    scrubber.scrub()
    if secrets:
        returned = Secrets(secrets).hide(returned)
    if returned.get("on_cpu"):
        ended = ended._replace(device="cpu", peak_gpu_bytes=None, gpu_shared=None, gpu_busy=None)
    if ended.status == Status.CANCELLED and returned.get("failed_at", math.inf) < (ended.failed_at or 0):
        # It had raised, and was only slow to exit when a peer's failure got it stopped.
        ended = ended._replace(status=Status.FAILED, error=returned["error"].strip()[-_LONGEST_ERROR:])
    elif wrong_values and ended.status in (Status.OK, Status.FAILED):
        ended = ended._replace(status=Status.FAILED, error="\n".join(wrong_values))
    elif code or ended.status != Status.OK:
        status = Status.FAILED if ended.status == Status.OK else ended.status
        error = _explain(request, status, code, returned.get("error"), ended.error)
        ended = ended._replace(status=status, error=error).warned(*command.advice(request, error))
    elif trace["signal"]:
        error = "it got SIGTERM from outside, and exited with 0 before its end"
        ended = ended._replace(status=Status.LOST, error=error)
    elif trace["failed"]:
        ended = ended.failed(min(trace["failed"]))
    elif trace["foreign"]:
        error = f"it read {min(trace['foreign'])} after another run had overwritten this run's. {_OWN_FOLDER}"
        ended = ended.failed(error)
    try:
        rows.append_stages_own(folder)
        scrubber.scrub()
        doubts = parsing.parse_output(folder, request.parse, request.rank) if request.parse else []
        if ended.status == Status.OK:
            warnings += doubts
            _sync_files(folder)
    except OSError as failure:
        ended = ended.failed(f"its files could not be saved: {failure}")
    for name in (PARAMS_FILE, *[ENVIRONMENT_FILE] * bool(request.python)):
        publish(folder, name)
    logged = rows.survey_attempt(folder)
    files, written, trace_warnings = dependencies.read_trace(folder, paths, trace)
    if not os.path.exists(own_file(folder, "stdout.log")):
        files = {name: seen for name in paths.modules() if (seen := paths.fingerprint(name))} | files
        warnings.append(
            "it cleared its own folder, and with that its logs and the record of its code, so an edit to any module "
            "makes it stale. Give it a folder inside, such as {stage.dir}/out"
        )
    if logged.broken:
        warnings.append(f"passed over {counted(logged.broken, 'broken line')} of metrics: not a JSON object")
    if len(logged.kinds) == rows.MOST_KEYS:
        warnings.append(f"only the first {rows.MOST_KEYS:,} keys that it logged are tabulated")
    ended = ended.warned(*warnings, *trace_warnings, *filter(None, [returned.get("warning")]))
    return without_secrets(ended, request)._replace(
        logged=logged.kinds or None,
        rows=logged.rows or None,
        returned=[key for key in returned.get("metrics", ()) if key in logged.kinds] or None,
        metrics=logged.last | returned.get("metrics", {}),
        files=files,
        wrote={name: paths.fingerprint(name) for name in written[-_MOST_WRITTEN:]},
        failed_at=returned.get("failed_at", (ended.started or 0) + (ended.seconds or 0)),
    )


def without_secrets(ended: Outcome, request: AttemptRequest) -> Outcome:
    """Return the outcome with its secrets hidden, since a traceback or a warning may quote a token."""
    if not ended.error and not ended.warnings:
        return ended
    secrets = Secrets(private.secrets_for(request))
    return ended._replace(
        error=ended.error and shown(ended.error, secrets),
        warnings=ended.warnings and [shown(warning, secrets) for warning in ended.warnings],
    )


def take_returned(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, RETURN_FILE)
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        os.unlink(path)
        return dict(json.load(file))
    return {}


def _explain(
    request: AttemptRequest, status: Status, returncode: int, traceback: str | None, cause: str | None
) -> str:
    if status == Status.TIMEOUT:
        return f"timed out after {request.timeout:g} s"
    if status == Status.LOST:
        return "it got SIGTERM from outside"
    if status == Status.CANCELLED:
        return "stopped by the launcher"
    log = own_file(request.dir, "stderr.log")
    if (number := -returncode) > 0:
        name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
        tail = failure_lines(log, 40) if name == "SIGKILL" and not cause else []
        return "\n".join([f"killed by {name}" + (f" ({cause} on its node)" if cause else ""), *tail])
    if traceback:
        return traceback.strip()[-_LONGEST_ERROR:]
    return "\n".join([f"exited with code {returncode}", *failure_lines(log, 40)])


def _sync_files(folder: str) -> None:
    """Flush an attempt's files to disk: the journal is about to call it done, which must hold after a power cut."""
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            _sync_files(entry.path)
        elif entry.name.removeprefix(HIDDEN)[:1] != "." and entry.name != HIDDEN + PARAMS_FILE:
            with contextlib.suppress(PermissionError):
                if entry.is_file(follow_symlinks=False) and entry.stat().st_size:
                    with open(entry.path, "rb", buffering=0) as file:
                        os.fsync(file.fileno())
