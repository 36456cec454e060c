"""The key-value store through which replicas find each other, open only to those who know the group's secret.

torch's own TCP store lets in anyone who can reach the port, on any interface.
"""

import contextlib
import os
import socket
import sys
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

from torch._C._distributed_c10d import HashStore, Store

from sweeps import SweepError

MEETING_SECONDS = 300
POLL_SECONDS = 0.002


def meet(rank: int, size: int) -> Store | None:
    """The store for `init_process_group`, once this replica is in. None under torchrun, whose agent has one."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None
    if not (secret := os.fsencode(os.environ.get("TORCHELASTIC_RUN_ID", ""))):
        raise SweepError("the replicas have no secret. Give them all one random TORCHELASTIC_RUN_ID.")
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if one_node := os.environ.get("LOCAL_WORLD_SIZE") == str(size):
        host = "127.0.0.1"
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    if rank:
        return _RemoteStore(_connect(host, port, secret))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host if one_node else "", port), family=family) as server:
        return _admit(server, size - 1, secret)


def _admit(server: socket.socket, expected: int, secret: bytes) -> Store:
    """Each caller gets a thread, so that a stranger who says nothing holds nobody up."""
    store, admitted = HashStore(), []

    def serve(peer: Connection) -> None:
        with peer, contextlib.suppress(EOFError, OSError, AuthenticationError):
            deliver_challenge(peer, secret)
            answer_challenge(peer, secret)
            admitted.append(peer)
            while True:
                method, arguments = peer.recv()
                peer.send(getattr(store, method)(*arguments))

    server.settimeout(POLL_SECONDS)
    deadline = time.monotonic() + MEETING_SECONDS
    while len(admitted) < expected:
        if time.monotonic() > deadline:
            raise SweepError(f"not every replica came within {MEETING_SECONDS} s. See their logs.")
        with contextlib.suppress(TimeoutError):
            threading.Thread(target=serve, args=[_framed(server.accept()[0])], daemon=True).start()
    return store


def _connect(host: str, port: int, secret: bytes) -> Connection:
    deadline = time.monotonic() + MEETING_SECONDS
    while time.monotonic() < deadline:
        try:
            first = _framed(socket.create_connection((host, port), MEETING_SECONDS))
            answer_challenge(first, secret)
            deliver_challenge(first, secret)
            return first
        except ConnectionRefusedError:
            time.sleep(POLL_SECONDS)
        except AuthenticationError:
            raise SweepError(f"port {port} of {host} is not this group's: its secret differs.") from None
    raise SweepError(f"rank 0 did not open port {port} within {MEETING_SECONDS} s. See its log.")


def _framed(stream: socket.socket) -> Connection:
    stream.setblocking(True)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(stream.detach())


def _forwarded(method: str) -> Any:
    def call(self: "_RemoteStore", *arguments: Any) -> Any:
        with self.lock:  # NCCL also asks from threads of its own
            self.first.send((method, arguments))
            return self.first.recv()

    return call


class _RemoteStore(Store):
    """Rank 0's store, as the other replicas see it. Keep a reference for as long as torch uses it."""

    def __init__(self, first: Connection) -> None:
        super().__init__()
        self.first, self.lock = first, threading.Lock()

    set, get, add, wait, check = map(_forwarded, ("set", "get", "add", "wait", "check"))
    compare_set, delete_key, num_keys = map(_forwarded, ("compare_set", "delete_key", "num_keys"))

    def clone(self) -> Store:
        return self
