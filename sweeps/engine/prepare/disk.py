"""What the engine needs to know of the launcher's disks."""

import errno
import functools
import os
import shutil
import tempfile

from sweeps.errors import SweepError
from sweeps.metrics.rows import rows_so_far, survey_rows
from sweeps.node import pulse
from sweeps.node.attempt import Outcome
from sweeps.node.hooks.frozen import FrozenCode
from sweeps.node.tracing.dependencies import Paths, read_trace
from sweeps.project.given import metrics_given
from sweeps.project.staleness import DiskView

_LEAST_FREE_BYTES = 64 << 10
_LEAST_TEMPORARY_BYTES = 10 << 20
_PROBE_BYTES = 1 << 20


def view_of(paths: Paths, frozen: FrozenCode | None = None) -> DiskView:
    """Return the disk as stages see it: with `frozen`, the kept copies stand in for edited code."""

    def fingerprint(name: str) -> str | None:
        return (frozen and frozen.kept_hash(paths.path_of(name))) or paths.fingerprint(name)

    def has_files(folder: str) -> bool:
        return any(folders or files for _, folders, files in os.walk(f"{paths.results}/{folder}"))

    def has_folder(folder: str) -> bool:
        return os.access(f"{paths.results}/{folder}/", os.F_OK)  # quicker than `isdir`

    return DiskView(fingerprint, has_folder, has_files, functools.partial(metrics_given, paths))


def with_remains(outcome: Outcome, folder: str) -> Outcome:
    """Complete an outcome with no return code from its folder (files read, metrics, times); return others unchanged."""
    if outcome.returncode is not None:
        return outcome
    metrics = survey_rows(rows_so_far(folder)).last
    return outcome._replace(files=read_trace(folder, None)[0], metrics=metrics, **pulse.last_known(folder))


def is_full(folder: str, outcomes: list[Outcome]) -> bool:
    disk = os.statvfs(folder)
    free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    errors = " ".join(outcome.error or "" for outcome in outcomes)
    # A stage may have met another disk's limit, or merely print these words. A quota shows only in a write.
    if os.strerror(errno.EDQUOT) in errors and _refuses_writes(folder):
        return True
    least = 100 << 20 if os.strerror(errno.ENOSPC) in errors else _LEAST_FREE_BYTES
    return disk.f_blocks > 0 and free < least


def _refuses_writes(folder: str) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".probe") as file:
            file.write(os.urandom(_PROBE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno in (errno.EDQUOT, errno.ENOSPC)
    return False


def check_temporary_folder() -> None:
    """Raise SweepError if the temporary folder is nearly full.

    Without room there, Ray's workers die and do not say why.
    """
    folder = tempfile.gettempdir()
    if (usage := shutil.disk_usage(folder)).total and usage.free < _LEAST_TEMPORARY_BYTES:
        raise SweepError(
            f"the temporary folder {folder} has only {usage.free // 1000:,} kB of space left, and a launch needs "
            f"{_LEAST_TEMPORARY_BYTES >> 20} MB. Free some, or set TMPDIR to another folder."
        )
