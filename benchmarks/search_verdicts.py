"""How often `confirm` and `until_clear` call two equal arms different, and how often their intervals hold the truth.

Seeded; the runs come from the launcher's own source, and the verdicts from `judge`, the core of `compare`.
The first few sweeps of a case also go through all of `compare`, which is slow, and must agree.

python benchmarks/search_verdicts.py [--sweeps 4000] [CASE ...]
"""

import argparse
import math
import random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sweeps.plan.description import described
from sweeps.plan.source import RunSource
from sweeps.plan.trials import Result
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan
from sweeps.stats import comparison
from sweeps.stats.data import Data
from sweeps.stats.grid import read_grid
from sweeps.stats.tuning import tuned
from sweeps.stats.until_clear import unclear_runs
from sweeps.stats.verdicts import judge
from sweeps.store.state import State

CHECKED = 10
NOISE = 0.05  # of the loss's logarithm, drawn anew for each run
SEARCH = {
    "space": {"x": {"from": 0, "to": 1}},
    "metric": "go.loss",
    "goal": "min",
    "method": "random",
    "trials": 20,
}
CONFIRMED = {"search": SEARCH | {"confirm": {"seed": [100, 101, 102, 103, 104]}}}
UNTIL_CLEAR = {"until_clear": {"metric": "go.loss"}}


class Case(NamedTuple):
    spec: dict[str, Any]
    depth: float  # of the bowl over x. With 0 all points are equal, and so are the winners
    gap: float = 0  # between the arms


CASES = {
    "confirm": Case(CONFIRMED, 0),
    "confirm-bowl": Case(CONFIRMED, 4),
    "until": Case(UNTIL_CLEAR, 0),
    "until-gap": Case(UNTIL_CLEAR, 0, 0.1),
    "both": Case(CONFIRMED | UNTIL_CLEAR, 0),
}


class Sweep:
    def __init__(self, plan: Plan, case: Case, seed: int) -> None:
        self.plan, self.case, self.random = plan, case, random.Random(seed)
        self.is_checked = seed < CHECKED
        self.source, self.losses = RunSource(plan, State()), dict[str, float]()
        for arm in self.source.arms:
            while self.source.has_budget(arm):
                (run,) = self.source.add_trial(arm, self.source.draw(arm)).added
                arm.trials[-1].mean = self.loss(run)
                arm.trials[-1].result = Result(self.loss(run))
        self.source.confirm(self.source.arms)
        while plan.until_clear and self.source.add_samples(self.unclear()).added:
            pass

    def truth(self, params: dict[str, Any]) -> float:
        return self.case.depth * (params.get("x", 0) - 0.3) ** 2 + self.case.gap * (params["arm"] == "b")

    def loss(self, run: Any) -> float:
        return self.losses.setdefault(run.id, math.exp(self.truth(run.params) + self.random.gauss(0, NOISE)))

    def data(self) -> Data:
        rows = [
            {"run": r.name, "run_id": r.id, "repeat": 0, "status": "ok", **r.params, "go.loss": self.loss(r)}
            | ({"search.trial": r.trial, "search.phase": r.phase} if r.phase else {})
            for r in self.source.runs
        ]
        axes = [{"name": a.name, "kind": a.kind, "keys": a.keys, "sets": []} for a in self.plan.grid.axes]
        grid = {"stages": ["go"], "axes": axes, "derived": [], "order": "listed", "reference": None}
        grid |= {"columns": {name: name for name in self.source.runs[0].params}, **described(self.plan, [])}
        runs = pd.DataFrame(rows)
        return Data(
            runs, read_grid([{"grid": grid, "spec": self.plan.document}], runs), runs[["status"]], None
        )

    def judged(self) -> dict[str, Any]:
        runs, until = [run for run in self.source.runs if run.phase != "search"], self.plan.until_clear
        arms, seeds = (np.array([run.params[name] for run in runs]) for name in ("arm", "seed"))
        losses, looks = np.array([self.loss(run) for run in runs]), len(until.looks) if until else 1
        found = judge(
            losses, (arms == "b").astype(np.intp), seeds, np.array([1]), np.array([0]), chances=looks
        )
        if self.is_checked:
            data = tuned(self.data(), "go.loss")
            whole = comparison.against_baselines(
                *comparison.match(data, data.metric("go.loss"), {"arm": "a"}, None)
            )
            assert all(np.allclose(found[bound], whole[bound]) for bound in ("ci_low", "ci_high"))
        return {name: column[0] for name, column in found.items()}

    def unclear(self) -> set[str]:
        is_unclear = self.judged()["verdict"] == "unclear"
        ids = {run.id for run in self.source.runs if is_unclear and run.phase != "search"}
        assert not self.is_checked or ids == unclear_runs(self.data())
        return ids

    def verdict(self) -> tuple[bool, bool, int]:
        """Whether it calls the arms different, whether its interval covers the true ratio, and the samples."""
        found, last = self.judged(), {run.params["arm"]: self.truth(run.params) for run in self.source.runs}
        covers = found["ci_low"] <= math.exp(last["b"] - last["a"]) <= found["ci_high"]
        return found["verdict"] in ("lower", "higher"), covers, found["samples"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default all")
    parser.add_argument("--sweeps", type=int, default=4000)
    args = parser.parse_args()
    for name in args.cases or CASES:
        spec = {"grid": {"arm": ["a", "b"], "seed": [0]}, "stages": {"go": {"command": "echo {args}"}}}
        plan, outcomes = load_plan(spec | CASES[name].spec), []
        for seed in range(args.sweeps):
            if plan.search:
                plan.search.seed = seed
            outcomes.append(Sweep(plan, CASES[name], seed).verdict())
        different, covered, samples = pd.DataFrame(outcomes).mean()
        print(
            f"{name}: different in {different:.1%}, covered in {covered:.1%}, {samples:.1f} samples",
            flush=True,
        )


if __name__ == "__main__":
    main()
