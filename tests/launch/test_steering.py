"""`--detach`, `--update`, `sweeps cancel`, `status --watch` and `sweeps clean`."""

import json
import os
import re
import signal
import subprocess
import sys
from unittest import mock

import pytest

import sweeps
from support.launches import LOCAL, sweeps_command, write
from support.processes import eventually, is_alive, kill_family
from sweeps.store import lock, requests

STAGE = """
    import os, time, sweeps
    def train(n):
        stage = sweeps.current()
        stage.log(step=1, loss=n + 0.5)
        (stage.dir / "model.pt").write_bytes(bytes(2_000_000))
        while n > 1 and not os.path.exists(f"{os.environ['GATES']}/{n}"): time.sleep(0.05)
        return {"loss": n}
    def audit():
        return {"size": (sweeps.current().dir_of("train") / "model.pt").stat().st_size}
"""
SPEC = """
    grid: {n: [1, 2, 3, 4]}
    run_name: n{n}
    metrics: {final: {of: train.loss, goal: min}}
    stages:
      train: {call: "stage:train", preload: [json], env: {GATES: GATES_HERE}}
      audit: {call: "stage:audit", preload: [json]}
"""


@pytest.fixture
def project(tmp_path):
    """Runs commands in a project whose runs, but for the first, wait for a file in `gates`."""
    (tmp_path / "gates").mkdir()
    write(tmp_path, {"stage.py": STAGE, "spec.yaml": SPEC.replace("GATES_HERE", str(tmp_path / "gates"))})

    class Project:
        out, env, pid = tmp_path / "results/spec", os.environ | LOCAL, None

        def run(self, line, expect=0):
            done = sweeps_command(*line.split(), cwd=tmp_path, env=self.env)
            if found := re.search(r"as pid (\d+)", done.stdout):
                self.pid = int(found[1])
            assert done.returncode == expect and "Traceback" not in done.stderr, done.stdout + done.stderr
            return done.stdout + done.stderr

        def edit(self, old, new):
            text = (tmp_path / "spec.yaml").read_text()
            assert old in text
            (tmp_path / "spec.yaml").write_text(text.replace(old, new))

        def open_gates(self, *numbers):
            write(tmp_path / "gates", dict.fromkeys(map(str, numbers), ""))

        def reaches(self, statuses):
            eventually(lambda: " ".join(sweeps.load(self.out).runs.status) == statuses)

    yield (project := Project())
    if project.pid:
        kill_family(project.pid)


@pytest.mark.slow
def test_the_whole_story_on_real_ray(project, cluster, tmp_path):
    project.env = os.environ | cluster.env | {"RAY_ADDRESS": cluster.address, "SWEEPS_TEST_NO_REPORT": "1"}
    assert "sweeps status results/spec --watch" in project.run("launch spec.yaml --detach --freeze")
    (tmp_path / "stage.py").write_text("def train(:")
    project.reaches("ok running running pending")
    eventually(lambda: len([*project.out.glob("runs/*/*/model.pt")]) == 3)  # Ray may start a task late
    assert "cancelled n2" in project.run("cancel results/spec --only n=2")
    project.edit("4]", "4, 0]")
    assert "1 run added, 0 removed" in project.run("launch spec.yaml --update")
    project.open_gates(4)
    project.reaches("ok cancelled running ok ok")
    os.kill(project.pid, signal.SIGKILL)
    project.reaches("ok cancelled lost ok ok")

    project.open_gates(2, 3)
    project.run("launch spec.yaml --stale pin")
    results = sweeps.load(project.out)
    assert list(results.runs.final) == [1, 2, 3, 4, 0] and (results.stages.status == "ok").sum() == 10
    assert "Freed 12.0 MB" in project.run("clean results/spec --keep-best 1 --yes")
    assert [path.parts[-3][:2] for path in project.out.glob("runs/*/*/model.pt")] == ["n0"]
    assert re.search(r"audit.size +2000000 +2000000 +same", project.run("reproduce results/spec n0"))


