"""What an attempt's process left in its folder, summed up for the journal."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
from typing import Any

from sweeps.metrics import parsing, rows
from sweeps.metrics.own_files import HIDDEN, own_file, publish
from sweeps.metrics.terminal import failure_lines
from sweeps.node import argcheck, command, private, sources
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.files import ENVIRONMENT_FILE, PARAMS_FILE, RETURN_FILE
from sweeps.node.scrubbing import Scrubber
from sweeps.redaction import Secrets, shown
from sweeps.status import Status
from sweeps.wording import counted

_LONGEST_ERROR = 6000
_MOST_WRITTEN = 32


def gather(request: AttemptRequest, paths: sources.Paths, ended: Outcome) -> Outcome:
    """Completes an outcome that has only the process's own facts.

    Its status is ok unless it was stopped, and then `failed_at` says when.
    """
    folder, code = request.dir, ended.returncode or 0
    returned, warnings = take_returned(folder), argcheck.take_warnings(folder)
    scrubber = Scrubber(folder, secrets := private.secrets_for(request))
    scrubber.scrub()
    if secrets:
        returned = Secrets(secrets).hide(returned)
    if returned.get("on_cpu"):
        ended = ended._replace(device="cpu", peak_gpu_bytes=None, gpu_shared=None, gpu_busy=None)
    if ended.status == Status.CANCELLED and returned.get("failed_at", math.inf) < (ended.failed_at or 0):
        # It had raised, and was only slow to exit when a peer's failure got it stopped.
        ended = ended._replace(status=Status.FAILED, error=returned["error"].strip()[-_LONGEST_ERROR:])
    elif code or ended.status != Status.OK:
        status = Status.FAILED if ended.status == Status.OK else ended.status
        error = _explain(request, status, code, returned.get("error"))
        ended = ended._replace(status=status, error=error).warned(*command.advice(request, error))
    try:
        rows.append_stages_own(folder)
        scrubber.scrub()
        doubts = parsing.parse_output(folder, request.parse) if request.parse else []
        if ended.status == Status.OK:
            warnings += doubts
            _sync_files(folder)
    except OSError as failure:
        ended = ended.failed(f"its files could not be saved: {failure}")
    for name in (PARAMS_FILE, *[ENVIRONMENT_FILE] * bool(request.python)):
        publish(folder, name)
    logged = rows.survey_attempt(folder)
    if not os.path.exists(own_file(folder, "stdout.log")):
        warnings.append(
            "it cleared its own folder, and with that its logs and the record of its code, so edits will go "
            "unnoticed. Give it a folder inside, such as {stage.dir}/out"
        )
    if logged.broken:
        warnings.append(f"passed over {counted(logged.broken, 'broken line')} of metrics: not a JSON object")
    if len(logged.kinds) == rows.MOST_KEYS:
        warnings.append(f"only the first {rows.MOST_KEYS:,} keys that it logged are tabulated")
    files, written, trace_warnings = sources.read_trace(folder, paths)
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
    """A traceback or a warning may quote a token."""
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


def _explain(request: AttemptRequest, status: Status, returncode: int, traceback: str | None) -> str:
    if status == Status.TIMEOUT:
        return f"timed out after {request.timeout:g} s"
    if status == Status.CANCELLED:
        return "stopped by the launcher"
    if returncode < 0:
        name = (
            signal.Signals(-returncode).name
            if -returncode in set(signal.Signals)
            else f"signal {-returncode}"
        )
        hint = " (the kernel does this when memory runs out)" if name == "SIGKILL" else ""
        return f"killed by {name}{hint}"
    if traceback:
        return traceback.strip()[-_LONGEST_ERROR:]
    tail = failure_lines(own_file(request.dir, "stderr.log"), 40)
    return "\n".join([f"exited with code {returncode}", *tail])


def _sync_files(folder: str) -> None:
    """The journal is about to call this attempt done, which must hold after a power cut as well."""
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            _sync_files(entry.path)
        elif entry.name.removeprefix(HIDDEN)[:1] != "." and entry.name != HIDDEN + PARAMS_FILE:
            with contextlib.suppress(PermissionError):
                if entry.is_file(follow_symlinks=False) and entry.stat().st_size:
                    with open(entry.path, "rb", buffering=0) as file:
                        os.fsync(file.fileno())
