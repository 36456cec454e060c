"""Chooses the helper processes of an embedded Ray, and lets its agents take their time to start.

`ray.init` has no arguments for either. Each helper costs a second of imports, so those that would serve nobody are
left out. And Ray aborts if the agents have not told it their ports within 15 s, which a busy machine exceeds; it
does not wait for ports that it knows.
"""

import contextlib
import random
import socket
import time
from collections.abc import Iterator
from typing import Any

import ray._private.node
import ray._raylet
import ray.util
from ray._private.utils import get_dashboard_dependency_error

_LISTEN, _RUNTIME_ENV = "dashboard_agent_listen_port", "runtime_env_agent_port"


@contextlib.contextmanager
def awaited(dashboard: bool) -> Iterator[None]:
    """Wrap `ray.init`, and then wait until the agents are up, so that they do not import while a stage is timed."""
    names = _LISTEN, _RUNTIME_ENV, "metrics_agent_port", "metrics_export_port"
    ports, addresses = dict[str, int](), list[str]()

    class Node(ray._private.node.Node):
        def __init__(self, ray_params: Any, **options: Any) -> None:
            addresses.append(ray_params.node_ip_address or ray.util.get_node_ip_address())
            # Above the ports that Linux gives to outgoing connections, so that they stay free until they are bound.
            free = (port for port in random.sample(range(61000, 65536), 1000) if _is_free(addresses[0], port))
            ports.update(zip(names, free, strict=False))
            # The log monitor sends workers' output to drivers, and the autoscaler's only feeds the dashboard.
            ray_params.update(**ports, include_log_monitor=False, no_monitor=not dashboard)
            super().__init__(ray_params, **options)

        def start_api_server(self, **options: Any) -> None:
            if dashboard:  # without one, Ray would still start this process, for its usage statistics
                super().start_api_server(**options)

        def start_ray_processes(self) -> None:
            # The raylet takes this one port from a file only. Older releases do not look for it.
            if persist := getattr(ray._raylet, "persist_port", None):
                persist(self._session_dir, self.node_id, _LISTEN, ports[_LISTEN])
            super().start_ray_processes()  # type: ignore[no-untyped-call]

    ray._private.node.Node = Node  # type: ignore[misc, assignment]
    yield
    # Without the dashboard's libraries, its agent does not listen.
    for name in [_RUNTIME_ENV] if get_dashboard_dependency_error() else [_RUNTIME_ENV, _LISTEN]:
        while not _listens(addresses[0], ports[name]):
            time.sleep(0.05)


def _is_free(address: str, port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind((address, port))
        return True
    return False


def _listens(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
