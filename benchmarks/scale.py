"""How the driver copes with many runs, many logged rows and many nodes.

python benchmarks/scale.py [runs] [rows] [scheduler]
"""

import heapq
import random
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

import sweeps
from harness import jobs, launcher, span_of, timed, workplace
from sweeps.plan.jobs import build_jobs
from sweeps.schedule.ledger import Ledger, Node, Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.load import load_plan
from sweeps.spec.resolve import setup_of


def runs(folder: Path) -> None:
    paces = []
    for count in (10_000, 100_000):
        command = launcher(folder, jobs(count, command="true {seed}"))
        whole = timed(command, folder)
        paces.append(span_of(sweeps.load(folder / "out").stages) / count)
        print(
            f"{count:,} runs: {whole.seconds:.0f} s in all, {paces[-1] * 1e3:.2f} ms a run from first start to "
            f"last end; driver's peak {whole.peak_bytes / 1e6:.0f} MB",
            flush=True,
        )
    print(f"time per run grows by {paces[1] / paces[0] - 1:+.0%} (target: at most 20%)")
    for name, again in {
        "a launch with nothing to do (target: 10 s)": command,
        "sweeps status (3 s)": [sys.executable, "-m", "sweeps", "status", "out"],
        "sweeps.load(dir).runs (3 s)": [sys.executable, "-c", "import sweeps; sweeps.load('out').runs"],
    }.items():
        print(f"{name}: {timed(again, folder).seconds:.1f} s", flush=True)


def rows(folder: Path) -> None:
    whole = timed(
        launcher(folder, jobs(10, call="chatty:log", preload=[], params={"rows": 1_000_000})), folder
    )
    print(
        f"{pq.read_metadata(folder / 'out/metrics.parquet').num_rows:,} rows in {whole.seconds:.0f} s, logged at "
        f"{sweeps.load(folder / 'out').runs['job.rows_per_second'].median():,.0f} a second (target: 20,000); "
        f"driver's peak {whole.peak_bytes / 1e6:.0f} MB"
    )


def scheduler(_: Path) -> None:
    todo = build_jobs(load_plan(jobs(1_000_000, command="true {seed}", gpus=1)))[0]
    ledger = Ledger(Node(str(index), (str(index),), {"CPU": 64, "GPU": 8}) for index in range(1000))
    draw, now, ends, began = random.Random(0), 0.0, [], time.perf_counter()
    placing = Scheduler(ledger, lambda job: Shape(setup_of(job.stage, job.unit.params).needs))
    placing.add(todo)
    while placing.unfinished:
        for job in placing.start_next():
            heapq.heappush(ends, (now + draw.uniform(30, 90), job.priority, job))
        now, _, job = heapq.heappop(ends)
        placing.finish(job, ok=True)
    pace = len(todo) / (time.perf_counter() - began)
    print(f"the scheduler alone, 1,000 nodes of 8 GPUs: {pace:,.0f} attempts a second")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (runs, rows, scheduler)}
    with workplace() as place:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](place)
