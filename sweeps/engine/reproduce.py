"""A finished run as a plan of its own, with the spec and the code that made it."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.credentials import MARK, suspicion
from sweeps.engine.options import Options
from sweeps.engine.prepare.launch_code import Pin, pin_for
from sweeps.engine.prepare.preview import Preview
from sweeps.engine.view import View
from sweeps.errors import SweepError
from sweeps.plan.source import with_drawn
from sweeps.plan.unrecorded import old_mark_of
from sweeps.project import kept
from sweeps.redaction import BRACES, mark_of, revealed, secrets_in
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan, Run
from sweeps.spec.templates import leaves
from sweeps.store.journal.state import Attempt, RunRow, State
from sweeps.wording import suggest


class Original(NamedTuple):
    run: RunRow
    attempts: dict[str, Attempt]  # by stage
    pin: Pin


def find_original(folder: Path, state: State, name: str) -> Original:
    rows = [*state.grid, *state.former.values()]
    run = next((row for row in rows if name in (row.name, row.id)), None)
    if run is None:
        raise SweepError(f"{folder} has no run '{name}'. {suggest(name, (row.name for row in rows[:5000]))}")
    attempts = {stage: attempt for stage in run.stages if (attempt := state.last(run.key(stage)))}
    if not attempts:
        raise SweepError(f"{run.name} has not run yet, so there is nothing to reproduce.")
    if not any(kept.has_code(state.launches[attempt.launch - 1]) for attempt in attempts.values()):
        raise SweepError(
            f"{run.name} was made by a release that kept no code, so it cannot be reproduced from here."
        )
    pin = pin_for(folder, state, list(attempts.values()))
    assert pin
    chains = (other for other in rows if other.id in (run.id, run.reference))
    made = [
        attempt for other in chains for stage in other.stages if (attempt := state.last(other.key(stage)))
    ]
    # What an earlier stage wrote into the project is made again, and must not be found there already.
    read = {name for attempt in made for name in state.code.get(attempt.code or "", {})}
    read = read.difference(*(attempt.wrote or () for attempt in made))
    began = min(state.launches[attempt.launch - 1]["time"] for attempt in made)
    return Original(run, attempts, pin._replace(read=read, began=began))


def plan_for(original: Original, folder: Path, state: State, options: Options, view: View) -> Plan:
    number = max(attempt.launch for attempt in original.attempts.values())
    launch = state.launches[number - 1]
    project = _project_of(original.pin, folder, view)
    by_id = {row.id: row for row in (*state.grid, *state.former.values())}
    rows = [by_id[key] for key in dict.fromkeys((original.run.reference, original.run.id)) if key]
    exported = _exported_secrets() if MARK.search(str(launch["spec"])) else {}
    rows = [row._replace(params=revealed(row.params, exported)) for row in rows]
    spec = revealed(launch["spec"], exported) | {"project": str(project), "name": launch["name"]}
    spec["stages"] = {name: _with_secrets_passed(keys) for name, keys in spec["stages"].items()}
    _require_secrets(
        {"params": rows[0].params | rows[-1].params, "stages": spec["stages"]}, original.run.name
    )
    spec.pop("summary", None)  # it is written for the whole sweep
    floats = launch["provenance"].get("floats", [])
    with Preview(options, view) as preview:
        plan = load_plan(
            spec,
            on_cluster=bool(options.address),
            code=preview.project,
            kept=floats,
            launches=lambda *_: state.launches[:number],
        )
    for warning in (text for text in plan.warnings if "pass_env" in text):
        view.warn(warning)
    # Unlike the journal's, these tell 1.0 from 1.
    planned = {run.id: run for run in with_drawn(plan, state).runs}
    runs = [
        planned.get(row.id) or Run(row.id, row.name, row.repeat, row.params, row.reference) for row in rows
    ]
    runs = [run._replace(search_index=0) for run in runs]  # the new folder holds no search
    return dataclasses.replace(plan, runs=runs, order=runs, search=None, until_clear=None)


def _project_of(pin: Pin, folder: Path, view: View) -> Path:
    """Return the project's folder: where it has moved with the results, or where it was, or else an empty one."""
    was, beside = pin.launch["provenance"]["kept"]["project"]
    version, moved = pin.store.version(pin.launch), Path(os.path.normpath(folder / beside))
    if any((moved / os.path.relpath(name, version.project)).is_file() for name in version.files):
        return moved
    if os.path.isdir(was):
        return Path(was)
    view.warn(f"{was} is not here, so the run gets its code and none of the project's data.")
    (empty := Path(tempfile.mkdtemp(prefix="sweeps-"), "project", version.project)).mkdir(parents=True)
    return empty


def _exported_secrets() -> dict[str, str]:
    """Return the values in the environment that may be what a record left out, by their marks."""
    texts = {*secrets_in(os.environ), *(value for name, value in os.environ.items() if suspicion(name))}
    return {mark(text): text for text in texts for mark in (mark_of, old_mark_of)}


def _require_secrets(needed: dict[str, Any], run: str) -> None:
    """Raise SweepError if the run would get a mark in the place of a value."""
    marked = (key for key, value in leaves(needed) if isinstance(value, str) and "<redacted" in value)
    if places := dict.fromkeys(".".join(part for part in key if isinstance(part, str)) for key in marked):
        raise SweepError(
            f"{run} needs a secret that was not recorded, in {', '.join(places)}. Export each value as it was, "
            "in a variable such as FIRST_SECRET or SECOND_SECRET, and try again."
        )


def _with_secrets_passed(keys: dict[str, Any]) -> dict[str, Any]:
    """Have each variable that still holds a mark come from the environment, where a newer token will do."""
    env = keys.get("env", {})
    secrets = [
        name
        for name, value in env.items()
        if "<redacted" in str(value) and (name in os.environ or not BRACES.search(value))
    ]
    if not secrets:
        return keys
    passed = [keys["pass_env"]] if isinstance(keys.get("pass_env"), str) else keys.get("pass_env", [])
    return keys | {"env": {k: v for k, v in env.items() if k not in secrets}, "pass_env": [*passed, *secrets]}
