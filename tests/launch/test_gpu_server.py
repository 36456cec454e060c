"""The defaults on a machine with GPUs and many cores, which others use too."""

import subprocess
import sys

import pytest

from support import fake_gpus
from support.launches import write
from sweeps.node import cores, hardware
from sweeps.node.attempt import Outcome
from sweeps.schedule.hints import Hints
from sweeps.status import Status

WAITS = "grid: {n: [1, 2]}\nstages: {t: {command: [sh, -c, 'until [ -e go ]; do sleep 0.1; done', '{n}'], gpus: 1}}\n"


def test_a_stage_gets_its_gpus_share_of_the_cores(launch):
    stages = {
        "one": "gpus: 1",
        "half": "gpus: 0.5",
        "all": "gpus: 4",
        "own": "gpus: 1, cpus: 1",
        "none": "gpus: 0",
    }
    lines = (
        f"  {n}: {{command: 'printenv OMP_NUM_THREADS', parse: '(?P<n>.+)', {k}}}\n"
        for n, k in stages.items()
    )
    done = launch("stages:\n" + "".join(lines), "--cpus", 32, "--gpus", 4)
    assert [done.results.runs[f"{name}.n"][0] for name in stages] == [8, 4, 32, 1, 1]
    assert "CPU hours" in done.output and "GPU hours" in done.output


def test_gpus_that_no_stage_asks_for_are_pointed_out(launch):
    assert "no stage gets one" in launch("stages:\n  t: {command: 'true'}\n", "--gpus", 1).output


def test_two_launches_and_a_stranger_each_get_other_gpus(start, tmp_path):
    env = fake_gpus.install(tmp_path / "gpus", *[8] * 5)
    holding = [sys.executable, tmp_path / "gpus/hold.py", "2", "300"]
    with subprocess.Popen(holding, env=env | {"CUDA_VISIBLE_DEVICES": "0"}) as stranger:
        try:
            while not list(tmp_path.glob("gpus/0/*-*")):
                assert stranger.poll() is None
            both = [start(WAITS, "--cpus", 5, env=env, out=tmp_path / name) for name in "ab"]
            for each in both:
                each.until(lambda each=each: len(list(each.dir.rglob("stdout.log"))) == 2)
            (tmp_path / "go").touch()
            assert sorted(gpu for each in both for gpu in each.wait().results.stages.gpu) == [1, 2, 3, 4]
            assert start("stages:\n  t: {command: 'true', gpus: 5}\n", env=env).wait().code == 0
        finally:
            stranger.kill()


def test_a_gpu_in_exclusive_mode_takes_one_stage(launch, tmp_path):
    env = fake_gpus.install(tmp_path / "gpus", 8)
    smi = tmp_path / "gpus/nvidia-smi"
    smi.write_text(smi.read_text() + "case $1 in *compute_mode) echo Exclusive_Process; esac\n")
    spec = "grid: {n: [1, 2]}\nstages: {t: {command: [sh, -c, 'sleep 0.3', '{n}'], gpus: 0.5}}\n"
    assert launch(spec, env=env).results.stages.gpu_shared.tolist() == [False, False]


def test_runs_that_do_without_their_gpu_do_not_queue_for_it(launch, tmp_path):
    code = """
        import glob, os, time, sweeps
        def train(n):
            sweeps.current().device = "cpu"
            os.mkdir(f"began{n}")
            while n and len(glob.glob("began*")) < 3:
                time.sleep(0.05)
    """
    write(tmp_path, {"p.py": code})
    spec = "grid: {n: [0, 1, 2]}\nstages: {t: {call: 'p:train', preload: [], gpus: auto, timeout: 60}}\n"
    assert launch(spec, "--gpus", 1).code == 0


def test_the_store_of_local_replicas_listens_on_loopback_alone(launch, tmp_path):
    code = """
        import os, psutil, torch.distributed as dist
        dist.init_process_group("gloo")
        listening = {each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"}
        assert listening == {"127.0.0.1"} and os.environ["NCCL_SOCKET_IFNAME"].startswith("lo"), listening
        dist.barrier()
        dist.destroy_process_group()
    """
    write(tmp_path, {"p.py": code})
    assert launch("stages:\n  t: {command: python p.py, replicas: 2}\n").code == 0


@pytest.mark.parametrize(
    ("files", "groups", "cpus"),
    [
        ({"cpu.max": "max 100000"}, "0::/", float("inf")),
        ({"cpu.max": "200000 100000"}, "0::/", 2),
        ({"pods/cpu.max": "150000 100000", "pods/a/cpu.max": "max 100000"}, "0::/pods/a", 1.5),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "3:cpu,cpuacct:/docker/1", 4),
    ],
)
def test_a_containers_quota_is_found(tmp_path, files, groups, cpus):
    write(tmp_path, files)
    assert cores.quota(str(tmp_path), groups) == cpus


def test_cores_near_the_gpu_and_fast_ones_come_first_and_slow_ones_are_named():
    topology = [[0], [1], [2, 3], [4, 5]]
    assert cores.preference(topology, 1, slow={0, 1}) == [2, 4, 0, 1, 3, 5]
    assert cores.preference(topology, 2, near={2, 3})[:3] == [2, 3, 4]
    assert hardware.used_by({"cpu": "X", "slow_cpus": [0]}, None, [0]) == {"hardware": "X (efficiency cores)"}


@pytest.mark.parametrize(("cpu_seconds", "hinted"), [(60, True), (20, False)])
def test_threads_that_wait_for_each_other_get_a_hint_but_not_those_that_wait_for_others(cpu_seconds, hinted):
    (hints := Hints()).note_cores(
        "t", [Outcome(Status.OK, seconds=60, cpu_seconds=cpu_seconds, cpu_wait_seconds=180, cpus=[0])]
    )
    assert ("`cpus: 4`" in "".join(hints.given())) == hinted
