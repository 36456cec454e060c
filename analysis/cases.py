"""What the studies' summaries share: a sweep's finished runs, with the repeats of each point together."""

import json
import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeps import Results


@dataclass(frozen=True)
class Run:
    id: str
    repeat: int
    stages: dict[str, dict[str, Any]]  # the manifest's record of each
    folder: Path

    def metric(self, stage: str, name: str) -> Any:
        return self.stages[stage]["metrics"][name]

    def epochs(self, stage: str) -> list[dict[str, Any]]:
        """Rank 0's, from a stage that ran `tasks.train:train`."""
        return list(json.loads((self.folder / self.stages[stage]["dir"] / "history.json").read_text())[0])


@dataclass(frozen=True)
class Case:
    name: str
    params: dict[str, Any]
    reference: str | None  # the name of the case that it was audited against
    runs: list[Run]

    def values(self, stage: str, name: str) -> list[Any]:
        return [run.metric(stage, name) for run in self.runs]

    def median(self, stage: str, name: str) -> float:
        return float(statistics.median(self.values(stage, name)))


def cases(results: Results) -> dict[str, Case]:
    """Only runs that passed every stage count, and runs are pooled only if all their parameters are equal."""
    records = results.manifest["records"]
    points = {record["run_id"]: json.dumps(record["params"], sort_keys=True) for record in records}
    names: dict[str, str] = {}
    for record in records:
        name = re.sub(r"-rep\d+$", "", record["run"])
        names.setdefault(points[record["run_id"]], record["run"] if name in names.values() else name)
    references = dict(zip(results.runs["run_id"], results.runs["reference_run_id"], strict=True))
    found = {}
    for point, name in names.items():
        passed = [
            record for record in records if points[record["run_id"]] == point and record["status"] == "ok"
        ]
        runs = [
            Run(record["run_id"], record["repeat"], {s["stage"]: s for s in record["stages"]}, results.dir)
            for record in sorted(passed, key=lambda record: record["repeat"])
        ]
        if runs:
            reference = names.get(points.get(references[runs[0].id], ""))
            found[name] = Case(name, passed[0]["params"], reference, runs)
    return found


def left_out(results: Results) -> dict[str, str]:
    """The status of each run that is in no figure."""
    return {
        record["run"]: record["status"] for record in results.manifest["records"] if record["status"] != "ok"
    }


def processes(results: Results, runs: Iterable[Run], stage: str) -> list[dict[Any, Any]]:
    """The rows of the stages table for the attempts that count, in the order in which they started."""
    wanted = {(run.id, run.stages[stage]["attempt"]) for run in runs}
    rows = results.stages[results.stages["stage"] == stage].sort_values("started_utc").to_dict("records")
    return [row for row in rows if (row["run_id"], row["attempt"]) in wanted]


def node(results: Results, name: str) -> dict[str, Any]:
    return dict(results.manifest["provenance"]["nodes"][name])


def spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    return {"median": statistics.median(ordered), "min": ordered[0], "max": ordered[-1]}


def one_or_all(values: Iterable[Any]) -> Any:
    """The value that all share. If they differ, a list: one of them must not speak for the rest."""
    distinct = list({json.dumps(value): value for value in values}.values())
    return distinct[0] if len(distinct) == 1 else distinct
