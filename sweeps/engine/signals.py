"""The signals that stop a launch, outside the time in which the shell catches them."""

import signal
from typing import NoReturn


class Interrupted(KeyboardInterrupt):
    def __init__(self, signum: int) -> None:
        self.signum = signum


def stopping() -> list[int]:
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    return [signal.SIGINT, signal.SIGTERM, *hang_up]


def raise_on_them() -> None:
    def interrupt(signum: int, _: object) -> NoReturn:
        raise Interrupted(signum)

    for signum in stopping():
        signal.signal(signum, interrupt)


def ignore_them() -> None:
    for signum in stopping():
        signal.signal(signum, signal.SIG_IGN)