@pytest.mark.slow
def test_an_update_is_applied_whole_or_refused(project, tmp_path):
    project.edit("run_name", "max_paralel: 2\nrun_name")
    assert "max_parallel" in project.run("launch spec.yaml --detach", expect=2)
    project.edit("max_paralel", "max_parallel")
    project.run("launch spec.yaml --detach --update --cpus 4")
    project.reaches("ok running running pending")
    assert "is in use" in project.run("launch spec.yaml --detach", expect=2)
    journal = (project.out / "journal.jsonl").read_bytes()
    for old, new, reason in (
        ("train: {", "train: {params: {extra: 1}, ", "n2:train and 1 more is running, and would be stale"),
        ("audit: {", "audit: {params: {extra: 1}, ", "1 finished stage went stale"),
        ("  audit: {", "  huge: {command: 'true', cpus: 64}\n  audit: {", "went stale"),
        ("json]}\n", "json]}\n  huge: {command: 'true', cpus: 64}\n", "asks for 64 CPUs"),
        ("run_name", "freeze: true\nrun_name", "`freeze` cannot change"),
    ):
        project.edit(old, new)
        refusal = project.run("launch spec.yaml --update", expect=2)
        assert reason in refusal and "goes on as it was" in refusal
        project.edit(new, old)
    assert "leaves no run" in project.run("cancel results/spec --only n=9", expect=2)
    assert (project.out / "journal.jsonl").read_bytes() == journal

    project.edit("[1, 2, 3, 4]", "[1, 3, 5, 6, 7]")
    project.edit("max_parallel: 2", "max_parallel: 3")
    assert "3 runs added, 2 removed, 1 running stage cancelled" in project.run("launch spec.yaml --update")
    project.reaches("ok running running running pending")
    assert "cancelled n6, n7" in project.run("cancel results/spec --only n=6 --only n=7")
    assert "--cpus cannot change" in project.run("launch spec.yaml --update --cpus 3")
    project.open_gates(3, 6, 7)
    project.reaches("ok ok running cancelled cancelled")
    assert "It has ended" in project.run("cancel results/spec") and not lock.holder_of(project.out)
    eventually(lambda: not is_alive(project.pid))
    assert (
        " ".join(sweeps.load(project.out, all=True).runs.status)
        == "ok ok cancelled cancelled cancelled cancelled pending"
    )
    assert "5 runs: " in (project.out / "launch.log").read_text()
    assert "no launch is running" in project.run("cancel results/spec", expect=2)
    project.open_gates(5)
    assert "6 stages to execute" in project.run("launch spec.yaml --update")


def test_an_update_with_rerun_takes_up_what_has_failed(project, tmp_path):
    project.edit("[1, 2, 3, 4]", "[1, 2]")
    project.edit('{call: "stage:audit", preload: [json]}', "{command: test -e gates/mended}")
    project.run("launch spec.yaml --detach --cpus 2")
    project.reaches("failed running")
    project.open_gates("mended")
    project.run("launch spec.yaml --update --only n=1 --rerun audit")
    project.reaches("ok running")


