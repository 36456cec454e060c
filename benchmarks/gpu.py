"""What sharing a GPU is worth: the bundled MLP at one run a card, at a fraction of one, and under Ray Tune.

pip install -e '.[peers]'
python benchmarks/gpu.py [--runs 16] [--epochs 20] [--fractions 0.125] [--gpu-memory auto] [--rounds 1] [--no-tune]

Each run takes a core, so 8 on a card need 8 cores. All visible GPUs are used: CUDA_VISIBLE_DEVICES=0 measures one.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import sweeps
from harness import HERE, launcher, span_of, timed, workplace

WHOLE = "sweeps, gpus: 1"


class Measured(NamedTuple):
    seconds: float  # of the whole process, with Ray's start
    span: float  # from the first run's start to the last one's end
    fit_seconds: float  # the median run's own timing, which sharing inflates
    losses: list[float]


def ours(folder: Path, params: dict[str, Any], runs: int, share: dict[str, Any]) -> Measured:
    stages = {"train": {"call": "tasks.train:train", **share}}
    spec = {"params": params, "grid": {"init_seed": list(range(runs))}, "stages": stages}
    seconds = timed(launcher(folder, spec), folder).seconds
    results = sweeps.load(folder / "out")
    table = results.runs.sort_values("init_seed")
    fit = float(table["train.fit_seconds"].median())
    return Measured(seconds, span_of(results.stages), fit, list(table["train.test_loss"]))


def tune(folder: Path, params: dict[str, Any], runs: int, fraction: float, actors: str) -> Measured:
    command = [sys.executable, HERE / "gpu_with_tune.py", json.dumps(params), runs, fraction, actors]
    seconds = timed(command, folder).seconds
    trials = json.loads((folder / "trials.json").read_text())
    span = max(trial["ended"] for trial in trials) - min(trial["began"] for trial in trials)
    fit = statistics.median(trial["fit_seconds"] for trial in trials)
    return Measured(seconds, span, fit, [trial["test_loss"] for trial in trials])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.125])
    parser.add_argument(
        "--gpu-memory", nargs="*", default=["auto"], help="also share by these values of gpu_memory"
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--no-tune", action="store_true")
    args = parser.parse_args()
    params, found = {"epochs": args.epochs}, defaultdict(list)
    tools: dict[str, tuple[Any, ...]] = {
        f"sweeps, gpus: {n:g}": (ours, {"gpus": n}) for n in [1, *args.fractions]
    }
    tools |= {f"sweeps, gpu_memory: {size}": (ours, {"gpu_memory": size}) for size in args.gpu_memory}
    for fraction in [] if args.no_tune else args.fractions:
        tools[f"Tune, {fraction:g}"] = (tune, fraction, "isolate")
        tools[f"Tune reusing actors, {fraction:g}"] = (tune, fraction, "reuse")
    with workplace() as folder:
        for name in ("tasks", "models"):
            shutil.copytree(HERE.parent / name, folder / name)
        for _ in range(args.rounds):
            for name, (tool, *settings) in tools.items():
                found[name].append(measured := tool(folder, params, args.runs, *settings))
                print(f"{name}: {measured.seconds:.1f} s", flush=True)
                if measured.losses != found[WHOLE][0].losses:
                    raise SystemExit(f"{name} trained other models than {WHOLE}")
    print(
        f"\n{args.runs} runs of {args.epochs} epochs on {len(os.sched_getaffinity(0))} cores, medians of {args.rounds}"
    )
    medians = {
        name: [statistics.median(each[i] for each in rounds) for i in range(3)]
        for name, rounds in found.items()
    }
    for name, (seconds, span, fit) in medians.items():
        print(
            f"  {name:30} {seconds:6.1f} s ({medians[WHOLE][0] / seconds:.2f} x), first start to last end "
            f"{span:6.1f} s ({medians[WHOLE][1] / span:.2f} x), a run's fit_seconds {fit:.2f}"
        )


if __name__ == "__main__":
    main()
