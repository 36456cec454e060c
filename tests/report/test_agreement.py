"""`compare`, `summary`, `table`, its bold and the headline agree on any study."""

import csv
import io
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.folders import failed, write_sweep

import sweeps
from sweeps.report.folders import Folders
from sweeps.report.headline import for_headline, headline

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")]
NOISE_AXES = [{"seed": 1}, {"seed": 2}, {"seed": 5}, {"fold": 4, "seed": 2}, {"data_seed": 3, "init_seed": 3}]


@st.composite
def studies(draw):
    sizes = {"method": draw(st.sampled_from([2, 2, 3])), "other": draw(st.sampled_from([1, 3]))}
    searches = draw(st.sampled_from([0, 0, 1, 4]))
    sizes |= {"seed": 3} if searches else draw(st.sampled_from(NOISE_AXES))
    return {
        "sizes": sizes,
        "searches": searches,
        "role": draw(st.sampled_from(["task", "factor"])),
        "metric": draw(st.sampled_from(["loss", "reward"])),
        "gap": draw(st.sampled_from([0, 0.1, 1])),
        "noise": draw(st.sampled_from([0, 0.01, 0.05, 0.5])),
        "fails": draw(st.sampled_from([0, 0, 0.1])),
        "seed": draw(st.integers(0, 1000)),
    }


def written(folder, sizes, searches, role, metric, gap, noise, fails, seed):
    rng = np.random.default_rng(seed)
    level = gap * rng.normal(size=(3, 1)) + gap / 2 * rng.normal(size=(3, 3)) + 2 * np.arange(3)

    def train(method, other, **_):
        value = math.exp(level[method, other] + noise * rng.normal())
        return failed() if method and rng.random() < fails else {metric: value}

    def confirmations(points):
        return [
            {**point, "lr": index + 1, "seed": point["seed"] + 1000 * index, "trial": (0, "confirm", index)}
            for index in range(searches)
            for point in points
        ]

    intent = {"roles": {"other": role}}
    if searches:
        intent["search"] = {"arms": ["method", "other"], "pooled": ["seed"], "space": {"lr": {}}}
        intent["search"] |= {"metric": f"train.{metric}", "goal": "min" if metric == "loss" else "max"}
        intent["search"] |= {"confirm": {"seed": []}, "searches": searches}
    grid = {name: [*range(size)] for name, size in sizes.items()}
    return sweeps.load(
        write_sweep(folder, grid, train, intent=intent, edit=confirmations if searches else list)
    )


@settings(max_examples=80)
@given(studies())
def test_all_views_agree(study):
    with tempfile.TemporaryDirectory() as folder:
        results = written(Path(folder) / "study", **study)
        check(results, study)


def check(results, study):
    metric, methods = study["metric"], study["sizes"]["method"]
    tasks = study["sizes"]["other"] if study["role"] == "task" else 1
    better = "lower" if metric == "loss" else "higher"
    summary = results.summary(metric, "method")
    summary = summary.assign(other=summary.get("other", 0)).set_index(["method", "other"])
    bold = {}
    for method, row in enumerate(csv.DictReader(io.StringIO(results.table(metric, "method", format="csv")))):
        for task in range(tasks):
            title, expected = f"other={task}" if tasks > 1 else f"train.{metric}", summary.loc[method, task]
            half = expected["ci_high"] - expected["mean"]
            slack = half / 4 if half > 0 else abs(expected["mean"]) / 100
            for part, column in (("", "mean"), (" low", "ci_low"), (" high", "ci_high")):
                assert float(row[title + part] or "nan") == pytest.approx(
                    expected[column], abs=np.nan_to_num(slack), nan_ok=True
                )
            bold[method, task] = "bold" in row[f"{title} notes"]

    over = None if tasks > 1 else "other"
    for base in range(methods):
        for row in results.compare(metric, {"method": base}, over).to_dict("records"):
            own, other = (row["method"], row.get("other", 0)), (base, row.get("other", 0))
            gap = summary.loc[own, "mean"] - summary.loc[other, "mean"]
            if row["verdict"] in ("lower", "higher"):
                assert (gap < 0) == (row["verdict"] == "lower")
                assert not (row["verdict"] == better and bold[other] and not bold[own])
            if methods == 2:
                assert (row["verdict"] == better) == (bold[own] and not bold[other])
            if not row["n_missing"]:
                assert row["difference"] == pytest.approx(gap, abs=1e-9)

    data = Folders([results.dir]).data()
    said = headline(*for_headline(data, data.metric(metric)))
    assert said.sentence.endswith(".") and ". " not in said.sentence
    if methods == 2 and (tasks > 1 or study["sizes"]["other"] == 1):
        (verdict,) = results.compare(metric, over="other")["verdict"]
        for side in ("lower", "higher"):
            assert (f"is {side} with method=1" in said.sentence) == (verdict == side)
        assert said.is_clear == (verdict != "unclear")
    for method in range(methods) if study["sizes"]["other"] == 1 and "est with" in said.sentence else ():
        assert bold[method, 0] == (f"method={method}" in said.sentence)
