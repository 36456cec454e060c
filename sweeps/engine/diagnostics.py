"""The diagnostic log: why a stage went where it did, what the launch waited for, and what Ray said."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from sweeps.errors import SweepError, Unexpected
from sweeps.redaction import shown
from sweeps.store import layout

_MOST_BYTES = 20_000_000  # a launch that finds more sets the file aside, in the place of the one before

_log = logging.getLogger("sweeps")
_log.addHandler(logging.NullHandler())
_log.propagate = False


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return shown(super().format(record))


@contextlib.contextmanager
def logged_in(folder: Path) -> Iterator[None]:
    path = folder / layout.DIAGNOSTICS
    if path.is_symlink():
        path.unlink()
    elif path.is_file() and path.stat().st_size > _MOST_BYTES:
        path.replace(f"{path}.1")
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(_Redacting("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.raiseExceptions = False  # a full disk is reported by the journal, and once
    _log.setLevel(logging.INFO)
    _log.addHandler(handler)
    try:
        yield
    except (SweepError, OSError):
        _log.exception("the launch ends")
        raise
    except Exception as error:
        _log.exception("unexpected error")
        raise Unexpected(
            f"unexpected {error!r}. This is a fault in ray-sweeps; the details are in {path}. "
            "All that finished is safe: launch again to resume."
        ) from error
    finally:
        _log.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
