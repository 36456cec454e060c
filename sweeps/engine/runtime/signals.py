"""The signals that stop a launch, outside the time in which the event loop catches them."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn


class Interrupted(KeyboardInterrupt):
    def __init__(self, signum: int) -> None:
        self.signum = signum


def stop_signals() -> list[int]:
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


def raise_on_stop() -> None:
    def interrupt(signum: int, _: object) -> NoReturn:
        raise Interrupted(signum)

    for signum in stop_signals():
        signal.signal(signum, interrupt)


def ignore_stop() -> None:
    for signum in stop_signals():
        signal.signal(signum, signal.SIG_IGN)


@contextlib.contextmanager
def raising_after(seconds: float, tell: Callable[[], None]) -> Iterator[None]:
    """Drop stop signals for `seconds`; then call `tell`, and have them raise. The handlers stay after the block."""
    is_long = threading.Event()

    def interrupt(signum: int, _: object) -> None:
        if is_long.is_set():
            raise Interrupted(signum)

    def give_way() -> None:
        is_long.set()
        tell()

    for signum in stop_signals():
        signal.signal(signum, interrupt)
    (timer := threading.Timer(seconds, give_way)).start()
    try:
        yield
    finally:
        timer.cancel()
