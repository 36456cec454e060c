"""`read` and `metrics` under a launch, and reading anew without running anything again."""

import asyncio
import json
import shutil

import pandas as pd
import pytest

import sweeps
from support.clusters import Cluster
from support.launches import ROOT, sweeps_command, write
from sweeps.engine.runtime.live_rows import follow
from sweeps.spec.load import load_plan
from sweeps.store.journal.journal_file import replay
from sweeps.store.rows.logged import job_rows

STAGES = """
    import json, os, sweeps, time
    def train(n):
        stage = sweeps.current()
        stage.log(own=n)
        for step, loss in enumerate([3, n, 2.5 if n == 1 else float("nan")]):
            print(f"step {step} loss {loss} acc {step / 10}")
        print("size 7")
        (stage.dir / "results.json").write_text(json.dumps({"f1": n / 10, "size": 9}))
        return {"size": 7}
    def uses():
        return {"got": sweeps.current().metrics_of("train").get("loss")}
    def ignores():
        sweeps.current().log(step=0, score=5)
        sweeps.current().log(step=1, score=6)
"""
LOSS, SIZE = r"step (?P<step>\d+) loss (?P<loss>\S+)", r"size (?P<size>\d+)"


def spec_with(metrics=None, **keys):
    stages = {name: {"call": f"stages:{name}", "preload": []} for name in ("train", "ignores", "uses")}
    stages["train"] |= keys
    return json.dumps({"grid": {"n": [1, 2]}, "stages": stages, "metrics": metrics}, indent=1)


@pytest.mark.slow
def test_a_change_to_what_is_read_runs_nothing_again(launch, tmp_path):
    write(tmp_path, {"stages.py": STAGES})
    first = launch(spec_with(parse=[LOSS, SIZE]))
    assert first.code == 0 and first.results.manifest["format"] == 2

    best = {"best": {"of": "train.loss", "take": "min", "goal": "min"}, "typo": {"of": "train.los"}}
    best["score"] = {"of": "ignores.score", "at": "best"}
    same = launch(spec_with(best, parse=[LOSS.replace(r"\d", "[0-9]")]), on="embedded")
    assert "dashboard" not in same.output  # Ray was not started
    runs = same.results.runs
    assert (same.code, same.executed) == (0, []) and not runs.stale.any()
    assert list(runs.best) == [1, 2] and list(runs.score) == [6, 6] and runs.typo.isna().all()
    assert list(runs["best.diverged"]) == [False, True] and list(runs["train.size"]) == [7, 7]
    assert same.output.count("Did you mean 'loss'") == 1 and "diverged" in same.output
    assert [each["name"] for each in same.results.manifest["grid"]["metrics"]] == list(best)

    other = spec_with(best, parse=r"acc (?P<loss>\S+)", read="*.json")
    size = (same.dir / "journal.jsonl").stat().st_size
    assert "`metrics_of`" in launch(other, "--dry-run").output
    assert (same.dir / "journal.jsonl").stat().st_size == size
    refused = launch(other)
    assert refused.code == 2 and "2 finished stages went stale" in refused.output
    assert "`metrics_of`" in refused.output and refused.results.runs.equals(runs)
    again = launch(other, "--stale", "rerun")
    assert again.executed == ["n=1:uses", "n=2:uses"]
    runs, rows = again.results.runs, again.results.metrics.query("stage == 'train' and run == 'n=1'")
    assert list(runs["uses.got"]) == [0.2, 0.2] and list(runs["train.f1"]) == [0.1, 0.2]
    assert list(runs["train.size"]) == [7, 7] and "train.step" not in runs and list(runs.best) == [0, 0]
    assert list(rows["index"]) == list(range(5)) and list(rows.loss.dropna()) == [0, 0.1, 0.2]
    assert list(rows.own.dropna()) == [1]

    for path in again.dir.glob("runs/*/train.1/results.json"):
        path.unlink()
    wider = launch(other.replace('"*.json"', '["*.json", "*.csv"]'))
    assert "cannot be read anew" in wider.output and list(wider.results.runs["train.f1"]) == [0.1, 0.2]
    assert list(launch(other).results.runs["train.f1"]) == [0.1, 0.2]

    size = (again.dir / "journal.jsonl").stat().st_size
    assert launch(other).code == 0 and (again.dir / "journal.jsonl").stat().st_size == size


