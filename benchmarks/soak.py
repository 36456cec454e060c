"""Kills the launcher, workers and stages at seeded random moments of one sweep, launching again each time.

python benchmarks/soak.py [--kills 100] [--seed 0] [--search]

Meanwhile it cancels runs and adds points, and kills some of those who ask. With --search the sweep is several frozen
searches with their own spaces, which stop trials early. It then has a mirror, and the live page is open in Chromium.
"""

import argparse
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

import sweeps
from harness import launcher, timed, workplace
from support import browsers
from support.processes import eventually, family, is_alive
from sweeps.metrics.own_files import HIDDEN
from sweeps.metrics.rows import METRICS_FILE
from sweeps.store.journal.journal_file import replay
from sweeps.store.remote.fetching import fetch

VICTIMS = ("launcher", "worker", "fork server", "stage")


def events_of(folder: Path) -> list[dict]:
    path = folder / "out/journal.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def candidates(victim: str, members: list[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in members:
        with contextlib.suppress(psutil.Error):
            words = " ".join(process.cmdline())
            if victim == "worker" and words.startswith(("ray::seed=", "ray::arm=")):
                found.append(process)
            elif victim != "worker" and "forkserver as m" in words:
                is_stage = any(file.path.endswith("stdout.log") for file in process.open_files())
                found += [process] if is_stage == (victim == "stage") else []
    return found


def spec_of(size: int, search: bool) -> dict:
    if not search:
        return {
            "params": {"steps": 6},
            "grid": {"seed": {"range": {"from": 1, "to": size}}},
            "reference": {"seed": 1},
            "stages": {
                name: {"call": f"counting:{name}", "preload": ["json"]} for name in ("train", "audit")
            },
        }
    return {
        "freeze": True,
        "grid": {"arm": ["a", "b"], "seed": [0]},
        "search": {
            "space": {"x": {"from": 0, "to": 1}},
            "space_when": {"arm == 'b'": {"extra": {"from": 1, "to": 9, "step": 1}}},
            "method": "random",
            "metric": "train.loss",
            "goal": "min",
            "trials": size // 4,
            "searches": 2,
            "stop_early": {"by": "epoch", "after": 1},
            "confirm": {"seed": [10, 11]},
        },
        "stages": {"train": {"call": "counting:curve", "preload": ["json"]}},
    }


