"""The launcher, its helpers and its machine, going wrong."""

import os
import re
import shutil
import signal
import subprocess
import time

import pandas
import psutil
import pytest

from support.clusters import IS_OLD_RAY
from support.launches import write
from support.processes import eventually, family, is_alive

WAITING = """
    import os, pathlib, signal, sys, time
    if sys.argv[1] == "deaf": signal.signal(signal.SIGTERM, lambda *_: print("ignored"))
    if sys.argv[1] != "quick" and not os.path.exists("go"):
        pathlib.Path(f"pid-{sys.argv[1]}-{os.getpid()}").touch()
        time.sleep(1000)
"""


def waiting_pids(folder):
    return {int(path.name.split("-")[2]) for path in folder.glob("pid-*")}


@pytest.mark.parametrize(("signum", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_stops_the_stages_and_writes_the_tables(start, tmp_path, signum, code):
    write(tmp_path, {"wait.py": WAITING})
    running = start("""
        grid: {how: [quick, polite, deaf, later]}
        stages: {work: {command: "python wait.py {how}"}}
    """)
    running.until(lambda: len(waiting_pids(tmp_path)) == 2)
    os.killpg(running.process.pid, signum)
    running.until(lambda: "cancelled how=polite" in running.output)
    os.killpg(running.process.pid, signum)
    assert running.wait().code == code
    runs = pandas.read_parquet(running.dir / "runs.parquet")
    assert list(runs.status) == ["ok", "cancelled", "cancelled", "pending"]
    assert list(runs["work.returncode"][:3]) == [0, -signal.SIGTERM, -signal.SIGKILL]
    assert not any(map(is_alive, waiting_pids(tmp_path))) and "Traceback" not in running.output


@pytest.mark.slow
def test_killing_the_launcher_leaves_no_process_and_loses_no_work(start, launch, tmp_path):
    write(tmp_path, {"wait.py": WAITING})
    spec = """
        grid: {how: [quick, deaf]}
        stages:
          train: {command: "true"}
          audit: {command: "python wait.py {how}", grace: 1s}
    """
    running = start(spec, on="embedded")
    running.until(lambda: waiting_pids(tmp_path) and "ok how=quick:audit" in running.output)
    ours = family(running.process.pid)
    assert {"raylet", "gcs_server"} <= {process.name() for process in ours}
    ray_folder = next(p for p in ours if p.name() == "raylet").cwd()
    running.process.kill()
    eventually(lambda: not any(map(is_alive, ours)), seconds=10)
    assert not os.path.exists(ray_folder)
    assert list(running.wait().results.runs.status) == ["ok", "lost"]

    (tmp_path / "go").touch()
    resumed = launch(spec)
    assert resumed.code == 0 and resumed.executed == ["how=deaf:audit"]


@pytest.mark.slow
def test_a_stage_whose_worker_or_fork_server_dies_is_lost_and_tried_again(start, tmp_path):
    write(tmp_path, {"wait.py": WAITING})
    running = start("stages:\n  work: {command: python wait.py deaf, grace: 1s}\n", on="embedded")
    seen = set()
    for victim in ("worker", "supervisor", "server", "worker"):
        (pid,) = running.until(lambda: waiting_pids(tmp_path) - seen)
        assert not any(map(is_alive, seen)), "two attempts of one stage are alive at once"
        seen.add(pid)
        supervisor = psutil.Process(pid).parent()
        if victim == "worker":
            workers = (p for p in family(running.process.pid) if is_alive(p))
            next(p for p in workers if " ".join(p.cmdline()).startswith("ray::spec:work")).kill()
            continue
        if victim == "server":
            supervisor.parent().kill()
        supervisor.kill()
    assert running.wait().code == 1
    assert list(running.results.stages.status) == ["lost"] * 4
    assert not any(map(is_alive, seen))


@pytest.mark.slow
def test_the_embedded_ray_keeps_to_loopback_and_the_launchers_cores(start, tmp_path):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    write(tmp_path, {"random.py": "raise SystemExit('the user\\'s random.py was imported')"})
    core, calls = max(os.sched_getaffinity(0)), tmp_path / "calls"
    spec = """
        stages:
          look:
            command: [sh, -c, 'echo "home=$HOME ray=$(env | grep -c ^RAY_)"; grep Cpus_allowed_list /proc/self/status']
            parse: ['home=(?P<home>\\S+) ray=(?P<ray>\\d+)', 'list:\\s(?P<cores>\\S+)']
    """
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,listen,sendto", "-o", calls]
    done = start(spec, on="embedded", wrapper=["taskset", "-c", core, *strace]).wait()
    run = done.results.runs.iloc[0]
    assert (run["look.home"], run["look.cores"]) == (str(tmp_path / "home"), core)
    assert run["look.ray"] == sum(name.startswith("RAY_") for name in os.environ)  # ours, and no others
    assert "dashboard: http://127.0.0.1:" in done.output
    traced = calls.read_text()
    if IS_OLD_RAY:  # it tries ports by binding them everywhere
        for pid, fd, rest in re.findall(r'^(\d+) +bind\((\d+), .*"0\.0\.0\.0".*(?=((?s:.*)))', traced, re.M):
            assert re.findall(rf"^{pid} +(\w+)\({fd},", rest, re.M)[:1] != ["listen"]
        traced = re.sub(r'.* bind\(.*"0\.0\.0\.0".*', "", traced)
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', traced))
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    token = (tmp_path / "home/.ray/auth_token").read_text().encode()
    assert not any(token in path.read_bytes() for path in done.dir.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_long_tmpdir_is_the_stages_own_and_the_dashboard_leaves_nothing_in_it(launch, tmp_path):
    temporary = tmp_path / ("t" * 100)
    temporary.mkdir()
    spec = "stages:\n  look: {command: printenv TMPDIR, parse: '(?P<tmp>/.*)'}\n"
    done = launch(spec, on="embedded", env={"TMPDIR": str(temporary)})
    assert list(done.results.runs["look.tmp"]) == [str(temporary)]
    assert "dashboard: http://127.0.0.1:" in done.output
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
def test_a_request_that_no_node_can_meet_starts_nothing(launch):
    refused = launch(
        "stages:\n  small: {command: 'true'}\n  huge: {command: 'true', cpus: 64}\n", on="cluster"
    )
    assert refused.code == 2 and refused.executed == []
    for part in ("spec:huge asks for 64 CPUs", "has 2 CPUs", "at most 2 CPUs"):
        assert part in refused.output


def test_a_full_disk_stops_the_sweep_and_it_resumes_later(launch, tmp_path, isolated_as_root):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk], check=True)
    spec = """
        grid: {n: [1, 2, 3, 4, 5]}
        max_parallel: 1
        stages:
          work: {command: [sh, -c, "head -c 1200000 /dev/zero; true", "{n}"]}
    """
    try:
        stopped = launch(spec, out=disk / "out")
        assert stopped.code == 1 and "Traceback" not in stopped.output
        assert "is full" in stopped.output or "No space left" in stopped.output
        assert list(stopped.results.runs.status == "ok") == [True, True, False, False, False]
        subprocess.run(["mount", "-o", "remount,size=30m", disk], check=True)
        resumed = launch(spec, out=disk / "out")
        assert resumed.code == 0 and resumed.executed == ["n=3:work", "n=4:work", "n=5:work"]
    finally:
        subprocess.run(["umount", "-l", disk], check=True)


def test_a_sweep_goes_on_when_its_output_closes(launch):
    spec = "grid: {n: [1, 2, 3]}\nstages: {work: {command: 'echo {n}'}}\n"
    done = launch(spec, wrapper=["bash", "-c", 'set -o pipefail; "$@" 2>&1 | head -c 1', "bash"])
    assert done.code == 0 and list(done.results.runs.status) == ["ok"] * 3


@pytest.mark.slow
def test_what_stands_in_for_linux_calls_on_macos_runs_a_sweep(launch, tmp_path):
    code = """
        import pathlib, subprocess, time
        def work(n):
            pathlib.Path(f"pid-child-{subprocess.Popen(['sleep', '1000']).pid}").touch()
            time.sleep(n)
            return {"n": n}
    """
    write(tmp_path, {"stage.py": code})
    spec = "grid: {n: [0, 1000]}\nstages: {work: {call: 'stage:work', timeout: 3}}\n"
    done = launch(spec, "--no-dashboard", on="embedded", env={"SWEEPS_TEST_PORTABLE": "1"})
    assert list(done.results.runs.status) == ["ok", "timeout"] and done.results.stages.cpus.isna().all()
    assert len(waiting_pids(tmp_path)) == 2 and not any(map(is_alive, waiting_pids(tmp_path)))


@pytest.mark.slow
def test_stages_outlast_a_frozen_head_and_a_suspended_launcher(start, tmp_path):
    spec = """
        grid: {file: [early, late, .]}
        stages: {work: {command: [sh, -c, 'touch began-$0; until [ -e $0 ]; do sleep 0.5; done', "{file}"]}}
    """
    running = start(spec, "--no-dashboard", "--cpus", 2, on="embedded")
    running.until(lambda: len(list(tmp_path.glob("began-*"))) == 2)
    head = next(process for process in family(running.process.pid) if process.name() == "gcs_server")
    head.suspend()
    thaw = time.monotonic() + 61
    running.until(lambda: "head is not answering" in running.output)
    os.killpg(running.process.pid, signal.SIGSTOP)  # as Ctrl-Z does
    (tmp_path / "early").touch()
    time.sleep(20)
    os.killpg(running.process.pid, signal.SIGCONT)
    time.sleep(max(0, thaw - time.monotonic()))
    head.resume()
    (tmp_path / "late").touch()
    assert running.wait().code == 0 and list(running.results.stages.status) == ["ok"] * 3


def test_a_stage_that_only_speaks_of_a_quota_halts_nothing(launch):
    spec = """
        grid: {code: [1, 0]}
        max_parallel: 1
        stages: {work: {command: [sh, -c, 'echo Disk quota exceeded >&2; exit $0', "{code}"]}}
    """
    done = launch(spec)
    assert list(done.results.runs.status) == ["failed", "ok"] and "is full" not in done.output


def test_a_full_temporary_folder_is_named_before_anything_starts(launch, tmp_path, isolated_as_root):
    (temporary := tmp_path / "tmp").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "none", temporary], check=True)
    try:
        refused = launch(
            "stages:\n  work: {command: 'true'}\n", on="embedded", env={"TMPDIR": str(temporary)}
        )
    finally:
        subprocess.run(["umount", "-l", temporary], check=True)
    assert refused.code == 2 and f"{temporary} has only 65 kB of space left" in refused.output


