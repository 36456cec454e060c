"""The time of a search of tiny trials by TPE, with us and with Ray Tune's OptunaSearch and reused actors.

pip install -e '.[peers]'
python benchmarks/search_overhead.py [--trials 500] [--rounds 3]
"""

import argparse
import statistics
import sys

from harness import launcher, timed, workplace

SPACE = {"lr": {"from": 1e-3, "to": 1, "log": True}, "momentum": {"from": 0, "to": 0.9}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    search = {"space": SPACE, "metric": "job.loss", "goal": "min", "trials": args.trials}
    spec = {"params": {"seed": 0}, "search": search, "stages": {"job": {"call": "tiny:train"}}}
    ratios = []
    with workplace() as folder:
        for _ in range(args.rounds):
            ours = timed(launcher(folder, spec), folder).seconds
            theirs = timed([sys.executable, "with_tune_search.py", args.trials], folder).seconds
            ratios.append(ours / theirs)
            print(f"{args.trials} trials: {ours:.1f} s, and {theirs:.1f} s with Tune", flush=True)
    print(f"{statistics.median(ratios):.2f} of Tune's time")


if __name__ == "__main__":
    main()