class Soak:
    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.search, self.wanted = folder, args.search, args.kills
        self.draw, self.kills, self.asked = random.Random(args.seed), Counter[str](), Counter[str]()
        self.compared = 0
        self.size, self.askers = 16, list[subprocess.Popen]()
        self.command = launcher(folder, spec_of(self.size, self.search))
        self.mirror = f"file://{folder}/mirror"
        self.command += ["--mirror", self.mirror] * self.search
        # A new launcher costs a new Ray, so a long soak kills fewer of them.
        self.weights = [min(1, 200 / args.kills), 1, 1, 1]

    def grow(self, runs: int = 6) -> None:
        self.size += runs
        (self.folder / "next.json").write_text(json.dumps(spec_of(self.size, self.search)))
        os.replace(self.folder / "next.json", self.folder / "spec.json")

    def steer(self) -> None:
        """A request, in the background. If the one before it is still at work, that is now and then killed."""
        if self.askers and self.askers[-1].poll() is None and self.draw.random() < 0.8:
            return
        self.end_askers()
        if self.draw.random() < 0.5:
            self.grow()
            kind, command = "update", [*self.command, "--update"]
        else:
            name = next((e["run"] for e in reversed(events_of(self.folder)) if e["event"] == "start"), "none")
            kind, command = (
                "cancel",
                [sys.executable, "-m", "sweeps", "cancel", "out", "--only", f"run={json.dumps(name)}"],
            )
        self.asked[kind] += 1
        self.askers.append(
            subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )

    def end_askers(self) -> None:
        while self.askers:
            self.askers[-1].kill()
            self.askers.pop().wait()

    def check_mirror(self) -> None:
        """However the launch has ended, the mirror has the rows of each attempt that it calls finished."""
        if (self.folder / "mirror/journal.jsonl").exists():
            fetch(self.mirror, copy := self.folder / "fetched/out")
            attempts = (attempt for history in replay(copy).jobs.values() for attempt in history.attempts)
            for attempt in (attempt for attempt in attempts if attempt.status == "ok"):
                rows = f"{attempt.replicas[0].dir}/{HIDDEN}{METRICS_FILE}"
                ours = self.folder / "out" / rows
                assert not ours.exists() or (copy / rows).read_bytes() == ours.read_bytes(), rows
                self.compared += ours.exists()

    def disturb(self) -> None:
        """One launch, under fire until it ends, is killed itself, or the kills are used up."""
        folder, draw, kills, known = self.folder, self.draw, self.kills, len(events_of(self.folder))
        with open(folder / "launch.log", "w+") as log:
            process = subprocess.Popen(self.command, cwd=folder, stdout=log, stderr=log)
            seen: set[psutil.Process] = set()
            early = draw.random() < 0.15  # some launches die while Ray is still starting
            if not early:
                ended = lambda: any(e["event"] == "end" for e in events_of(folder)[known + 3 :])  # noqa: E731
                eventually(lambda: process.poll() is not None or ended())
            while kills.total() < self.wanted and process.poll() is None:
                if not early and draw.random() < 0.15:
                    self.steer()
                time.sleep(draw.uniform(0.3, 4) if early else draw.uniform(0, 0.8))
                victim = (
                    "launcher"
                    if early or kills.total() == self.wanted - 1
                    else draw.choices(VICTIMS, self.weights)[0]
                )
                seen.update(members := family(process.pid) if process.poll() is None else [])
                if targets := members[:1] if victim == "launcher" else candidates(victim, members):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        draw.choice(targets).kill()
                        kills[victim] += 1
                    if victim == "launcher":
                        break
            status = process.wait()
            self.end_askers()  # an update that finds no launch becomes one
            log.seek(0)
            output = log.read()
        assert status in (0, 1, -9) and "unexpected" not in output and "Traceback" not in output, output[
            -3000:
        ]
        eventually(lambda: not any(map(is_alive, seen)), seconds=10)
        self.check_mirror()
        if status >= 0:
            # Enough work for the kills that are left: a few trials that are stopped early end before one is hit.
            self.grow(max(6, (self.wanted - kills.total()) // 5))
        print(f"{kills.total()} of {self.wanted} kills, {self.size} points", file=sys.stderr)


@contextlib.contextmanager
def page_open(folder: Path) -> Iterator[None]:
    """Keep the sweep's page open, and check at the end that neither it nor its server has met an error."""
    command, errors = [sys.executable, "-m", "sweeps", "ui", "out", "--no-browser"], []
    with open(folder / "ui.log", "w+") as log, browsers.chromium() as browser:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            address = eventually(lambda: re.search(r"http\S+", (folder / "ui.log").read_text()))[0]
            (page := browser.new_page()).on("pageerror", lambda error: errors.append(error))
            page.on("response", lambda response: response.status >= 500 and errors.append(response.url))
            page.goto(f"{address}#sweep=out")
            yield
            page.wait_for_selector("tbody tr")
        finally:
            server.kill()
            server.wait()
    said = (folder / "ui.log").read_text()
    assert not errors and "Traceback" not in said, (errors, said[-3000:])


def check_equal(soaked: Any, unbroken: Any, search: bool) -> None:
    if not search:
        columns = ["run_id", "status", "train.state", "audit.both"]
        assert soaked[columns].equals(unbroken[columns]), "the results differ"
        return
    # Which trials are stopped depends on timing. Their points, and what the others compute, do not.
    assert set(soaked.status) == {"ok", "stopped"} and (soaked["search.phase"] == "confirm").sum() == 8
    trials = [
        runs[runs["search.phase"] == "search"].set_index(["arm", "search.index", "search.trial"]).sort_index()
        for runs in (soaked, unbroken)
    ]
    assert trials[0].run_id.equals(trials[1].run_id), "a point was lost, or drawn twice"
    whole = trials[0].status == "ok"
    assert trials[0]["train.state"][whole].equals(trials[1]["train.state"][whole]), "the results differ"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--search", action="store_true")
    args = parser.parse_args()
    with workplace() as folder:
        os.environ["SOAK_FOLDER"] = str(folder)  # marks every process that descends from here
        soak = Soak(folder, args)
        while not events_of(folder):
            soak.disturb()
        with page_open(folder) if args.search else contextlib.nullcontext():
            while soak.kills.total() < args.kills:
                soak.disturb()
            timed(soak.command, folder)
        if args.search:
            soak.check_mirror()
            assert soak.compared and sweeps.load(folder / "fetched/out").runs.equals(
                sweeps.load(folder / "out").runs
            )
        results, events, done = sweeps.load(folder / "out"), events_of(folder), set()
        runs, statuses = (
            results.runs,
            {name: int(n) for name, n in results.stages.status.value_counts().items()},
        )
        for event in events:
            assert event["event"] != "start" or event["job"] not in done, f"{event['job']} ran again"
            if event["event"] == "end" and event["replicas"][0]["status"] in ("ok", "stopped"):
                done.add(event["job"])
        taken = (folder / "out/diagnostics.log").read_text().count("asked to ")

        spec = spec_of(soak.size, args.search)
        spec.get("search", {}).pop("stop_early", None)
        os.environ["SOAK_PAUSE"] = "0"
        timed(launcher(folder, spec), folder)
        check_equal(runs, sweeps.load(folder / "out").runs, args.search)

        def marked() -> list[psutil.Process]:
            others = (p for p in psutil.process_iter(["environ"]) if p.pid != os.getpid())
            return [p for p in others if (p.info["environ"] or {}).get("SOAK_FOLDER") == str(folder)]

        eventually(lambda: not marked(), seconds=10)
    print(f"kills: {dict(soak.kills)}; attempts: {statuses}")
    print(f"requests: {dict(soak.asked)}, of which {taken} reached a launch")
    print("The results equal an unbroken sweep's, no finished stage ran again, and no process is left.")


if __name__ == "__main__":
    main()
