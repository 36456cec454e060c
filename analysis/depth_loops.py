"""The summary of studies/depth_loops.yaml."""

from typing import Any

import matplotlib

from analysis import figures
from analysis.cases import Case, cases
from sweeps import Results

STAGE_KEYS = ("stage", "gpu", "returncode", "seconds")
AUDITED = ("test_loss", "test_accuracy", "hops_solved")


def summarize(results: Results) -> dict[str, Any]:
    if found := list(cases(results).values()):
        _draw(results, found)
    else:
        figures.discard(results)
    manifest = results.manifest
    return {
        "finished_utc": manifest["finished_utc"],
        "wall_seconds": manifest["wall_seconds"],
        "records": [_record(record) for record in manifest["records"]],
    }


def _record(record: dict[str, Any]) -> dict[str, Any]:
    entry = {
        "run": record["run"],
        "stages": [{key: stage[key] for key in STAGE_KEYS} for stage in record["stages"]],
        "status": record["status"],
        **{name: record["params"][name] for name in ("depth", "loops")},
    }
    if record["status"] == "ok":
        metrics = {stage["stage"]: stage["metrics"] for stage in record["stages"]}
        hops = range(1, int(record["params"]["hops"]) + 1)
        entry["parameters"] = metrics["train"]["parameters"]
        entry |= {name: metrics["audit"][name] for name in AUDITED}
        entry["accuracy_at_hop"] = [metrics["audit"][f"accuracy_at_hop.{hop}"] for hop in hops]
    return entry


def _draw(results: Results, found: list[Case]) -> None:
    figure, (overall, by_hop) = figures.panels("Multi-hop lookup on held-out tables", 2, len(found))
    shapes = [f"depth {case.params['depth']}, loops {case.params['loops']}" for case in found]
    names = shapes if len(set(shapes)) == len(shapes) else [case.name for case in found]
    accuracies = [case.median("audit", "test_accuracy") for case in found]
    figures.bars(overall, {"": accuracies}, names, "accuracy over all hops")
    sizes = [f"{case.median('train', 'parameters') / 1e6:.2f} M parameters" for case in found]
    figures.captions(overall, accuracies, sizes)
    overall.set_xlim(0, 1.55)
    overall.set_xticks([0, 0.25, 0.5, 0.75, 1])
    hops = range(1, min(int(case.params["hops"]) for case in found) + 1)
    table = [[case.median("audit", f"accuracy_at_hop.{hop}") for hop in hops] for case in found]
    extent = (0.5, len(hops) + 0.5, len(found) - 0.5, -0.5)
    image = by_hop.imshow(table, matplotlib.colormaps["Blues"], vmin=0, vmax=1, aspect="auto", extent=extent)
    by_hop.set_xticks(hops)
    by_hop.set_xlabel("hops")
    by_hop.set_yticks(range(len(found)), names)
    figure.colorbar(image, label="accuracy")
    figures.save(figure, results)
