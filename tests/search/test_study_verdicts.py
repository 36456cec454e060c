"""What the analysis says of a search that ranks by a `per` stage, or in which an arm misses `require`."""

import json
import math
import statistics

import pytest

SCRIPT = """
case $1 in small) size=1 ;; large) size=2 ;; huge) size=9 ;; esac
echo "{\\"loss\\": $((size * 1000 + $2 * 10 + $3 % 7)), \\"size\\": $size}"
"""


@pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
def test_searches_are_the_samples_and_an_arm_without_a_winner_has_no_number(launch, tmp_path):
    (script := tmp_path / "train.sh").write_text(SCRIPT)
    train = {"command": f"sh {script} {{net}} {{x}} {{seed}}", "parse": "jsonl", "per": ["net", "x", "seed"]}
    spec = {
        "grid": {"net": ["small", "large", "huge"], "seed": [0]},
        "stages": {"train": train, "test": {"command": "true"}},
        "metrics": {"loss": {"of": "train.loss", "goal": "min"}},
        "search": {
            "space": {"x": {"from": 1, "to": 90, "step": 1}},
            "method": "random",
            "metric": "loss",
            "require": "train.size < 5",
            "trials": 2,
            "searches": 3,
            "confirm": {"seed": [100]},
        },
    }
    done = launch(json.dumps(spec, indent=1), report=True)
    results = done.results
    runs = results.runs[results.runs["search.phase"] == "confirm"]
    small, large = (runs["loss"][runs["net"] == net] for net in ("small", "large"))
    found = results.compare("loss").set_index("net")
    assert found.loc["large", ["samples", "verdict", "about"]].tolist() == [3, "higher", "methods"]
    ratio = statistics.geometric_mean(large) / statistics.geometric_mean(small)
    assert found.loc["large", "ratio"] == pytest.approx(ratio)
    assert math.isnan(found.loc["huge", "mean"]) and found.loc["huge", "verdict"] == "unclear"
    table = results.table("loss", format="markdown")
    assert "not eligible" in table and "On the confirmation runs" in table
    assert "a search had no trial that met" in done.output and "flattered" not in done.output
