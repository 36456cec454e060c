"""A run's error in one line, for the terminal's table and the page."""

import functools
import re
from collections.abc import Iterable

from sweeps.metrics.output.terminal import cause_of

_START = re.compile(r"([^:\n]*: (?:rank \d+: )?)?(exited with code \d+\n)?")
_FOLDERS = re.compile(r"(?<![\w.])(?:/[^/\s'\":]+)+/")
_NUMBERS = re.compile(r"(?i)((?:code|status|signal) \d+)|0x[0-9a-f]+|\d[\d.e+-]*")


def cause_key(error: str, nodes: Iterable[str] = ()) -> str:
    """Return what errors of one cause share: their `gist` without folders, nodes, and numbers but for exit codes."""
    key = _FOLDERS.sub("", gist(error))
    for node in nodes:
        key = re.sub(rf"(?<![\w-]){re.escape(node)}(?![\w-])", "", key) if node in key else key
    return _NUMBERS.sub(r"\1", key)


@functools.lru_cache(maxsize=1024)
def gist(error: str) -> str:
    """Return the stage and the cause from a run's `error`, in one line. It may hold control characters."""
    if "\n" not in (error := error.strip()):
        return error
    _, stage, code, output = _START.split(error, maxsplit=1)
    return f"{stage or ''}{cause_of(output)}" + (f" ({code.strip()})" if code else "")
