"""One run, or two side by side: what they were given, what they did, and what they left."""

import difflib
import functools
import math
import shlex
import time
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from sweeps.credentials import holds_credential
from sweeps.errors import SweepError
from sweeps.metrics.output.terminal import last_lines
from sweeps.metrics.own_files import LOG_FILES, own_file
from sweeps.node.own_names import PARAMS_FILE
from sweeps.node.tracing.dependencies import is_file
from sweeps.node.tracing.fingerprints import parts_of
from sweeps.plan.source import with_drawn
from sweeps.project import kept
from sweeps.redaction import shown
from sweeps.report.formats import number
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan, Run
from sweeps.spec.stages import resolve
from sweeps.status import Status
from sweeps.store import layout
from sweeps.store.journal.state import Attempt, RunRow, State
from sweeps.ui.reading.catalogue import Opened
from sweeps.ui.reading.live_sweep import LiveSweep
from sweeps.ui.reading.run_files import files_in, is_inside
from sweeps.ui.selection import Selection
from sweeps.values import as_text
from sweeps.wording import duration

Values = dict[str, Any]

_LOG_LINES = 400
_MOST_FILES = 200
_MOST_PICTURES = 24
_MOST_DIFF_LINES = 300


def _homes(seen: Selection) -> list[tuple[Opened, RunRow]]:
    if not (homes := seen.homes(seen.data.subset(seen.chosen))[:2]) or not seen.query.all("run"):
        raise SweepError("there is no such run. It may have left the grid, or be a stage that runs share.")
    return homes


def _attempts(state: State, row: RunRow) -> list[tuple[str, Attempt]]:
    histories = ((stage, state.jobs.get(row.key(stage))) for stage in row.stages)
    return [(stage, attempt) for stage, history in histories if history for attempt in history.attempts]


def run(seen: Selection) -> Values:
    homes, records = _homes(seen), seen.data.runs[seen.chosen].to_dict("records")[:2]
    sides = [_side(opened.sweep, row) for opened, row in homes]
    names = dict.fromkeys(name for _, row in homes for name in row.params)
    params = {
        name: [as_text(row.params[name]) if name in row.params else "" for _, row in homes] for name in names
    }
    metrics = {name: [_value(record[name]) for record in records] for name in seen.data.metric_columns[:200]}
    return {
        "sides": sides,
        "params": params,
        "metrics": {name: values for name, values in metrics.items() if any(values)},
        "code": _code_changes(homes) if homes[1:] else None,
    }


def _value(value: Any) -> str:
    return number(value, 6) if isinstance(value, float) else "" if value is None else shown(str(value)[:300])


def _side(sweep: LiveSweep, row: RunRow) -> Values:
    with sweep.state() as state:
        status, error = state.run_outcome(row)
        attempts = [_attempt(stage, attempt) for stage, attempt in _attempts(state, row)]
        commands = {
            stage: shown(text) for stage in row.stages if (text := _command(sweep, state, row, stage))
        }
        is_stale = state.is_stale(row)
    return {
        "sweep": sweep.name,
        "row": row,
        "status": status,
        "error": shown(error or ""),
        "is_stale": is_stale,
        "attempts": attempts,
        "commands": commands,
        "again": shlex.join(["sweeps", "reproduce", str(sweep.folder), row.id]) if attempts else "",
        "can_cancel": sweep.is_live and not status.is_finished,
    }


def _attempt(stage: str, attempt: Attempt) -> Values:
    first = attempt.replicas[0]
    so_far = int(time.time() - first.started) if attempt.status == Status.RUNNING and first.started else None
    seconds = so_far if attempt.seconds is None else attempt.seconds
    return {
        "name": f"{stage}.{attempt.number}",
        "status": attempt.status,
        "started": time.strftime("%b %d %H:%M:%S", time.localtime(first.started)) if first.started else "",
        "took": "" if seconds is None else duration(seconds),
        "where": ", ".join(dict.fromkeys(each.node for each in attempt.replicas)),
        "device": f"GPU {','.join(first.gpus)}" if first.gpus else first.device or "",
        "memory": decimal(first.peak_rss_bytes) if first.peak_rss_bytes else "",
        "notes": [*["resumed"] * attempt.resumed, *map(shown, first.warnings or ())],
    }


@functools.lru_cache(2)
def _plan_of(sweep: LiveSweep, launch: int, runs: int) -> tuple[Plan, dict[str, Run]] | None:
    """Return the plan of a launch with its runs by id, which unlike the journal tell `1.0` from `1`."""
    with sweep.state() as state:
        record = state.launches[launch - 1]
        try:
            plan = load_plan(
                record["spec"] | {"project": str(sweep.folder), "name": record["name"]},
                kept=record["provenance"].get("floats", []),
                launches=lambda *_: state.launches[:launch],
                checks_stages=False,
            )
            return plan, {run.id: run for run in with_drawn(plan, state).runs}
        except SweepError:  # a spec that only an earlier release accepted
            return None


