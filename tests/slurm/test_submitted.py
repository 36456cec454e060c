"""`launch --slurm` under a real Slurm. Its time limits come in minutes."""

import json
import os
import re
import signal
import stat

import psutil
import pytest

import sweeps
from support.clusters import IS_OLD_RAY
from support.launches import write
from support.processes import eventually

pytestmark = pytest.mark.slow

WORKER = "--time=10 --cpus-per-task=2"
TRAIN = """
    import json, os, pathlib, sys, time

    x, saved = float(sys.argv[1]), pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "epoch")
    for epoch in range(int(saved.read_text()) + 1 if saved.exists() else 1, 10):
        time.sleep(float(os.environ["PACE"]))
        print(json.dumps({"epoch": epoch, "loss": (x - 0.3) ** 2 + 1 / epoch + int(sys.argv[2]) / 1000}))
        saved.with_suffix(".new").write_text(str(epoch))
        saved.with_suffix(".new").replace(saved)
"""
SEARCH = """
    grid: {seed: [0]}
    stages:
      train: {command: "python train.py {x} {seed}", parse: jsonl, grace: 2s}
    metrics:
      loss: {of: train.loss, goal: min}
    search:
      space: {x: {from: 0, to: 1}}
      metric: loss
      method: random
      trials: 48
      stop_early: {by: epoch, after: 3}
      confirm: {seed: [100, 101, 102]}
"""
WAITING = """
    grid: {n: [1, 2, 3]}
    stages:
      work: {command: [sh, -c, 'touch began-$0; until [ -e go ]; do sleep 0.2; done', "{n}"], grace: 2s}
"""


