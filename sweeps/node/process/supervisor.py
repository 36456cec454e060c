"""Runs attempts for one worker, one at a time: starts each, watches it, and leaves nothing behind."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sweeps.metrics.output.order import Recorder
from sweeps.metrics.own_files import LOG_FILES, own_file
from sweeps.node import cores
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.gpu import gpu_use
from sweeps.node.hooks import argcheck
from sweeps.node.hooks.frozen import FrozenCode
from sweeps.node.process import command, descendants, fork_choice, forked, outcome, private, stage_setup
from sweeps.node.process.call import run_call
from sweeps.node.process.delays import Delays
from sweeps.node.process.script import run_script
from sweeps.node.pulse import Pulse
from sweeps.node.tracing import dependencies
from sweeps.node.tracing.data_files import DataWatch
from sweeps.status import Status

LEFTOVER_GRACE_SECONDS = 2.0
LIFELINE = 0  # standard input, a pipe that closes when the launch is over
KILL_ALL = "kill"  # in place of a token: the grace of all that were told to stop is over

_TICK_SECONDS = 0.1
_PIDFD_OPEN = 434  # the system call's number


class Abandoned(Exception):
    """The worker or the launch is gone."""


@dataclass
class Supervisor:
    connection: socket.socket
    scratch: str
    python: str | None  # the stages' `python` for which this interpreter was started
    preload_errors: dict[str, str]
    group: int | None = None  # the process group of the stage under way
    leftovers_until: float | None = None  # when the grace ends, once the stage has been told to stop
    stopped_at: float | None = None  # when it was told so, by the wall clock
    base_environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    def __post_init__(self) -> None:
        self._data = DataWatch(self.scratch)
        self._oom_kills = descendants.oom_kills()
        self._is_preempted = False

    def serve(self) -> None:
        descendants.adopt_orphans()
        with self.connection.makefile("rb") as requests, contextlib.suppress(Abandoned, ConnectionError):
            try:
                while self._next_request() and (line := requests.readline()):
                    self._send(self._guarded(AttemptRequest(**json.loads(line)))._asdict())
            finally:
                descendants.kill_all(self._survivors)

    def _next_request(self) -> bool:
        return LIFELINE not in select.select([self.connection.fileno(), LIFELINE], [], [])[0]

    def _send(self, message: dict[str, Any]) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def _guarded(self, request: AttemptRequest) -> Outcome:
        """Run an attempt so that a fault of ours costs this attempt alone, and is reported as what it is."""
        try:
            return self._attempt(request)
        except (Abandoned, ConnectionError):
            raise
        except Exception:
            error = f"ray-sweeps failed while it supervised the stage:\n{traceback.format_exc().strip()}"
        descendants.kill_all(self._survivors)
        descendants.reap()
        self.group = self.leftovers_until = None
        return outcome.without_secrets(Outcome(Status.FAILED, error), request)

    def _attempt(self, request: AttemptRequest) -> Outcome:
        if self._told_to(request.token):
            return Outcome(Status.CANCELLED, "stopped before it started")
        paths = dependencies.Paths(request.project, request.bundle, request.results, depth=request.depth)
        self._is_preempted = False
        with cores.claimed(int(request.cpus), request.gpus) as claims, contextlib.ExitStack() as recording:
            try:
                recording.callback((pulse := Pulse(request.dir)).close)
                stage_setup.write_files(request)
                env = stage_setup.environment(request, self.scratch)
                forks = fork_choice.can_fork(request, self.python)
                argv = None if forks and request.call else command.words_of(request, env)
                warnings = _note_sources(request, paths, argv)
                if forks and argv:
                    refusal = fork_choice.refusal_of(request, self.scratch)
                    forks = refusal is None and fork_choice.has_script(request, argv)
                    warnings += [f"`preload` saves nothing, as the script {refusal}"] if refusal else []
                if argv and (frozen := FrozenCode.of(env)):
                    argv, unserved = command.from_kept_code(request, argv, frozen)
                    if unserved:
                        reason = f"{min(unserved)} is not the frozen code's"
                        return Outcome(Status.LOST, reason, is_unserved=True, files=unserved)
                command.hide_named_logs(request, argv or [])
                recorder = recording.push(Recorder(request.dir, request.parse))
                self._data.begin(request)
                baseline = _resident_bytes()
                with cores.pinned(list(claims)):
                    started, clock = time.time(), time.perf_counter()
                    pid = self.group = self._start(request, argv, forks, env, [pulse, *claims.values()])
            except (OSError, ValueError) as error:
                return Outcome(Status.FAILED, f"could not be started: {error}")
            delays = Delays(pid, self._survivors)
            recorder.__enter__()  # its thread starts only now: after the fork, and off the stage's cores
            cpus, device = sorted(claims) or None, stage_setup.device_of(request)
            pulse.facts = {"started": started, "cpus": cpus, "device": device}
            pulse.facts["gpus"] = list(request.gpus) or None
            recording.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, self._on_sigterm))
            try:
                self._send({"pid": pid})
                with gpu_use.watched(request.gpus, self.scratch, self._survivors) as on_gpu:
                    stopped, status, usage = self._watch(pid, request, delays, pulse)
                    seconds = time.perf_counter() - clock
                warnings += self._end_leftovers()
            except (Abandoned, ConnectionError):
                self._let_it_save(request, delays, pulse)
                raise
            self.group = None
        if request.cpus >= 1 and not claims and cores.can_pin():
            warnings.append("ran unpinned, as no cores of its own were free; its timings are less steady")
        warnings += [f"could not preload {name}: {error}" for name, error in self.preload_errors.items()]
        ended = Outcome(
            stopped or Status.OK,
            returncode=os.waitstatus_to_exitcode(status),
            started=started,
            failed_at=self.stopped_at if stopped else None,
            seconds=seconds,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            cpu_wait_seconds=delays.cpu_wait_seconds,
            paused_seconds=delays.paused_seconds,
            peak_rss_bytes=usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
            baseline_rss_bytes=baseline,
            cpus=cpus,
            device=device,
            **on_gpu,
        )
        trace = dependencies.parse_trace(request.dir)
        found = self._data.end(request, paths, trace)
        for reason in () if stopped else trace["unforkable"]:
            fork_choice.refuse(request, self.scratch, reason)
            return ended._replace(
                status=Status.LOST, error=f"it {reason}, so it starts again in a new interpreter"
            )
        found |= dependencies.packages_in(trace, paths, not request.python)
        if ended.returncode == -signal.SIGKILL and not stopped:
            before, self._oom_kills = self._oom_kills, descendants.oom_kills()
            ended = ended._replace(error=None if before == self._oom_kills else "memory ran out")
        ended = outcome.gather(request, paths, ended.warned(*warnings), trace)
        slow = {module: float(seconds) for module, seconds in trace["slow"].items()}
        return ended._replace(files={**found, **ended.files}, imports=slow)

    def _on_sigterm(self, *_: object) -> None:
        """Note a SIGTERM and live on: a scheduler signals all of a job's processes, and the stage's grace needs us."""
        self._is_preempted = True

    def _tell_to_end(self, request: AttemptRequest) -> None:
        self.leftovers_until, self.stopped_at = time.monotonic() + request.grace, time.time()
        # To many programs a second SIGTERM means "at once".
        if not dependencies.parse_trace(request.dir)["signal"]:
            descendants.send(self._survivors(), signal.SIGTERM)

    def _let_it_save(self, request: AttemptRequest, delays: Delays, pulse: Pulse) -> None:
        """End a stage in good order though nobody is left to report to."""
        if self.leftovers_until is None:
            self._tell_to_end(request)
        until = self.leftovers_until or 0
        while self._survivors() and time.monotonic() < until and not self._told_to(KILL_ALL):
            time.sleep(_TICK_SECONDS)
            pulse.beat(delays.tick())
        descendants.kill_all(self._survivors)

    def _start(
        self,
        request: AttemptRequest,
        argv: list[str] | None,
        forks: bool,
        env: dict[str, str],
        held: list[Any],
    ) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with contextlib.ExitStack() as opened:
            streams: list[int] = []
            for path in (os.devnull, *(own_file(request.dir, name) for name in LOG_FILES)):
                streams.append(os.open(path, flags if streams else os.O_RDONLY, 0o666))
                opened.callback(os.close, streams[-1])
            cwd = command.working_folder(request)
            if argv and not forks:
                # Not `os.posix_spawn`, which cannot start a session in conda's Python.
                process = subprocess.Popen(
                    argv,
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    cwd=cwd,
                    env=self.base_environment | env,
                    start_new_session=True,
                )
                process.returncode = 0  # we reap it ourselves, for its use of resources
                return process.pid
            if not (pid := os.fork()):
                os.close(self.connection.detach())
                for inherited in (self._data, *held):
                    inherited.close()
                call = functools.partial(run_call, request.call or "", request.code_root)
                forked.become_stage(
                    functools.partial(run_script, argv) if argv else call,
                    request.code_root,
                    cwd,
                    env,
                    streams,
                )
            return pid

    def _watch(
        self, pid: int, request: AttemptRequest, delays: Delays, pulse: Pulse
    ) -> tuple[Status | None, int, resource.struct_rusage]:
        """Wait for the stage's own process. Returns why it was stopped, if it was, and how it ended."""
        now, deadline, kill_at = 0.0, request.timeout or math.inf, math.inf  # by a clock that skips pauses
        stopped: Status | None = None
        with _exit_signal(pid) as exited:
            while True:
                self._pause(max(0, min(_TICK_SECONDS if exited else 0.002, deadline - now)), exited)
                pulse.beat(now := delays.tick())
                self._data.collect()
                ended, status, usage = os.wait4(-1, os.WNOHANG)
                while ended not in (0, pid):  # an orphan that we adopted
                    ended, status, usage = os.wait4(-1, os.WNOHANG)
                if ended:
                    return stopped or (Status.LOST if self._is_preempted else None), status, usage
                if not stopped and (
                    stopped := Status.TIMEOUT if now >= deadline else self._why_stop(request)
                ):
                    deadline, kill_at = math.inf, now + request.grace
                    self._tell_to_end(request)
                if stopped and (now >= kill_at or self._told_to(KILL_ALL)):
                    descendants.send(self._survivors(), signal.SIGKILL)

    def _why_stop(self, request: AttemptRequest) -> Status | None:
        if self._told_to(request.token):
            return Status.CANCELLED
        if self._is_preempted:
            return Status.LOST
        if argcheck.SENT_VARIABLE in request.env and argcheck.has_lasting_error(request.dir):
            return Status.FAILED
        return None

    def _end_leftovers(self) -> list[str]:
        """End what the stage left running, before its cores and GPU go to another."""
        until, self.leftovers_until = self.leftovers_until, None
        if (descendants.LINUX and not descendants.reap()) or not self._survivors():
            return []
        if until is None:  # they have not had their SIGTERM yet
            until = time.monotonic() + LEFTOVER_GRACE_SECONDS
            descendants.send(self._survivors(), signal.SIGTERM)
        while self._survivors() and time.monotonic() < until and not self._told_to(KILL_ALL):
            self._pause(0.01, [])
        all_dead = descendants.kill_all(self._survivors)
        descendants.reap()
        return [] if all_dead else ["a process of this stage could not be killed, and may still hold its GPU"]

    def _survivors(self) -> set[int]:
        return descendants.descendants(os.getpid(), group=self.group)

    def _pause(self, seconds: float, wake_on: list[int]) -> None:
        # The worker sends nothing during an attempt, so its socket turns readable only by closing.
        ready = select.select([self.connection.fileno(), LIFELINE, *wake_on], [], [], seconds)[0]
        if self.connection.fileno() in ready or LIFELINE in ready:
            raise Abandoned

    def _told_to(self, name: str) -> bool:
        return os.access(f"{self.scratch}/stop/{name}", os.F_OK)


def _note_sources(request: AttemptRequest, paths: dependencies.Paths, argv: list[str] | None) -> list[str]:
    program, *arguments = private.as_in_its_folder(request, argv) if argv and request.command else [""]
    is_python = (request.command or [""])[0] == "python"  # an interpreter is no part of the project
    cwd = command.working_folder(request) if request.cwd else ""
    program = "" if is_python else program
    return dependencies.note_declared(request.dir, paths, program, arguments, request.inputs, cwd)


@contextlib.contextmanager
def _exit_signal(pid: int) -> Iterator[list[int]]:
    """Yield a list with a descriptor that turns readable when the process ends; empty where there is no such thing."""
    # Conda's Python lacks `os.pidfd_open`.
    fd = descendants.LIBC.syscall(_PIDFD_OPEN, pid, 0) if descendants.LINUX else -1
    fds = [fd] if fd >= 0 else []
    try:
        yield fds
    finally:
        for fd in fds:
            os.close(fd)


def _resident_bytes() -> int | None:
    """Return this process's resident memory, which a child is charged with before it does anything."""
    if not descendants.LINUX:
        return None
    with open("/proc/self/statm", "rb") as file:
        return int(file.read().split()[1]) * resource.getpagesize()
