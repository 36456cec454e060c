"""`--mirror`: a thread keeps the copy up to date, and the launch waits for it only at its end."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.store.journal.journal_file import replay
from sweeps.store.remote.bucket import Bucket
from sweeps.store.remote.uploading import Uploader, check_place
from sweeps.wording import duration

_SECONDS = 2.0  # at least, between two looks at the journal
_RUNNING_SECONDS = 15.0  # and at running stages' files
_TABLES_SECONDS = 300.0
_PACE = 3  # what is sent again and again takes at most a quarter of the time
_PATIENCE_SECONDS = 300  # with an outage, at the launch's end

_log = logging.getLogger(__name__)


def check_mirror(url: str, folder: Path) -> None:
    """Raise SweepError unless the folder may be mirrored there. A place that has worked before may be out of reach."""
    try:
        check_place(folder, Bucket(url))
    except OSError as error:
        if not any(launch["provenance"].get("mirror") == url for launch in replay(folder).launches):
            raise SweepError(f"--mirror {url} cannot be reached: {error}\nNothing was started.") from None


class Mirror:
    def __init__(self, url: str, folder: Path, view: View) -> None:
        self._url, self._folder, self._view = url, folder, view
        self._uploader: Uploader | None = None
        self._ending, self._is_out = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        self._thread.start()
        try:
            yield
        finally:
            self._ending.set()
            self._thread.join(5)
            if self._thread.is_alive():
                self._view.say(f"bringing {self._url} up to date. Ctrl-C leaves that to the next launch.")
                self._thread.join()

    def _keep_up(self) -> None:
        pause, running_at, tables_at = 0.5, 0.0, time.monotonic() + _TABLES_SECONDS
        try:
            while not self._ending.wait(pause):
                began = time.monotonic()
                is_sent = self._try(began >= running_at, began >= tables_at)
                took, now = time.monotonic() - began, time.monotonic()
                pause = min(max(_SECONDS, took), 30) if is_sent else min(2 * pause, 30)
                running_at = now + max(_RUNNING_SECONDS, _PACE * took) if began >= running_at else running_at
                tables_at = now + max(_TABLES_SECONDS, _PACE * took) if began >= tables_at else tables_at
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._try(True, True):
                if time.monotonic() > deadline:
                    raise SweepError(
                        f"it was out of reach for {duration(_PATIENCE_SECONDS)}. Launch again to complete it."
                    )
                time.sleep(_SECONDS)
        except Exception as error:
            _log.warning("the mirror is given up", exc_info=True)
            self._view.warn(
                f"the mirror is no longer kept up to date, as {error} The results in {self._folder} are whole."
            )

    def _try(self, with_running: bool, with_tables: bool) -> bool:
        try:
            self._uploader = self._uploader or Uploader(self._folder, Bucket(self._url))
            self._uploader.send(with_running, with_tables)
        except OSError as error:
            _log.warning("the mirror is behind: %s", error)
            if not self._is_out:
                self._view.warn(
                    f"the mirror is falling behind; the sweep goes on, and it is tried again. {error}"
                )
            self._is_out = True
        else:
            if self._is_out:
                self._view.say("the mirror has caught up.")
            self._is_out = False
        return not self._is_out
