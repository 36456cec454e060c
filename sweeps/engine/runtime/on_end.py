"""`--on-end`: tells a command of the user's how a launch has ended."""

import contextlib
import json
import signal
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.redaction import shown
from sweeps.status import Status
from sweeps.wording import counted, duration

_PATIENCE_SECONDS = 600
_OUTCOMES = {0: "finished", 1: "failed", 2: "refused"}


def summary_of(name: str, folder: Path | None, status: int, error: str | None) -> dict[str, Any]:
    outcome = _OUTCOMES.get(status, "interrupted")
    summary: dict[str, Any] = {"name": name, "folder": folder and str(folder), "outcome": outcome}
    summary |= {"exit_status": status, "error": error and shown(error), "counts": {}, "verdicts": []}
    lines = [f"{name} {'was ' * (status > 1)}{outcome}.", summary["error"]]
    with contextlib.suppress(Exception):  # the command must run even if the folder cannot be read
        if folder and status != 2:
            from sweeps.report.best_points import verdicts
            from sweeps.store.snapshot import Snapshot

            header = Snapshot(folder).header
            summary |= {key: header.get(key) for key in ("counts", "wall_seconds", "cpu_hours", "gpu_hours")}
            counts = ", ".join(
                f"{header['counts'][each]:,} {each}" for each in Status if each in header["counts"]
            )
            runs = counted(sum(header["counts"].values()), "run")
            lines.append(f"{runs}: {counts}, in {duration(header['wall_seconds'])}. Results: {folder}")
            summary["verdicts"] = verdicts(folder) if status < 2 else []
    return {"text": "\n".join(filter(None, [*lines, *summary["verdicts"]])), **summary}


def tell_end(command: str, summary: Mapping[str, Any], environment: Mapping[str, str], view: View) -> None:
    """Run the command in a shell, with the summary on its standard input. Its failure is only a warning."""
    for signum in (signal.SIGTERM, signal.SIGHUP):  # a scheduler may send several
        signal.signal(signum, lambda *_: None)
    try:
        text = json.dumps(summary) + "\n"
        done = subprocess.run(
            command, shell=True, input=text, text=True, env=environment, timeout=_PATIENCE_SECONDS
        )
        if done.returncode:
            view.warn(f"the command of --on-end ended with status {done.returncode}.")
    except subprocess.TimeoutExpired:
        view.warn(f"the command of --on-end was ended after {duration(_PATIENCE_SECONDS)}.")


def with_end(
    work: Callable[[], int],
    command: str | None,
    name: str,
    folder: Path | None,
    environment: Mapping[str, str],
    view: View,
) -> int:
    """Return the work's exit status, or raise as it does. Either way, first tell the command, if there is one."""
    status, error = 1, None
    try:
        return (status := work())
    except BaseException as raised:
        status = 2 if isinstance(raised, SweepError) else 130 if isinstance(raised, KeyboardInterrupt) else 1
        error = None if status > 2 else str(raised) if status == 2 else repr(raised)
        raise
    finally:
        if command:
            tell_end(command, summary_of(name, folder, status, error), environment, view)
