"""The results folders that the page shows. New ones are found as they appear."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sweeps.errors import SweepError
from sweeps.store import layout
from sweeps.ui.reading.curve_store import CurveStore
from sweeps.ui.reading.live_sweep import LiveSweep

_UNUSED_SECONDS = 600  # after which what was read of a folder is let go


class Opened(NamedTuple):
    sweep: LiveSweep
    curves: CurveStore


class Catalogue:
    """Each of the `places` is a results folder, or a folder of them."""

    def __init__(self, places: Sequence[Path]) -> None:
        self.places, self._lock = list(places), threading.Lock()
        self._opened: dict[Path, tuple[Opened, float]] = {}

    def folders(self) -> dict[str, Path]:
        """Return each results folder by its name, with as much of its path as tells it from the others."""
        found: list[Path] = []
        for place in map(Path.resolve, self.places):
            is_one = (place / layout.JOURNAL).is_file()
            inner = (journal.parent for journal in sorted(place.glob(f"*/{layout.JOURNAL}")))
            found += [place] if is_one else [each for each in inner if not each.is_symlink()]
        named = {}
        for path in (found := list(dict.fromkeys(found))):
            alike = [other for other in found if other.name == path.name and other != path]
            length = next(n for n in range(1, 999) if all(o.parts[-n:] != path.parts[-n:] for o in alike))
            named[os.path.join(*path.parts[-length:])] = path
        return named

    def open(self, name: str, folder: Path | None = None) -> Opened:
        """Return a folder's readers. Raises SweepError."""
        if not (folder := folder or self.folders().get(name)):
            raise SweepError(f"there is no sweep '{name}' here. It may have been moved or removed.")
        with self._lock:
            now = time.monotonic()
            self._opened = {
                path: pair for path, pair in self._opened.items() if now - pair[1] < _UNUSED_SECONDS
            }
            if folder not in self._opened:
                sweep = LiveSweep(name, folder)
                self._opened[folder] = Opened(sweep, CurveStore(sweep)), now
            self._opened[folder] = (opened := self._opened[folder][0]), now
            opened.sweep.name = name
            return opened
