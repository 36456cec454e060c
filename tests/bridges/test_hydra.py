"""`hydra/sweeper=sweeps`, on a real app, beside Hydra's own sweeper."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sweeps
from support.launches import LOCAL, sweeps_command, write
from support.processes import eventually, family, is_alive
from sweeps.spec.load import load_plan

pytestmark = pytest.mark.slow

APP = {
    "app.py": """
        import json, os, sys
        import hydra
        from hydra.core.hydra_config import HydraConfig
        from omegaconf import OmegaConf

        @hydra.main(version_base=None, config_path="conf", config_name="config")
        def main(cfg):
            job = HydraConfig.get()
            seen = [repr(OmegaConf.to_container(cfg, resolve=True)), job.mode.name, os.getcwd() == job.runtime.output_dir]
            if job.mode.name == "MULTIRUN" and not seen[2]:
                assert os.path.samefile(f"{job.sweep.dir}/{job.sweep.subdir}", job.runtime.output_dir)
            with open(f"{job.runtime.output_dir}/seen.json", "w") as file:
                json.dump(seen, file)
            if cfg.get("tell"):
                print(sorted(name for name in sys.modules if name.partition(".")[0] in ("sweeps", "ray", "numpy")))
            loss = (cfg.lr - 0.1) ** 2 + 1 / cfg.model.width + cfg.get("seed", 0) % 7 / 1000
            return {"loss": loss, "more": {"width": cfg.model.width}} if cfg.get("mapping") else loss

        main()
    """,
    "conf/config.yaml": "defaults: [{model: small}, _self_]\nlr: 0.1\ntwice: ${lr}\nspare: 1\nx: 0\n",
    "conf/model/small.yaml": "width: 8",
    "conf/model/large.yaml": "width: 64",
}


@pytest.fixture(autouse=True)
def app(tmp_path):
    write(tmp_path, APP)


def starts(folder):
    return (folder / "journal.jsonl").read_text().count('"event":"start"')


@pytest.mark.parametrize(
    "overrides",
    [
        "'model=glob(*)' 'lr=range(0.5,1.5,0.5)' '~spare' ++new=1e5 '+model@teacher=large' '+number=${hydra:job.num}'",
        """'x=null,true,1.0,2,"1.10","a,b {c}",[1,2.0],${lr},inf,1e17,plain' '+d={k:1}' d.k=2 hydra.job.chdir=true""",
    ],
)
def test_the_app_sees_what_it_sees_under_hydras_own_sweeper(shell, tmp_path, overrides):
    shell(f"python app.py -m {overrides}")
    done = shell(f"python app.py --config-name config --multirun hydra/sweeper=sweeps {overrides}")
    theirs = sorted(path.read_text() for path in tmp_path.glob("multirun/*/*/*/seen.json"))
    results = sweeps.load(tmp_path / "results/app")
    ours = sorted(Path(results.dir, folder, "seen.json").read_text() for folder in results.stages["dir"])
    assert ours == theirs and len(set(ours)) == len(ours) > 3
    assert "warning" not in (done.stdout + done.stderr).lower() and not (tmp_path / "outputs").exists()


def test_the_manuals_grid_resumes_grows_and_goes_stale(shell, blocks, tmp_path):
    line, folder = blocks("other-tools.md", "sh")[0].strip(), tmp_path / "results/app"
    shell(line.replace("range(3)", "range(2)"))
    shell(line)
    runs = sweeps.load(folder).runs.set_index(["model", "lr", "seed"])
    assert starts(folder) == len(runs) == 12 and runs.loc[("large", 0.1, 2), "train.value"] == 1 / 64 + 0.002
    write(tmp_path, {"conf/model/large.yaml": "width: 128"})
    assert "hydra.sweeper.stale=rerun" in shell(line, status=2).stderr
    shell(f"{line} hydra.sweeper.stale=rerun +hydra.sweeper.only.seed=0")
    assert starts(folder) == 14


def test_the_manuals_search_ends_with_a_verdict(shell, blocks, tmp_path):
    assert "over 3 searches" in " ".join(shell(blocks("other-tools.md", "sh")[1]).stdout.split())
    runs = sweeps.load(tmp_path / "results/tuned").runs
    assert len(runs) == 2 * 3 * 5 and runs["lr"].between(1e-3, 1).all() and (runs["status"] == "ok").all()


def test_keys_in_the_apps_config_and_a_returned_mapping(shell, tmp_path):
    sweeper = {"params": {"x": "1,2"}, "spec": {"env": {"A": "b"}, "name": "named"}}
    config = "defaults: [config, _self_]\nmapping: true\nhydra: " + json.dumps({"sweeper": sweeper})
    write(tmp_path, {"conf/more.yaml": config})
    shell("python -m app -cn more -m hydra/sweeper=sweeps")
    runs = sweeps.load(tmp_path / "results/named").runs
    assert runs[["x", "train.loss", "train.more.width"]].values.tolist() == [[1, 0.125, 8], [2, 0.125, 8]]


def test_a_mistake_is_named_before_anything_starts(shell, tmp_path):
    assert (
        "Could not override 'lrr'" in shell("python app.py -m hydra/sweeper=sweeps lrr=1,2", status=1).stderr
    )
    said = shell("python app.py -m hydra/sweeper=sweeps lr=1,2 +hydra.sweeper.spec.gpuz=1", status=2).stderr
    assert "gpuz" in said and "Traceback" not in said and not (tmp_path / "results").exists()


@pytest.mark.parametrize(("signum", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_to_the_app_ends_the_sweep_and_its_records_keep_no_secret(tmp_path, signum, status):
    write(tmp_path, {"app.py": APP["app.py"].replace("job = ", "__import__('time').sleep(100); job = ")})
    command = [sys.executable, "app.py", "-m", "hydra/sweeper=sweeps", "+db_password=hunter2-0123"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | LOCAL) as app:
        eventually(lambda: [*tmp_path.rglob(".hydra/overrides.yaml")])
        started = family(app.pid)
        app.send_signal(signum)
    eventually(lambda: not any(map(is_alive, started)), seconds=20)
    assert app.returncode == status
    assert signum == signal.SIGKILL or not [
        path for path in tmp_path.rglob("*.yaml") if "hunter2" in path.read_text()
    ]


def test_an_app_that_does_not_ask_for_us_imports_nothing_of_ours(shell):
    assert shell("python app.py +tell=true").stdout == "[]\n"


OPTUNA = """
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: random
hydra:
  sweeper:
    direction: maximize
    study_name: tuning
    storage: null
    n_trials: 3
    n_jobs: 2
    sampler: {seed: 7}
    params:
      lr: tag(log, interval(0.001, 1))
      model: choice(small, large)
      x: range(0, 10, 5)
      +layers: int(interval(1, 4))