def _command(sweep: LiveSweep, state: State, row: RunRow, name: str) -> str | None:
    """Return what a stage's last attempt ran, or its first will: a command, or a function's name."""
    attempt = state.last(row.key(name))
    launch = attempt.launch if attempt else len(state.launches)
    plan, runs = _plan_of(sweep, launch, len(state.grid)) or (None, {})
    if not plan or not (stage := next((each for each in plan.stages if each.name == name), None)):
        return None
    unit = resolve.unit_of(plan.grid, stage, runs.get(row.id) or Run(*row[:5]))
    late = resolve.stand_ins(stage, math.ceil(attempt.held[0][0]) if attempt and attempt.held else 1)
    for earlier in row.stages[: row.stages.index(name)]:
        if made := state.last(row.key(earlier)):
            late[f"{earlier}.dir"] = f"{sweep.folder}/{made.replicas[0].dir}"
            late[f"{earlier}.checkpoint_dir"] = f"{sweep.folder}/{made.checkpoint}"
    if attempt:  # its own folders stay placeholders: whoever pastes the line must not write over a result
        late["stage.params_file"] = own_file(sweep.folder / attempt.replicas[0].dir, PARAMS_FILE)
    if project := state.launches[launch - 1]["provenance"].get("kept", {}).get("project"):
        late["project.dir"] = project[0]
    try:
        invocation = resolve.invocation_of(plan.grid, stage, unit, late, lambda variable: f"${variable}")
    except ValueError:
        return None
    if not invocation.command:
        return f"call {resolve.setup_of(stage, unit.params).call}"
    own = [
        f"{key}={shlex.quote(invocation.env[key])}"
        for key in stage.keys.get("env", ())
        if key in invocation.env
    ]
    return " ".join([*own, shlex.join(invocation.command)])


def _code_changes(homes: list[tuple[Opened, RunRow]]) -> Values:
    """Return which of the files that two runs both read differ, with a diff of those that are kept."""
    read = []
    for opened, row in homes:
        with opened.sweep.state() as state:
            attempts = (state.last(row.key(stage)) for stage in row.stages)
            read.append({k: v for a in attempts if a for k, v in state.code.get(a.code or "", {}).items()})
    names, lines = sorted(kept.differing(*read)), list[str]()
    for name in filter(is_file, names):
        old, new = (
            _kept_text(opened.sweep.folder, name, own[name])
            for (opened, _), own in zip(homes, read, strict=True)
        )
        if old is not None and new is not None:
            lines += difflib.unified_diff(old, new, f"{name} (left)", f"{name} (right)", lineterm="")
    return {
        "is_known": all(read),
        "names": names,
        "lines": shown("\n".join(lines[:_MOST_DIFF_LINES])).splitlines(),
    }


def _kept_text(folder: Path, name: str, fingerprint: str) -> list[str] | None:
    path = kept.KeptCode(folder).path_of(parts_of(fingerprint)[1] or "none")
    if not is_inside(folder, path, (layout.CODE,)) or not path.is_file():
        return None
    return None if holds_credential(name, text := path.read_text("utf-8", "replace")) else text.splitlines()


def log(seen: Selection) -> Values:
    opened, row = _homes(seen)[0]
    folder = opened.sweep.folder
    with opened.sweep.state() as state:
        dirs = [replica.dir for _, attempt in _attempts(state, row) for replica in attempt.replicas]
        has_failed = state.run_outcome(row)[0].is_failure
    paths = {
        f"{Path(d).name}/{n}": f"{d}/{Path(own_file(folder / d, n)).name}" for d in dirs for n in LOG_FILES
    }
    paths = {
        name: path
        for name, path in paths.items()
        if is_inside(folder, path) and (folder / path).is_file() and (folder / path).stat().st_size
    }
    latest = [name for name in paths if name.partition("/")[0] == [*paths][-1].partition("/")[0]]
    name = seen.query.choice("logfile", paths, (latest and latest[-1 if has_failed else 0]) or None)
    return {
        "names": list(paths),
        "name": name,
        "text": shown("\n".join(last_lines(folder / paths[name], _LOG_LINES))) if name else "",
        "whole": name and seen.file_address(opened.sweep.name, paths[name]),
        "has_started": bool(dirs),
    }


def files(seen: Selection) -> Values:
    sides = []
    for opened, row in _homes(seen):
        with opened.sweep.state() as state:
            attempts = [attempt for _, attempt in reversed(_attempts(state, row))]
        dirs = [each for a in attempts for each in (*(r.dir for r in a.replicas), a.checkpoint) if each]
        found = files_in(opened.sweep.folder, [*dict.fromkeys(dirs)], _MOST_FILES)
        listed = [
            (
                file,
                seen.file_address(opened.sweep.name, file.path, file.changed * file.is_picture),
                decimal(file.size),
            )
            for file in found
        ]
        pictures = [each for each in listed if each[0].is_picture][:_MOST_PICTURES]
        sides.append({"files": listed, "pictures": pictures, "is_cut": len(found) == _MOST_FILES})
    return {"sides": sides}
