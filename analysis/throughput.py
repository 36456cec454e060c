"""The summary of studies/throughput.yaml."""

from typing import Any

from analysis import figures
from analysis.cases import Case, cases, left_out, node, one_or_all
from sweeps import Results

TRAINING = ("steps_per_s", "ex_per_s", "peak_mem_mb")
INFERENCE = ("latency_ms_batch1", "latency_ms_batch1_p95", "latency_ms_per_origin_batched")


def summarize(results: Results) -> dict[str, Any]:
    found = list(cases(results).values())
    runs = [run for case in found for run in case.runs]
    nodes = [node(results, run.stages["train"]["node"]) for run in runs]
    devices = list(results.runs.loc[results.runs["status"] == "ok", "train.device"])
    summary = {
        "node": one_or_all(machine["hostname"] for machine in nodes),
        "chip": one_or_all(_chip(machine, device) for machine, device in zip(nodes, devices, strict=True)),
        "torch": one_or_all(run.metric("train", "torch") for run in runs),
        "device": one_or_all(device.partition(":")[0] for device in devices),
        "threads": one_or_all(run.metric("train", "threads") for run in runs),
        "data": one_or_all(case.params["data"] for case in found),
        "n_origins": one_or_all(run.metric("loader", "n_origins") for run in runs),
        "left_out": left_out(results),
        "loader": _loader(found),
        "train": {
            case.name: {
                "params": case.runs[0].metric("train", "parameters"),
                **{name: case.median("train", name) for name in TRAINING},
                "loss_finite": all(case.values("train", "loss_finite")),
            }
            for case in found
        },
        "inference": {case.name: {name: case.median("train", name) for name in INFERENCE} for case in found},
    }
    if found:
        _draw(results, summary)
    else:
        figures.discard(results)
    return summary


def _chip(machine: dict[str, Any], device: str) -> Any:
    return one_or_all(machine["gpus"]) if device.startswith("cuda") else machine["cpu"]


def _loader(found: list[Case]) -> dict[str, Any]:
    """The runs share one measurement. If the grid varies the data, each other one is named after a run."""
    measurements: dict[str, Case] = {}
    for case in found:
        measurements.setdefault(case.runs[0].stages["loader"]["dir"], case)
    return {
        f"{case.name + '_' if len(measurements) > 1 else ''}{name.removesuffix('.ex_per_s')}": {
            "ex_per_s": rate
        }
        for case in measurements.values()
        for name, rate in case.runs[0].stages["loader"]["metrics"].items()
        if name.endswith(".ex_per_s")
    }


def _draw(results: Results, summary: dict[str, Any]) -> None:
    title = f"Forecaster on {summary['chip']} ({summary['device']}), torch {summary['torch']}"
    figure, axes = figures.panels(title, 3, len(summary["train"]))
    figure.set_figwidth(13)
    shown = [
        ("train", "ex_per_s", "training: examples a second", "{:,.0f}"),
        ("inference", "latency_ms_batch1", "latency at batch 1: median ms", "{:.2f}"),
        ("loader", "ex_per_s", "DataLoader alone: examples a second", "{:,.0f}"),
    ]
    for panel, (part, key, axis, style) in zip(axes, shown, strict=True):
        values = [entry[key] for entry in summary[part].values()]
        figures.bars(panel, {"": values}, list(summary[part]), axis)
        figures.captions(panel, values, [style.format(value) for value in values])
    figures.save(figure, results)
