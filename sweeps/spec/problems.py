"""Collects all that is wrong with a spec, so that the user hears of it at once."""

from dataclasses import dataclass, field

from sweeps.errors import SweepError
from sweeps.values import printable
from sweeps.wording import counted

Key = tuple[str | int, ...]

_MOST_SHOWN = 50


class BadValue(ValueError):
    """A key's value fails for one run. It would fail for most, so the first ends the check."""

    def __init__(self, key: Key, message: str) -> None:
        super().__init__(message)
        self.key = key

    def located(self) -> str:
        """Return the message with its key in front, for an error that is found after the spec was read."""
        return f"{'.'.join(map(str, self.key))}: {self}"


@dataclass
class Problems:
    source: str
    lines: dict[Key, int] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)  # for keys that came from the command line
    aliases: dict[Key, Key] = field(default_factory=dict)  # where a warning's key really stands
    errors: dict[str, int] = field(default_factory=dict)  # message -> line
    faulty: set[Key] = field(default_factory=set)  # the stages, axes and so on that have an error
    warnings: list[str] = field(default_factory=list)

    def error(self, key: Key, message: str, line: int | None = None) -> None:
        line = line or self._line(key)
        self.faulty.add(key[:2])
        self.errors[self._located(key, message, line)] = line or 0

    def warn(self, key: Key, message: str) -> None:
        key = self.aliases.get(key, key)
        if (text := self._located(key, message, self._line(key))) not in self.warnings:
            self.warnings.append(text)

    def failure(self) -> SweepError:
        messages = sorted(self.errors, key=self.errors.__getitem__)
        if len(messages) == 1:
            return SweepError(messages[0])
        more = [f"... and {len(messages) - _MOST_SHOWN} more"] if len(messages) > _MOST_SHOWN else []
        heading = f"{counted(len(messages), 'problem')} in {printable(self.source)}:"
        return SweepError("\n  ".join([heading, *messages[:_MOST_SHOWN], *more]))

    def _line(self, key: Key) -> int | None:
        return next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)

    def _located(self, key: Key, message: str, line: int | None) -> str:
        if origin := next(filter(None, (self.origins.get(key[:n]) for n in (3, 2, 1))), None):
            return printable(f"{origin}: {message}")
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")
        place = f"{self.source}:{line}" if line else self.source
        return printable(": ".join(filter(None, (place, path, message))))