@pytest.mark.slow
def test_a_launch_from_python_detaches_and_can_be_watched(project, tmp_path):
    variables = {"SWEEPS_TEST_LOCAL": "1", "SWEEPS_TEST_REPORT_SECONDS": "0.5"}
    with mock.patch.dict(os.environ, variables):
        results = sweeps.run(tmp_path / "spec.yaml", detach=True, cpus=2)
    project.pid = json.loads((project.out / ".lock").read_text())["pid"]
    assert len(results.runs) == 4 and results.manifest["finished_utc"] is None
    project.reaches("ok running running pending")
    command = [sys.executable, "-m", "sweeps", "status", project.out, "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watching:
        shown = "".join(iter(watching.stdout.readline, "\n"))
        assert re.search(r"n3:train .*final 3.5", shown) and "best so far: n1, final 1" in shown
        eventually((project.out / "report.html").exists, seconds=300)
        assert "unfinished" in (project.out / "report.html").read_text().lower()
        project.open_gates(2, 3, 4)
        assert "4 runs: 4 ok" in watching.stdout.read()
    eventually(lambda: not is_alive(project.pid))
    assert "unfinished" not in (project.out / "report.html").read_text().lower()


def test_a_request_is_not_left_for_a_later_launch(tmp_path, monkeypatch):
    elsewhere = {"host": "far", "pid": 1, "birth": 1, "user": "u", "since": "then", "beat": 1}
    (tmp_path / ".lock").write_text(json.dumps(elsewhere))
    monkeypatch.setattr(requests.lock, "SILENCE_SECONDS", 0.2)
    with pytest.raises(requests.NoLaunch, match="nothing was changed"):
        requests.ask(tmp_path, {"do": "end"})
    assert list((tmp_path / ".requests").iterdir()) == []
    write(tmp_path, {".requests/1-a.request": json.dumps({"to": ["far", 1, 1], "body": {"do": "end"}})})
    assert list(requests.take(tmp_path)) == []


@pytest.mark.slow
def test_clean_spares_what_is_needed_linked_or_outside(project, tmp_path):
    project.edit("run_name", "reference: {n: 4}\nrun_name")
    project.edit("[1, 2, 3, 4]", "[1, 2, 3, 4, 5]")
    project.edit("train: {", "train: {read: '{stage.dir}/history.txt', ")
    project.open_gates(2, 3, 4, 5, 6)
    project.run("launch spec.yaml --set n=[1,2,3,4,5,6]")  # the last leaves the grid
    project.run("launch spec.yaml --only n=1 --rerun train")
    project.run("launch spec.yaml --only n=1 --only n=2 --only n=3")  # n5's audit stays pending
    folder = {path.parent.name[:2] + path.name[-2:]: path for path in project.out.glob("runs/*/train.?")}
    write(tmp_path, {"outside/big": "x" * 2_000_000})
    (folder["n2.1"] / "linked").symlink_to(tmp_path / "outside")
    (folder["n2.1"] / "link").symlink_to(tmp_path / "outside/big")
    (folder["n1.2"] / "old").symlink_to(folder["n4.1"])
    write(folder["n2.1"], dict.fromkeys(["history.csv", "history.txt"], "loss\n" + "1\n" * 1_000_000))
    before, runs = set(tmp_path.rglob("*")), sweeps.load(project.out).runs

    assert "would free 2.0 MB" in project.run("clean results/spec")
    assert "would free 6.0 MB" in project.run("clean results/spec --keep-best 1")
    assert set(tmp_path.rglob("*")) == before
    project.run("clean results/spec --keep-best 1 --yes")
    assert before - set(tmp_path.rglob("*")) == {
        folder[name] / "model.pt" for name in ("n1.1", "n2.1", "n3.1")
    }
    assert sweeps.load(project.out).runs.equals(runs)
    assert "1 stage to execute" in project.run("launch spec.yaml")

    assert "has removed model.pt" in project.run("launch spec.yaml --only n=2 --rerun audit", expect=1)
    project.run("launch spec.yaml --only n=2 --rerun train")


def test_clean_keeps_an_attempts_files_until_a_newer_result_stands(launch, tmp_path):
    saves = "import sys; open(sys.argv[1] + '/model.pt', 'w').write('weights')"
    spec = """
        grid: {x: [1, 2, 3]}
        max_parallel: 1
        stages: {train: {command: "python t.py {stage.dir} {x}"}, audit: {command: "test ! -e broken"}}
    """

    def left_by_clean():
        assert sweeps_command("clean", tmp_path / "out", "--yes").returncode == 0
        return sorted(path.parent.name for path in tmp_path.glob("out/runs/*/*/model.pt"))

    write(tmp_path, {"t.py": saves})
    launch(spec)
    write(tmp_path, {"t.py": "raise SystemExit('typo')"})
    launch(spec, "--stale", "rerun", "--max-failures", 1)
    assert left_by_clean() == ["train.1"] * 3
    write(tmp_path, {"t.py": saves + "  # mended", "broken": ""})
    launch(spec)
    assert len(left_by_clean()) == 6  # the only audits are of the first models
    (tmp_path / "broken").unlink()
    launch(spec)
    assert len(left := left_by_clean()) == 3 and "train.1" not in left
