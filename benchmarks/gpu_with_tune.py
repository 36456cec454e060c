"""gpu_with_tune.py PARAMS RUNS FRACTION reuse|isolate: the bundled MLP as Tune's trials, into trials.json."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import ray
from ray import tune


def trial(config: dict[str, Any]) -> dict[str, float]:
    began = time.time()
    os.environ["SWEEPS_DIR"] = tune.get_context().get_trial_dir()
    import sweeps
    from tasks.train import train

    sweeps.current().device = "cuda:0" if ray.get_gpu_ids() else "cpu"
    result = train(**config)
    return {
        "began": began,
        "ended": time.time(),
        **{key: result[key] for key in ("fit_seconds", "test_loss")},
    }


params, runs, fraction, actors = json.loads(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]
ray.init(address="local", include_dashboard=False, log_to_driver=False)
with tempfile.TemporaryDirectory(dir=os.getcwd()) as storage:
    results = tune.Tuner(
        tune.with_resources(trial, {"cpu": 1, "gpu": fraction}),
        param_space={**params, "init_seed": tune.grid_search(range(runs))},
        tune_config=tune.TuneConfig(reuse_actors=actors == "reuse"),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    assert len(results) == runs and not results.errors, results.errors
    trials = sorted(
        (result.metrics for result in results), key=lambda metrics: metrics["config"]["init_seed"]
    )
Path("trials.json").write_text(json.dumps(trials, default=str))
