"""The launcher's part in reading an attempt's output: `read`, declared metrics, and a `parse` that has changed.

It is done when an attempt ends (`finishing`), and again by a later launch whose spec says otherwise (`rereading`).
A replica's `reading` records it: `sources` and `logs` if its rows are not just the node's, the `declared` values, and
the `basis` of all that.
"""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sweeps.metrics.declared import Declared, Reducer
from sweeps.metrics.files import read_hints
from sweeps.metrics.files.file_reader import NO_MATCH
from sweeps.metrics.output.order import LOGS
from sweeps.metrics.output.parsing import Parser
from sweeps.metrics.own_files import own_file
from sweeps.metrics.rows import METRICS_FILE, Row, Survey, own_rows, survey, survey_rows
from sweeps.metrics.sources import Sources
from sweeps.redaction import known
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, Replica, State
from sweeps.store.rows import logged
from sweeps.store.rows.logged import PARSED, READ, Log, RowsMissing, has_reported, recorded_logs
from sweeps.store.safe_files import replacing
from sweeps.values import digest

_EDITION = 2  # of how declared values are taken from rows. Those of an earlier one are taken anew


class Rules(NamedTuple):
    """What a spec says about reading one stage's output."""

    sources: Sources
    declared: list[Declared]
    anchors: dict[str, Sources]  # of the earlier stages that an `at` refers to
    basis: str | None  # a digest of all this; None where a node does all there is to do


def rules_of(plan: Plan) -> dict[str, Rules]:
    sources, rules = {stage.name: Sources.of(stage.keys) for stage in plan.stages}, {}
    for name, own in sources.items():
        declared = [each for each in plan.taken_metrics if each.stage == name]
        anchors = {d.at.stage: sources[d.at.stage] for d in declared if d.at and d.at.stage != name}
        identities = sorted(each.identity for each in declared)
        basis = digest([own, identities, anchors, *[_EDITION] * bool(declared)])
        rules[name] = Rules(own, declared, anchors, basis if own.read or declared else None)
    return rules