def test_a_folder_of_the_first_release_is_read_anew(launch, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path, dirs_exist_ok=True)
    spec = (tmp_path / "spec.yaml").read_text().replace('"stages:train",', '"stages:train", read: "*.csv",')
    for run in (tmp_path / "out/runs").iterdir():
        (run / "train.1/log.csv").write_text("step,loss\n1,0.5\n2,0.75\n")
    done = launch(spec + "metrics: {best: {of: train.loss, take: min}}\n", "--only", "n=2")
    runs = done.results.runs
    assert (done.code, done.executed) == (0, []) and "raised to results format 2" in done.output
    assert list(runs.best[:3]) == [0.5] * 3 and not runs.stale.any() and not runs["train.resumed"][:2].any()


RESUMES = """
    import os, pathlib, sys, sweeps
    saved = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "saved")
    start, stop = (2, 6) if saved.exists() else (0, 4)
    saved.touch()
    with open("metrics.csv", "w") as file:
        print("step,loss", file=file)
        for step in range(start, stop):
            print(step, start, sep=",", file=file)
            sweeps.current().log(step=step, gain=start)
        file.write("" if start else "4,0.")
    sys.exit(not start)
"""


def test_a_resumed_stages_steps_count_once_and_a_silent_stage_gets_a_hint(launch, tmp_path):
    write(tmp_path, {"resumes.py": RESUMES, "silent.py": "open('results.json', 'w').write('{\"acc\": 1}')"})
    done = launch("""
        stages:
          train: {command: python resumes.py, cwd: "{stage.dir}", read: metrics.csv, retries: 1}
          missed: {command: python silent.py, cwd: "{stage.dir}", read: result.json}
          silent: {command: python silent.py, cwd: "{stage.dir}"}
        metrics:
          loss: {of: train.loss, take: mean}
          gain: {of: train.gain, take: mean}
    """)
    rows = done.results.metrics.dropna(subset="loss")
    assert list(rows.step) == list(range(6)) and list(rows.loss) == [0, 0, 2, 2, 2, 2]
    assert done.results.runs.loss[0] == done.results.runs.gain[0] == 8 / 6
    state = replay(done.dir)
    assert len(list(job_rows(done.dir, state, state.grid[0].key("train")))) == 12
    assert "'result.json' matches no file. The attempt's folder holds results.json" in done.output
    assert 'Add `read: "results.json"`' in done.output and done.output.count("warning") == 2


WAITS = """
    import os, sweeps, sys, time
    sweeps.current().log(step=1, logged=1)
    print("printed 2")
    with open(sweeps.current().dir / "a.csv", "w") as file:
        file.write("step,written\\n1,3\\n2,4\\n")
    while not os.access(sys.argv[1], os.F_OK):
        time.sleep(0.05)
"""


def live_spec(tmp_path):
    write(tmp_path, {"waits.py": WAITS})
    return rf"""
        stages:
          train:
            command: python waits.py {tmp_path.parent}/go-{tmp_path.name}
            parse: printed (?P<printed>\d)
            read: a.csv
        metrics:
          least: {{of: train.written, take: min}}
    """


def has_all_rows(running):
    has_begun = any(event["event"] == "start" for event in running.events)
    return has_begun and {"logged", "printed", "written"} <= set(running.results.metrics.columns)


