"""How good a search's best point is, against Optuna's own loop and random draws. Seeded; no process is started.

python benchmarks/search_quality.py [--method tpe] [--seeds 20] [--trials 50 100] [FUNCTION ...]
"""

import argparse
import math
from collections.abc import Callable, Sequence

import numpy as np
import optuna
from scipy import stats

import harness  # noqa: F401  # puts the tests' `support` on the path
from support.searches import Searched
from sweeps.spec.load import load_plan

_HARTMANN_SCALES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTERS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def branin(x: Sequence[float]) -> float:
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10 - 0.397887


def hartmann(x: Sequence[float]) -> float:
    wells = np.exp(-(_HARTMANN_SCALES * (np.array(x) - _HARTMANN_CENTERS) ** 2).sum(axis=1))
    return 3.32237 - float(wells @ [1, 1.2, 3, 3.2])


def rosenbrock(x: Sequence[float]) -> float:
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def ackley(x: Sequence[float]) -> float:
    ripples = sum(math.cos(2 * math.pi * value) for value in x) / len(x)
    return 20 + math.e - 20 * math.exp(-0.2 * math.hypot(*x) / len(x) ** 0.5) - math.exp(ripples)


# Each gives the distance to its least value.
FUNCTIONS: dict[str, tuple[Callable[[Sequence[float]], float], list[tuple[float, float]]]] = {
    "branin": (branin, [(-5, 10), (0, 15)]),
    "rosenbrock": (rosenbrock, [(-5, 10)] * 4),
    "ackley": (ackley, [(-15, 30)] * 5),
    "hartmann": (hartmann, [(0, 1)] * 6),
}


def ours(name: str, method: str, seed: int, trials: int) -> list[float]:
    function, ranges = FUNCTIONS[name]
    space = {f"x{i}": {"from": low, "to": high} for i, (low, high) in enumerate(ranges)}
    search = {
        "space": space,
        "metric": "go.y",
        "goal": "min",
        "method": method,
        "trials": trials,
        "seed": seed,
    }
    plan = load_plan({"search": search, "stages": {"go": {"command": "echo {args}"}}})
    points = Searched(plan, lambda point: function([*point.values()])).search().points
    return [function([*point.values()]) for point in points]


def optunas(name: str, method: str, seed: int, trials: int) -> list[float]:
    function, ranges = FUNCTIONS[name]
    sampler = {"tpe": optuna.samplers.TPESampler, "gp": optuna.samplers.GPSampler}[method](seed=seed)
    study = optuna.create_study(sampler=sampler)
    study.optimize(
        lambda t: function([t.suggest_float(f"x{i}", *ends) for i, ends in enumerate(ranges)]), trials
    )
    return [trial.value for trial in study.trials]


def ratio(own: np.ndarray, other: np.ndarray) -> str:
    """Of the geometric means over the seeds, with Welch's 95% interval."""
    low, high = np.exp(stats.ttest_ind(np.log(own), np.log(other), equal_var=False).confidence_interval())
    return f"{stats.gmean(own) / stats.gmean(other):.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("functions", nargs="*", metavar="FUNCTION", help=f"any of {', '.join(FUNCTIONS)}")
    parser.add_argument("--method", choices=["tpe", "gp"], default="tpe")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--trials", type=int, nargs="+", default=[50, 100])
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in args.functions or FUNCTIONS:
        values = [
            np.array([search(name, method, seed, max(args.trials)) for seed in range(args.seeds)])
            for search, method in ((ours, args.method), (optunas, args.method), (ours, "random"))
        ]
        for trials in args.trials:
            own, theirs, random = (each[:, :trials].min(axis=1).clip(1e-6) for each in values)
            print(
                f"{name}, {trials} trials: {stats.gmean(own):.3g} from the optimum; {ratio(own, theirs)} x Optuna's, "
                f"{ratio(own, random)} x random's",
                flush=True,
            )


if __name__ == "__main__":
    main()
