"""The diagnostic log: why a stage went where it did, what the launch waited for, and what Ray said."""

import contextlib
import logging
import logging.handlers
from collections.abc import Iterator
from pathlib import Path

from sweeps.errors import SweepError, Unexpected
from sweeps.store import layout

_MOST_BYTES = 20_000_000  # and as much again in the file before it

_log = logging.getLogger("sweeps")
_log.addHandler(logging.NullHandler())
_log.propagate = False


@contextlib.contextmanager
def logged_in(folder: Path) -> Iterator[None]:
    path = folder / layout.DIAGNOSTICS
    if path.is_symlink():
        path.unlink()
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=_MOST_BYTES, backupCount=1, encoding="utf-8", errors="backslashreplace", delay=True
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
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
