"""Stages in an environment of their own, inside a scheduler's job, and on a machine that holds them up."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from support.launches import ROOT, write
from support.processes import family
from sweeps.node.ranks import without_rank

# `make test-oldest` names a Python 3.9.
STAGE_PYTHON = os.environ.get("SWEEPS_TEST_STAGE_PYTHON", sys.executable)

LOOK = """
    import importlib.util, json, os, platform, sys
    import only_there, sweeps

    def look():
        sweeps.current().log(step=1)
        return {
            "version": platform.python_version(),
            "prefix": sys.prefix,
            "active": os.environ["VIRTUAL_ENV"],
            "ray": importlib.util.find_spec("ray") is not None,
            "forked": only_there.IMPORTER != os.getpid(),
        }

    if __name__ == "__main__":
        print("version", look()["version"], "prefix", sys.prefix)
"""


def test_stages_run_in_an_environment_that_has_neither_ray_nor_sweeps(launch, tmp_path):
    venv = tmp_path / "their env"
    subprocess.run([STAGE_PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    package = {
        "only_there.py": "import os\nIMPORTER = os.getpid()",
        "only_there-1.2.dist-info/METADATA": "Name: only-there\nVersion: 1.2\n",
    }
    write(next(venv.glob("lib/*/site-packages")), package)
    write(venv, {"bin/tool": "#!/bin/sh\npython look.py"})
    (venv / "bin/tool").chmod(0o755)
    write(tmp_path, {"look.py": LOOK})
    spec = """
        stages:
          forked: {call: "look:look", python: their env, preload: [only_there]}
          fresh: {call: "look:look", python: ~/their env/bin/python, preload: []}
          script: {command: python look.py, python: their env, parse: &seen 'version (?P<version>.+) prefix (?P<prefix>.+)'}
          tool: {command: tool, python: their env, parse: *seen}
    """
    done = launch(spec, env={"HOME": str(tmp_path)})
    assert done.code == 0 and "warning" not in done.output
    run, stages = done.results.runs.iloc[0], done.results.stages
    version = subprocess.check_output([STAGE_PYTHON, "--version"], text=True).split()[1]
    for stage, folder in zip(stages.stage, stages.dir, strict=True):
        assert (run[f"{stage}.version"], run[f"{stage}.prefix"], run[f"{stage}.step"]) == (
            version,
            str(venv),
            1,
        )
        recorded = json.loads((done.dir / folder / "environment.json").read_text())
        assert recorded == {
            "executable": f"{venv}/bin/python",
            "python": version,
            "packages": {"only-there": "1.2"},
        }
    assert list(run[["forked.forked", "fresh.forked", "forked.ray", "fresh.ray"]]) == [
        True,
        False,
        False,
        False,
    ]
    assert run["forked.active"] == run["fresh.active"] == str(venv)

    write(tmp_path, {"look.py": LOOK + "\n    # edited"})
    done = launch(spec, env={"HOME": str(tmp_path)})
    assert done.code == 2 and "look.py" in done.output


def test_faults_before_and_around_a_stage_are_reported_as_themselves(launch, tmp_path, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    breaks = """
        from sweeps.node.process import outcome
        def gather(*_): raise NotImplementedError("no such call here")
        outcome.gather = gather
    """
    threads = """
        import os, threading, time
        (THREAD := threading.Thread(target=time.sleep, args=[1000], daemon=True)).start()
    """
    write(
        library, {"breaks.py": breaks, "threads.py": threads, "plain.py": "import os\nIMPORTER = os.getpid()"}
    )
    stage = """
        import os, plain, threads
        def run(): return {"alive": threads.THREAD.is_alive(), "forked": plain.IMPORTER != os.getpid()}
    """
    write(tmp_path, {"stage.py": stage, "broken": "#!/bin/sh\necho 'no libpython' >&2; exit 127"})
    (tmp_path / "broken").chmod(0o755)
    spec = f"""
        params: {{python: {sys.executable}, preload: [plain]}}
        grid:
          case:
            cases: {{ours: {{preload: [breaks]}}, theirs: {{python: broken}}, threads: {{preload: [threads, plain]}}}}
        run_name: "{{case}}"
        stages:
          work: {{call: "stage:run", python: "{{python}}", preload: "{{preload}}"}}
    """
    done = launch(spec, env={"PYTHONPATH": str(library)})
    runs = done.results.runs.set_index("run")
    assert list(runs.status) == ["failed", "failed", "ok"]
    assert runs.error["ours"].endswith("NotImplementedError: no such call here")
    assert f"{tmp_path}/broken" in runs.error["theirs"] and "no libpython" in runs.error["theirs"]
    assert runs["work.alive"]["threads"] and runs["work.forked"]["threads"]
    assert "could not preload threads: it starts a thread" in done.output


UNDER_SRUN = {
    "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "sweep", "SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2",
    "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1",
    "PMI_RANK": "0", "PMI_SIZE": "2", "PMIX_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "MV2_COMM_WORLD_RANK": "0",
}  # fmt: skip


@pytest.mark.slow
def test_under_srun_lightning_takes_each_stage_for_a_job_of_its_own(launch, tmp_path):
    shutil.copy(ROOT / "tests/support/lightning_fit.py", tmp_path / "fit.py")
    spec = """
        stages:
          alone: {call: "fit:fit", preload: [torch, lightning]}
          pair: {call: "fit:fit", preload: [torch, lightning], replicas: 2}
          shown: {command: env, pass_env: [SLURM_JOB_ID], replicas: 1}
    """
    done = launch(spec, env=UNDER_SRUN)
    assert done.code == 0
    *fits, shown = (
        (done.dir / name / "stdout.log").read_text().splitlines() for name in done.results.stages.dir
    )
    fits = [json.loads(lines[-1]) for lines in fits]
    secret, shown = fits[1]["secret"], dict(line.partition("=")[::2] for line in shown)
    assert [[fit[key] for key in ("rank", "world", "seen", "secret")] for fit in fits] == [
        [0, 1, 64, None],
        [0, 2, 32, secret],
        [1, 2, 32, secret],
    ]
    assert len(secret) == 32 and secret != shown["TORCHELASTIC_RUN_ID"]
    assert shown.keys() & UNDER_SRUN == {"SLURM_JOB_ID"} and shown["TORCHELASTIC_USE_AGENT_STORE"] == "False"
    record = [path for path in done.dir.rglob("*") if path.is_file() and path.name != "stdout.log"]
    assert not [path for path in record if secret.encode() in path.read_bytes()]


def test_settings_stay_and_only_a_rank_goes():
    settings = [
        "SLURM_CONF",
        "SLURM_TMPDIR",
        "OMPI_MCA_btl",
        "PMIX_MCA_psec",
        "HYDRA_FULL_ERROR",
        "LORA_RANK",
    ]
    alone = dict.fromkeys(settings, "x") | {"RANK": "0", "WORLD_SIZE": "1", "MASTER_PORT": "1234"}
    assert without_rank(alone | UNDER_SRUN) == alone
    assert list(without_rank(alone | {"WORLD_SIZE": "8", "LOCAL_RANK": "3", "PET_NNODES": "2"})) == settings


@pytest.mark.slow
def test_a_pause_is_recorded_and_does_not_count_against_the_timeout(start, tmp_path):
    done = start(
        "stages: {work: {command: [sh, -c, 'touch here; until [ -e go ]; do sleep .05; done'], timeout: 3}}\n"
    )
    done.until((tmp_path / "here").exists)
    time.sleep(0.3)
    frozen = [process for process in family(done.process.pid) if "sleep" not in process.name()]
    for signum, seconds in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0.3)):
        for process in frozen:
            process.send_signal(signum)
        time.sleep(seconds)
    (tmp_path / "go").touch()
    assert done.wait().code == 0
    stage = done.results.stages.iloc[0]
    assert 3 < stage.paused_seconds < stage.seconds


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux counts it")
def test_waiting_for_a_core_is_recorded_also_for_a_stages_children(launch, tmp_path):
    spin = "import time\nwhile time.process_time() < 0.8: pass"
    write(
        tmp_path, {"spin.py": f"import os\nos.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n{spin}"}
    )
    done = launch("grid: {n: [1, 2]}\nstages: {work: {command: [sh, -c, 'python3 spin.py; echo {n}']}}")
    stages = done.results.stages
    assert (stages.cpu_wait_seconds > 0.1).all() and (stages.cpu_wait_seconds < stages.seconds).all()


def test_a_stage_that_starts_elsewhere_finds_the_projects_code_and_goes_stale_with_it(launch, tmp_path):
    train = """
        import os, sys, helper
        def run(data):
            with open("model.txt", "x") as model:
                model.write(open(data).read())
            assert os.path.samefile(os.environ["PWD"], ".")
        if __name__ == "__main__":
            run(sys.argv[1])
    """
    files = {
        "train.py": train,
        "helper.py": "",
        "data.txt": "1",
        "inner/own.txt": "2",
        "copy": '#!/bin/sh\ncp "$1" model.txt',
    }
    write(tmp_path, files)
    (tmp_path / "copy").chmod(0o755)
    spec = """
        grid: {n: [1, 2]}
        stages:
          script: {command: "python -u train.py {project.dir}/data.txt --n={n}", cwd: "{stage.dir}"}
          module: {command: "python -m train {project.dir}/data.txt", cwd: "{stage.dir}"}
          program: {command: "./copy {project.dir}/data.txt", cwd: "{stage.dir}"}
          forked: {call: "train:run", params: {data: "{project.dir}/data.txt"}, preload: [json], cwd: "{stage.dir}/in"}
          inner: {command: cat own.txt, cwd: inner}
          forgetful: {command: python train.py data.txt, cwd: "{stage.dir}"}
    """
    done = launch(spec)
    stages = done.results.stages
    assert set(stages.query("status != 'ok'").stage) == {"forgetful"}
    assert "Pass it as {project.dir}/data.txt" in done.output
    for folder in stages.query("stage not in ['inner', 'forgetful']").dir:
        assert [path.read_text() for path in (done.dir / folder).rglob("model.txt")] == ["1"]
    manifest = json.loads((done.dir / "manifest.json").read_text())
    read = {
        stage["stage"]: set(manifest["code"][stage["code"]]) for stage in manifest["records"][0]["stages"]
    }
    assert read["script"] == read["module"] == read["forked"] == {"train.py", "helper.py", "data.txt"}
    assert read["program"] == {"copy", "data.txt"} and "inner/own.txt" in read["inner"]

    write(tmp_path, {"helper.py": "# edited"})
    done = launch(spec)
    assert done.code == 2 and "helper.py" in done.output


def test_a_replica_that_is_slow_to_exit_keeps_its_own_error(launch, tmp_path):
    code = """
        import atexit, os, time
        def run():
            if os.environ["RANK"] == "0":
                atexit.register(lambda: (open("raised", "w").close(), time.sleep(60)))
                raise MemoryError("the cause")
            while not os.path.exists("raised"): time.sleep(0.01)
            raise RuntimeError("Connection closed by peer")
    """
    write(tmp_path, {"stage.py": code})
    done = launch("stages: {work: {call: 'stage:run', preload: [json], replicas: 2}}\n")
    assert done.results.runs.error[0].endswith("MemoryError: the cause")
