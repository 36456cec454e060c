"""Searches through the launcher."""

import json
import os
import signal

import pytest

from support.launches import ROOT, sweeps_command, write

LOCAL = {"SWEEPS_TEST_LOCAL": "1", "SWEEPS_TEST_NO_REPORT": "1"}
BOWL = """
    import json, os, random, sys, time
    p = json.load(open(os.environ["SWEEPS_PARAMS"]))
    while os.path.exists("hold") and len(os.listdir(os.environ["SWEEPS_DIR"] + "/../..")) > 12:
        open("held", "w").close()
        time.sleep(0.02)
    if p["x"] > 0.9:
        sys.exit("diverged")
    noise = random.Random(f"{p.get('arm')}{p['x']}{p.get('seed')}").gauss(0, 0.01)
    print(json.dumps({"loss": 1 + (p["x"] - 0.3) ** 2 + (p.get("arm") == "worse") + noise}))
"""
SEARCH = """
    grid: {arm: [better, worse], seed: [0, 1]}
    where: x < 0.9
    derive: {twice: 2 * x}
    search:
      space: {x: {from: 0, to: 1}}
      metric: go.loss
      goal: min
      trials: 3
      searches: 1
      confirm: {seed: [10, 11, 12]}
    stages:
      prepare: {command: "true", per: []}
      go: {command: python -S bowl.py, parse: jsonl}
"""


def trials_of(runs, phase="search"):
    return runs[runs["search.phase"] == phase]


def test_a_search_is_confirmed_and_goes_on_and_its_runs_are_ordinary(launch, tmp_path):
    write(tmp_path, {"bowl.py": BOWL, "spec.yaml": SEARCH})
    spec = tmp_path / "spec.yaml"
    shown = sweeps_command("launch", spec, "--dry-run").stdout
    assert "search of 2 arms x 3 trials x 2 runs by tpe" in shown

    one = launch(spec, "--only", "arm=worse")
    assert one.code == 0 and set(one.results.runs.arm) == {"worse"} and "warning" not in one.output
    first = launch(spec)
    runs = first.results.runs
    assert first.code == 0 and len(first.executed) == 9 and set(runs.status) == {"ok"}
    assert all(name in shown for name in trials_of(runs).run) and list(runs.twice) == list(2 * runs.x)
    for arm, own in runs.groupby("arm"):
        assert list(trials_of(own)["search.trial"]) == [0, 0, 1, 1, 2, 2]
        best, confirmed = trials_of(own).groupby("x")["go.loss"].mean().idxmin(), trials_of(own, "confirm")
        assert list(confirmed.seed) == [10, 11, 12] and set(confirmed.x) == {best}, arm
    assert list(first.results.compare("go.loss", baseline={"arm": "better"}).verdict) == ["higher"]
    assert "nothing to do" in launch(spec).output

    name = runs.run.iloc[-1]
    assert '"loss"' in sweeps_command("debug", spec, name, "--out", first.dir).stdout
    assert launch(spec, "--only", "search.trial=1", "--only", "seed=0", "--rerun", "go").executed == sorted(
        runs.run[(runs["search.trial"] == 1) & (runs.seed == 0)] + ":go"
    )
    more = launch(spec, "--set", "search.trials=8").results.runs
    assert set(trials_of(runs).run_id) < set(more.run_id) and len(more) == 2 * (16 + 3)
    write(tmp_path, {"bowl.py": BOWL + "    pass\n"})
    assert "went stale" in launch(spec).output


def test_a_search_that_is_killed_draws_what_an_unbroken_one_does(start, launch, tmp_path):
    spec = """
        max_parallel: 1
        search: {space: {x: {from: 0, to: 1}}, metric: go.loss, goal: min, trials: 16, seed: 1}
        stages: {go: {command: python -S bowl.py, parse: jsonl}}
    """
    write(tmp_path, {"bowl.py": BOWL})
    whole = launch(spec, out=tmp_path / "whole")
    assert whole.code == 1 and set(whole.results.runs.status) == {"ok", "failed"}
    write(tmp_path, {"hold": ""})
    killed = start(spec)
    killed.until((tmp_path / "held").exists)
    killed.process.send_signal(signal.SIGKILL)
    killed.wait()
    (tmp_path / "hold").unlink()
    resumed, columns = launch(spec), ["run_id", "search.trial", "status"]
    assert resumed.results.runs[columns].equals(whole.results.runs[columns])
    assert sum(event["event"] == "draw" for event in resumed.events) == 16


