"""`gpu_memory`, `peak_gpu_bytes` and `gpu_shared` under a launch, on stand-ins for GPUs and NVML."""

import os
import sys

import pytest

from support import fake_gpus

GIB = 1 << 30
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVML's stand-in is for Linux")


@pytest.fixture
def on_gpus(launch, tmp_path):
    def run(sizes, needs, keys, env=None):
        spec = f"""
            grid: {{case: {{zip: {{n: {list(range(len(needs)))}, gib: {needs}}}}}}}
            run_name: "{{n}}"
            stages:
              work: {{command: [sh, -c, 'python gpus/hold.py $0 0.7; exit $?', "{{gib}}"], {keys}}}
        """
        variables = fake_gpus.install(tmp_path / "gpus", *sizes) | (env or {})
        return launch(spec.replace("python", sys.executable), "--cpus", 4, env=variables)

    return run


@pytest.mark.slow
def test_auto_starts_alone_then_shares_and_gives_the_whole_gpu_to_what_ran_out(on_gpus):
    done = on_gpus([16], [2, 2, 2, 15, 17], "gpu_memory: auto")
    assert list(done.results.runs.status) == ["ok"] * 4 + ["failed"]
    attempts = done.results.stages.groupby("run")
    first, last = attempts.first(), attempts.last()
    assert list(first.gpu_shared) == [False, True, True, True, True]
    assert list(last.peak_gpu_bytes) == [2 * GIB] * 3 + [15 * GIB, 17 * GIB]  # of a child of the command
    again = first.status == "failed"
    assert again["4"] and list(attempts.size()) == list(1 + again) and not last.gpu_shared[again].any()


def test_timings_on_a_shared_gpu_are_doubted_and_others_are_not(on_gpus):
    results = on_gpus([16, 4], [1, 1, 1, 1], "gpu_memory: 3GiB").results
    stages = results.stages
    assert sorted(zip(stages.gpu, stages.gpu_shared, strict=True)) == [(0, True)] * 3 + [(1, False)]
    with pytest.warns() as caught:
        results.summary("work.wall_seconds")
    assert any("shared a GPU (and 2 more" in str(warning.message) for warning in caught)


def test_a_peak_is_found_where_the_driver_gives_the_hosts_pids(on_gpus):
    stages = on_gpus([16], [2, 3], "gpus: 1", env={"HOST_PIDS": "1"}).results.stages
    assert list(stages.peak_gpu_bytes) == [2 * GIB, 3 * GIB] and list(stages.gpu_shared) == [False] * 2


def test_another_program_on_the_gpu_counts_as_company_but_not_towards_the_peak(on_gpus, tmp_path):
    (tmp_path / "gpus/0").mkdir(parents=True)
    (tmp_path / f"gpus/0/{os.getpid()}-{5 * GIB}").touch()
    stages = on_gpus([16], [2], "gpus: 1").results.stages
    assert (stages.peak_gpu_bytes[0], stages.gpu_shared[0]) == (2 * GIB, True)


def test_memory_that_no_listed_process_holds_is_company_and_a_lost_gpu_hides_nothing(on_gpus):
    stages = on_gpus([16, 16], [2], "gpus: 1", env={"USED": str(8 * GIB), "LOST": "1"}).results.stages
    assert (stages.peak_gpu_bytes[0], stages.gpu_shared[0]) == (2 * GIB, True)


def test_nothing_is_claimed_where_the_driver_failed_to_answer(on_gpus):
    stages = on_gpus([16], [2], "gpus: 1", env={"FLAKY": "1"}).results.stages
    assert stages.status[0] == "ok" and stages[["peak_gpu_bytes", "gpu_shared"]].isna().all(axis=None)


def test_more_than_any_gpu_has_is_refused_with_the_size_that_would_fit(on_gpus):
    refused = on_gpus([16, 4], [1], "gpu_memory: 20GiB")
    assert refused.code == 2 and "asks for 1 CPU, 20 GiB of GPU memory" in refused.output
    assert "`gpu_memory` of at most 16 GiB" in refused.output
