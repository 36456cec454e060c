"""What a launch records of each way that a stage can end."""

import json
import os
import signal
import subprocess

import pytest

from support.launches import sweeps_command, write
from support.processes import peak_kb_until_exit


def test_every_kind_of_end_is_recorded_and_spares_the_other_runs(launch, tmp_path):
    code = """
        import ctypes, os, signal, sys, time
        def work(how):
            print("working on", how)
            if how == "exit3": sys.exit(3)
            if how == "raise": raise ValueError("no such [red]luck")
            if how == "segfault": ctypes.string_at(0)
            if how == "killed": os.kill(os.getpid(), signal.SIGKILL)
            if how == "memory":
                import resource
                resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
                bytearray(2 << 30)
            return {"answer": 42}
    """
    write(tmp_path, {"stage.py": code})
    done = launch("""
        grid: {how: [fine, exit3, raise, segfault, killed, memory]}
        run_name: "{how}"
        stages:
          work: {call: "stage:work", preload: []}
          after: {command: "true"}
    """)
    runs = done.results.runs.set_index("run")
    assert done.code == 1
    assert runs["work.returncode"].to_dict() == {
        "fine": 0, "exit3": 3, "raise": 1, "segfault": -11, "killed": -9, "memory": 1,
    }  # fmt: skip
    assert list(runs.status) == ["ok"] + ["failed"] * 5
    assert [name for name in done.executed if name.endswith("after")] == ["fine:after"]
    stages = done.results.stages.query("stage == 'work'").set_index("run")
    assert "SIGSEGV" in stages.error["segfault"]
    assert stages.error["killed"] == "killed by SIGKILL"  # nothing shows that memory was the cause
    assert "MemoryError" in stages.error["memory"]
    log = (done.dir / stages.dir["raise"] / "stderr.log").read_text()
    for text in (stages.error["raise"], log, done.output):
        assert 'stage.py", line 5, in work' in text and "ValueError: no such [red]luck" in text
    assert "sweeps/node" not in log
    assert (done.dir / stages.dir["segfault"] / "stdout.log").read_text() == "working on segfault\n"

    status = sweeps_command("status", done.dir)
    assert "6 runs: 5 failed, 1 ok" in status.stdout and "SIGSEGV" in status.stdout
    assert "working on raise" in sweeps_command("logs", done.dir, "raise", "work").stdout
    assert "Did you mean 'raise'?" in sweeps_command("logs", done.dir, "rise").stderr