"""


def test_a_config_of_the_optuna_sweeper_becomes_the_same_search(launch, tmp_path):
    write(tmp_path, {"optuna.yaml": OPTUNA})
    printed = sweeps_command(
        "convert", "optuna.yaml", "--program", "app.py", "--set", "spare=5", cwd=tmp_path
    )
    write(tmp_path, {"converted.yaml": printed.stdout})
    document = load_plan(tmp_path / "converted.yaml").document
    space = {"lr": {"from": 0.001, "to": 1, "log": True}, "model": ["small", "large"]}
    space |= {"x": {"from": 0, "to": 10, "step": 5}, "layers": {"from": 1, "to": 4, "step": 1}}
    assert document["search"] == {
        "space": space,
        "method": "random",
        "trials": 3,
        "goal": "max",
        "seed": 7,
        "metric": "train.value",
    }
    assert (document["name"], document["max_parallel"], printed.stderr) == ("tuning", 2, "")
    done = launch(tmp_path / "converted.yaml")
    assert done.code == 0 and done.results.runs["train.value"].notna().sum() == 3
    assert all("'spare': 5" in path.read_text() for path in done.dir.rglob("seen.json"))


def test_what_cannot_be_carried_over_is_refused_by_name(tmp_path):
    changed = OPTUNA.replace("null", "sqlite:///a.db").replace("maximize", "[minimize, maximize]")
    write(
        tmp_path,
        {"optuna.yaml": changed.replace("seed: 7", "consider_prior: false").replace("random", "cmaes")},
    )
    done = sweeps_command("convert", "optuna.yaml", "--program", "app.py", cwd=tmp_path)
    assert done.returncode == 2 and all(
        name in done.stderr for name in ("storage", "direction", "consider_prior", "cmaes")
    )
