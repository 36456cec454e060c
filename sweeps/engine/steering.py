"""The launcher's side of `sweeps cancel`, `launch --update` and `status --watch`."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeps.engine import disk, notices
from sweeps.engine.live import LiveRows
from sweeps.engine.orders import Cancel
from sweeps.engine.progress import Picture
from sweeps.engine.rereading import Rereading
from sweeps.engine.shell import Shell, Watcher
from sweeps.engine.work import work_for
from sweeps.errors import SweepError
from sweeps.plan.jobs import build_jobs, jobs_of
from sweeps.plan.source import with_drawn
from sweeps.schedule import fit
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan
from sweeps.spec.overrides import select
from sweeps.store import requests
from sweeps.wording import and_more, counted

if TYPE_CHECKING:
    from sweeps.engine.launch import Launch

_LOOK_SECONDS = 0.2
_FIRST_ROWS_SECONDS = 1.3
_HOLD_SECONDS = 60  # how long a request waits for a launch that has yet to start its stages

_log = logging.getLogger(__name__)


class Steering(Watcher):
    def __init__(self, launch: "Launch") -> None:
        self._launch = launch
        self._queue: deque[requests.Request] = deque()
        self._has_begun = False

    @property
    def is_busy(self) -> bool:  # type: ignore[override]
        return bool(self._queue)

    @contextlib.contextmanager
    def listening(self, folder: Path) -> Iterator[None]:
        """A thread takes the requests, so that a launch can be ended while it still waits for Ray or for nodes."""

        def listen() -> None:
            requests.clear(folder)
            deadline = time.monotonic() + _HOLD_SECONDS
            while not closed.wait(_LOOK_SECONDS):
                for request in requests.take(folder):
                    self._receive(request)
                while self._queue and not self._has_begun and time.monotonic() > deadline:
                    if self._queue[0].body["do"] == "look":
                        self._queue.popleft().answer(Picture({}, 0, None, [], ["no stage has started yet"]))
                        continue
                    self._queue.popleft().answer(
                        [], "the launch has not started any stage yet. Try again later."
                    )

        closed, thread = threading.Event(), threading.Thread(target=listen, daemon=True)
        thread.start()
        try:
            yield
        finally:
            closed.set()
            thread.join()
            for request in self._queue:
                request.give_back()

    def _receive(self, request: requests.Request) -> None:
        _log.log(
            logging.DEBUG if request.body["do"] == "look" else logging.INFO, "asked to %s", request.body["do"]
        )
        if request.body["do"] == "end":
            request.answer(["The launch is stopping: its stages have 10 s to end. Launch again to resume."])
            os.kill(os.getpid(), signal.SIGINT)
        else:
            self._queue.append(request)

    async def run(self, shell: Shell) -> None:
        self._has_begun = True
        while await asyncio.sleep(_LOOK_SECONDS / 2, True):
            while self._queue:
                request = self._queue[0]
                try:
                    said = await self._apply(shell, request.body)
                except SweepError as refusal:
                    request.answer([], f"{refusal}\nThe sweep goes on as it was.")
                else:
                    request.answer(said)
                self._queue.popleft()

    async def _apply(self, shell: Shell, body: dict[str, Any]) -> Sequence[Any]:
        if body["do"] == "look":
            if not any(isinstance(watcher, LiveRows) for watcher in shell.watchers):
                shell.watch([*shell.watchers, LiveRows()])
                await asyncio.sleep(_FIRST_ROWS_SECONDS)
            return shell.controller.progress.picture()
        if body["do"] == "cancel":
            return self._cancel(shell, body["only"])
        if body["do"] != "update":
            raise SweepError("the running launch is of another release, and does not know this request.")
        plan = await asyncio.to_thread(self._read, body)
        self._launch.rereading = Rereading(plan, shell.journal.state, self._launch.folder)
        try:
            return self._update(shell, plan, body["options"])
        except SweepError:
            self._launch.rereading.undo()
            raise

    def _cancel(self, shell: Shell, only: list[tuple[str, Any]]) -> list[str]:
        plan, unfinished = self._launch.plan, shell.controller.scheduler.unfinished
        chains, chosen = build_jobs(plan)[1], {run.id for run in select(plan, only, references=False)}
        # They keep their shared stages.
        others = jobs_of((run for run in plan.runs if run.id not in chosen), chains)
        own = (job.key for run_id in chosen for job in chains[run_id] if job not in others)
        keys = dict.fromkeys(key for key in own if key in unfinished)
        if not keys:
            return ["Nothing of those runs is running or queued."]
        runs = [
            run.name for run in plan.runs if run.id in chosen and any(j.key in keys for j in chains[run.id])
        ]
        said = [f"cancelled {', '.join(runs[:5])}{and_more(len(runs) - 5)}"]
        if held_up := [run for run in plan.runs if run.reference in chosen and run.id not in chosen]:
            said.append(
                f"that leaves {counted(len(held_up), 'other run')} without a reference, and so unfinished"
            )
        shell.handle(Cancel(list(keys)))
        shell.view.say(said[0])
        return [*said, "A later launch takes them up again, unless the spec's `exclude` names them."]

    def _read(self, body: dict[str, Any]) -> Plan:
        launch = self._launch
        old, spec = launch.spec_plan, body["spec"]
        for key in ("project", "freeze"):
            if spec.get(key) != old.document.get(key):
                raise SweepError(f"`{key}` cannot change while a launch runs.")
        plan = load_plan(
            spec | {"project": str(old.project), "name": old.name},
            on_cluster=bool(launch.options.address),
            code=lambda _: contextlib.nullcontext(launch.code.runs_in),
            kept=body["floats"],
        )
        # As written, so that a later launch of the same file has nothing new to record.
        plan.document = {key: plan.document[key] for key in spec} | {
            k: spec[k] for k in ("project", "name") if k in spec
        }
        return plan

    def _update(self, shell: Shell, plan: Plan, asked: dict[str, Any]) -> list[str]:
        launch, state, controller = self._launch, shell.journal.state, shell.controller
        if controller.halted:
            raise SweepError("the launch is stopping. Launch again once it has ended.")
        options, on_disk = dataclasses.replace(launch.options, **asked), disk.view_of(launch.paths)
        if options.stale == "pin" and not launch.code.is_frozen:
            raise SweepError("--stale pin cannot change the code of a launch that is running.")
        # An attempt that is running holds its code in memory, as a checkpoint would.
        busy = {attempt.checkpoint for attempt in state.running.values()}
        strict = on_disk._replace(has_files=lambda folder: folder in busy or on_disk.has_files(folder))
        work = work_for(with_drawn(plan, state), options, state, strict)
        assessment = work.assessment
        hit = {*assessment.reset, *(job.key for job in assessment.continued)} & state.running.keys()
        if hit := hit - launch.excused:
            job = next(job for job in work.jobs if job.key in hit)
            cause = next(iter(assessment.restarted.get(job, ())), "it would have to be executed again")
            raise SweepError(
                f"{job.name}{and_more(len(hit) - 1)} is running, and would be stale: {cause}. "
                "Wait for it, or cancel it first."
            )
        assessment.reset = [key for key in assessment.reset if key not in state.running]
        if assessment.undecided:
            raise SweepError(
                notices.stale_refusal(assessment, state, launch.folder, Path(launch.paths.project))
            )
        if (unmet := shell.misfits(assessment.todo)) and not options.wait_for_nodes:
            raise SweepError(fit.explain_misfits(unmet, shell.backend.nodes))
        before, was_running = {run.id for run in launch.plan.runs}, set(state.running)
        launch.replace_work(shell, plan, work, options)
        after, keys = {run.id for run in work.plan.runs}, {job.key for job in work.jobs}
        said = f"updated: {counted(len(after - before), 'run')} added, {len(before - after):,} removed"
        said += (
            f", {counted(len(was_running - keys), 'running stage')} cancelled" if was_running - keys else ""
        )
        shell.view.say(said)
        return [said]
