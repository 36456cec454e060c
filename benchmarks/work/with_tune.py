"""with_tune.py JOBS reuse|isolate"""

import os
import sys
import tempfile

import ray
from ray import tune


def trial(config: dict[str, int]) -> dict[str, float]:
    import tiny

    return tiny.train(config["seed"])


ray.init(address="local", include_dashboard=False)
with tempfile.TemporaryDirectory(dir=os.getcwd()) as storage:
    results = tune.Tuner(
        trial,
        param_space={"seed": tune.grid_search(range(int(sys.argv[1])))},
        tune_config=tune.TuneConfig(reuse_actors=sys.argv[2] == "reuse"),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    assert len(results) == int(sys.argv[1]) and not results.errors
