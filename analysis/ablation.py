"""The summary of studies/mnist_ablation.yaml."""

import statistics
from typing import Any

from analysis import figures
from analysis.cases import Case, cases, left_out, node, one_or_all, processes, spread
from sweeps import Results

LABELS = {
    "s0": "an adjoint for every value",
    "s1": "+ none for the data",
    "s2": "+ in-place addmm_",
    "s3": "+ buffers reused",
    "s4": "+ unused adjoints dropped",
    "s5": "+ all preallocated",
    "native": "autograd",
}
SHARED = {
    "data": "data",
    "dtype": "dtype",
    "batch": "batch_size",
    "epochs": "epochs",
    "seed": "init_seed",
    "data_seed": "data_seed",
    "learning_rate": "lr",
}


def summarize(results: Results) -> dict[str, Any]:
    found = cases(results)
    rungs = sorted(found.values(), key=lambda case: bool(case.params["autograd"]))
    summary = {
        "metadata": _metadata(results, rungs),
        "results": {rung.name: _rung(rung, found.get(rung.reference or "")) for rung in rungs},
    }
    if rungs:
        _draw(results, summary)
    else:
        figures.discard(results)
    return summary


def _label(rung: Case) -> str:
    return LABELS.get(rung.params["ablation"], str(rung.params["ablation"]))


def _metadata(results: Results, rungs: list[Case]) -> dict[str, Any]:
    owners = {run.id: (rung.name, run.repeat) for rung in rungs for run in rung.runs}
    timed = processes(results, (run for rung in rungs for run in rung.runs), "train")
    order = [owners[row["run_id"]] for row in timed]
    repeats = sorted({repeat for _, repeat in order})
    return {
        "date": results.manifest["started_utc"][:10],
        "cases": {
            rung.name: [
                *(("models/mlp.py", "torch") if rung.params["autograd"] else ("models/reverse.py", "manual")),
                _label(rung),
            ]
            for rung in rungs
        },
        "timing_order": [[name for name, its in order if its == repeat] for repeat in repeats],
        "repeats": len(repeats),
        "left_out": left_out(results),
        "hardware": one_or_all(row["hardware"] for row in timed),
        "cpu": one_or_all(core for row in timed for core in row["cpus"] or [None]),
        "threads": one_or_all(n for rung in rungs for n in rung.values("train", "replica.0.threads")),
        "torch": one_or_all(node(results, row["node"])["torch"] for row in timed),
        "layer_sizes": one_or_all(rung.runs[0].metric("train", "layer_sizes") for rung in rungs),
        **{key: one_or_all(rung.params[name] for rung in rungs) for key, name in SHARED.items()},
        "timing_scope": "Batch copies, forward, backward and update. No loading, shuffling or evaluation.",
        "memory_scope": "Tensor storage allocated during an epoch's steps, in a separate traced pass. "
        "The data, the model and preallocated_bytes exist before them.",
        "parameter_comparisons": {
            rung.name: max(rung.values("audit", "parameter_max_abs_error")) for rung in rungs
        },
    }


def _rung(rung: Case, native: Case | None) -> dict[str, Any]:
    first, seconds = rung.runs[0], rung.median("train", "fit_seconds")
    repeats_of_epochs = zip(*(run.epochs("train") for run in rung.runs), strict=True)
    memory = ("peak_bytes", "preallocated_bytes", "allocated_bytes_per_epoch", "allocations_per_batch")
    return {
        "label": _label(rung),
        "epochs": [
            {
                "epoch": traced["epoch"],
                **{f"{key}_seconds": value for key, value in spread(row["seconds"] for row in rows).items()},
                **{key: traced[key] for key in ("peak_bytes", "allocated_bytes", "allocations")},
                "accuracy": statistics.median(row["test_accuracy"] for row in rows),
                "test_loss": statistics.median(row["test_loss"] for row in rows),
            }
            for traced, rows in zip(first.epochs("trace"), repeats_of_epochs, strict=True)
        ],
        "seconds": seconds,
        "total_seconds_per_run": rung.values("train", "fit_seconds"),
        "speedup": native and native.median("train", "fit_seconds") / seconds,
        **{key: first.metric("trace", key) for key in memory},
        "final_accuracy": rung.median("audit", "test_accuracy"),
    }


def _draw(results: Results, summary: dict[str, Any]) -> None:
    about, rungs = summary["metadata"], list(summary["results"].values())
    names = [f"{name}: {rung['label']}" for name, rung in summary["results"].items()]
    title = f"Reverse-pass ablation: MLP {about['layer_sizes']}, data = {about['data']}"
    figure, (time, memory) = figures.panels(title, 2, len(rungs))
    speedups = [f"{rung['speedup']:.2f}x" if rung["speedup"] else "" for rung in rungs]
    figures.time_bars(time, [spread(rung["total_seconds_per_run"]) for rung in rungs], names, speedups)
    layers = {
        "peak within a batch": [rung["peak_bytes"] / 1024 for rung in rungs],
        "preallocated": [rung["preallocated_bytes"] / 1024 for rung in rungs],
    }
    ends = figures.bars(memory, layers, list(summary["results"]), "tensor memory (KiB)")
    sizes = [[rung["peak_bytes"], *filter(None, [rung["preallocated_bytes"]])] for rung in rungs]
    figures.captions(memory, ends, [" + ".join(f"{size:,}" for size in pair) + " B" for pair in sizes])
    figures.save(figure, results)
