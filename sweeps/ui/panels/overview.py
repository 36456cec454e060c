"""How sweeps are doing: the list of them, and one's progress, verdict, failures and nodes."""

import math
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from sweeps.errors import SweepError
from sweeps.report.headline import for_headline, headline
from sweeps.report.page.failures import failures as causes
from sweeps.report.page.search_section import searched_metric
from sweeps.status import Status, has_run_through
from sweeps.store import layout, lock
from sweeps.store.journal.state import RunRow, State
from sweeps.store.snapshot import Snapshot
from sweeps.store.tables import manifest
from sweeps.ui.reading.live_sweep import LiveSweep
from sweeps.ui.reading.run_files import is_inside
from sweeps.ui.selection import Selection, address
from sweeps.wording import compute_of, counted, duration

Values = dict[str, Any]

_MOST_NODES = 24
_ended: dict[
    Path, tuple[int, Values]
] = {}  # the rows of sweeps that have ended, with when their journal last changed


def screen(seen: Selection) -> Values:
    query = seen.query
    kind = query.choice("screen", ("sweep", "compare", "run")) if seen.opened else "sweeps"
    has_search = kind == "sweep" and bool(seen.data.grid.intent.search)
    return {"kind": kind, "has_search": has_search, "is_empty": bool(seen.opened) and seen.data.runs.empty}


def sweeps(seen: Selection) -> Values:
    rows: list[Values] = []
    for name, folder in seen.catalogue.folders().items():
        try:
            changed = (folder / layout.JOURNAL).stat().st_mtime_ns
            if _ended.get(folder, (0,))[0] != changed:
                _ended.pop(folder, None)
                if (header := _final_header(folder)) is not None:
                    _ended[folder] = changed, _progress(header, "ended", None)
            row = _ended[folder][1] if folder in _ended else _now(seen.catalogue.open(name, folder).sweep)
        except (SweepError, OSError) as error:
            changed, row = 0, {"problem": "Its launch is starting." if lock.holder_of(folder) else str(error)}
        rows.append(row | {"name": name, "changed": changed, "own": address(sweep=name)[1:]})
    rows.sort(key=lambda row: (not row.get("is_live"), 0 if row.get("is_live") else -row["changed"]))
    return {"rows": rows, "places": seen.catalogue.places, "picked": seen.query.all("pick")}


def _final_header(folder: Path) -> Values | None:
    """Return the header of a sweep that has ended, if that is to be had without reading its journal."""
    snapshot = Snapshot(folder) if Snapshot.is_settled(folder) else None
    return snapshot.header if snapshot and "slurm" not in snapshot.header["provenance"] else None


def _now(sweep: LiveSweep) -> Values:
    snapshot = sweep.moment().snapshot
    with sweep.state() as state:
        if sweep.phase != "running":
            return _progress(snapshot.header, sweep.phase, None)
        header = snapshot.header | manifest.times(state)
        return _progress(header, sweep.phase, _seconds_left(state, _planned(header) - len(state.grid)))


def _planned(header: Values) -> int:
    return int(header["grid"].get("search", {}).get("runs") or 0)


def _progress(header: Values, phase: str, seconds_left: float | None) -> Values:
    counts = Counter({str(status): count for status, count in header["counts"].items()})
    is_live = phase in ("running", "queued")
    may_draw = is_live or not has_run_through(header)
    counts["pending"] += max(_planned(header) - counts.total(), 0) * may_draw
    counts["lost"] += counts.pop("running", 0) if phase == "died" else 0
    cut_off = counts["lost"] if phase == "died" else 0  # they did nothing wrong, and the next launch goes on
    is_whole = not any(counts[status] for status in ("pending", "running", "cancelled"))
    words = {"ended": "finished" if is_whole else "interrupted", "died": "launcher died"}
    return {
        "phase": words.get(phase, phase),
        "is_live": is_live,
        "counts": {status: counts[status] for status in _BAR if counts[status]},
        "done": counts.total() - counts["pending"] - counts["running"] - cut_off,
        "total": counts.total(),
        "failed": sum(counts[status] for status in Status if status.is_failure) - cut_off,
        "took": duration(round(header["wall_seconds"])),
        "left": seconds_left and duration(math.ceil(seconds_left)),
        "compute": compute_of(header),
    }


_BAR = ("ok", "stopped", "failed", "timeout", "lost", "skipped", "cancelled", "running", "pending")


def _seconds_left(state: State, undrawn: int) -> float | None:
    """Return the work that is left, by each stage's mean so far, shared among as many as run now."""
    took, left, now = defaultdict(list), Counter[str](), time.time()
    for key in {run.key(stage) for run in state.grid for stage in run.stages}:
        status, stage = state.outcome(key)[0], key.partition("/")[2]
        if status.is_final and (attempt := state.last(key)):
            took[stage].append(attempt.seconds or 0)
        left[stage] += status == Status.PENDING
    means = {stage: sum(each) / len(each) for stage, each in took.items()}
    if not means or not state.running:
        return None
    own = [stage for stage in means if stage not in state.grid[0].shared]
    work = sum(means[stage] * (left[stage] + max(undrawn, 0) * (stage in own)) for stage in means)
    rests = [
        max(means.get(key.partition("/")[2], 0) - (now - (attempt.replicas[0].started or now)), 0)
        for key, attempt in state.running.items()
    ]
    return max((work + sum(rests)) / len(rests), *rests)


