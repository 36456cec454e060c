"""What a job costs with us and with the peers: the same work, in turn, each as a whole process.

pip install -e '.[peers]'    # and GNU parallel
python benchmarks/overhead.py [--rounds 3] [CASE ...]
"""

import argparse
import os
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sweeps
from harness import jobs, launcher, span_of, timed, workplace

CORES = len(os.sched_getaffinity(0))
FEW = 2  # a further job costs the difference from a sweep of this many
BARE_RAY = "import ray; ray.init(address='local', include_dashboard=False); ray.shutdown()"


def snakemake(folder: Path, count: int) -> list[Any]:
    for name in ("made", ".snakemake"):
        shutil.rmtree(folder / name, ignore_errors=True)
    return [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        CORES,
        "--quiet",
        "all",
        "--config",
        f"jobs={count}",
    ]


def hydra(count: int) -> list[Any]:
    options = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={CORES}", f"+seed=range({count})"]
    return [sys.executable, "with_hydra.py", "--multirun", *options]


TOOLS: dict[str, Callable[[Path, int], list[Any]]] = {
    "sweeps tiny": lambda folder, n: launcher(folder, jobs(n, call="tiny:train")),
    "sweeps script": lambda folder, n: launcher(
        folder, jobs(n, command="python tiny.py {seed}", preload=["torch"])
    ),
    "HyperQueue": lambda _, n: [sys.executable, "with_hyperqueue.py", n, CORES],
    "sweeps true": lambda folder, n: launcher(folder, jobs(n, command="true {seed}")),
    "sweeps sleep": lambda folder, n: launcher(folder, jobs(n, command="sleep 1", env={"SEED": "{seed}"})),
    "Tune reusing actors": lambda _, n: [sys.executable, "with_tune.py", n, "reuse"],
    "Tune": lambda _, n: [sys.executable, "with_tune.py", n, "isolate"],
    "Hydra": lambda _, n: hydra(n),
    "parallel tiny": lambda _, n: [
        "parallel",
        "--will-cite",
        f"-j{CORES}",
        sys.executable,
        "tiny.py",
        ":::",
        *range(n),
    ],
    "parallel true": lambda _, n: ["parallel", "--will-cite", f"-j{CORES}", "true", ":::", *range(n)],
    "Snakemake": snakemake,
    "bare Ray": lambda *_: [sys.executable, "-c", BARE_RAY],
}
# The slowest peers run fewer jobs than we do, and are compared by what a further job costs.
CASES = {
    "thousand": [("sweeps tiny", 1000), ("Tune reusing actors", 1000)],
    "twenty": [("sweeps tiny", 20), ("Tune", 20), ("Tune", FEW), ("sweeps tiny", 200)],
    "others": [("sweeps tiny", 200), ("Hydra", 200), ("parallel tiny", 10)],
    "script": [("sweeps script", 40), ("sweeps script", 440), ("parallel tiny", 40), ("parallel tiny", FEW)],
    "commands": [
        *(("sweeps true", 5000), ("sweeps true", 1), ("parallel true", 5000), ("parallel true", 1)),
        *(("HyperQueue", 5000), ("HyperQueue", 1)),
    ],
    "snakemake": [("sweeps true", 5000), ("sweeps true", 1), ("Snakemake", 300), ("Snakemake", FEW)],
    "busy": [("sweeps sleep", 60)],
    "startup": [("sweeps true", 1), ("bare Ray", 1)],
}


def conclusions(t: dict[tuple[str, int], float], busy: list[float]) -> dict[str, Callable[[], str]]:
    def further(tool: str, many: int, few: int) -> float:
        return (t[tool, many] - t[tool, few]) / (many - few)

    def commands() -> str:
        ours, theirs = further("sweeps true", 5000, 1), further("parallel true", 5000, 1)
        return (
            f"a further `true`: {ours * 1e3:.2f} ms, {ours / theirs:.2f} x GNU parallel's {theirs * 1e3:.2f} ms; "
            f"{ours / further('HyperQueue', 5000, 1):.2f} x HyperQueue's {further('HyperQueue', 5000, 1) * 1e3:.2f} ms"
        )

    return {
        "thousand": lambda: (
            f"1,000 tiny jobs: {t['sweeps tiny', 1000] / t['Tune reusing actors', 1000]:.2f} of the time of "
            "Tune reusing actors"
        ),
        "twenty": lambda: (
            f"20 tiny jobs: {t['Tune', 20] / t['sweeps tiny', 20]:.1f} x as fast as Tune; a further job: "
            f"{further('Tune', 20, FEW) / further('sweeps tiny', 200, 20):.0f} x"
        ),
        "others": lambda: (
            f"200 tiny jobs: {t['Hydra', 200] / t['sweeps tiny', 200]:.1f} x as fast as Hydra, and "
            f"{t['parallel tiny', 10] * 20 / t['sweeps tiny', 200]:.0f} x GNU parallel at its pace for 10"
        ),
        "script": lambda: (
            f"40 runs of a script: {t['parallel tiny', 40] / t['sweeps script', 40]:.1f} x as fast as GNU parallel; "
            f"a further run: {further('parallel tiny', 40, FEW) / further('sweeps script', 440, 40):.0f} x"
        ),
        "commands": commands,
        "snakemake": lambda: (
            f"a further `true`: {further('Snakemake', 300, FEW) / further('sweeps true', 5000, 1):.1f} x as fast "
            "as Snakemake"
        ),
        "busy": lambda: f"60 jobs of 1 s: cores busy {statistics.median(busy):.1%}",
        "startup": lambda: f"one run: {t['sweeps true', 1] - t['bare Ray', 1]:+.2f} s over bare Ray",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; default all")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")
    cases, times, busy = args.cases or list(CASES), defaultdict(list), []
    with workplace() as folder:
        for _ in range(args.rounds):
            for tool, count in dict.fromkeys(item for case in cases for item in CASES[case]):
                times[tool, count].append(timed(TOOLS[tool](folder, count), folder).seconds)
                print(f"{tool}, {count}: {times[tool, count][-1]:.2f} s", flush=True)
                if tool == "sweeps sleep":
                    stages = sweeps.load(folder / "out").stages
                    busy.append(stages.seconds.sum() / span_of(stages) / CORES)
    medians = {item: statistics.median(values) for item, values in times.items()}
    print(f"\nMedians of {args.rounds} on {CORES} cores")
    for (tool, count), values in times.items():
        print(
            f"  {tool:20} {count:5} jobs {medians[tool, count]:7.2f} s  ({min(values):.2f} to {max(values):.2f})"
        )
    for case in cases:
        print(conclusions(medians, busy)[case]())


if __name__ == "__main__":
    main()
