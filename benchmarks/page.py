"""How quickly the live page answers, in Chromium, and how much memory its server takes.

python benchmarks/page.py [runs] [rows] [live]
"""

import contextlib
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness  # first: it puts the tests' helpers on the path

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from report.folders import Ended, write_sweep

from support.browsers import chromium

# Whether every panel has its content, and every chart in sight is drawn.
SHOWN = """() => document.querySelector("#count") && !document.querySelector(".loading")
    && [...document.querySelectorAll(".chart")]
    .every(chart => chart.getBoundingClientRect().top > innerHeight || chart.querySelector(".trace"))"""
# Sets the filter, and returns the seconds until the table and the first plot both show its result.
FILTER = """async text => {
    const chart = document.querySelector(".chart"), count = document.querySelector("#count");
    const before = count.textContent, drawn = new Promise(done => chart.once("plotly_react", done));
    const began = performance.now();
    const view = new URLSearchParams(location.hash.slice(1));
    view.set("filter", text);
    location.hash = view;
    await drawn;
    while (count.textContent === before) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
}"""
TICKER = """
import json, time
for step in range(40):
    print(json.dumps({"step": step, "written": time.time() % 1000}))
    time.sleep(0.537)
"""


def sweep(folder: Path, widths: int, rows: int) -> None:
    """Write a finished sweep of 20 runs a width. Its table of metrics is made directly, which saves minutes."""
    noise = random.Random(0)
    grid = {"width": list(range(8, 8 + widths)), "lr": [1e-3, 1e-2, 0.1, 1], "seed": list(range(5))}
    write_sweep(folder, grid, lambda **_: Ended(log=[{"step": n, "loss": noise.random()} for n in range(2)]))
    old = pq.read_table(path := folder / "metrics.parquet")
    firsts, each = old.take(np.arange(0, len(old), 2)), max(2**16 // rows, 1)
    with pq.ParquetWriter(path, old.schema) as writer:
        for start in range(0, len(firsts), each):
            runs = firsts.slice(start, each)
            table, step = (
                runs.take(np.repeat(np.arange(len(runs)), rows)),
                np.tile(np.arange(rows), len(runs)),
            )
            loss = 1 / (1 + step / rows * 20) + np.random.default_rng(start).random(len(step)) / 10
            for name, values in {"index": step, "step": step, "loss": loss}.items():
                table = table.set_column(table.column_names.index(name), name, pa.array(values))
            writer.write_table(table, row_group_size=2**16)


@contextlib.contextmanager
def served(browser: Any, folder: Path) -> Iterator[tuple[Any, str, int]]:
    command = [sys.executable, "-m", "sweeps", "ui", folder, "--no-browser", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            yield page, f"{server.stdout.readline().strip()}#sweep={folder.name}", server.pid
            page.close()
        finally:
            server.terminate()


def large(browser: Any, folder: Path, widths: int, rows: int) -> None:
    sweep(folder, widths, rows)
    with served(browser, folder) as (page, address, pid):
        began = time.perf_counter()
        page.goto(address)
        page.locator("#count").wait_for()
        table = time.perf_counter() - began
        page.wait_for_function(SHOWN)
        first, filters = time.perf_counter() - began, []
        for text in ("lr<0.05", "lr=1", "seed=3", "lr>0.005", "seed<2", "lr=0.1 seed>1", "seed!=4"):
            time.sleep(1)
            filters.append(page.evaluate(FILTER, text))
        page.get_by_label("Group over seeds").check()
        time.sleep(3)
        peak = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    print(
        f"{20 * widths:,} runs of {rows:,} rows: the table in {table:.2f} s, the whole first screen in {first:.2f} s; "
        f"a filter in {statistics.median(filters):.2f} s (at most {max(filters):.2f}); {peak:.0f} MB"
    )


def live(browser: Any, folder: Path) -> None:
    (folder / "ticker.py").write_text(TICKER)
    command = harness.launcher(folder, harness.jobs(1, command="python ticker.py", parse="jsonl"), "--detach")
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    with served(browser, folder / "out") as (page, address, _):
        page.goto(address)
        page.wait_for_function("() => document.querySelector('.chart .trace')")
        delays, shown = [], None
        while len(values := page.evaluate("document.querySelector('.chart').data[0].y")) < 39:
            delays += [time.time() % 1000 - written for written in values[shown:]] if shown else []
            shown = len(values)
            time.sleep(0.05)
    print(
        f"a new row is drawn after {statistics.median(delays):.2f} s (at most {max(delays):.2f}), of {len(delays)}"
    )


def main(parts: list[str]) -> None:
    with harness.workplace() as folder, chromium() as browser:
        if "runs" in parts:
            large(browser, folder / "runs", 500, 1000)
        if "rows" in parts:
            large(browser, folder / "rows", 5, 100_000)
        if "live" in parts:
            live(browser, folder)


if __name__ == "__main__":
    main(sys.argv[1:] or ["runs", "rows", "live"])
