"""The contract of a backend: the same sweeps give the same results on the local one and on Ray."""

import os
import signal

import pytest

from support.launches import write
from support.processes import is_alive

pytestmark = pytest.mark.parametrize("on", ["local", "cluster"])

STAGE = """
    import os, pathlib, signal, time, sweeps
    def work(how):
        stage = sweeps.current()
        stage.log(step=1)
        print("said", how)
        if how == "raises": raise ValueError("no good")
        if how == "crashes": os.kill(os.getpid(), signal.SIGSEGV)
        if how == "second" and not (stage.checkpoint_dir / "seen").exists():
            (stage.checkpoint_dir / "seen").touch()
            raise SystemExit(3)
        if how == "hangs" or (how == "group" and stage.rank == 0):
            pathlib.Path(f"pid-{os.getpid()}").touch()
            time.sleep(1000)
        if how == "group": raise SystemExit(4)
        (stage.dir / "model").write_text(how)
        return {"passed": os.environ.get("FROM_LAUNCHER"), "world": os.environ.get("WORLD_SIZE")}
    def audit():
        return {"model": (sweeps.current().dir_of("work") / "model").read_text()}
"""


def test_every_ending_is_reported_once_with_its_files(launch, tmp_path, on):
    write(tmp_path, {"stage.py": STAGE})
    spec = """
        params: {timeout: 300, retries: 0, replicas: 1}
        grid:
          how: {cases: {fine: {}, raises: {}, crashes: {}, second: {retries: 1}, hangs: {timeout: 2}, group: {replicas: 2}}}
        stages:
          work: {call: "stage:work", preload: [json], pass_env: [FROM_LAUNCHER], timeout: "{timeout}", retries: "{retries}", replicas: "{replicas}"}
          audit: {call: "stage:audit", preload: [json]}
    """
    done = launch(spec, on=on, env={"FROM_LAUNCHER": "yes"})
    runs, stages = done.results.runs, done.results.stages.query("stage == 'work'")
    assert done.code == 1
    assert list(runs.status) == ["ok", "failed", "failed", "ok", "timeout", "failed"]
    assert list(runs["work.returncode"]) == [0, 1, -signal.SIGSEGV, 0, -signal.SIGTERM, 4]
    assert list(runs["audit.model"].dropna()) == ["fine", "second"]
    assert (runs["work.passed"][0], str(runs["work.world"][0])) == ("yes", "1")
    assert list(stages.status[-2:]) == ["cancelled", "failed"] and len(stages) == 8
    assert all("said" in (done.dir / folder / "stdout.log").read_text() for folder in stages.dir[:5])
    assert not any(is_alive(int(path.name[4:])) for path in tmp_path.glob("pid-*"))


def test_an_interrupt_stops_what_runs_and_leaves_the_rest_pending(start, tmp_path, on):
    write(tmp_path, {"stage.py": STAGE})
    running = start(
        "params: {how: hangs}\nrepeats: 3\nstages: {work: {call: 'stage:work', preload: [json]}}\n", on=on
    )
    running.until(lambda: len(list(tmp_path.glob("pid-*"))) == 2)
    os.killpg(running.process.pid, signal.SIGHUP)
    assert running.wait().code == 129
    assert list(running.results.runs.status) == ["cancelled", "cancelled", "pending"]
    assert not any(is_alive(int(path.name[4:])) for path in tmp_path.glob("pid-*"))
