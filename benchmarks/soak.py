"""Kills the launcher, workers and stages at seeded random moments of one sweep, launching again each time.

python benchmarks/soak.py [--kills 100] [--seed 0]
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil

import sweeps
from harness import launcher, timed, workplace
from support.processes import eventually, family, is_alive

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
            if victim == "worker" and words.startswith("ray::seed="):
                found.append(process)
            elif victim != "worker" and "forkserver as m" in words:
                is_stage = any(file.path.endswith("stdout.log") for file in process.open_files())
                found += [process] if is_stage == (victim == "stage") else []
    return found


def disturb(command: list, folder: Path, draw: random.Random, kills: Counter[str], wanted: int) -> None:
    """One launch, under fire until it is killed itself or the kills are used up."""
    known = len(events_of(folder))
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seen: set[psutil.Process] = set()
    early = draw.random() < 0.15  # some launches die while Ray is still starting
    if not early:
        eventually(
            lambda: (
                process.poll() is not None or any(e["event"] == "end" for e in events_of(folder)[known + 3 :])
            )
        )
    while kills.total() < wanted:
        time.sleep(draw.uniform(0.3, 4) if early else draw.uniform(0, 0.8))
        victim = "launcher" if early or kills.total() == wanted - 1 else draw.choice(VICTIMS)
        members = family(process.pid)
        seen.update(members)
        if process.poll() is not None:
            assert process.returncode == 1, f"the sweep ended with {process.returncode} before the kills did"
            break
        if targets := members[:1] if victim == "launcher" else candidates(victim, members):
            with contextlib.suppress(psutil.NoSuchProcess):
                draw.choice(targets).kill()
                kills[victim] += 1
            if victim == "launcher":
                break
    process.wait()
    eventually(lambda: not any(map(is_alive, seen)), seconds=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    spec = {
        "params": {"steps": 6},
        "grid": {"seed": {"range": {"from": 1, "to": 2 * args.kills + 25}}},
        "reference": {"seed": 1},
        "stages": {name: {"call": f"counting:{name}", "preload": ["json"]} for name in ("train", "audit")},
    }
    columns = ["run_id", "status", "train.state", "audit.both"]
    with workplace() as folder:
        os.environ["SOAK_FOLDER"] = str(folder)  # marks every process that descends from here
        timed(command := launcher(folder, spec), folder)
        unbroken = sweeps.load(folder / "out").runs[columns]
        command, draw, kills = launcher(folder, spec), random.Random(args.seed), Counter[str]()
        while kills.total() < args.kills:
            disturb(command, folder, draw, kills, args.kills)
        timed(command, folder)

        assert sweeps.load(folder / "out").runs[columns].equals(unbroken), "the results differ"
        done = set()
        for event in events_of(folder):
            assert event["event"] != "start" or event["job"] not in done, f"{event['job']} ran again"
            if event["event"] == "end" and event["replicas"][0]["status"] == "ok":
                done.add(event["job"])

        def marked() -> list[psutil.Process]:
            others = (p for p in psutil.process_iter(["environ"]) if p.pid != os.getpid())
            return [p for p in others if (p.info["environ"] or {}).get("SOAK_FOLDER") == str(folder)]

        eventually(lambda: not marked(), seconds=10)
        statuses = dict(sweeps.load(folder / "out").stages.status.value_counts().items())
    print(f"kills: {dict(kills)}; attempts: {statuses}")
    print("The results equal an unbroken sweep's, no finished stage ran again, and no process is left.")


if __name__ == "__main__":
    main()
