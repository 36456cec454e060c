"""Gets a Ray backend ready. Ray is imported late: an embedded one must first have set this process up."""

import contextlib
import io
import logging
import os
from collections.abc import Callable, Iterator

from sweeps.backends.base import Backend, LaunchInfo
from sweeps.backends.ray.job import JobRecord
from sweeps.backends.ray.startup.connect import check_reachable, connect
from sweeps.backends.ray.startup.embedded import EmbeddedRay, as_node_of_a_job
from sweeps.errors import SweepError
from sweeps.node.hardware import telling_order, version_of
from sweeps.node.host import Host
from sweeps.slurm.heads import HeadJob

TESTED = ("2.52", "2.61")  # the releases of Ray in the two files of constraints

_log = logging.getLogger(__name__)


class _IntoLog(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            _log.warning("Ray says: %s", text.strip())
        return len(text)


def _load(*modules: str) -> None:
    """Import our modules that use Ray's private names, which any release of Ray may move."""
    try:
        for module in modules:
            __import__(f"sweeps.backends.ray.{module}")
    except (ImportError, AttributeError) as error:
        raise SweepError(
            f"Ray {version_of('ray')} lacks something that this release of ray-sweeps uses ({error}). It is tested "
            f"with Ray {' and '.join(TESTED)}: run pip install 'ray[default]=={TESTED[-1]}.*', or upgrade ray-sweeps."
        ) from None


@contextlib.contextmanager
def joined(
    launcher: LaunchInfo, address: str, host: Host | None = None, head: HeadJob | None = None
) -> Iterator[tuple[Backend, str | None]]:
    """Yield the backend on a cluster, and its dashboard's URL. Meanwhile all that Python prints goes to the log."""
    check_reachable(address)
    # Ray prints pages when a node or a worker dies. The launch's own messages do not go through these two.
    with contextlib.redirect_stdout(_IntoLog()), contextlib.redirect_stderr(_IntoLog()):
        dashboard = connect(address, (job := JobRecord(launcher.name)).metadata)
        _load("backend")
        from sweeps.backends.ray.backend import RayBackend

        yield RayBackend(launcher, host, job, head), dashboard


@contextlib.contextmanager
def embedded(
    launcher: LaunchInfo,
    cpus: int | None,
    gpus: int | None,
    dashboard: bool,
    meanwhile: Callable[[], None],
    say: Callable[[str], None],
) -> Iterator[tuple[Backend, str | None]]:
    """Start the launch's own Ray, and yield as `joined` does. `meanwhile` runs in the idle seconds of that start."""
    with contextlib.ExitStack() as cleanup:
        ray = EmbeddedRay(cpus, gpus, dashboard)
        cleanup.callback(ray.stop)
        (scratch := ray.folder / "host").mkdir()
        os.environ.update(order := telling_order(launcher.environment))  # this process picks the GPUs
        host = cleanup.enter_context(contextlib.closing(Host(launcher.environment | order, str(scratch))))
        for server in launcher.servers(host.can_fork):
            host.server(server)
        _load("backend", "startup.agents")
        meanwhile()
        yield cleanup.enter_context(joined(launcher, ray.address(say), host))


@contextlib.contextmanager
def for_slurm(
    launcher: LaunchInfo, head: HeadJob, say: Callable[[str], None]
) -> Iterator[tuple[Backend, str | None]]:
    """Start a Ray head that runs no stages, for worker jobs to join, and yield as `joined` does."""
    ray = EmbeddedRay(0, 0, False, as_node_of_a_job(head.submission.token_file))
    try:
        _load("backend", "startup.agents")
        head.address = ray.address(say)
        with joined(launcher, head.address, head=head) as started:
            yield started
    finally:
        ray.stop()
