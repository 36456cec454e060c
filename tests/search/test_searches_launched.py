"""Several searches, roles and stopping rules through the launcher, in new folders and in released ones."""

import json
import os
import shutil
import signal

import pyarrow.parquet as pq
import pytest

import sweeps
from support.launches import LOCAL, ROOT, sweeps_command, write
from sweeps.store.journal import events
from sweeps.store.journal.journal_file import replay

SEARCHES = """
    max_parallel: 1
    grid: {arm: [a, b], seed: [0]}
    search:
      {space: {x: {from: 0, to: 1}}, method: random, metric: go.loss, goal: min, trials: 2, confirm: {seed: [10]}}
    stages: {go: {command: "sh go.sh {x} {seed} {arm}", parse: 'loss=(?P<loss>\\S+)'}}
"""
HELD = "while [ -e hold ] && [ $2 = 2000 ]; do touch held; sleep 0.02; done; echo loss=$1"


def started(launched):
    """The search and phase of each attempt in the folder, in order."""
    runs = launched.results.runs.set_index("run")
    names = [event["run"] for event in launched.events if event["event"] == "start"]
    return list(runs.loc[names, ["search.index", "search.phase"]].itertuples(index=False, name=None))


def test_searches_run_in_turn_survive_a_kill_and_are_ordinary_runs(start, launch, tmp_path, monkeypatch):
    write(tmp_path, {"go.sh": HELD, "hold": ""})
    killed = start(SEARCHES)
    killed.until((tmp_path / "held").exists)
    killed.process.send_signal(signal.SIGKILL)
    first_line = killed.wait().output.splitlines()[0]
    assert "30 runs in all" in first_line and "--set search.searches=1" in first_line
    (tmp_path / "hold").unlink()
    done, whole = launch(SEARCHES), launch(SEARCHES, out=tmp_path / "whole")
    assert done.code == 0 and list(done.results.runs.run_id) == list(whole.results.runs.run_id)
    assert started(whole) == [(r, phase) for r in range(5) for phase in ["search"] * 4 + ["confirm"] * 2]
    assert (
        "[1/30]" in whole.output and "[30/30]" in whole.output and "nothing to do" in launch(SEARCHES).output
    )
    assert [record["search.index"] for record in done.results.manifest["records"]][-1] == 4

    name = done.results.runs.run.iloc[-1]
    assert "loss=" in sweeps_command("debug", tmp_path / "spec.yaml", name, "--out", done.dir).stdout
    again = sweeps_command("reproduce", done.dir, name, env=os.environ | LOCAL)
    assert again.returncode == 0 and "seed=4010" in again.stdout, again.stderr

    more = launch(SEARCHES, "--set", "search.searches=6")
    assert len(more.executed) == 6 and "second chance" in more.output
    assert more.results.manifest["grid"]["search"]["first_verdict"] == {"trials": 2, "searches": 5}
    assert len(launch(SEARCHES, "--set", "search.searches=2").results.runs) == 12

    # A release that knows one search must neither read the tables nor the journal.
    assert "journal_bytes" not in json.loads(pq.read_metadata(done.dir / "runs.parquet").metadata[b"sweeps"])
    monkeypatch.setattr(events, "KNOWN", {name for name in events.KNOWN if "searches" not in name})
    with pytest.raises(sweeps.SweepError, match="later release"):
        replay(done.dir)


def test_only_picks_an_arm_or_a_search(launch, tmp_path):
    write(tmp_path, {"go.sh": HELD})
    runs = launch(SEARCHES, "--only", "search.index=3", "--only", "arm=b").results.runs
    assert list(runs.seed) == [3000, 3000, 3010] and set(runs.arm) == {"b"}
    assert len(launch(SEARCHES, "--only", "arm=b").executed) == 4 * 3
    assert "leaves no run" in launch(SEARCHES, "--only", "search.index=5").output
    with pytest.warns(UserWarning, match="ignores its seed"):
        assert launch(SEARCHES).results.compare("loss")["arm"].tolist() == ["b"]


def test_an_update_adds_searches(start, tmp_path):
    write(tmp_path, {"go.sh": HELD, "hold": ""})
    running = start(SEARCHES, "--set", "search.searches=3")
    running.until((tmp_path / "held").exists)
    update = start(SEARCHES, "--update", "--set", "search.searches=4").wait()
    assert update.code == 0 and "24 runs in all" in update.output and "second chance" not in update.output
    (tmp_path / "hold").unlink()
    assert running.wait().code == 0 and len(started(running)) == 24


def test_a_broken_program_does_not_use_up_every_search(launch, tmp_path):
    write(tmp_path, {"go.sh": "exit 1"})
    launched = launch(SEARCHES, "--set", "search.method=tpe", "--set", "search.trials=20", "--only", "arm=a")
    assert len(launched.executed) == 10 and launched.output.count("Fix the cause") == 1


def test_until_clear_adds_searches(launch, tmp_path):
    losses = "a) echo loss=1.$((1 - odd));; b) echo loss=1.$odd;; far) echo loss=9.$odd;;"
    write(tmp_path, {"go.sh": f"odd=$(($2 % 1000 == 10 ? $2 / 1000 % 2 : 0)); case $3 in {losses} esac"})
    spec = SEARCHES.replace("[a, b]", "[a, b, far]") + "    until_clear: {metric: go.loss, max: 7}\n"
    launched = launch(spec, "--set", "search.trials=1")
    searches = launched.results.runs.groupby("arm")["search.index"].nunique().to_dict()
    assert launched.code == 0 and searches == {"a": 7, "b": 7, "far": 5}
    assert "nothing to do" in launch(spec, "--set", "search.trials=1").output