def test_the_record_holds_times_memory_and_provenance_but_no_secrets(launch, tmp_path):
    code = """
        import time, numpy, torch, sweeps
        def train(size: int, lr: float):
            assert type(size) is int and type(lr) is float
            stage = sweeps.current()
            block = numpy.ones(size, "uint8")
            while time.process_time() < 0.2: pass
            time.sleep(0.2)
            stage.log(step=1, loss=torch.tensor(0.5), seen="only logged")
            stage.log(step=2, loss=numpy.float32(0.25))
            (stage.dir / "model").write_text("weights")
            return {"loss": 0.125, "nested": {"count": numpy.int64(3), "flag": torch.tensor(True)}}
        def audit():
            stage = sweeps.current()
            return {"read": (stage.dir_of("train") / "model").read_text(), "loss": stage.metrics_of("train")["loss"]}
    """
    spec = """
        params: {size: 2e8, lr: 1}
        stages: {train: {call: "stage:train"}, audit: {call: "stage:audit"}}
    """
    write(tmp_path, {"stage.py": code, "spec.yaml": spec})
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *command], check=True)
    done = launch(tmp_path / "spec.yaml", env={"API_KEY": "hunter2-secret"}, report=True)
    assert done.code == 0
    run, train = done.results.runs.iloc[0], done.results.stages.iloc[0]
    assert (run["train.loss"], run["train.seen"], run["train.nested.count"]) == (0.125, "only logged", 3)
    assert (run["audit.read"], run["audit.loss"], run["train.nested.flag"]) == ("weights", 0.125, True)
    assert list(done.results.metrics.loss) == [0.5, 0.25]
    assert train.cpu_seconds >= 0.19 and train.seconds >= train.cpu_seconds + 0.15
    assert train.peak_rss_bytes - train.baseline_rss_bytes > 1e8
    assert (len(train.cpus), train.device) == (1, "cpu")

    manifest = json.loads((done.dir / "manifest.json").read_text())
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert manifest["provenance"]["git"] == {"commit": commit, "dirty": False}
    assert manifest["provenance"]["nodes"][train.node]["cores"] >= 1
    assert manifest["format"] == 2 and manifest["finished_utc"] and manifest["wall_seconds"] > train.seconds
    stage = manifest["records"][0]["stages"][0]
    assert {key: stage[key] for key in ("stage", "gpu", "returncode", "seconds")} == {
        "stage": "train", "gpu": None, "returncode": 0, "seconds": train.seconds,
    }  # fmt: skip
    assert [name for name in manifest["code"][stage["code"]] if not name.startswith("package:")] == [
        "stage.py"
    ]
    assert (done.dir / "report.html").exists()
    assert not any(b"hunter2" in path.read_bytes() for path in done.dir.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_timeout_ends_a_deaf_stage_alone_and_retries_go_on_from_the_checkpoint(launch, tmp_path):
    code = """
        import signal, sys, time, sweeps
        def work(how):
            stage = sweeps.current()
            tries = len(list(stage.checkpoint_dir.iterdir())) + 1
            (stage.checkpoint_dir / str(tries)).touch()
            if how == "deaf":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                time.sleep(1000)
            if how == "polite":
                signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
                time.sleep(1000)
            assert how == "flaky" and tries == 3
    """
    write(tmp_path, {"stage.py": code})
    done = launch("""
        grid: {how: [deaf, polite, flaky, hopeless]}
        derive:
          retries: 0 if how == "deaf" else 5 if how == "flaky" else 1
          limit: 2 if how in ("deaf", "polite") else 99
        run_name: "{how}"
        stages:
          work: {call: "stage:work", preload: [], timeout: "{limit}", retries: "{retries}"}
    """)
    stages = done.results.stages.groupby("run")
    assert stages.status.agg(list).to_dict() == {
        "deaf": ["timeout"],
        "polite": ["timeout", "timeout"],
        "flaky": ["failed", "failed", "ok"],
        "hopeless": ["failed", "failed"],
    }
    assert list(stages.get_group("deaf").returncode) == [-signal.SIGKILL]
    assert list(stages.get_group("polite").returncode) == [0, 0]


def test_max_failures_starts_nothing_new(launch):
    spec = """
        grid: {n: [1, 2, 3, 4, 5]}
        max_parallel: 1
        stages: {work: {command: "sh -c 'exit $0' {n}"}}
    """
    done = launch(spec, "--max-failures", "2")
    assert done.code == 1
    assert list(done.results.runs.status) == ["failed", "failed", "pending", "pending", "pending"]


@pytest.mark.parametrize("kind", ["call", "command"])
def test_no_descendant_outlives_its_stage(launch, tmp_path, kind):
    code = """
        import os, pathlib, signal, subprocess, sys, time
        pids = pathlib.Path("pids")
        def leave():
            pids.mkdir()
            (pids / str(subprocess.Popen(["sleep", "1000"]).pid)).touch()
            (pids / str(subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)).touch()
            if os.fork() == 0:
                os.setsid()
                if os.fork() == 0:
                    signal.signal(signal.SIGTERM, signal.SIG_IGN)
                    (pids / str(os.getpid())).touch()
                    time.sleep(1000)
                os._exit(0)
            while len(list(pids.iterdir())) < 3: time.sleep(0.01)
        def count():
            return {"alive": sum(os.path.exists(f"/proc/{pid.name}") for pid in pids.iterdir())}
        if __name__ == "__main__": leave()
    """
    write(tmp_path, {"stage.py": code})
    first = {"call": 'call: "stage:leave", preload: [json]', "command": "command: python stage.py"}[kind]
    done = launch(f"""
        stages:
          leave: {{{first}}}
          next: {{call: "stage:count", preload: []}}
    """)
    assert len(os.listdir(tmp_path / "pids")) == 3
    assert done.results.runs["next.alive"].item() == 0


def test_floods_bad_bytes_and_broken_metrics_cost_a_warning_and_no_memory(start, tmp_path):
    code = """
        import os, sys
        sys.stdout.buffer.write(b"\\xff\\xfe not text\\nloss=1\\n")
        for _ in range(1024): sys.stdout.buffer.write(b"x" * (1 << 20))
        print("\\nloss=2")
        with open(os.environ["SWEEPS_METRICS"], "w") as file:
            file.write('{"a": 1}\\n{"a": \\n[1]\\n{"a": NaN, "late": "text"}\\n{"a": 3')
    """
    write(tmp_path, {"flood.py": code})
    running = start("""
        stages:
          flood: {command: python flood.py, parse: ['loss=(?P<loss>\\d+)', '(?P<never>absent)']}
          peak: {command: "sh -c 'grep VmHWM /proc/$PPID/status'", parse: '(?P<kb>\\d+)'}
    """)
    peak = peak_kb_until_exit(running.process)
    results = running.results
    log = running.dir / results.stages.dir[0] / "stdout.log"
    assert log.stat().st_size > 1 << 30
    log.unlink()
    assert list(results.runs.status) == ["ok"] and results.runs["flood.loss"].item() == 2
    assert len(results.metrics.query("stage == 'flood'")) == 4
    assert "3 broken lines" in running.output and "'(?P<never>absent)' matched no line" in running.output
    assert 50_000 < peak < 600_000 and results.runs["peak.kb"].item() < 100_000


@pytest.mark.slow
def test_a_slow_summary_outlasts_rays_patience_with_a_head_that_has_ended(launch, tmp_path):
    write(
        tmp_path, {"slow.py": "import time\ndef summarize(results):\n    time.sleep(8)\n    return {'n': 1}"}
    )
    spec = "stages: {work: {command: 'true'}}\nsummary: slow:summarize"
    impatient = {"RAY_gcs_rpc_server_reconnect_timeout_s": "2"}  # a minute by default
    done = launch(spec, "--no-dashboard", on="embedded", env=impatient, report=True)
    assert done.code == 0 and (done.dir / "summary.json").exists() and (done.dir / "report.html").exists()