def progress(seen: Selection) -> Values:
    rows = []
    for sweep in (opened.sweep for opened in seen.opened):
        slurm = sweep.queue.lines() if "slurm" in sweep.moment().snapshot.header["provenance"] else []
        rows.append(_now(sweep) | {"name": sweep.name, "slurm": slurm})
    return {"rows": rows}


def is_provisional(seen: Selection) -> bool:
    headers = [moment.snapshot.header for moment in seen.moments]
    return seen.is_live or not all(map(has_run_through, headers))


def verdict(seen: Selection) -> Values:
    data, said = seen.data, []
    shared = [name for name in seen.joined.main if all(name in each.data.runs for each in seen.moments)]
    metrics = [data.metric(name) for name in shared[: seen.query.number("verdicts", 2, 8)]]
    select = searched_metric(data, metrics)
    for metric in metrics if len(data.runs) > 1 and (select or not data.grid.intent.search) else ():
        if found := headline(*for_headline(data, metric, select)):
            said.append(found)
    return {"said": said, "is_provisional": is_provisional(seen), "is_live": seen.is_live}


def failures(seen: Selection) -> Values:
    found = []
    for opened, moment in zip(seen.opened, seen.moments, strict=True):
        folder, stages, ids = (
            opened.sweep.folder,
            moment.folders.stages,
            moment.data.runs.set_index("run")["run_id"],
        )
        for cause in causes(folder, moment.data, stages)[0]:
            if Status(cause.status).is_failure:
                links = {
                    name: address(screen="run", sweep=opened.sweep.name, run=ids[name]) for name in cause.runs
                }
                lines = cause.lines if not cause.log or is_inside(folder, cause.log) else ""
                found.append({"cause": cause, "links": links, "lines": lines})
    return {"found": found}


def nodes(seen: Selection) -> Values:
    boxes: dict[str, Values] = {}
    waits: Counter[str] = Counter()
    for sweep in (opened.sweep for opened in seen.opened):
        with sweep.state() as state:
            for name, hardware in state.nodes.items():
                boxes.setdefault(
                    name, {"hardware": hardware, "stages": [], "cpus": 0, "gpus": defaultdict(list)}
                )
            for key, attempt in state.running.items() if sweep.phase == "running" else ():
                link = address(screen="run", sweep=sweep.name, run=key.partition("/")[0])
                for rank, replica in enumerate(sweep.replicas_of(attempt)):
                    if box := boxes.get(replica.node):
                        title = f"{attempt.run}:{key.partition('/')[2]}"
                        took = duration(int(time.time() - (replica.started or time.time())))
                        box["stages"].append(
                            {"title": title, "link": link, "took": took, "gpus": replica.gpus}
                        )
                        box["cpus"] += attempt.held[rank][0] if attempt.held else 1
                        for gpu in replica.gpus or ():
                            box["gpus"][gpu].append(title)
            waits.update(_waits(state) if sweep.is_live else ())
    busiest = sorted(boxes.items(), key=lambda pair: -len(pair[1]["stages"]))
    reasons = [
        f"{counted(count, 'run')} {'waits' if count == 1 else 'wait'} {why}"
        for why, count in waits.most_common(8)
    ]
    return {"boxes": busiest[:_MOST_NODES], "more": max(len(boxes) - _MOST_NODES, 0), "waits": reasons}


def _waits(state: State) -> list[str]:
    """Return, for each run whose next stage has yet to start, what that waits for."""
    by_id, stages, found = {run.id: run for run in state.grid}, state.launches[-1]["spec"]["stages"], []

    def next_of(run: RunRow) -> tuple[int, Status]:
        statuses = (state.outcome(run.key(stage))[0] for stage in run.stages)
        return next(((i, s) for i, s in enumerate(statuses) if s != Status.OK), (len(run.stages), Status.OK))

    for run in state.grid:
        index, status = next_of(run)
        if status in (Status.PENDING, Status.RUNNING) and (stage := run.stages[index]) in run.shared:
            found.append(f"for the shared stage {stage}")
        elif (
            status == Status.PENDING
            and (other := by_id.get(run.reference or ""))
            and next_of(other)[0] < index
        ):
            found.append(f"for the reference's {other.stages[next_of(other)[0]]}, to start {stage}")
        elif status == Status.PENDING:
            keys = ("cpus", "gpus", "gpu_memory", "memory", "replicas", "exclusive")
            asked = ", ".join(f"{key}: {stages[stage][key]}" for key in keys if key in stages.get(stage, ()))
            found.append(f"for room to start {stage}" + f" ({asked})" * bool(asked))
    return found