def test_changing_roles_runs_nothing_again(launch):
    spec = "grid: {env: [a, b], seed: [0, 1]}\nstages: {go: {command: 'echo {args}'}}\n"
    assert "roles: {seed: seed}; env is taken for a factor" in launch(spec).output
    again = launch(spec + "roles: {env: task}\n")
    assert again.executed == [] and again.results.manifest["grid"]["roles"] == {"env": "task", "seed": "seed"}


# A trial with a file `slow<x>` waits at its first rung, the second epoch, to be stopped.
CURVE = """
    for epoch in 1 2 3 4 5 6; do
        echo "epoch=$epoch acc=$1"
        while [ $epoch = 2 ] && [ -e slow$1 ]; do touch waits$1; sleep 0.05; done
    done
"""
STOPPING = """
    max_parallel: 1
    grid: {seed: [0, 1]}
    search:
      space: {x: [2, 5, 9, 1]}
      method: grid
      metric: go.acc
      goal: min
      stop_early: {by: epoch}
      confirm: {seed: [10]}
    stages: {go: {command: "sh curve.sh {x} {seed}", parse: 'epoch=(?P<epoch>\\d+) acc=(?P<acc>\\S+)'}}
"""


def outcome(launched):
    """The values of x that are stopped, and that which is confirmed."""
    runs = launched.results.runs
    return sorted(set(runs.x[runs.status == "stopped"])), list(runs.x[runs["search.phase"] == "confirm"])


@pytest.mark.parametrize(
    ("old", "new", "stopped", "winner"),
    [
        ("goal: min", "goal: max", [], 9),
        ("      stop_early: {by: epoch}\n", "", [], 1),
        ("{by: epoch}", "{by: epoch, after: 3}", [], 1),
        ("{by: epoch}", "{by: epoch, keep: 0.25}", [5, 9], 1),
    ],
)
def test_a_stop_holds_only_under_the_rule_that_made_it(launch, tmp_path, old, new, stopped, winner):
    write(tmp_path, {"curve.sh": CURVE, "slow5": "", "slow9": ""})
    first = launch(STOPPING)
    assert outcome(first) == ([5, 9], [1]) and "at epoch 2," in "".join(first.results.runs.error.dropna())
    for path in tmp_path.glob("slow*"):
        path.unlink()
    changed = launch(STOPPING.replace(old, new))
    assert changed.code == 0 and outcome(changed) == (stopped, [winner])
    assert ("would not have stopped 2 runs" in changed.output) == (not stopped)
    assert "nothing to do" in launch(STOPPING.replace(old, new)).output


def test_an_update_lifts_stops_too(start, tmp_path):
    write(tmp_path, {"curve.sh": CURVE, "slow5": "", "slow9": "", "slow1": ""})
    running = start(STOPPING)
    running.until((tmp_path / "waits1").exists)
    update = start(STOPPING.replace("      stop_early: {by: epoch}\n", ""), "--update").wait()
    assert update.code == 0 and "would not have stopped 2 runs" in update.output
    for path in tmp_path.glob("slow*"):
        path.unlink()
    assert running.wait().code == 0 and outcome(running) == ([], [1])


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/one_search", tmp_path / "project")


def test_a_released_search_keeps_its_defaults_until_the_spec_names_them(launch, released):
    spec, out = released / "spec.yaml", released / "out"
    before = sweeps.load(out)
    assert set(before.runs["search.index"]) == {before.manifest["records"][0]["search.index"]} == {0}
    assert "nothing to do" in sweeps_command("launch", spec, "--out", out, "--dry-run").stdout
    for edit in ("", "repeats: 1\n", "implied: {}\n"):  # each edit records another launch
        spec.write_text(spec.read_text() + edit)
        done = launch(spec, out=out)
        assert done.code == 0 and "nothing to do" in done.output
    grid = done.results.manifest["grid"]
    assert (grid["search"]["searches"], grid["search"]["stop_early"]["after"]) == (1, 1)
    assert grid["roles"] == {"fold": "factor", "seed_everything": "factor", "seed": "seed"}
    again = sweeps_command("reproduce", out, done.results.runs.run.iloc[-1], env=os.environ | LOCAL)
    assert again.returncode == 0, again.stderr

    assert len(launch(spec, "--set", "search.searches=2", out=out).results.runs) == 12
    spec.write_text(spec.read_text() + "roles: {fold: fold, seed_everything: factor}\n")
    pooled = launch(spec, out=out)
    assert pooled.code == 0 and pooled.results.manifest["grid"]["search"]["arms"] == ["seed_everything"]


def test_a_released_wandb_search_goes_on_searching_what_is_now_a_seed(launch, released):
    assert "nothing to do" in launch(released / "wandb.yaml", out=released / "wandb_out").output
    assert launch(released / "wandb.yaml").results.manifest["grid"]["search"]["pooled"] == ["seed_value"]
