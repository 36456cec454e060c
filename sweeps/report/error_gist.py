"""A run's error in one line, for the terminal's table and the page."""

import functools
import re

from sweeps.metrics.output.terminal import cause_of

_START = re.compile(r"([^:\n]*: (?:rank \d+: )?)?(exited with code \d+\n)?")


@functools.lru_cache(maxsize=1024)
def gist(error: str) -> str:
    """Return the stage and the cause from a run's `error`, in one line. It may hold control characters."""
    if "\n" not in (error := error.strip()):
        return error
    _, stage, code, output = _START.split(error, maxsplit=1)
    return f"{stage or ''}{cause_of(output)}" + (f" ({code.strip()})" if code else "")
