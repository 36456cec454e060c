"""grid.yaml and each study, small, through the launcher."""

import itertools
import json
import statistics
from pathlib import Path

import pytest
import torch
import yaml

from models.transformer import Forecaster

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RUNGS = ["s0", "s1", "s2", "s3", "s4", "s5"]


def options(**values):
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture
def study(launch):
    def run(name, *arguments):
        launched = launch(ROOT / "studies" / f"{name}.yaml", "--gpus", 0, *arguments)
        assert launched.code == 0, launched.output
        assert (launched.dir / "summary.png").read_bytes().startswith(b"\x89PNG")
        return json.loads((launched.dir / "summary.json").read_text())

    return run


@pytest.mark.parametrize("gpus", [0, 1])
def test_the_default_grid_trains_on_the_cpu_without_a_gpu_that_it_can_use_and_records_that(launch, gpus):
    if gpus and torch.cuda.device_count():
        pytest.skip("this GPU can be used")
    small = options(width=32, depth=2, batch_size=256, epochs=1)
    launched = launch(ROOT / "grid.yaml", "--gpus", gpus, *small)
    assert launched.code == 0, launched.output
    runs, stages = launched.results.runs, launched.results.stages
    assert set(runs["train.device"]) == set(runs["train.replica.0.device"]) == set(stages.device) == {"cpu"}
    assert stages.hardware.nunique() == 1 and stages[["gpu", "gpu_shared"]].isna().all(axis=None)
    assert len(runs) == 4
    assert runs["audit.parameter_max_abs_error"].max() < 1e-12
    assert list(runs["audit.test_accuracy"]) == list(runs["train.test_accuracy"])


def test_mnist_ablation(study):
    summary = study("mnist_ablation", *options(samples=700, epochs=2), "--repeats", "2")
    about, results = summary["metadata"], summary["results"]
    assert list(results) == [*RUNGS, "native"]
    assert about["parameter_comparisons"] == dict.fromkeys(results, 0)
    assert about["timing_order"] == [["native", *RUNGS], [*RUNGS, "native"]]
    assert (about["threads"], about["layer_sizes"], about["data"]) == (1, "784-64-10", "synthetic")
    assert results["native"]["peak_bytes"] == 642_864
    assert all(results[a]["peak_bytes"] >= results[b]["peak_bytes"] for a, b in itertools.pairwise(RUNGS))
    assert results["s5"]["peak_bytes"] < 1000 < results["s5"]["preallocated_bytes"]
    for rung in results.values():
        assert rung["seconds"] == statistics.median(rung["total_seconds_per_run"])
        assert rung["speedup"] == results["native"]["seconds"] / rung["seconds"]
        # With two repeats a median is a mean, so the epochs must add up to the whole.
        assert sum(epoch["median_seconds"] for epoch in rung["epochs"]) == pytest.approx(rung["seconds"])


def test_memory_trace(study):
    summary = study("memory_trace", *options(samples=700, epochs=2))
    assert len(summary) == 7
    assert summary["torch"]["peak_bytes"] == 642_864
    for name in ("manual", "manual-inactive"):
        kept, released, late = (summary[name + how]["peak_bytes"] for how in ("", "-release", "-delayed"))
        assert kept > released > late
    assert summary["manual"]["peak_bytes"] - summary["manual-inactive"]["peak_bytes"] == 128 * (784 + 10) * 4
    for engine in summary.values():
        assert (
            sum(int(size) * n for size, n in engine["peak_allocation_sizes"].items()) == engine["peak_bytes"]
        )
        assert (engine["validated_batch_ends"], engine["final_parameter_max_abs"]) == (10, 0)
        assert [epoch["end_live_bytes"] for epoch in engine["epochs"]] == [0, 0]


def test_a_trace_of_another_training_fails_the_audit_and_stays_out_of_the_summary(project, launch):
    spec = project / "studies" / "mnist_ablation.yaml"
    spec.write_text(spec.read_text().replace("dtype, lr, epochs", "dtype, epochs"))
    launched = launch(
        spec, *options(samples=700, epochs=1, lr="[0.01]", ablation="[native]"), "--repeats", "1"
    )
    assert "Add `lr` to that stage's `per`" in launched.results.runs["error"][0]
    summary = json.loads((launched.dir / "summary.json").read_text())
    assert (summary["results"], summary["metadata"]["left_out"]) == ({}, {"native-lr=0.01": "failed"})


def test_replicas(study):
    summary = study("replicas", *options(samples=4000, epochs=2), "--repeats", "1")
    cases = {case["case"]: case for case in summary["summary"]}
    assert (summary["trial_count"], summary["case_count"]) == (6, 6)
    assert cases["cpu-float32"]["fastest_selected_baseline"] is None
    group, alone = cases["cpu-cpu-w1-7-float64"], cases["cpu-float64"]
    assert (group["kind"], group["numerical_reference_case"]) == ("group", "cpu-float64")
    assert group["parameter_max_abs_error"] < 1e-12
    assert (len(group["quality"]), len(group["loss_max_abs_errors"])) == (7, 4)
    assert [replica["samples"]["median"] for replica in group["replica_metrics"]] == [700, 4900]
    seconds = alone["fit_seconds"]["median"]
    speedup = seconds / group["fit_seconds"]["median"]
    expected = {"case": "cpu-float64", "seconds": seconds, "speedup": speedup}
    assert group["fastest_selected_baseline"]["fit_seconds"] == expected


def test_throughput(study):
    small = options(size="[small]", batch_size="[2, 4]", context=32, seconds=0, steps=1)
    summary = study("throughput", *small)
    assert (summary["device"], summary["n_origins"]) == ("cpu", 16 * (1162 - 48 + 1))
    assert list(summary["loader"]) == ["workers_0", "workers_4", "workers_8"]
    assert list(summary["train"]) == list(summary["inference"]) == ["small_bs2", "small_bs4"]
    trained = summary["train"]["small_bs4"]
    assert trained["ex_per_s"] == pytest.approx(4 * trained["steps_per_s"])
    assert trained["loss_finite"] is True
    # Parameters, their gradients and Adam's two moments, in float32, and a little for activations.
    assert 16 <= trained["peak_mem_mb"] * 1e6 / trained["params"] < 18


def test_the_forecasters_have_the_sizes_that_the_study_claims():
    spec = yaml.safe_load((ROOT / "studies" / "throughput.yaml").read_text())
    shape = {name: spec["params"][name] for name in ("context", "horizon", "patch", "heads")}
    models = [Forecaster(**shape, **size) for size in spec["grid"]["size"]["cases"].values()]
    assert [round(sum(p.numel() for p in model.parameters()) / 1e6, 1) for model in models] == [
        3.5,
        7.7,
        20.7,
    ]


def test_depth_loops(study):
    summary = study("depth_loops", *options(steps=3, width=16, nodes=8, hops=4))
    records = summary["records"]
    shapes = [(depth, 1) for depth in (1, 2, 3, 4, 6)] + [(1, loops) for loops in (2, 3, 4, 6)]
    assert [record["run"] for record in records] == [f"w751011-i752011-d16-l{d}-r{r}-s3" for d, r in shapes]
    assert summary["finished_utc"] and summary["wall_seconds"] > 0
    for record in records:
        assert [(stage["stage"], stage["returncode"]) for stage in record["stages"]] == [
            ("train", 0),
            ("audit", 0),
        ]
        assert record["test_accuracy"] == pytest.approx(statistics.mean(record["accuracy_at_hop"]))