@dataclasses.dataclass
class Reading:
    """Reads one job's chain of attempts by new rules. It changes only its own copies of them."""

    folder: Path
    state: State
    key: str
    rules: Rules
    chain: list[Attempt]
    earlier: dict[str, list[Attempt]]  # the chains of the stages in `rules.anchors`
    deadline: float = 0
    is_dry: bool = False  # write nothing, and find only the last values

    def __post_init__(self) -> None:
        self._lasts: dict[str, Row] = {}  # the last values in each file just written
        self.before = self.chain
        self.chain = [
            dataclasses.replace(a, replicas=list(map(dataclasses.replace, a.replicas))) for a in self.chain
        ]

    def run(self, attempts: slice = slice(None)) -> list[Attempt]:
        """Read these attempts of the chain, and return the whole chain as updated. Raises RowsMissing or OSError."""
        last, first = self.chain[-1], self.chain[-1].replicas[0]
        for attempt in self.chain[attempts]:
            for rank, replica in enumerate(attempt.replicas):
                if has_reported(replica) and (self.folder / replica.dir).is_dir():
                    self._read_sources(attempt, rank)
        is_changed = any(_logs(old) != _logs(new) for old, new in zip(self.before, self.chain, strict=True))
        if is_changed or len(self.chain) > 1:
            self._gather_metrics()
        if has_reported(first):
            if not self.is_dry:
                self._reduce()
            first.reading = {**(first.reading or {}), "basis": self.rules.basis}
        last.metrics = last.metrics or None
        return self.chain

    def _read_sources(self, attempt: Attempt, rank: int) -> None:
        replica, new = attempt.replicas[rank], self.rules.sources
        old, logs = sources_of(self.state, self.key, attempt, rank), recorded_logs(replica)
        if attempt is not self.chain[-1]:
            new = new._replace(read=old.read)  # the last one reads for all
        if old == new:
            return
        place, is_ok = self.folder / replica.dir, replica.status == Status.OK
        own = [log for log in logs if log.file == METRICS_FILE]
        parsed, read = ([log for log in logs if log.file.startswith(kind)] for kind in (PARSED, READ))
        if old.parse != new.parse:
            if new.parse and not all(Path(own_file(place, name)).exists() for name in LOGS.values()):
                raise RowsMissing(f"the logs in {replica.dir} are gone")
            if Sources.of(logged.stage_keys(self.state, self.key, attempt.launch)).parse:
                for log in own:  # raises if the file has lost rows
                    survey_rows(logged.log_rows(self.folder, log, self.deadline))
                own = _log_for(replica, METRICS_FILE, survey_rows(own_rows(own_file(place, METRICS_FILE))))
            parser = Parser(str(place), new.parse) if new.parse else None
            parsed = (
                self._keep(replica, PARSED + digest(new.parse), parser.read(final=True)) if parser else []
            )
            _replace_warnings(replica, "parse", parser.warnings(rank) if parser and is_ok else [])
        if old.read != new.read:
            reader = logged.reader_for(self.folder, self.chain, rank, new.read, is_ok) if new.read else None
            name, gone = f"{READ}{digest(new.read)}", reader.unmatched() if reader else []
            said = " ".join(replica.warnings or ())
            lost = any(g in (old.read or ()) and f"'{g}' {NO_MATCH}" not in said for g in gone)
            if gone and (kept := _log_for(replica, f"{name}.jsonl", survey(place / f"{name}.jsonl"))):
                read = kept  # these globs were read before, when its files may still have been there
            elif read and is_ok and not rank and lost:
                raise RowsMissing(f"files that were read in {replica.dir} are gone")
            else:
                read = self._keep(replica, name, reader.rows()) if reader else []
            _replace_warnings(replica, "read", reader.warnings() if reader and is_ok and not rank else [])
        logs = [list(log[1:4]) for log in (*own, *parsed, *read)]  # type: ignore[misc]
        replica.reading = {**(replica.reading or {}), "sources": list(new), "logs": logs}

    def _keep(self, replica: Replica, stem: str, rows: Iterable[Row]) -> list[Log]:
        rows = map(known().hide, rows) if known() else rows
        path = self.folder / replica.dir / f"{stem}.jsonl"
        found = survey_rows(rows) if self.is_dry else _written(path, rows)
        self._lasts[f"{replica.dir}/{stem}.jsonl"] = found.last
        return _log_for(replica, f"{stem}.jsonl", found)

    def _last_values(self, chain: list[Attempt], sources: Sources) -> Row:
        last: Row = {}
        for attempt in (attempt for attempt in chain if (self.folder / attempt.replicas[0].dir).is_dir()):
            if not has_reported(replica := attempt.replicas[0]):
                last |= survey_rows(logged.unreported_rows(self.folder, replica, sources)).last
            for log in recorded_logs(replica):
                if attempt is chain[-1] or not log.file.startswith(READ):
                    rows = logged.log_rows(self.folder, log, self.deadline)
                    last |= self._lasts.get(log.name) or survey_rows(rows).last
        return last

    def _gather_metrics(self) -> None:
        """Set the last attempt's metrics: the last value of each key, and over those what a function returned."""
        last, first = self.chain[-1], self.chain[-1].replicas[0]
        old, kept, returned = last.metrics or {}, {}, {}
        if "call" in logged.stage_keys(self.state, self.key, last.launch) and has_reported(first):
            was = self._last_values(self.before, Sources())
            differing = [key for key in old if key not in was or repr(was[key]) != repr(old[key])]
            first.returned = sorted({*differing, *(first.returned or ())}) or None
            returned = {key: old[key] for key in first.returned or () if key in old}
            # The first release did not say which keys were returned, and a function may return what it printed.
            is_old = "spelling" not in self.state.launches[last.launch - 1]["provenance"]
            kept = old if is_old and "logs" not in (self.before[-1].replicas[0].reading or ()) else {}
        values = self._last_values(self.chain, self.rules.sources)
        if len(self.chain) > 1 and not self.is_dry:  # the very last value may be one that does not count
            rows = logged.chain_rows(self.folder, self.chain, self.rules.sources, self.deadline)
            counted = survey_rows(rows).last
            values = {key: counted.get(key, value) for key, value in values.items()}
        last.metrics = kept | values | returned

    def _reduce(self) -> None:
        last, rules = self.chain[-1], self.rules
        earlier = {
            stage: self._reducer(
                [d.at for d in rules.declared if d.at and d.at.stage == stage], chain, sources
            )
            for stage, sources in rules.anchors.items()
            if (chain := self.earlier[stage])
        }
        reducer = self._reducer(rules.declared, self.chain, rules.sources, earlier)
        taken, first = reducer.values(), last.replicas[0]
        values = {d.identity: list(taken[d.name][: 1 + taken[d.name].diverged]) for d in rules.declared}
        first.reading = {**(first.reading or {}), "declared": values}
        _replace_warnings(first, "metrics", list(reducer.warnings()) if first.status == Status.OK else [])

    def _reducer(
        self,
        declared: list[Declared],
        chain: list[Attempt],
        sources: Sources,
        earlier: dict[str, Reducer] | None = None,
    ) -> Reducer:
        reducer, last = Reducer(declared, earlier), chain[-1]
        reducer.add(logged.chain_rows(self.folder, chain, sources, self.deadline) if declared else ())
        return reducer.end({"wall_seconds": last.seconds, **(last.metrics or {})})


def sources_of(state: State, key: str, attempt: Attempt, rank: int = 0) -> Sources:
    """Return the `parse` and `read` that produced this attempt's recorded rows."""
    if "sources" in (reading := attempt.replicas[rank].reading or {}):
        return Sources(*reading["sources"])
    return Sources(Sources.of(logged.stage_keys(state, key, attempt.launch)).parse)


def _logs(attempt: Attempt) -> list[Log]:
    return recorded_logs(attempt.replicas[0])


def _written(path: Path, rows: Iterable[Row]) -> Survey:
    found = Survey()
    with replacing(path) as draft, open(draft, "x") as file:
        file.writelines(json.dumps(found.add(row)) + "\n" for row in rows)
    return found


def _log_for(replica: Replica, file: str, found: Survey) -> list[Log]:
    return [Log(replica.dir, file, found.kinds, found.rows)] if found.rows else []


def is_about_reading(warning: str, keys: tuple[str, ...] = ("parse", "read", "metrics")) -> bool:
    """Tell whether a warning is about one of these spec keys. Each such warning begins with its key."""
    return warning.removeprefix("the ").startswith(tuple(f"`{key}" for key in keys))


def _replace_warnings(replica: Replica, key: str, new: list[str]) -> None:
    others = [text for text in replica.warnings or () if not is_about_reading(text, (key,))]
    replica.warnings = [text for text in others if not text.startswith(read_hints.NO_METRICS)] + new or None
