"""Keeps the traffic of a stage's replicas on the interface that the cluster uses, or on loopback if all are local.

Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

ADDRESS_VARIABLE = "SWEEPS_NODE_ADDRESS"  # at which the other replicas reach this one
LOOPBACK = "127.0.0.1"

_SIOCGIFADDR = 0x8915


def interface_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name the interface, where the environment has none.

    By itself gloo takes the address of the host's name, which on Debian is 127.0.1.1. Between nodes NCCL is left to
    find the fastest network.
    """
    address = environment.get(ADDRESS_VARIABLE)
    names = ["GLOO_SOCKET_IFNAME", *["NCCL_SOCKET_IFNAME"] * (address == LOOPBACK)]
    interface = address and _interface_of(address)
    return {name: interface for name in names if interface and name not in environment}


def _interface_of(address: str) -> str | None:
    import fcntl
    import socket

    if address.startswith("127."):
        return "lo" if sys.platform == "linux" else "lo0"
    for _, name in socket.if_nameindex() if sys.platform == "linux" else ():
        with socket.socket() as probe, contextlib.suppress(OSError):
            answer = fcntl.ioctl(probe, _SIOCGIFADDR, os.fsencode(name).ljust(256, b"\0"))
            if socket.inet_ntoa(answer[20:24]) == address:
                return name
    return None


def keep_store_on_loopback() -> None:
    """Once torch is loaded, have rank 0's store listen on loopback alone. By itself it takes every interface."""
    module: Any = sys.modules.get("torch.distributed.rendezvous")
    usual = getattr(module, "TCPStore", None)
    if not isinstance(usual, type) or os.environ.get(ADDRESS_VARIABLE) != LOOPBACK:
        return

    def store(*arguments: Any, **named: Any) -> Any:
        import socket

        given = {**dict(zip(("host_name", "port", "world_size", "is_master"), arguments)), **named}
        if given.get("is_master") and given.get("host_name") == LOOPBACK and given.get("port"):
            with contextlib.suppress(OSError):  # a second group shares the first one's store
                named["master_listen_fd"] = socket.create_server((LOOPBACK, given["port"])).detach()
        try:
            return usual(*arguments, **named)
        except NotImplementedError:  # in torch 2.5, only the older kind of store takes a socket
            return usual(*arguments, **{**named, "use_libuv": False})

    module.TCPStore = store
