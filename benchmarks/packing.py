"""Nine runs of very different lengths on eight logical GPUs: how near does the order come to the best?

The times are those of a real study of transformer depth, replayed as sleeps at a tenth.
"""

import sweeps
from harness import launcher, span_of, timed, workplace

TRAIN = [4.083, 5.571, 7.029, 8.437, 11.234, 5.631, 7.165, 8.638, 11.158]
AUDIT = [0.366, 0.385, 0.409, 0.438, 0.433, 0.361, 0.374, 0.372, 0.669]
SPEC = {
    "grid": {"times": {"zip": {"train": TRAIN, "audit": AUDIT}}},
    "stages": {name: {"command": f"sleep {{{name}}}", "gpus": 1} for name in ("train", "audit")},
}

if __name__ == "__main__":
    least = max(map(sum, zip(TRAIN, AUDIT, strict=True)))
    with workplace() as folder:
        for name, keys in (("listed", {}), ("longest first", {"cost": "train + audit"})):
            timed(launcher(folder, SPEC | keys, "--cpus", 8, "--gpus", 8), folder)
            stages = sweeps.load(folder / "out").stages.sort_values("started_utc")
            for _, used in stages.groupby("gpu"):
                gaps = (
                    used.started_utc.diff().dt.total_seconds()[1:].to_numpy() - used.seconds[:-1].to_numpy()
                )
                assert (gaps > 0).all(), "two stages shared a GPU"
            print(
                f"{name}: {span_of(stages):.2f} s, {span_of(stages) / least - 1:+.1%} over the least, {least:.2f} s"
            )