def events_in(folder):
    lines = (folder / "journal.jsonl").read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def submit(slurm, folder, *more, options=WORKER, **how):
    done = slurm.sweeps("launch", "spec.yaml", "--out", "out", "--slurm", options, *more, cwd=folder, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for_end(slurm, folder, seconds=120):
    """Returns what the heads printed."""
    try:
        eventually(lambda: not slurm.queue(), seconds)
    finally:
        for log in (
            folder / "out/launch.log",
            folder / "out/diagnostics.log",
            *folder.glob("out/.slurm/*.log"),
        ):
            print(f"== {log.name}\n{log.read_text()[-8000:]}" if log.exists() else "")
    eventually(lambda: not slurm.left_running(), 20)
    return (folder / "out/launch.log").read_text()


def test_a_search_outlasts_its_workers_and_heads(slurm, launch, tmp_path):
    write(tmp_path, {"train.py": TRAIN, "spec.yaml": SEARCH})
    unbroken = launch(tmp_path / "spec.yaml", out=tmp_path / "unbroken", env={"PACE": "0.01"}).results
    slurm.cap_jobs(4)  # the head, its successor, and two of the three workers
    short = "--time=1 --cpus-per-task=2"
    submit(slurm, tmp_path, "--max-jobs=3", "--slurm-head=--time=2", options=short, env={"PACE": "1.2"})
    (tmp_path / "train.py").write_text("raise SystemExit('edited after the submission')")
    eventually(lambda: sum(event["event"] == "end" for event in events_in(tmp_path / "out")) >= 2)
    eventually(lambda: events_in(tmp_path / "out")[-1]["event"] == "start")
    slurm.run("scancel", *(victims := slurm.queue("worker", "RUNNING")))
    said = wait_for_end(slurm, tmp_path, 900)

    assert "at most 4 jobs may be in the queue" in said and "handing over to the next head" in said
    assert "Traceback" not in said and "setting" not in said
    assert IS_OLD_RAY or not slurm.left_in_temp_folders()  # its workers use the path of the head's folder
    workers = [
        log for log in tmp_path.glob("out/.slurm/worker-*.log") if log.stem.split("-")[1] not in victims
    ]
    assert len(workers) >= 3 and "== head 2" in said
    results = sweeps.load(tmp_path / "out")
    ours, theirs = (each.runs.set_index("run_id").sort_index() for each in (results, unbroken))
    assert list(ours.index) == list(theirs.index) and set(ours.status) == {"ok", "stopped"}
    both = (ours.status == "ok") & (theirs.status == "ok")  # which are stopped depends on their order
    assert both[ours["search.phase"] == "confirm"].all() and list(ours.loss[both]) == list(theirs.loss[both])
    stages = results.stages
    assert {"lost", "cancelled"} & set(stages.status) and "failed" not in set(stages.status)
    for _, attempts in stages.sort_values("attempt").groupby("run_id"):
        assert list(attempts.status.isin(["ok", "stopped"])) == [False] * (len(attempts) - 1) + [True]


def test_what_cannot_run_is_refused_before_anything_is_submitted(slurm, tmp_path):
    write(tmp_path, {"spec.yaml": WAITING, "wide.yaml": "stages: {fit: {command: 'true', cpus: 4, gpus: 1}}"})
    for spec, options, error in (
        ("spec.yaml", "--time=2:00:00", "Give --time=1:00:00 or less"),
        ("spec.yaml", "--time=5 --partition=nowhere", "invalid partition"),
        ("spec.yaml", "--time=5 --comment='$(touch hacked)' --no-such-option", "no-such-option"),
        (
            "wide.yaml",
            "--time=5 --gpus=1",
            "asks for 4 CPUs, 1 GPU.\n  Available: a worker job has 1 CPU, 1 GPU",
        ),
    ):
        done = slurm.sweeps("launch", spec, "--slurm", options, cwd=tmp_path)
        assert done.returncode == 2 and error in done.stderr and "Traceback" not in done.stderr
    said = submit(slurm, tmp_path, "--dry-run", options="--time=5 -p all")
    assert "--partition=all --cpus-per-task=2 --time=1:00:00" in said
    assert not slurm.queue() and not (tmp_path / "out").exists() and not (tmp_path / "hacked").exists()


def test_a_sweep_is_steered_while_its_head_is_queued(slurm, tmp_path):
    token = "hf_" + "aB3dE6gH9" * 4
    spec = f"""
        grid: {{n: [1, 2, 3]}}
        stages:
          work: {{command: "python work.py {{n}}", parse: jsonl, env: {{HF_TOKEN: {token}}}, gpus: 1}}
    """
    work = """
        import json, os, sys
        assert sys.argv[1] != "2"
        ours = [name for name in os.environ if name.startswith(("RAY_AUTH_TOKEN_PATH", "SWEEPS_SUBMITTED"))]
        seen = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "MINE", "no_proxy", "HOME")}
        print(json.dumps(seen | {"length": len(os.environ["HF_TOKEN"]), "ours": len(ours)}))
    """
    write(tmp_path, {"spec.yaml": spec, "work.py": work})
    other = slurm.run("sbatch", "--parsable", "--hold", "--job-name=spec-worker", "--wrap=true").strip()
    held, mine = "--slurm-head=--hold", {"MINE": "a b", "no_proxy": "here"}
    submit(slurm, tmp_path, held, "--max-jobs=2", options="--time=10 --gpus=1 --nodelist=n1", env=mine)
    [head] = slurm.queue("head")

    def ask(*words, code=0):
        done = slurm.sweeps(*words, cwd=tmp_path)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    assert f"the head is job {head}, and waits (JobHeldUser)" in ask("status", "out")
    assert "It has not started" in ask("logs", "out", sweeps.load(tmp_path / "out").runs.run[0])
    for again in (
        ["launch", "spec.yaml", "--out=out", "--slurm", WORKER],
        ["launch", "spec.yaml", "--out=out"],
    ):
        assert "is submitted to Slurm" in ask(*again, code=2)
    (tmp_path / "work.py").unlink()
    said = ask("launch", "spec.yaml", "--out=out", "--update", "--set=n=[1,2,3,4,5]")
    assert "2 runs added" in said and "edited since the launch: work.py" in said
    assert "cancelled" in ask("cancel", "out", "--only=n=3")
    path = tmp_path / "out/.slurm/token"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    secret = path.read_text()

    slurm.run("scontrol", "release", head)
    eventually(lambda: slurm.queue("worker", "RUNNING"))
    assert "Held" not in slurm.run("squeue", "--name=spec-head")
    assert not any(secret in " ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    eventually(lambda: slurm.queue() == [other], 120)
    slurm.run("scancel", other)
    wait_for_end(slurm, tmp_path)
    runs = sweeps.load(tmp_path / "out").runs.set_index("n")
    assert list(runs.status) == ["ok", "failed", "cancelled", "ok", "ok"]
    seen = runs.loc[1, ["work.MINE", "work.no_proxy", "work.HOME", "work.length", "work.ours"]]
    assert list(seen) == ["a b", "here", slurm.env["HOME"], len(token), 0]
    assert set(runs["work.CUDA_VISIBLE_DEVICES"].dropna()) <= {"0", "1"}
    assert "not all is ok" in ask("status", "out")
    assert not any(
        token.encode() in file.read_bytes() for file in tmp_path.glob("out/**/*") if file.is_file()
    )


def test_a_search_that_has_drawn_nothing_has_a_status(slurm, tmp_path):
    write(tmp_path, {"train.py": TRAIN, "spec.yaml": SEARCH})
    submit(slurm, tmp_path, "--slurm-head=--hold")
    said = slurm.sweeps("status", "out", cwd=tmp_path).stdout
    assert "has drawn no run yet" in said and "JobHeldUser" in said
    assert "has not finished" in repr(sweeps.load(tmp_path / "out"))
    assert "It has ended" in slurm.sweeps("cancel", "out", cwd=tmp_path).stdout and not slurm.queue()


def test_a_crashed_head_is_followed_and_its_worker_goes_on(slurm, tmp_path):
    spec = WAITING.replace("touch began-$0", "touch began-$0; [ $0 != 1 ] || exit 1")
    write(tmp_path, {"spec.yaml": spec})
    submit(slurm, tmp_path, "--max-jobs=1", "--on-end=cat >> told", f"--mirror=file://{tmp_path}/mirror")
    eventually((tmp_path / "began-3").exists)
    [worker], holder = slurm.queue("worker"), json.loads((tmp_path / "out/.lock").read_text())
    said = slurm.sweeps("status", "out", cwd=tmp_path).stdout
    assert re.search(rf"is to follow it\.\nworkers: 1 running \({worker} on n\d\), 0 waiting", said)
    (tmp_path / "began-3").unlink()
    os.kill(holder["pid"], signal.SIGKILL)
    eventually((tmp_path / "began-3").exists)
    assert slurm.queue("worker") == [worker]
    assert "It has ended" in slurm.sweeps("cancel", "out", cwd=tmp_path).stdout
    wait_for_end(slurm, tmp_path, 40)
    stages = sweeps.load(tmp_path / "out").stages
    assert sorted(stages.status) == ["cancelled", "cancelled", "failed", "lost", "lost"]
    assert json.loads((tmp_path / "told").read_text())["outcome"] == "interrupted"  # once, by the last head
    assert (tmp_path / "mirror/journal.jsonl").read_text() == (tmp_path / "out/journal.jsonl").read_text()


def test_no_job_outlives_heads_that_are_cancelled_by_hand(slurm, tmp_path):
    write(tmp_path, {"spec.yaml": WAITING})
    submit(slurm, tmp_path, options="--time=10 --gpus=2 --nodelist=n2")  # there is room for one
    eventually((tmp_path / "began-1").exists)
    assert slurm.queue("worker", "PENDING")
    slurm.run("scancel", *reversed(slurm.queue("head")))
    wait_for_end(slurm, tmp_path, 90)
    assert "Slurm: " in slurm.sweeps("status", "out", cwd=tmp_path).stdout


def test_workers_that_cannot_start_end_the_sweep_with_their_output(slurm, tmp_path):
    write(tmp_path, {"spec.yaml": WAITING})
    submit(slurm, tmp_path, options="--time=10 --export=ALL,PYTHONHOME=/nowhere")
    said = wait_for_end(slurm, tmp_path)
    assert "3 worker jobs in a row ended before they could take work" in said and "encodings" in said
    assert "== head 2" not in said


def test_replicas_span_jobs_under_a_head_that_is_no_job(slurm, tmp_path):
    group = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(1.0 + dist.get_rank()))
        print("total", total.item())
    """
    spec = "stages: {sum: {command: python group.py, replicas: 2, parse: 'total (?P<total>.+)'}}"
    write(tmp_path, {"group.py": group, "spec.yaml": spec})
    assert "on this machine" in submit(slurm, tmp_path, "--slurm-head=here", options="--time=10 -c1", on="n1")
    assert eventually(lambda: len(slurm.queue("worker")) == 2) and not slurm.queue("head")
    wait_for_end(slurm, tmp_path)
    eventually(lambda: "It has finished" in slurm.sweeps("status", "out", cwd=tmp_path).stdout)
    assert list(sweeps.load(tmp_path / "out").runs["sum.total"]) == [3]
