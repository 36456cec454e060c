"""The summary of studies/replicas.yaml."""

from typing import Any

from analysis import figures
from analysis.cases import Case, cases, left_out, node, one_or_all, processes, spread
from sweeps import Results

# The summary's name for each of a replica's figures, and the name that `train` gives it.
REPLICA_FIGURES = {
    "samples": "samples",
    "requests": "steps",
    "zero_sample_steps": "empty_steps",
    "worker_total_seconds": "seconds",
    "compute_seconds": "compute_seconds",
    "coordinator_exchange_wall_seconds": "exchange_seconds",
    "response_read_wait_seconds": "wait_seconds",
    "process_peak_rss_bytes": "peak_rss_bytes",
    "inner_threads": "threads",
}
PHASES = {
    "compute": "compute_seconds",
    "exchange": "coordinator_exchange_wall_seconds",
    "waiting": "response_read_wait_seconds",
}


def summarize(results: Results) -> dict[str, Any]:
    found = cases(results)
    entries = [_case(results, case) for case in found.values()]
    for entry in entries:
        entry["fastest_selected_baseline"] = _baseline(entry, entries)
    if entries:
        _draw(results, entries)
    else:
        figures.discard(results)
    return {
        "schema": "ray-sweeps.replicas-summary/1",
        "trial_count": sum(len(case.runs) for case in found.values()),
        "case_count": len(entries),
        "left_out": left_out(results),
        "summary": entries,
    }


def _case(results: Results, case: Case) -> dict[str, Any]:
    rows = processes(results, case.runs, "train")
    ranks = range(1 + max(row["rank"] for row in rows))
    places = [_place(results, case, rank, [row for row in rows if row["rank"] == rank]) for rank in ranks]
    replicas = [{**place, **_replica_figures(case, rank)} for rank, place in enumerate(places)]
    names = case.runs[0].stages["audit"]["metrics"]
    quality = [name.removeprefix("max_abs_error.") for name in names if name.startswith("max_abs_error.")]
    errors = {name: max(case.values("audit", f"max_abs_error.{name}")) for name in quality}
    dtype = case.params["dtype"].capitalize()
    allocation = ":".join(f"{place['relative_batch_weight']:g}" for place in places)
    return {
        "case": case.name,
        "label": " + ".join(f"{place['platform']} {place['device']}" for place in places)
        + f", {dtype}"
        + (f", split {allocation}" if len(places) > 1 else ""),
        "data": case.params["data"],
        "layer_sizes": case.runs[0].metric("train", "layer_sizes"),
        "dtype": dtype,
        "kind": "group" if len(places) > 1 else "standalone",
        "replicas": places,
        "coordinator_configuration_id": places[0]["configuration_id"],
        "numerical_reference_case": case.reference,
        "repetitions": len(case.runs),
        "outer_command_wall_seconds": spread(run.stages["train"]["seconds"] for run in case.runs),
        "fit_seconds": spread(case.values("train", "fit_seconds")),
        "command_seconds": spread(case.values("train", "command_seconds")),
        "quality": {name: spread(case.values("train", name)) for name in quality},
        "parameter_max_abs_error": max(case.values("audit", "parameter_max_abs_error")),
        "loss_max_abs_errors": {name: error for name, error in errors.items() if name.endswith("_loss")},
        "accuracy_max_abs_errors": {
            name: error for name, error in errors.items() if name.endswith("_accuracy")
        },
        "coordinator_memory": {
            "process_peak_rss_bytes": replicas[0]["process_peak_rss_bytes"],
            f"tensor_owned_{_side(places[0])}_peak_bytes": replicas[0][
                f"owned_{_side(places[0])}_tensor_peak_bytes"
            ],
        },
        "replica_metrics": replicas,
    }


def _place(results: Results, case: Case, rank: int, rows: list[dict[Any, Any]]) -> dict[str, Any]:
    """Where a replica ran. A field is a list if its repeats did not all run in one place."""
    return {
        "configuration_id": one_or_all(row["hardware"] for row in rows),
        "platform": one_or_all(node(results, row["node"])["hostname"] for row in rows),
        "device": one_or_all(row["device"].partition(":")[0] for row in rows),
        "relative_batch_weight": case.runs[0].metric("train", f"replica.{rank}.weight"),
        "target": one_or_all(node(results, row["node"])["os"] for row in rows),
    }


def _side(place: dict[str, Any]) -> str:
    return "host" if place["device"] == "cpu" else "device"


def _replica_figures(case: Case, rank: int) -> dict[str, Any]:
    def of(name: str, stage: str = "train") -> list[Any]:
        return case.values(stage, f"replica.{rank}.{name}")

    each_way = spread(total // 2 for total in of("bytes_exchanged"))
    side = _side({"device": one_or_all(of("device", "trace"))})
    return {
        **{key: spread(of(name)) for key, name in REPLICA_FIGURES.items()},
        "request_payload_bytes": each_way,
        "response_payload_bytes": each_way,
        f"owned_{side}_tensor_peak_bytes": spread(of("tensor_peak_bytes", "trace")),
        "backend": one_or_all(case.values("train", "backend")),
    }


def _baseline(entry: dict[str, Any], entries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """A group's speed-up over the fastest standalone case that trained the same model in the same dtype."""
    reference = entry["numerical_reference_case"]
    alone = [e for e in entries if e["kind"] == "standalone" and e["numerical_reference_case"] == reference]
    if entry["kind"] == "standalone" or not alone:
        return None
    found = {}
    for time in ("fit_seconds", "outer_command_wall_seconds"):
        seconds, name = min((other[time]["median"], other["case"]) for other in alone)
        found[time] = {"case": name, "seconds": seconds, "speedup": seconds / entry[time]["median"]}
    return found


def _draw(results: Results, entries: list[dict[str, Any]]) -> None:
    replicas = {
        f"{e['case']}, rank {n}": replica for e in entries for n, replica in enumerate(e["replica_metrics"])
    }
    sizes, data = (one_or_all(entry[key] for entry in entries) for key in ("layer_sizes", "data"))
    figure, (total, phases) = figures.panels(f"Replicas: MLP {sizes}, data = {data}", 2, len(replicas))
    baselines = [entry["fastest_selected_baseline"] for entry in entries]
    speedups = [f"{baseline['fit_seconds']['speedup']:.2f}x" if baseline else "" for baseline in baselines]
    figures.time_bars(total, [e["fit_seconds"] for e in entries], [e["case"] for e in entries], speedups)
    layers = {name: [replica[key]["median"] for replica in replicas.values()] for name, key in PHASES.items()}
    figures.bars(phases, layers, list(replicas), "seconds (medians)")
    figures.save(figure, results)
