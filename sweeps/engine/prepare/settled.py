"""A note beside the journal that lets a large, finished sweep be launched again without replaying it.

The work follows from the spec, the journal, and the answers to some questions about files. The note has a digest of
the first two, and those questions with their answers. If all is as noted, there is still nothing to do. Anything else,
a damaged note too, leads the usual way.
"""

import contextlib
import json
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweeps import __version__
from sweeps.backends.base import Notice
from sweeps.engine.options import Options
from sweeps.engine.prepare import disk, launch_lines, notices
from sweeps.engine.prepare.launch_code import LaunchCode, paths_for
from sweeps.engine.prepare.preparation import Preparation, prepare
from sweeps.engine.view import View
from sweeps.project.definitions import definition_of
from sweeps.project.staleness import DiskView
from sweeps.redaction import redacted_spec
from sweeps.spec import floats
from sweeps.spec.model import Plan
from sweeps.store import layout
from sweeps.store.journal.state import State
from sweeps.store.safe_files import refresh, replacing
from sweeps.values import digest

NOTE = ".settled.json"
LEAST_JOBS = 1000  # fewer are replayed in no time
_THREADS, _BATCH = 8, 1000


def note(work: Preparation, state: State, code: LaunchCode) -> None:
    """Write the note, if a finished grid of `LEAST_JOBS` or more has nothing to do or add. Close the journal first."""
    plan, folder, asked = work.plan, code.folder, dict[str, dict[str, list[Any]]]()
    if len(work.jobs) < LEAST_JOBS or plan.search or plan.until_clear:  # those may go on to draw runs
        return

    def noting(name: str, question: Callable[..., Any]) -> Callable[..., Any]:
        def ask(*arguments: Any) -> Any:
            answer = question(*arguments)
            asked.setdefault(name, {}).setdefault(repr(answer), []).append(arguments)
            return answer

        return ask

    on_disk = DiskView(**{name: noting(name, ask) for name, ask in _on_disk(plan, folder)._asdict().items()})
    plain = replace(work.options, only=[], stale=None, rerun=None, pin=None)
    work = prepare(plan, plain, state, LaunchCode(plan.project, folder, code.view), on_disk, is_dry=True)
    if work.assessment.todo or work.refusal or not launch_lines.says_nothing_new(state, work):
        return
    if not all(state.is_settled(job.key) for job in work.jobs) or any(work.rereading.messages()):
        return
    said = [(isinstance(message, Notice), message.text) for message in notices.announcement(work, state)]
    with contextlib.suppress(OSError), replacing(folder / NOTE) as draft:
        draft.write_text(json.dumps({"basis": _basis(plan, folder)[0], "said": said, "asked": asked}))


def still_holds(plan: Plan, options: Options, folder: Path, view: View) -> bool:
    """Tell whether the note still shows that there is nothing to do. If so, say what the launch would have said."""
    if options.only or options.rerun or options.stale or options.pin:
        return False
    try:
        noted, (basis, size) = json.loads((folder / NOTE).read_bytes()), _basis(plan, folder)
        from sweeps.store.tables import derived  # which imports pyarrow

        if noted["basis"] != basis or not derived.all_current(folder, size):
            return False
        questions = _on_disk(plan, folder)._asdict()
        for name, answers in noted["asked"].items():
            if not all(_is_answer(questions[name], cases, answer) for answer, cases in answers.items()):
                return False
        said = [(view.warn if is_warning else view.say, str(text)) for is_warning, text in noted["said"]]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False
    for tell, text in said:
        tell(text)
    return True


def _is_answer(question: Callable[..., Any], cases: list[list[Any]], answer: str) -> bool:
    """Tell whether every case still has this answer. Threads ask, as a cold or remote disk mostly makes them wait."""

    def holds(start: int) -> bool:
        return all(repr(question(*arguments)) == answer for arguments in cases[start : start + _BATCH])

    if len(cases) <= _BATCH:  # as for each file's fingerprint
        return holds(0)
    with ThreadPoolExecutor(_THREADS) as pool:
        return all(pool.map(holds, range(0, len(cases), _BATCH)))


def _on_disk(plan: Plan, folder: Path) -> DiskView:
    return disk.view_of(paths_for(plan.project, folder))


def _basis(plan: Plan, folder: Path) -> tuple[str, int]:
    """Return a digest of the release, the spec and every byte of the journal; and the journal's size."""
    refresh(folder, layout.JOURNAL)
    with open(folder / layout.JOURNAL, "rb") as journal:
        checksum = 0
        while block := journal.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
        size = journal.tell()
    spec = [json.dumps(redacted_spec(plan.document)), floats.kept_places(plan.document), plan.name]
    made = [[definition_of(plan, stage) for stage in plan.stages], "".join(run.id for run in plan.runs)]
    return digest([__version__, spec, made, size, checksum]), size
