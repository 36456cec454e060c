"""The launcher's side of `sweeps cancel`, `launch --update` and `status --watch`."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Container, Sequence
from typing import Any

from sweeps.engine.control.orders import CancelJobs
from sweeps.engine.control.progress import LiveStatus
from sweeps.engine.runtime.loop import EventLoop
from sweeps.engine.runtime.open_sweep import OpenSweep
from sweeps.engine.runtime.updating import update
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs, jobs_of
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.store import handover, requests
from sweeps.wording import and_more, counted

_LOOK_SECONDS = 0.2
_FIRST_ROWS_SECONDS = 1.3
_HOLD_SECONDS = 60  # how long a request waits for a launch that has yet to start its stages

_log = logging.getLogger(__name__)


class Steering:
    """Serves requests to a launch during its `with` block.

    A thread takes them, so that a launch can be ended while it still waits for Ray.
    """

    def __init__(self, sweep: OpenSweep) -> None:
        self._sweep = sweep
        self._queue: deque[requests.Request] = deque()
        self._has_begun = False
        self._closed, self._thread = threading.Event(), threading.Thread(target=self._listen, daemon=True)

    def has_requests(self) -> bool:
        return bool(self._queue)

    def __enter__(self) -> "Steering":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        for request in self._queue:
            request.give_back()

    def _listen(self) -> None:
        requests.clear(self._sweep.folder)
        deadline = time.monotonic() + _HOLD_SECONDS
        while not self._closed.wait(_LOOK_SECONDS):
            for request in requests.take(self._sweep.folder):
                self._receive(request)
            while self._queue and not self._has_begun and time.monotonic() > deadline:
                if (request := self._queue.popleft()).body["do"] == "look":
                    request.answer(LiveStatus({}, 0, None, [], ["no stage has started yet"]))
                else:
                    request.answer([], "the launch has not started any stage yet. Try again later.")

    def _receive(self, request: requests.Request) -> None:
        action = request.body["do"]
        _log.log(logging.DEBUG if action == "look" else logging.INFO, "asked to %s", action)
        if action == "end":
            request.answer(["The launch is stopping: its stages have their grace to end."])
            os.kill(os.getpid(), signal.SIGINT)
        else:
            self._queue.append(request)

    async def run(self, loop: EventLoop) -> None:
        self._has_begun = True
        while await asyncio.sleep(_LOOK_SECONDS / 2, True):
            while self._queue:
                request = self._queue[0]
                try:
                    said = await self._apply(loop, handover.opened(request.body))
                except SweepError as refusal:
                    request.answer([], f"{refusal}\nThe sweep goes on as it was.")
                else:
                    request.answer(said)
                self._queue.popleft()

    async def _apply(self, loop: EventLoop, body: dict[str, Any]) -> Sequence[Any]:
        if body["do"] == "look":
            if not loop.following:
                loop.follow_rows()
                await asyncio.sleep(_FIRST_ROWS_SECONDS)
            return loop.controller.progress.live_status()
        if body["do"] == "cancel":
            return self._cancel(loop, body["only"])
        if body["do"] == "update":
            return await update(self._sweep, loop, body)
        raise SweepError("the running launch is of another release, and does not know this request.")

    def _cancel(self, loop: EventLoop, only: list[tuple[str, Any]]) -> list[str]:
        keys, said = cancellation(self._sweep.plan, only, loop.controller.unfinished)
        if keys:
            loop.handle(CancelJobs(keys))
            loop.view.say(said[0])
        return said


def cancellation(
    plan: Plan, only: list[tuple[str, Any]], unfinished: Container[str]
) -> tuple[list[str], list[str]]:
    """Return the keys of the jobs that `cancel --only` means, among the `unfinished`, and what to tell the user."""
    chains, chosen = build_jobs(plan)[1], {run.id for run in select(plan, only, references=False)}
    # They keep their shared stages.
    others = jobs_of((run for run in plan.runs if run.id not in chosen), chains)
    own = (job.key for run_id in chosen for job in chains[run_id] if job not in others)
    keys = dict.fromkeys(key for key in own if key in unfinished)
    if not keys:
        return [], ["Nothing of those runs is running or queued."]
    runs = [run.name for run in plan.runs if run.id in chosen and any(j.key in keys for j in chains[run.id])]
    said = [f"cancelled {', '.join(runs[:5])}{and_more(len(runs) - 5)}"]
    if held_up := [run for run in plan.runs if run.reference in chosen and run.id not in chosen]:
        said.append(
            f"that leaves {counted(len(held_up), 'other run')} without a reference, and so unfinished"
        )
    return list(keys), [*said, "A later launch takes them up again, unless the spec's `exclude` names them."]
