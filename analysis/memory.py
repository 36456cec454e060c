"""The summary of studies/memory_trace.yaml."""

import statistics
from typing import Any

from analysis import figures
from analysis.cases import Case, cases, one_or_all
from sweeps import Results

TRACED = ("peak_bytes", "allocated_bytes", "allocations", "end_live_bytes", "rss_bytes")


def summarize(results: Results) -> dict[str, Any]:
    """An entry for each engine that passed its audit."""
    engines = sorted(cases(results).values(), key=lambda case: case.reference == case.name)
    summary = {engine.name: _engine(engine) for engine in engines}
    if summary:
        _draw(results, summary)
    else:
        figures.discard(results)
    return summary


def _engine(engine: Case) -> dict[str, Any]:
    run = engine.runs[0]  # every repeat, and every epoch, allocates alike
    traced = run.epochs("trace")
    timed = zip(*(repeat.epochs("train") for repeat in engine.runs), strict=True)
    highest = max(traced, key=lambda row: row["peak_bytes"])
    return {
        "data": engine.params["data"],
        "peak_bytes": highest["peak_bytes"],
        "peak_kib": highest["peak_bytes"] / 1024,
        "allocations_per_epoch": highest["allocations"],
        "allocated_bytes_per_epoch": highest["allocated_bytes"],
        "accuracy": run.metric("audit", "test_accuracy"),
        "epochs": [
            {
                "engine": engine.name,
                "mode": "trace",
                "repeat": run.repeat,
                "epoch": row["epoch"],
                "seconds": statistics.median(untraced["seconds"] for untraced in repeats),
                **{key: row[key] for key in TRACED},
                "test_loss": row["test_loss"],
                "accuracy": row["test_accuracy"],
            }
            for row, repeats in zip(traced, timed, strict=True)
        ],
        "final_parameter_max_abs": max(engine.values("audit", "parameter_max_abs_error")),
        "peak_allocation_sizes": highest["trace"]["peak_allocation_sizes"],
        "validated_batch_ends": run.metric("audit", "validated_batch_ends"),
    }


def _draw(results: Results, summary: dict[str, Any]) -> None:
    engines = list(summary.values())
    title = f"Tensors alive at a batch's peak, data = {one_or_all(engine['data'] for engine in engines)}"
    figure, (panel,) = figures.panels(title, 1, len(engines))
    figure.set_figwidth(9)
    alive = [{int(size): count for size, count in e["peak_allocation_sizes"].items()} for e in engines]
    largest = sorted({size for sizes in alive for size in sizes}, reverse=True)[:2]
    layers = {f"of {size:,} B": [size * sizes.get(size, 0) / 1024 for sizes in alive] for size in largest}
    layers["smaller"] = [sum(s * n for s, n in sizes.items() if s not in largest) / 1024 for sizes in alive]
    ends = figures.bars(panel, layers, list(summary), "KiB")
    figures.captions(panel, ends, [f"{engine['peak_bytes']:,} B" for engine in engines])
    figures.save(figure, results)
