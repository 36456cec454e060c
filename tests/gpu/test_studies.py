"""grid.yaml and each study on CUDA, with its audit."""

import itertools
import json
import re
from pathlib import Path

import pytest

from sweeps import measure

pytestmark = pytest.mark.xdist_group("gpu")

ROOT = Path(__file__).parents[2]


def options(**values):
    return [word for name, value in values.items() for word in ("--set", f"{name}={value}")]


def all_on_gpu(name):
    text = (ROOT / "studies" / f"{name}.yaml").read_text().replace("project: ..", f"project: {ROOT}")
    return re.sub(r"    call: tasks\.(train|optimizers):train\n", r"\g<0>    gpus: auto\n", text)


@pytest.fixture
def study(on_card):
    """Runs a study with all of its training on the GPU. Returns its results and its summary."""

    def run(name, *arguments):
        launched = on_card(all_on_gpu(name), *arguments)
        assert launched.code == 0, launched.results.runs.set_index("run").error.dropna().to_dict()
        assert set(launched.results.stages.query("stage == 'train'").device) == {"cuda:0"}
        assert (launched.dir / "summary.png").read_bytes().startswith(b"\x89PNG")
        return launched.results, json.loads((launched.dir / "summary.json").read_text())

    return run


def test_the_default_grid_agrees_with_the_cpu_also_with_two_replicas_on_one_card(on_card, tmp_path):
    small = options(width=128, depth=2, batch_size=64)
    gpu = on_card(ROOT / "grid.yaml", *small)
    cpu = on_card(ROOT / "grid.yaml", *small, "--gpus", "0", out=tmp_path / "cpu")
    assert (gpu.code, cpu.code) == (0, 0), gpu.output + cpu.output
    runs = gpu.results.runs
    assert runs["audit.parameter_max_abs_error"].max() < 1e-12
    assert set(runs["train.replica.0.device"]) == {"cuda:0"} and set(runs["audit.device"]) == {"cpu"}
    pairs = runs[runs.replicas == 2]
    assert list(pairs["train.replica.1.device"]) == ["cuda:0"] * 2 and set(pairs["train.backend"]) == {"gloo"}
    assert set(cpu.results.runs["train.replica.0.device"]) == {"cpu"}
    ours, theirs = (
        {
            row.run: each.dir / row.dir / "model.pt"
            for row in each.results.stages.query("stage == 'train' and rank == 0").itertuples()
        }
        for each in (gpu, cpu)
    )
    assert len(ours) == 4
    for run, model in ours.items():
        measure.parity(model, theirs[run], tolerance=1e-12).check()


def test_mnist_ablation(study):
    _, summary = study("mnist_ablation", *options(samples=700, epochs=2), "--repeats", "1")
    results = summary["results"]
    assert summary["metadata"]["parameter_comparisons"] == dict.fromkeys(results, 0)
    peaks = [results[f"s{rung}"]["peak_bytes"] for rung in range(6)]
    assert all(earlier >= later for earlier, later in itertools.pairwise(peaks))
    assert peaks[-1] < peaks[0] / 100 and results["native"]["peak_bytes"] > 128 * 784 * 4


def test_memory_trace(study):
    _, summary = study("memory_trace", *options(samples=700, epochs=2))
    assert len(summary) == 7
    for name in ("manual", "manual-inactive"):
        kept, released, late = (summary[name + how]["peak_bytes"] for how in ("", "-release", "-delayed"))
        assert kept > released > late
    for engine in summary.values():
        assert (engine["validated_batch_ends"], engine["final_parameter_max_abs"]) == (10, 0)
        assert [epoch["end_live_bytes"] for epoch in engine["epochs"]] == [0, 0]


def test_replicas(study):
    _, summary = study("replicas", *options(samples=4000, epochs=2), "--repeats", "1")
    cases = {case["case"]: case for case in summary["summary"]}
    assert len(cases) == 6
    group = cases["cpu-cpu-w1-7-float64"]
    assert group["parameter_max_abs_error"] < 1e-12
    assert [replica["samples"]["median"] for replica in group["replica_metrics"]] == [700, 4900]
    assert all(
        replica["owned_device_tensor_peak_bytes"]["median"] > 0 for replica in group["replica_metrics"]
    )


def test_throughput(study, card):
    small = options(size="[small]", batch_size="[32]", seconds=0.2, workers="[[0]]")
    _, summary = study("throughput", *small)
    assert (summary["device"], summary["chip"]) == ("cuda", card["name"])
    trained = summary["train"]["small_bs32"]
    assert trained["loss_finite"] is True and trained["ex_per_s"] == pytest.approx(
        32 * trained["steps_per_s"]
    )
    # At least the parameters, their gradients and Adam's two moments, in float32.
    assert trained["peak_mem_mb"] * 1e6 >= 16 * trained["params"]


def test_depth_loops(study):
    results, summary = study("depth_loops", *options(steps=100, depth="[1, 2]", loops="[1, 2]"))
    assert len(summary["records"]) == 3 and set(results.runs["audit.device"]) == {"cuda:0"}
    assert results.runs["audit.accuracy_at_hop.1"].min() > 0.5  # chance is 1 in 16


def test_optimizers(on_card):
    launched = on_card(
        all_on_gpu("optimizers").replace("trials: 12", "trials: 3\n  searches: 2"),
        *options(samples=1000, epochs=3),
    )
    assert launched.code == 0, launched.output
    confirmed = launched.results.runs.query("`search.phase` == 'confirm'")
    assert list(confirmed["train.device"]) == ["cuda:0"] * 12 and confirmed.test_loss.notna().all()
