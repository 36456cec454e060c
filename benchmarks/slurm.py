"""How busy Slurm's workers are kept, from their jobs' start to their end. Needs root, and Slurm.

python benchmarks/slurm.py [STAGES]
"""

import json
import re
import sys
from datetime import datetime

import harness
import sweeps
from support.processes import eventually
from support.slurm import Slurm

STAGE_SECONDS, CPUS, JOBS = 10, 2, 2


def main(stages: int = 60) -> None:
    with harness.workplace() as folder, Slurm(cpus=8) as slurm:
        (folder / "spec.json").write_text(json.dumps(harness.jobs(stages, command=f"sleep {STAGE_SECONDS}")))
        options = f"--slurm=--time=30 --cpus-per-task={CPUS}", f"--max-jobs={JOBS}"
        slurm.sweeps("launch", "spec.json", "--out=out", *options, cwd=folder).check_returncode()
        eventually(lambda: not slurm.queue(), 3600)
        lines = slurm.run("scontrol", "show", "job", "--oneliner").splitlines()
        spans = [
            re.search(r"StartTime=(\S+) EndTime=(\S+)", line)
            for line in lines
            if "JobName=spec-worker" in line
        ]
        held = [
            (datetime.fromisoformat(span[2]) - datetime.fromisoformat(span[1])).total_seconds()
            for span in spans
        ]
        worked = sweeps.load(folder / "out").stages.seconds.sum()
    print(f"{stages} stages of {STAGE_SECONDS} s on workers of {CPUS} CPUs that lasted {held} s")
    print(f"busy: {worked / (CPUS * sum(held)):.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
