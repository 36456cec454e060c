"""Reads finished attempts' kept output anew, after a change to `parse`, `read` or `metrics`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sweeps.backends.base import Notice
from sweeps.engine.control.orders import Say
from sweeps.engine.prepare.reading import Reading, Rules, is_about_reading, rules_of
from sweeps.metrics.sources import Sources
from sweeps.spec.model import Plan
from sweeps.store.journal import events
from sweeps.store.journal.state import Attempt, RunRow, State
from sweeps.store.rows.logged import RowsMissing, chain_of, has_reported
from sweeps.wording import counted

_MOST_WARNINGS = 50


class Rereading:
    """The journal's lines for the output that a plan reads otherwise, as `events`, and the `state` that they lead to.

    The state that it is given stays as it is. A dry one writes no file, and its events are not for the journal.
    """

    def __init__(self, plan: Plan, state: State, folder: Path, is_dry: bool = False) -> None:
        self.state, self._folder, self._is_dry = replace(state, jobs=dict(state.jobs)), folder, is_dry
        self.events: list[events.Reread] = []
        self._warnings: dict[str, str] = {}  # each with the first job that had it
        rules = rules_of(plan)
        specs = (launch["spec"].get("stages", {}) for launch in state.launches)
        self._parses = [{name: Sources.of(keys).parse for name, keys in stages.items()} for stages in specs]
        for run in (*state.grid, *state.former.values()):
            for stage in run.stages:
                last = self.state.last(run.key(stage))
                if last and stage in rules and self._is_outdated(last, stage, rules[stage]):
                    self._read(run, stage, rules[stage])

    def _is_outdated(self, last: Attempt, stage: str, rules: Rules) -> bool:
        if not has_reported(last.replicas[0]):  # its own rows are read whenever they are asked for
            return last.resumed and last.status.is_finished
        reading = last.replicas[0].reading or {}
        parse = reading["sources"][0] if "sources" in reading else self._parses[last.launch - 1].get(stage)
        return bool(reading.get("basis") != rules.basis or parse != rules.sources.parse)

    def _read(self, run: RunRow, stage: str, rules: Rules) -> None:
        key, state = run.key(stage), self.state
        chain = chain_of(state, key)
        earlier = {name: chain_of(state, run.key(name)) for name in rules.anchors}
        if not (self._folder / chain[-1].replicas[0].dir).is_dir():
            return  # it no longer counts as done
        try:
            read = Reading(self._folder, state, key, rules, chain, earlier, is_dry=self._is_dry).run()
        except (RowsMissing, OSError) as error:
            self._warnings.setdefault(
                "", f"{run.name}:{stage} cannot be read anew, and stays as it was: {error}."
            )
            return
        copies = [
            each if each is state.running.get(key) else replace(each) for each in state.jobs[key].attempts
        ]
        state.jobs[key] = replace(state.jobs[key], attempts=copies)
        for then, now in zip(chain, read, strict=True):
            if repr(_event(key, then)) != repr(new := _event(key, now)):
                self.events.append(new)
                state.apply(new)
        for text in filter(is_about_reading, read[-1].replicas[0].warnings or ()):
            self._warnings.setdefault(text, f"{run.name}:{stage}: {text}")

    def messages(self) -> Iterator[Say | Notice]:
        if jobs := len({event["job"] for event in self.events}):
            yield Say(f"read the kept output of {counted(jobs, 'stage')} anew")
        yield from map(Notice, list(self._warnings.values())[:_MOST_WARNINGS])


def _event(key: str, attempt: Attempt) -> events.Reread:
    return events.Reread(
        event="reread",
        needs=["reread"],
        job=key,
        attempt=attempt.number,
        replicas=[
            {"reading": r.reading, "returned": r.returned, "warnings": r.warnings} for r in attempt.replicas
        ],
        metrics=attempt.metrics,
    )
