"""Gets a Ray backend ready. Ray is imported late: an embedded one must first have set this process up."""

import contextlib
import io
import logging
import os
from collections.abc import Callable, Iterator

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.ray.connect import check_reachable, connect
from sweeps.backends.ray.embedded import EmbeddedRay
from sweeps.node.hardware import telling_order
from sweeps.node.host import Host

_log = logging.getLogger(__name__)


class _IntoLog(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            _log.warning("Ray says: %s", text.strip())
        return len(text)


@contextlib.contextmanager
def joined(
    launcher: LaunchInfo, address: str, host: Host | None = None
) -> Iterator[tuple[Backend, str | None]]:
    """The backend on a running cluster, and its dashboard's address."""
    check_reachable(address)
    # Ray prints pages when a node or a worker dies. The launch's own messages do not go through these two.
    with contextlib.redirect_stdout(_IntoLog()), contextlib.redirect_stderr(_IntoLog()):
        dashboard = connect(address)
        from sweeps.backends.ray.backend import RayBackend

        yield RayBackend(launcher, host), dashboard


@contextlib.contextmanager
def embedded(
    launcher: LaunchInfo,
    cpus: int | None,
    gpus: int | None,
    dashboard: bool,
    meanwhile: Callable[[], None],
    say: Callable[[str], None],
) -> Iterator[tuple[Backend, str | None]]:
    """The same on a Ray of the launch's own. It takes seconds to start, much of them idle: time for `meanwhile`."""
    with contextlib.ExitStack() as cleanup:
        ray = EmbeddedRay(cpus, gpus, dashboard)
        cleanup.callback(ray.stop)
        (scratch := ray.folder / "host").mkdir()
        os.environ.update(order := telling_order(launcher.environment))  # this process picks the GPUs
        host = cleanup.enter_context(contextlib.closing(Host(launcher.environment | order, str(scratch))))
        for server in launcher.servers(host.can_fork):
            host.server(server)
        __import__("sweeps.backends.ray.backend")
        meanwhile()
        yield cleanup.enter_context(joined(launcher, ray.address(say), host))
