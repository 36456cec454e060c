"""Long runs on separate hosts that share no disk, while the launcher, a link and the head fail."""

import hashlib
import json
import shutil

import pytest

from support.hosts import Hosts
from support.launches import sweeps_command, write
from support.processes import eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("hosts")]

# It saves at every step, and once more at SIGTERM, so the last save shows whether it had its grace.
TRAIN = """
    import hashlib, json, os, pathlib, signal, sys, time

    home, told = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"]), []
    state = json.loads((home / "state").read_text()) if (home / "state").exists() else {"step": 0, "bits": ""}
    signal.signal(signal.SIGTERM, lambda *_: told.append(1))
    print({"began_at": state["step"]})
    with open(home / "log.csv", "a", 1) as log:
        while not told and not os.path.exists(sys.argv[1]):
            state = {"step": state["step"] + 1, "bits": hashlib.sha256(state["bits"].encode()).hexdigest()}
            print(state)
            print(state["step"], file=log)
            (home / "state.tmp").write_text(json.dumps(state))
            os.replace(home / "state.tmp", home / "state")
            time.sleep(0.05)
    time.sleep(len(told))
    (home / "state").write_text(json.dumps(state | {"told": bool(told)}))
"""
QUICK = {"SWEEPS_TEST_COPY_SECONDS": "1"}


@pytest.fixture(scope="module")
def hosts(isolated_as_root, tmp_path_factory):
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    with Hosts(hidden=tmp_path_factory.getbasetemp()) as hosts:
        for name in ("head", "w1", "w2"):
            hosts.boot(name)
            hosts.start_ray(name)
        yield hosts


@pytest.fixture
def start_there(start, hosts):
    return lambda spec, *arguments: start(spec, *arguments, on=hosts, wrapper=hosts.on("head"), env=QUICK)


def state_in(folder):
    try:
        return json.loads(next(folder.rglob("*.checkpoint/state")).read_text())
    except (StopIteration, OSError, ValueError):
        return {"step": 0}


def test_ranks_on_two_hosts_meet_and_each_ones_shard_survives_a_cancel(start_there, hosts, tmp_path):
    code = """
        import os, pathlib, time, torch, torch.distributed as dist
        home = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"])
        found = len(os.listdir(home))
        dist.init_process_group("gloo")
        dist.all_reduce(least := torch.tensor(found), dist.ReduceOp.MIN)
        print({"shards": least.item()})
        (home / f"shard{dist.get_rank()}").write_text("saved")
        time.sleep(0 if least else 300)
        dist.destroy_process_group()
    """
    write(tmp_path, {"ddp.py": code})
    spec = """
        params: {odd: [1.0, 1e5, .inf, null, true, "é", {a: [0.0]}]}
        stages:
          t:
            command: python ddp.py {odd}
            parse: jsonl
            replicas: [{labels: {host: w1}}, {labels: {host: w2}}]
    """
    running = start_there(spec)
    running.until(lambda: len(list(running.dir.rglob("*.checkpoint/shard*"))) == 2)
    assert sweeps_command("cancel", running.dir).returncode == 0
    assert running.wait().code == 130
    assert start_there(spec).wait().results.runs["t.shards"][0] == 2


def test_a_node_on_which_all_fails_costs_no_run(start_there, tmp_path):
    write(tmp_path, {"work.sh": "test $(hostname) = w1 && sleep 0.5"})
    done = start_there(
        "grid: {n: {range: {from: 1, to: 12}}}\nstages: {a: {command: 'sh work.sh {n}'}, b: {command: 'true'}}\n"
    ).wait()
    assert done.code == 0 and "setting w2 aside for the stage a" in done.output
    assert (done.results.stages.status == "failed").sum() <= 5


def test_a_stage_resumes_from_its_newest_checkpoint_whatever_fails(start_there, hosts, tmp_path):
    write(tmp_path, {"train.py": TRAIN})
    spec = f"stages:\n  t: {{command: python train.py {hosts.folder}/end, parse: jsonl, labels: {{host: w1}}, grace: 30s}}\n"
    spec, there, saves = (spec, "--wait-for-nodes", "5m"), hosts.folder / "w1", [0]

    def gets_on(running):
        """Wait until our copy of the checkpoint has moved on, although the stage never stops saving."""
        running.until(lambda: state_in(running.dir)["step"] > saves[-1] + 40)
        return running

    def has_saved():
        saves.append(eventually(lambda: (state := state_in(there)).get("told") and state["step"], 180))

    hosts.kill_launcher(gets_on(start_there(*spec)))
    has_saved()

    running = gets_on(start_there(*spec))
    hosts.cut("w1")
    has_saved()
    hosts.mend("w1")
    hosts.start_ray("w1")

    gets_on(running)
    hosts.power_off("head")
    has_saved()
    hosts.boot("head")
    hosts.start_ray("head")
    hosts.start_ray("w1")

    running = gets_on(start_there(*spec))
    (hosts.folder / "end").touch()
    assert running.wait().code == 0
    results, bits = running.results, [""]
    rows = results.metrics.query("not superseded")
    for _ in range(results.runs["t.step"][0]):
        bits.append(hashlib.sha256(bits[-1].encode()).hexdigest())
    assert rows.began_at.dropna().tolist() == saves and rows.bits.dropna().tolist() == bits[1:]
    assert results.stages.status.tolist() == ["lost"] * 3 + ["ok"] and (results.stages.seconds > 0).all()
