"""The end of a stage's output as a terminal would have left it, and the line in it that says why it failed."""

from __future__ import annotations

import os
import re

from sweeps.metrics.output.screen import Screen, latest_states

_LAST_BYTES = 1 << 16
_LONGEST_SHOWN = 1000

_RANK = re.compile(r"\[(?:rank|default)\d+\]: ?")
_FRAME = re.compile(r'\s+File ".*", line \d+')
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Interrupt)($|[:(])")
_ERROR = re.compile(
    r"(?i:\b(error|fatal|panic)(\[\w+\])?:)|panicked at|what\(\):|Assertion .* failed|Segmentation fault"
    r"|: (command )?not found$|: No such file or directory$|^Exception in thread \""
)
_HYDRA_ERROR = re.compile(
    r"Could not |Cannot find |In '.*': |Error (parsing|merging|locating) |Ambiguous value|Missing mandatory"
    r"|mismatched input|extraneous input|no viable alternative|missing \w+ at "
)
# What runners and libraries add after the cause.
_AFTERWORD = re.compile(
    r"HYDRA_FULL_ERROR|^Error executing job with overrides|^See https?://|^full_key: "
    r"|ChildFailedError|CalledProcessError|^(srun|make(\[\d+\])?|wandb): |^ERROR conda|RUST_BACKTRACE"
    r"|^\[?[WE]\d{3,4} |Warning: |^\W*$"
)


def last_lines(path: str | os.PathLike[str], count: int) -> list[str]:
    """Return the last non-blank lines of a log's last 64 KiB, cut at 1,000 characters. A bar gives its last state."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _LAST_BYTES))
            data = file.read(_LAST_BYTES)
    except OSError:
        return []
    screen = Screen()
    shown = latest_states(screen.feed(data) + screen.finish())
    return [line[:_LONGEST_SHOWN] for line in shown if line][-count:]


def failure_lines(path: str | os.PathLike[str], count: int) -> list[str]:
    """Return a log's last lines, ending with the cause of failure where a runner such as torchrun has buried it."""
    lines = last_lines(path, _LAST_BYTES)
    cause = _cause_index(lines) if lines else 0
    return (lines if cause >= len(lines) - count else lines[: cause + 2])[-count:]


def cause_of(error: str) -> str:
    """Return the one line of an error text that says what went wrong. It may hold control characters.

    That is the last exception of a Python traceback or a program's `error:` line, passing over what Hydra,
    torchrun, make and the like print after it. With nothing of the kind it is the last line.
    """
    lines = [line for line in error.splitlines() if line.strip()]
    if not lines:
        return ""
    index = _cause_index(lines)
    cause, *rest = (_RANK.sub("", line, count=1).strip() for line in lines[index : index + 2])
    return f"{cause} {rest[0]}" if rest and cause.endswith(":") else cause


def _cause_index(lines: list[str]) -> int:
    # Once one rank has failed, the others fail for having lost it.
    first_rank = next((rank[0] for line in lines if (rank := _RANK.match(line)) and "Traceback" in line), "")
    stated: list[int] = []
    hydra: list[int] = []
    other: list[int] = []
    after_frame = ignored = False
    for index, whole in enumerate(lines):
        rank = _RANK.match(whole)
        if rank and first_rank and rank[0] != first_rank:
            continue
        line = whole[rank.end() :] if rank else whole
        ignored = ignored or line.startswith("Exception ignored")  # at the interpreter's exit
        if line[:1].isspace():
            after_frame = after_frame or bool(_FRAME.match(line))
            if line.lstrip().startswith("what():"):
                stated.append(index)
            continue
        raised = (after_frame and re.match(r"[\w.]+(:|$)", line)) or _EXCEPTION.match(line)
        after_frame = False
        if "ChildFailedError" in line:  # torchrun's table of its processes follows
            return (stated or [index])[-1]
        if ignored:
            ignored = not raised
        elif _AFTERWORD.search(line):
            other += [index] if "CalledProcessError" in line else []
        elif raised or _ERROR.search(line):
            stated.append(index)
        else:
            (hydra if _HYDRA_ERROR.match(line) else other).append(index)
    return (stated or hydra or other or [len(lines) - 1])[-1]
