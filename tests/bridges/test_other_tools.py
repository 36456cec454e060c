"""The examples of "Coming from another tool", as they are printed. Hydra's are in `test_hydra.py`."""

import pytest

import sweeps
from support.launches import write

PAGE = "other-tools.md"
LOGS_TO_WANDB = "import wandb\nwith wandb.init() as run:\n    run.log({'loss': run.config.lr * 2})"

pytestmark = pytest.mark.slow


def test_from_wandb(shell, blocks, tmp_path):
    write(tmp_path, {"logs_to_wandb.py": LOGS_TO_WANDB, "wandb.yaml": blocks(PAGE, "yaml")[0]})
    shell(blocks(PAGE, "sh")[2])
    runs = sweeps.load(tmp_path / "results/wandb").runs
    assert len(runs) == 3 and list(runs["train.loss"]) == list(runs["lr"] * 2)


def test_from_ray_tune(launch, blocks, tmp_path):
    write(tmp_path, {"trainable.py": blocks(PAGE, "python")[0]})
    done = launch(blocks(PAGE, "yaml")[1])
    assert done.code == 0 and len(done.results.runs) == 6 and done.results.metrics["epoch"].max() == 9


def test_from_optuna(launch, blocks, tmp_path):
    write(tmp_path, {"objective.py": blocks(PAGE, "python")[1]})
    runs = launch(blocks(PAGE, "yaml")[2]).results.runs
    assert runs["fit.error"].notna().sum() == 6 and list(runs["degree"].notna()) == list(
        runs["kernel"] == "poly"
    )


def test_from_submitit(shell, blocks, tmp_path):
    write(tmp_path, {"trainable.py": blocks(PAGE, "python")[0], "submit.py": blocks(PAGE, "python")[2]})
    shell("python submit.py")
    assert list(sweeps.load(tmp_path / "results/array").runs["train.loss"]) == pytest.approx(
        [0.91**9, 0.75**9]
    )
