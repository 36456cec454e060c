"""What a launch needs of whoever displays it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from sweeps.backends.base import Notice
from sweeps.engine.control.orders import Say
from sweeps.engine.control.progress import Progress
from sweeps.store.journal.state import Attempt


class View(Protocol):
    @property
    def is_live(self) -> bool:
        """Tell whether it shows running stages."""

    def say(self, text: str) -> None: ...
    def warn(self, text: str) -> None: ...
    def page(self, folder: Path) -> None:
        """Say how to open the live page."""

    def dashboard(self, address: str) -> None: ...
    def show(self, progress: Progress | None) -> None:
        """Keep this on display as it changes, until called with None."""

    def started(self, name: str) -> None: ...
    def ended(self, name: str, attempt: Attempt, folder: Path, again: bool) -> None: ...
    def results(self, folder: Path) -> None: ...


def tell(view: View, messages: Iterable[Say | Notice]) -> None:
    for message in messages:
        (view.warn if isinstance(message, Notice) else view.say)(message.text)
