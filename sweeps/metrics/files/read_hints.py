"""What to tell a user whose `read` is missing, or finds nothing."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator

from sweeps.metrics.files import logger_files
from sweeps.metrics.files.logger_files import File
from sweeps.metrics.sources import IN_CHECKPOINT
from sweeps.metrics.steps import is_measured

NO_METRICS = "it gave no metrics"

_MOST_SHOWN = 8
_LARGEST_TRIED = 1 << 24  # bytes
_SETTINGS = re.compile(r"(?i)config|args|param|option|setting|token|vocab|index|meta")
_RESULTS = re.compile(r"(?i)tfevents|trainer_state|metric|result|log|history|progress|score|eval|stats")


def generic(name: str) -> str:
    """Return a glob for a file and its likes in other runs, whose names have other numbers, times and hosts."""
    name = re.sub(r"(?<=tfevents)[^/]*$|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d[^/]*", "*", name)
    return re.sub(r"\d([\d._:+-]|e[-+]?\d)*(?<![._-])", "*", name)


def files_held(folder: str, checkpoint: str | None) -> str:
    """Return the end of a warning: globs for up to eight metric files of the attempt, or advice if it has none."""
    names = list(dict.fromkeys(generic(file.name) for file in _all(folder, checkpoint)))
    if not names:
        return (
            ". The attempt's folder holds no metric files: have the script write into {stage.dir}, or give the "
            'stage `cwd: "{stage.dir}"`'
        )
    return (
        f". The attempt's folder holds {', '.join(names[:_MOST_SHOWN])}{', ...' * (len(names) > _MOST_SHOWN)}"
    )


def hint(folder: str, checkpoint: str, written: Iterable[File], is_last: bool) -> str | None:
    """Suggest a `read` for a stage without metrics, if it left files that hold some.

    `written` are its files in the project. Any but the last may just make data.
    """
    for found, advice in ((_all(folder, checkpoint), ""), (written, '`cwd: "{stage.dir}"` and ')):
        likely = (file for file in found if _is_likely(file, is_last))
        globs = list(dict.fromkeys(map(_glob_for, _with_new_numbers(itertools.islice(likely, 100)))))
        if globs:
            line = json.dumps(globs[0] if len(globs) == 1 else globs[:_MOST_SHOWN], ensure_ascii=False)
            then = "" if advice else ", and launch again: nothing is run again for it"
            return (
                f"{NO_METRICS}, but left files that hold some. Add {advice}`read: {line}` to the stage{then}"
            )
    return None


def _all(folder: str, checkpoint: str | None) -> list[File]:
    return logger_files.find_all(folder, checkpoint, ["**", f"{IN_CHECKPOINT}**"])


def _is_likely(file: File, is_last: bool) -> bool:
    base = os.path.basename(file.name)
    if not logger_files.may_hold_metrics(base) or not os.path.isfile(file.path):
        return False
    by_name = _RESULTS.search(base) or (is_last and not _SETTINGS.search(base))
    return bool(by_name) and (not base.endswith(".json") or os.path.getsize(file.path) < _LARGEST_TRIED)


def _with_new_numbers(found: Iterable[File]) -> Iterator[File]:
    """Yield the files, but only one of two with the same values.

    Text is preferred, being flushed sooner than events.
    """
    seen: set[str] = set()
    for file in sorted(
        found, key=lambda file: (not file.name.endswith(logger_files.TRAINER_STATE), file.is_events)
    ):
        rows = itertools.islice(logger_files.rows_of(file, True, set()), 100)
        pairs = (pair for row in rows for pair in row.items() if is_measured(pair[0]))
        values = {f"{key} {value:.4g}" for key, value in pairs if type(value) in (int, float)}
        if len(values & seen) < len(values) / 2:
            yield file
        seen |= values


def _glob_for(file: File) -> str:
    """Return a glob that finds the file in any folder, since folders are often named after a run's values."""
    prefix = IN_CHECKPOINT * file.name.startswith(IN_CHECKPOINT)
    folder, name = os.path.split(file.name.removeprefix(prefix))
    return prefix + "**/" * bool(folder) + generic(name)