def test_an_update_raises_the_trials_of_a_running_search(start, tmp_path):
    spec = "search: {space: {x: {from: 0, to: 0.8}}, method: random, trials: %d}\n"
    spec += "stages: {go: {command: python -S bowl.py}}\n"
    write(tmp_path, {"bowl.py": BOWL, "hold": ""})
    running = start(spec % 15)
    running.until((tmp_path / "held").exists)
    update = start(spec % 18, "--update").wait()
    assert update.code == 0 and "search of 18 trials" in update.output
    (tmp_path / "hold").unlink()
    assert running.wait().code == 0
    assert list(running.results.runs["search.trial"]) == list(range(18))
    assert set(running.results.stages.attempt) == {1}


CURVE = """
    import os, signal, sys, time

    def train(x, seed):
        def save(*_):
            open(os.environ["SWEEPS_CHECKPOINT_DIR"] + "/saved", "w").close()
            sys.exit()

        signal.signal(signal.SIGTERM, save)
        for epoch in range(1, 5):
            log(epoch=epoch, loss=x + 1 / epoch)
            if x % 10 > 1:
                time.sleep(300)  # only being stopped ends it

    def log(**row):
        import sweeps
        sweeps.current().log(**row)

    if __name__ == "__main__":
        def log(epoch, loss):
            print(f"epoch {epoch}: loss {loss}")
            with open(os.environ["SWEEPS_DIR"] + "/log.csv", "a") as file:
                file.write("epoch,loss\\n" * (epoch == 1) + f"{epoch},{loss}\\n")
        train(float(sys.argv[1]), 0)
"""


@pytest.mark.parametrize(
    "stage",
    [
        {"call": "curve:train", "preload": []},
        {"command": "python -S curve.py {x} {seed}", "parse": r"epoch (?P<epoch>\d+): loss (?P<loss>\S+)"},
        {"command": "python -S curve.py {x} {seed}", "read": "log.csv"},
    ],
    ids=["call", "parse", "read"],
)
def test_bad_trials_are_stopped_within_their_arm(launch, tmp_path, stage):
    spec = {
        "grid": {"offset": [0, 10], "seed": [0, 1]},
        "derive": {"x": "offset + step"},
        "max_parallel": 1,
        "metrics": {"best": {"of": "go.loss", "take": "min", "goal": "min"}},
        "search": {"space": {"step": [1, 2, 0]}, "method": "grid", "metric": "best"},
        "stages": {"go": stage, "after": {"command": "true"}},
    }
    spec["search"]["stop_early"] = {"by": "epoch", "after": 1, "keep": 0.33}
    write(tmp_path, {"curve.py": CURVE, "spec.json": json.dumps(spec)})
    launched = launch(tmp_path / "spec.json")
    runs = launched.results.runs
    assert launched.code == 0 and "could not have stopped" not in launched.output
    assert list(runs.status) == ["stopped" if step == 2 else "ok" for step in runs.step] and len(runs) == 12
    assert len(launched.executed) == 8 * 2 + 2, (
        "neither a stopped run's later stage starts, nor its other seed"
    )
    assert "go: at epoch 1, its best had place 2 of 2 trials" in list(runs.error)
    assert len(list(launched.dir.glob("runs/*step_2*/go.1.checkpoint/saved"))) == 2
    if "call" in stage:
        again = launch(tmp_path / "spec.json")
        assert again.code == 0 and "nothing to do" in again.output


def test_a_search_that_cannot_work_says_so(launch):
    spec = """
        search: {space: {x: [1, 2, 3]}, metric: go.los, goal: min, trials: 9, stop_early: {by: epoch}, confirm: {seed: [1]}}
        stages: {go: {command: "echo loss={x}", parse: 'loss=(?P<loss>\\S+)'}}
    """
    output = launch(spec).output
    assert output.count("logged no number as 'los'. Did you mean 'loss'?") == 1
    assert output.count("gave no 'los'") == 1 and "none is confirmed" in output


def test_a_search_does_not_spend_its_budget_without_a_shared_stage(launch):
    spec = """
        search: {space: {x: {from: 0, to: 1}}, method: random, trials: 50}
        stages: {prepare: {command: "false", per: []}, go: {command: "echo {x}"}}
    """
    launched = launch(spec)
    assert launched.code == 1 and launched.executed == ["all:prepare"] and len(launched.results.runs) == 1


def test_a_broken_program_does_not_use_up_the_trials_that_should_learn(launch):
    spec = """
        max_parallel: 1
        search: {space: {x: {from: 0, to: 1}}, metric: go.loss, goal: min, trials: 50}
        stages: {go: {command: "false {x}"}}
    """
    launched = launch(spec)
    assert launched.code == 1 and len(launched.executed) == 10 and "Fix the cause" in launched.output