def test_rows_of_all_three_kinds_are_there_while_the_stage_runs(start, tmp_path):
    running = start(spec := live_spec(tmp_path))
    running.until(lambda: has_all_rows(running))
    so_far = running.results.metrics

    async def first_rows():
        posted, metrics = asyncio.Queue(), load_plan(tmp_path / "spec.yaml").metrics
        watching = asyncio.create_task(
            follow(running.dir, replay(running.dir), metrics, posted.put_nowait, 0.01)
        )
        return await asyncio.wait_for(posted.get(), 60), watching

    rows = asyncio.run(first_rows())[0]
    assert len(rows.rows) == 4 and rows.values == {
        "least": 3,
        "step": 2,
        "logged": 1,
        "printed": 2,
        "written": 4,
    }

    write(tmp_path, {"spec.yaml": spec.replace("min", "max").replace("<printed>", "<shown>")})
    assert sweeps_command("launch", tmp_path / "spec.yaml", "--out", running.dir, "--update").returncode == 0
    (tmp_path.parent / f"go-{tmp_path.name}").touch()
    assert running.wait().code == 0 and running.results.runs.least[0] == 4
    assert running.results.metrics.drop(columns="time").equals(
        so_far.drop(columns="time").rename(columns={"printed": "shown"})
    )


@pytest.mark.slow
def test_rows_come_from_a_node_without_our_files_while_it_runs(start, isolated_as_root, tmp_path):
    spec = live_spec(tmp_path).replace("read: a.csv", "read: a.csv\n            collect: nothing")
    with Cluster("--num-cpus=0", "--num-gpus=0", several_nodes=True) as cluster:
        cluster.add_node("127.0.0.3", "--num-cpus=1", "--num-gpus=0", hidden=[tmp_path])
        running = start(spec, on=cluster)
        running.until(lambda: has_all_rows(running))
        (tmp_path.parent / f"go-{tmp_path.name}").touch()
        assert running.wait().code == 0
    assert running.results.runs.least[0] == 3 and len(running.results.metrics) == 4


def example(launch, name, *arguments):
    done = launch(ROOT / "examples" / name / "sweep.yaml", *arguments)
    assert done.code == 0 and "warning" not in done.output
    stages = done.results.stages
    return done.results.runs.set_index("run_id").loc[stages.run_id[0]], done.dir / stages.dir[0]


@pytest.mark.slow
def test_the_lightning_example_has_the_values_of_its_csv(launch):
    run, folder = example(launch, "lightning", "--set", "lr=0.1", "--set", "seed=0")
    theirs = pd.read_csv(folder / "lightning_logs/version_0/metrics.csv")
    best = theirs.loc[theirs.val_loss.idxmin()]
    assert (run.best_loss, run.accuracy) == pytest.approx((best.val_loss, best.val_acc), rel=1e-12)
    assert run["train.val_loss"] == pytest.approx(theirs.val_loss.dropna().iloc[-1]) != run.best_loss


def test_the_tensorboard_example_has_the_values_that_tensorboard_reads(launch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run, folder = example(launch, "tensorboard", "--set", "epsilon=0.1", "--set", "seed=0")
    theirs = EventAccumulator(str(folder / "tb")).Reload()
    assert run.final_reward == pytest.approx(
        sum(e.value for e in theirs.Scalars("charts/reward")[-200:]) / 200
    )
    assert run.steps_to_find == next(e.step for e in theirs.Scalars("best_estimate") if e.value >= 0.8)


def test_the_results_example_stays_traced_in_its_own_folder(launch):
    run, folder = example(launch, "results_json", "--set", "degree=3", "--set", "ridge=0.0")
    again = example(launch, "results_json", "--set", "degree=3", "--set", "ridge=0.0")
    assert again[1] == folder  # a whole float makes nothing stale
    assert run.test_error == json.loads((folder / "results.json").read_text())["test"]["mse"]
    (files,) = sweeps.load(folder.parents[2]).manifest["code"].values()
    assert sorted(files) == ["fit.py", "package:numpy", "points.csv"]
