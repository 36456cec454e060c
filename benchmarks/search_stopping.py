"""What `stop_early` saves and loses on the MLP of studies/optimizers.yaml.

It trains a pool of random points in full, once, and replays their rows through the stopping rule, two trials at a
time. That is exact for `method: random`, whose draws depend on no result.

python benchmarks/search_stopping.py [--pool 64] [--trials 40] [--samples 4000] [--after N] [--curves FILE]
"""

import argparse
import json
import random
import statistics
import sys
from pathlib import Path
from typing import Any

import torch

import sweeps
from harness import HERE
from support.searches import Searched
from sweeps.metrics.declared import Reducer
from sweeps.metrics.rows import rows_so_far
from sweeps.plan.stopping import Stopper
from sweeps.plan.trials import Trial, score_of
from sweeps.spec.load import load_plan
from sweeps.spec.model import Plan

sys.path.insert(0, str(HERE.parent))

from tasks.optimizers import train

Curve = list[dict[str, Any]]
AT_ONCE, SEARCHES = 2, 200


def trained(params: dict[str, Any]) -> Curve:
    train(**params)
    rows = list(rows_so_far(sweeps.current().dir))
    return rows[-params["epochs"] :]


def replay(plan: Plan, curves: list[Curve], late: int) -> tuple[list[Curve], int]:
    """The curves that were not stopped, and all epochs trained. A stopped trial trains `late` more."""
    stopper, waiting = Stopper(plan.search.stop_early, plan.search.metric, in_turn=False), curves[::-1]
    running: dict[Trial, tuple[Curve, int]] = {}
    finished, epochs = [], 0
    while waiting or running:
        while waiting and len(running) < AT_ONCE:
            running[Trial(len(waiting), {}, [])] = waiting.pop(), 0
        for trial, (curve, done) in list(running.items()):
            running[trial] = curve, done + 1
            is_stopped = bool(stopper.see(trial, 1, [curve[done]]))
            if is_stopped or done + 1 == len(curve):
                stopper.end(trial, curve[: done + 1], was_stopped=is_stopped, is_ok=not is_stopped)
                epochs += min(done + 1 + late, len(curve))
                finished += [] if is_stopped else [curve]
                del running[trial]
    return finished, epochs


def winner(plan: Plan, curves: list[Curve]) -> dict[str, float]:
    values = ({k: v.value for k, v in Reducer(plan.metrics).add(curve).values().items()} for curve in curves)
    return min(values, key=lambda own: score_of(own[plan.search.metric.name], "min"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pool", type=int, default=64, help="points for each optimizer")
    parser.add_argument("--trials", type=int, default=40, help="of the pool, in each search")
    parser.add_argument("--samples", type=int, default=4000)
    parser.add_argument("--curves", type=Path, help="keeps the curves, so that a second call trains nothing")
    parser.add_argument("--after", type=int, help="the first rung; default: a third of the epochs")
    args = parser.parse_args()
    torch.set_num_threads(1)
    study = load_plan(HERE.parent / "studies" / "optimizers.yaml").document | {"project": str(HERE.parent)}
    del study["search"]["space_when"]  # one wide space for both, which has more bad trials to stop
    study["search"]["space"] |= {
        "lr": {"from": 1e-4, "to": 1, "log": True},
        "momentum": {"from": 0, "to": 0.99},
    }
    plan = load_plan(
        study, {"search.stop_early": {"by": "epoch"} | ({"after": args.after} if args.after else {})}
    )
    sets = {
        "search.method": "random",
        "search.trials": args.pool,
        "search.searches": 1,
        "samples": args.samples,
    }
    pool = load_plan(study, sets)
    kept = json.loads(args.curves.read_text()) if args.curves and args.curves.exists() else {}
    for arm in Searched(pool).search().source.arms:
        runs = [trial.runs[0] for trial in arm.trials]
        for run in (run for run in runs if run.id not in kept):
            kept[run.id] = trained(run.params)
            if args.curves:
                args.curves.write_text(json.dumps(kept))
        searches = [random.Random(s).sample([kept[r.id] for r in runs], args.trials) for s in range(SEARCHES)]
        full, shares = [winner(plan, curves) for curves in searches], {}
        for late in (0, 2):
            replays = [replay(plan, curves, late) for curves in searches]
            shares[late] = statistics.mean(epochs for _, epochs in replays) / sum(map(len, searches[0]))
        early = [winner(plan, finished) for finished, _ in replays]
        same = statistics.mean(a == b for a, b in zip(early, full, strict=True))
        print(
            f"{arm.choice['optimizer']}: {shares[0]:.0%} of the epochs, "
            f"or {shares[2]:.0%} if each stop comes two late; "
            f"the same winner in {same:.0%} of {SEARCHES} searches"
        )
        for name in early[0]:
            own, whole = (statistics.mean(values[name] for values in side) for side in (early, full))
            print(f"  {name}: {own:.4f}, and {whole:.4f} for the full search")


if __name__ == "__main__":
    main()
