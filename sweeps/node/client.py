"""A Ray worker's side of an attempt: hands it to the supervisor and relays its output."""

import contextlib
import json
import os
import socket
import sys
from typing import Any, TextIO

from sweeps.node import outcome, tree
from sweeps.node.request import Request, with_gpu_ids

RELAY_BYTES = 256 << 10

_connections: dict[str, socket.socket] = {}


def claim(folder: str) -> bool:
    """Making an attempt's folder decides, atomically, between its task starting and its being withdrawn."""
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    try:
        os.mkdir(folder)
    except FileExistsError:
        return False
    return True


def execute(request: Request) -> dict[str, Any]:
    try:
        if not claim(request["dir"]):
            return outcome.never_started("lost", "its folder was there already")
    except OSError as error:
        return outcome.never_started("failed", f"could not be started: {error}")
    line = json.dumps(with_gpu_ids(request)).encode() + b"\n"
    try:
        result = _converse(request, line)
    except BaseException:
        _disconnect(request["server"])  # which makes the supervisor end the stage
        raise
    result["process"].update(gpus=request["gpus"] or None)
    return result


def _converse(request: Request, line: bytes) -> dict[str, Any]:
    relayed = {"stdout.log": 0, "stderr.log": 0}
    received, pid = b"", None
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        connection = _send(request["server"], line)
        while True:
            try:
                if not (data := connection.recv(1 << 16)):
                    break
                received += data
            except TimeoutError:
                _relay(request["dir"], relayed)
            while b"\n" in received:
                text, _, received = received.partition(b"\n")
                message: dict[str, Any] = json.loads(text)
                if "pid" not in message:
                    _relay(request["dir"], relayed)
                    return message
                pid = message["pid"]
    _disconnect(request["server"])
    if pid:
        tree.kill_all(lambda: tree.descendants(pid, group=pid))
    return outcome.never_started("lost", "the fork server that watched over it died")


def _send(server: str, line: bytes) -> socket.socket:
    if server in _connections:
        try:
            return _deliver(_connections[server], line)
        except ConnectionError:  # it died while idle, which need not cost an attempt
            _disconnect(server)
    connection = _connections[server] = socket.socket(socket.AF_UNIX)
    connection.connect(server)
    return _deliver(connection, line)


def _deliver(connection: socket.socket, line: bytes) -> socket.socket:
    connection.settimeout(None)  # the server may still be importing
    connection.sendall(line)
    connection.settimeout(0.5)  # in slices, so that Ray can interrupt the task
    return connection


def _disconnect(server: str) -> None:
    if connection := _connections.pop(server, None):
        connection.close()


def _relay(folder: str, relayed: dict[str, int]) -> None:
    """Ray's dashboard shows as a task's log only what the worker itself prints."""
    streams: dict[str, TextIO] = {"stdout.log": sys.stdout, "stderr.log": sys.stderr}
    for name, done in relayed.items():
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            if done >= RELAY_BYTES or os.stat(path).st_size <= done:
                continue
            with open(path, "rb") as file:
                data = os.pread(file.fileno(), RELAY_BYTES - done, done)
            relayed[name] += len(data)
            more = f"\n[the rest is in {path}]\n" if relayed[name] >= RELAY_BYTES else ""
            streams[name].write(data.decode(errors="replace") + more)
            streams[name].flush()
