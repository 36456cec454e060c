"""Sharing a real GPU by memory, and what NVML tells of each stage."""

import sys

import pytest

pytestmark = pytest.mark.xdist_group("gpu")

GIB = 1 << 30


def test_auto_learns_from_a_measured_peak_and_runs_alone_what_ran_out_beside_others(on_card):
    spec = """
    grid: {case: {zip: {n: [0, 1, 2, 3, 4], share: [0.02, 0.02, 0.6, 0.6, 1.1]}}}
    run_name: "{n}"
    stages:
      hold: {call: "probes:hold", gpu_memory: auto}
    """
    results = on_card(spec, "--cpus", 4).results
    runs, attempts = results.runs, results.stages.groupby("run")
    first, last = attempts.first(), attempts.last()
    assert list(runs.status) == ["ok"] * 4 + ["failed"], results.stages.to_string()
    assert list(first.gpu_shared) == [False] + [True] * 4
    assert sorted(attempts.size()[2:4]) == [1, 2] and attempts.size()["4"] == 2 and not last.gpu_shared["4"]
    context = last.peak_gpu_bytes[:4].to_numpy() - runs["hold.reserved"][:4].to_numpy()
    assert ((context > 0) & (context < GIB)).all(), context


def test_a_commands_child_is_measured_and_a_cpu_stage_is_not(on_card):
    spec = """
    stages:
      gpu: {command: [sh, -c, 'python3 -c "import probes; probes.hold(0.25)"; exit $?'], gpus: 1}
      cpu: {command: "true"}
    """
    stages = on_card(spec.replace("python3", sys.executable)).results.stages.set_index("stage")
    assert stages.peak_gpu_bytes["gpu"] > GIB and not stages.gpu_shared["gpu"], stages.to_string()
    assert stages.loc["cpu", ["peak_gpu_bytes", "gpu_shared"]].isna().all()
