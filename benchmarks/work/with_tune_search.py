"""with_tune_search.py TRIALS"""

import os
import sys
import tempfile

import ray
from ray import tune
from ray.tune.search.optuna import OptunaSearch


def trial(config: dict[str, float]) -> dict[str, float]:
    import tiny

    return tiny.train(0, **config)


ray.init(address="local", include_dashboard=False)
with tempfile.TemporaryDirectory(dir=os.getcwd()) as storage:
    results = tune.Tuner(
        trial,
        param_space={"lr": tune.loguniform(1e-3, 1), "momentum": tune.uniform(0, 0.9)},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            search_alg=OptunaSearch(seed=0),
            num_samples=int(sys.argv[1]),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    assert len(results) == int(sys.argv[1]) and not results.errors
