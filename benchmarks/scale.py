"""How the launcher copes with many runs, many logged rows and many nodes.

python benchmarks/scale.py [runs] [rows] [scheduler] [--cold]
"""

import argparse
import contextlib
import heapq
import os
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq

import sweeps
from harness import Timed, jobs, launcher, span_of, timed, workplace
from support.processes import eventually, peak_kb_until_exit
from sweeps.plan.jobs import build_jobs
from sweeps.schedule.ledger import Ledger, Node, Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.load import load_plan
from sweeps.spec.stages.resolve import setup_of


class Together:
    """The most memory that a launcher and its follower hold at one time. Pages that they share count once."""

    peak_bytes = 0

    def __call__(self, process: subprocess.Popen) -> None:
        launcher = psutil.Process(process.pid)
        while process.returncode is None:
            with contextlib.suppress(psutil.Error):
                followers = [p for p in launcher.children() if "store.follower" in " ".join(p.cmdline())]
                held = launcher.memory_info().rss + sum(p.memory_full_info().uss for p in followers)
                self.peak_bytes = max(self.peak_bytes, held)
            time.sleep(1)


def peaks(whole: Timed, both: Together) -> str:
    together = max(whole.peak_bytes, both.peak_bytes)
    return f"the launcher's peak {whole.peak_bytes / 1e6:.0f} MB, with its follower {together / 1e6:.0f} MB"


def runs(folder: Path, args: argparse.Namespace) -> None:
    for count in (10_000, 100_000):
        command = launcher(folder, jobs(count, command="true {seed}"))
        whole = timed(command, folder, both := Together())
        pace = span_of(sweeps.load(folder / "out").stages) / count
        print(
            f"{count:,} runs: {whole.seconds:.0f} s in all, {pace * 1e3:.2f} ms a run from first start to "
            f"last end; {peaks(whole, both)}"
        )
    for name, again in {
        "a launch with nothing to do": command,
        "sweeps status": [sys.executable, "-m", "sweeps", "status", "out"],
        "sweeps.load(dir).runs": [sys.executable, "-c", "import sweeps; sweeps.load('out').runs"],
    }.items():
        print(f"{name}: {statistics.median(timed(again, folder).seconds for _ in range(3)):.1f} s")
    if args.cold:
        os.sync()
        Path("/proc/sys/vm/drop_caches").write_text("3")
        print(f"a launch with nothing to do, from a cold disk: {timed(command, folder).seconds:.1f} s")


def rows(folder: Path, _: argparse.Namespace) -> None:
    """Ten stages log a million rows each. Short ones follow, until Ctrl-C."""
    logging = {"call": "chatty:log", "preload": [], "params": {"rows": "{rows}"}}
    spec = jobs(5000, **logging) | {"derive": {"rows": "1000000 if seed <= 10 else 1"}, "order": "listed"}
    command = launcher(folder, spec)
    with open(folder / "log", "w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        threading.Thread(target=(both := Together()), args=[process], daemon=True).start()
        journal = folder / "out/journal.jsonl"
        while not (journal.exists() and journal.read_text().count('"seed=1000"') > 1):
            assert process.poll() is None, "the launch ended early"
            time.sleep(0.5)
        pressed = time.perf_counter()
        process.send_signal(signal.SIGINT)
        eventually(lambda: "stopping" in (folder / "log").read_text().lower())
        answered = time.perf_counter() - pressed
        whole = Timed(0, 1024 * peak_kb_until_exit(process), "")
    results, ended = sweeps.load(folder / "out"), time.perf_counter() - pressed
    gap = results.stages.started_utc.sort_values().iloc[11:].diff().max().total_seconds()
    print(
        f"{pq.read_metadata(folder / 'out/metrics.parquet').num_rows:,} rows, logged at "
        f"{results.runs['job.rows_per_second'][:10].median():,.0f} a second; {peaks(whole, both)}\n"
        f"after them, at most {gap:.2f} s between two starts; Ctrl-C was answered in {answered:.2f} s, "
        f"and all was written in {ended:.1f} s"
    )


def scheduler(*_: object) -> None:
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


def main() -> None:
    parts = {part.__name__: part for part in (runs, rows, scheduler)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default all")
    parser.add_argument(
        "--cold", action="store_true", help="also empty this machine's page cache; needs root"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    sys.stdout.reconfigure(line_buffering=True)
    with workplace() as place:
        for chosen in args.parts or parts:
            parts[chosen](place, args)


if __name__ == "__main__":
    main()