def test_a_grid_that_becomes_a_search_keeps_its_results_unless_they_are_stale(launch, tmp_path):
    spec = "grid: {x: [%s]}\nstages: {go: {command: python -S bowl.py, inputs: ['{x}.txt']}}\n"
    write(tmp_path, {"bowl.py": BOWL, "0.1.txt": "", "0.2.txt": "", "0.3.txt": ""})
    launch(spec % "0.1, 0.2")
    write(tmp_path, {"0.2.txt": "changed"})
    searched = launch(spec % "0.1, 0.2, 0.3" + "search: {method: grid}\n")
    assert searched.executed == ["x=0.2:go", "x=0.3:go"]
    assert list(searched.results.runs["search.trial"]) == [0, 1, 2] and not searched.results.runs.stale.any()


NOISY = """
    import json, random, sys
    arm, seed = sys.argv[1:]
    spread, shift = {"base": (0, 0), "far": (0.01, 1), "close": (1e-5, 0), "noisy": (0.3, 0)}[arm]
    print(json.dumps({"loss": 1 + shift + spread * (-1) ** int(seed) * (1 + int(seed) / 100)}))
"""


def test_until_clear_adds_seeds_where_they_are_needed(launch, tmp_path):
    spec = """
        grid: {arm: [base, far, close, noisy], seed: [0]}
        until_clear: {metric: go.loss, max: 9, margin: 0.01}
        stages: {go: {command: "python -S noisy.py {arm} {seed}", parse: jsonl}}
    """
    write(tmp_path, {"noisy.py": NOISY})
    launched = launch(spec)
    assert launched.results.runs.groupby("arm").size().to_dict() == {
        "base": 9,
        "far": 3,
        "close": 3,
        "noisy": 9,
    }
    assert list(launched.results.compare("go.loss").verdict) == ["higher", "same", "unclear"]
    assert launched.code == 0 and "nothing to do" in launch(spec).output


def test_until_clear_adds_to_a_confirmation(launch, tmp_path):
    spec = """
        params: {seed: 0}
        grid: {arm: [base, far, noisy]}
        search:
          {space: {x: [1, 2]}, method: grid, metric: go.loss, goal: min, searches: 1, confirm: {seed: [10, 11, 12]}}
        until_clear: {metric: go.loss, max: 5}
        stages: {go: {command: "python -S noisy.py {arm} {seed}", env: {X: "{x}"}, parse: jsonl}}
    """
    write(tmp_path, {"noisy.py": NOISY})
    confirmed = trials_of(launch(spec).results.runs, "confirm")
    assert confirmed.groupby("arm").seed.max().to_dict() == {"base": 14, "far": 12, "noisy": 14}


def test_the_bundled_study(launch):
    sets = ("samples=400", "epochs=2", "search.trials=2", "search.searches=1")
    launched = launch(ROOT / "studies/optimizers.yaml", *(word for pair in sets for word in ("--set", pair)))
    confirmed = trials_of(launched.results.runs, "confirm")
    assert launched.code == 0 and list(confirmed.optimizer.value_counts()) == [3, 3]
    assert confirmed.test_loss.nunique() == 6 and confirmed.test_accuracy.between(0, 1).all()


def test_a_diverged_trial_cannot_win_and_a_second_confirmation_is_warned_of(launch, tmp_path):
    spec = """
        metrics: {best: {of: go.loss, take: min, goal: min}}
        search: {space: {end: [nan, 3, 2]}, method: grid, metric: best, trials: %d, confirm: {seed: [5]}}
        stages: {go: {command: "sh go.sh {end} {args}", parse: '(?P<loss>\\S+)$'}}
    """
    write(tmp_path, {"go.sh": "case $1 in nan) echo 1;; *) echo 9;; esac; echo $1"})
    first = launch(spec % 2)
    assert (
        list(trials_of(first.results.runs, "confirm")["search.trial"]) == [1]
        and "same seeds" not in first.output
    )
    second = launch(spec % 3)
    (name,) = trials_of(second.results.runs, "confirm").run
    assert name == "end=2,seed=5" and "same seeds" in second.output
    again = sweeps_command("reproduce", second.dir, name, env=os.environ | LOCAL)
    assert again.returncode == 0, again.stderr


def test_max_failures_halts_a_search_that_has_nothing_queued(launch):
    spec = """
        max_parallel: 1
        search: {space: {x: {from: 0, to: 1}}, method: random, trials: 50}
        stages: {go: {command: "false {x}"}}
    """
    launched = launch(spec, "--max-failures", 2)
    assert launched.code == 1 and len(launched.executed) == 2 and "--max-failures" in launched.output
    assert "up to 48 more to come" in launched.output and launched.results.manifest["cut_short"]
