"""A worker's side of an attempt: hands it to a supervisor, and waits for the outcome."""

import contextlib
import json
import os
import socket
import sys
import threading
from typing import Any, TextIO

from sweeps.metrics.own_files import own_file
from sweeps.node.attempt import AttemptRequest, Outcome
from sweeps.node.process import descendants, private
from sweeps.node.process.scrubbing import Scrubber
from sweeps.status import Status

RELAY_BYTES = 256 << 10

_connections: dict[tuple[str, int], socket.socket] = {}  # by fork server and thread


def claim(folder: str) -> bool:
    """Make an attempt's folder; False if it exists. This decides atomically between its start and its withdrawal."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    try:
        os.mkdir(folder)
    except FileExistsError:
        return False
    return True


def execute(request: AttemptRequest, server: str, *, relay: bool) -> Outcome:
    """Execute a request by the fork server at the socket `server`. `relay` prints each log's first 256 KiB here."""
    try:
        if not claim(request.dir):
            return Outcome(Status.LOST, "its folder was there already")
    except OSError as error:
        return Outcome(Status.FAILED, f"could not be started: {error}")
    scrubber = Scrubber(request.dir, private.secrets_for(request))
    with contextlib.ExitStack() as stack:
        try:
            sent = stack.enter_context(private.set_apart(request, os.path.dirname(server)))
        except OSError as error:
            return Outcome(Status.FAILED, f"could not be started: {error}")
        try:
            outcome = _converse(sent, server, {"stdout.log": 0, "stderr.log": 0} if relay else {}, scrubber)
        except BaseException:
            _disconnect(server)  # which makes the supervisor end the stage
            scrubber.scrub()
            raise
    return outcome if outcome.device == "cpu" else outcome._replace(gpus=list(request.gpus) or None)


def _converse(request: AttemptRequest, server: str, relayed: dict[str, int], scrubber: Scrubber) -> Outcome:
    received, pid = b"", None
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        connection = _send(server, json.dumps(request._asdict()).encode() + b"\n")
        while True:
            try:
                if not (data := connection.recv(1 << 16)):
                    break
                received += data
            except TimeoutError:
                scrubber.scrub()
                _relay(request.dir, relayed)
            while b"\n" in received:
                text, _, received = received.partition(b"\n")
                message: dict[str, Any] = json.loads(text)
                if "pid" not in message:
                    _relay(request.dir, relayed)
                    return Outcome(Status(message.pop("status")), **message)
                pid = message["pid"]
    _disconnect(server)
    if pid:
        descendants.kill_all(lambda: descendants.descendants(pid, group=pid))
    scrubber.scrub()
    return Outcome(Status.LOST, "the fork server that watched over it died")


def _send(server: str, line: bytes) -> socket.socket:
    if (key := (server, threading.get_ident())) in _connections:
        try:
            return _deliver(_connections[key], line)
        except ConnectionError:  # it died while idle, which need not cost an attempt
            _disconnect(server)
    connection = _connections[key] = socket.socket(socket.AF_UNIX)
    connection.connect(server)
    return _deliver(connection, line)


def _deliver(connection: socket.socket, line: bytes) -> socket.socket:
    connection.settimeout(None)  # the server may still be importing
    connection.sendall(line)
    connection.settimeout(0.5)  # in slices, so that Ray can interrupt the task
    return connection


def _disconnect(server: str) -> None:
    if connection := _connections.pop((server, threading.get_ident()), None):
        connection.close()


def _relay(folder: str, relayed: dict[str, int]) -> None:
    """Print the stage's new output, since Ray's dashboard shows as a task's log only what the worker prints."""
    streams: dict[str, TextIO] = {"stdout.log": sys.stdout, "stderr.log": sys.stderr}
    for name, done in relayed.items():
        path = own_file(folder, name)
        with contextlib.suppress(OSError):
            if done >= RELAY_BYTES or os.stat(path).st_size <= done:
                continue
            with open(path, "rb") as file:
                data = os.pread(file.fileno(), RELAY_BYTES - done, done)
            relayed[name] += len(data)
            more = f"\n[the rest is in {path}]\n" if relayed[name] >= RELAY_BYTES else ""
            streams[name].write(data.decode(errors="replace") + more)
            streams[name].flush()