@pytest.mark.slow
def test_under_ray_job_stop_the_record_is_whole_within_its_allowance(start, tmp_path):
    write(tmp_path, {"wait.py": WAITING})
    running = start(
        "stages:\n  work: {command: python wait.py deaf}\n", env={"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}
    )
    running.until(lambda: waiting_pids(tmp_path))
    running.process.terminate()
    assert running.wait().code == 143
    (log,) = running.dir.glob("runs/*/work.1/stdout.log")
    (replica,) = next(event for event in running.events if event["event"] == "end")["replicas"]
    # Its own clock shows that the stage did not get the usual 10 s.
    killed_after = replica["started"] + replica["seconds"] - log.stat().st_mtime
    assert replica["status"] == "cancelled" and killed_after < 9


def test_an_unexpected_error_says_where_the_details_are(launch, tmp_path):
    broken = "import sweeps.engine.control.attempts as a; a.first_cause = lambda _: 1 / 0"
    write(tmp_path, {"hooks/sitecustomize.py": f"import sys\nif 'sweeps.launch' in sys.orig_argv: {broken}"})
    done = launch("stages:\n  work: {command: 'true'}\n", env={"PYTHONPATH": str(tmp_path / "hooks")})
    assert done.code == 1 and "Traceback" not in done.output and "out/diagnostics.log" in done.output
    log = (done.dir / "diagnostics.log").read_text()
    assert "work.1 starts on" in log and "ZeroDivisionError" in log and "control/controller.py" in log


@pytest.mark.slow
def test_ctrl_c_leaves_tables_that_take_long_to_the_next_launch(start, launch, tmp_path):
    """They take long here because the second stage puts a pipe in place of the first one's rows."""
    spec = """
        stages:
          log: {command: "echo loss=1", parse: 'loss=(?P<loss>.+)'}
          hide: {command: [sh, -c, "mv $0 hidden; mkfifo $0", "{log.dir}/.sweeps.metrics.jsonl"]}
    """
    running = start(spec)
    running.until(lambda: "still writing the tables" in running.output)
    running.process.send_signal(signal.SIGINT)
    assert running.wait().code == 130 and "Traceback" not in running.output
    (tmp_path / "hidden").rename(next(running.dir.glob("runs/*/log.1")) / ".sweeps.metrics.jsonl")
    assert list(running.results.metrics.loss) == [1]
    again = launch(spec)
    assert again.code == 0 and "nothing to do" in again.output
    assert list(pandas.read_parquet(again.dir / "metrics.parquet").loss) == [1]


def test_a_stage_has_its_grace_when_the_launcher_is_killed_and_the_next_launch_waits_for_it(start, tmp_path):
    code = """
        import os, pathlib, signal, sys, time
        saved = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "saved")
        def save(*_):
            while not os.path.exists("go"):
                time.sleep(0.05)
            sys.exit(saved.touch())
        signal.signal(signal.SIGTERM, save)
        time.sleep(1)
        os.makedirs("began", exist_ok=True)
        time.sleep(0 if saved.exists() else 300)
    """
    write(tmp_path, {"p.py": code})
    spec = "stages:\n  t: {command: python p.py, grace: 5m}\n"
    first = start(spec)
    first.until((tmp_path / "began").exists)
    first.process.kill()
    second = start(spec)
    second.until(lambda: "waiting for 1 stage of the last launch" in second.output)
    (tmp_path / "go").touch()
    stages = second.wait().results.stages
    assert stages.status.tolist() == ["lost", "ok"] and stages.resumed[1] and stages.seconds[0] > 0


def test_a_url_is_no_results_folder(launch, tmp_path):
    refused = launch("stages:\n  t: {command: 'true'}\n", "--out", "s3://bucket/x")
    assert (
        refused.code == 2 and "a folder of this machine" in refused.output and not (tmp_path / "s3:").exists()
    )
