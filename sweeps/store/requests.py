"""Requests to a running launch, as files in its results folder: they need no port, and cross NFS.

The asker writes `<id>.request`. The launcher renames it to `<id>.taken`, and writes `<id>.answer`. An asker that
gives up removes its request, so only one of the two can succeed.
"""

import contextlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.errors import SweepError
from sweeps.redaction import known
from sweeps.store import handover, layout, lock
from sweeps.store.safe_files import refresh, replacing

_PATIENCE_SECONDS = 70  # NFS can hide a new file for a minute


class NoLaunch(SweepError):
    """No launch took the request, and none will."""


class Request(NamedTuple):
    path: Path
    body: dict[str, Any]

    def answer(self, said: Sequence[Any], refusal: str | None = None) -> None:
        with contextlib.suppress(OSError):
            _write(self.path.with_suffix(".answer"), known().hide({"said": said, "refusal": refusal}))
            self.path.unlink()

    def give_back(self) -> None:
        """Put the request back once the launch is over, so that the asker finds that nobody took it."""
        with contextlib.suppress(OSError):
            self.path.rename(self.path.with_suffix(".request"))


def _write(path: Path, data: dict[str, Any]) -> None:
    with replacing(path) as draft, open(draft, "x", opener=lambda p, f: os.open(p, f, 0o600)) as file:
        json.dump(data, file)


def ask(folder: Path, body: dict[str, Any]) -> list[Any]:
    """Send a request to the running launch, and wait for what it says. Raises NoLaunch, or SweepError if refused."""
    with handover.sealed(body) as harmless:
        return _ask(folder, harmless)


def _ask(folder: Path, body: dict[str, Any]) -> list[Any]:
    holder = lock.holder_of(folder)
    if not holder:
        raise NoLaunch(f"no launch is running in {folder}.")
    path = folder / layout.REQUESTS / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.request"
    try:
        path.parent.mkdir(exist_ok=True)
        _write(path, {"to": _identity(holder), "body": body})
    except OSError as error:
        raise SweepError(f"cannot write a request into {folder}: {error.strerror}.") from None
    try:
        answer = _await_answer(folder, path, holder)
    finally:
        path.unlink(missing_ok=True)
    if answer["refusal"]:
        raise SweepError(answer["refusal"])
    return list(answer["said"])


def _await_answer(folder: Path, path: Path, holder: dict[str, Any]) -> Any:
    answer, beat, heard = path.with_suffix(".answer"), holder.get("beat"), time.monotonic()
    while True:
        now = lock.holder_of(folder)
        if refresh(folder, str(answer.relative_to(folder))) and answer.exists():
            reply = json.loads(answer.read_bytes())
            answer.unlink()
            return reply
        if now and now.get("beat") != beat:
            beat, heard = now.get("beat"), time.monotonic()
        is_silent = time.monotonic() - heard > lock.SILENCE_SECONDS
        is_late = time.time_ns() - int(path.name.partition("-")[0]) > _PATIENCE_SECONDS * 10**9
        if (has_ended := not now or _identity(now) != _identity(holder) or is_silent) or is_late:
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
                raise NoLaunch(f"no launch in {folder} answers, so nothing was changed.")
            if has_ended:
                raise SweepError(
                    "the launch ended while it had the request. `sweeps status` shows what holds."
                )
        time.sleep(0.05)


def _identity(process: dict[str, Any]) -> list[Any]:
    return [process[key] for key in ("host", "pid", "birth")]


def take(folder: Path) -> Iterator[Request]:
    """Claim and yield the requests to this process, oldest first, from root, this user or the journal's owner only."""
    if not refresh(folder, layout.REQUESTS) or (folder / layout.REQUESTS).is_symlink():
        return
    for path in sorted((folder / layout.REQUESTS).glob("*.request")):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            # A spec is commands to run, so the right to write into the folder must not be enough.
            if path.lstat().st_uid not in (0, os.geteuid(), (folder / layout.JOURNAL).stat().st_uid):
                continue
            letter = json.loads(path.read_bytes())
            if letter["to"] == _identity(lock.this_process()):
                yield Request(path.rename(path.with_suffix(".taken")), letter["body"])


def clear(folder: Path) -> None:
    """Remove what killed launchers and askers left, but for what an asker may yet read."""
    with contextlib.suppress(OSError):
        for path in [] if (inbox := folder / layout.REQUESTS).is_symlink() else inbox.iterdir():
            if path.suffix == ".taken" or time.time() - path.lstat().st_mtime > 10 * _PATIENCE_SECONDS:
                path.unlink()
