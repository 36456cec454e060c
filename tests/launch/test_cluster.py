"""GPUs, replicas, several nodes and the dashboard, on real Ray nodes with logical GPUs."""

import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from itertools import combinations

import pandas
import pytest

import sweeps
from support.clusters import IS_OLD_RAY, RAY, Cluster
from support.launches import ROOT, write
from support.processes import eventually, family, free_port, kill_family

FAR = "127.0.0.3"
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("nodes")]


@pytest.fixture(scope="module")
def nodes(isolated_as_root):
    options = ["--num-cpus=4", "--num-gpus=2", "--labels=zone=near", '--resources={"licence": 1}']
    with Cluster(*options, several_nodes=True, dashboard=True) as cluster:
        yield cluster


@pytest.fixture
def add_far_node(nodes, tmp_path):
    """A node that sees neither the test's folder nor this package."""
    added = []

    def add(host=FAR):
        hidden = [tmp_path, ROOT / "sweeps"]
        added.append(nodes.add_node(host, "--num-cpus=1", "--num-gpus=0", "--labels=zone=far", hidden=hidden))
        return added[-1]

    yield add
    for node in added:
        children = [child.pid for child in family(node.pid)] if node.poll() is None else []
        node.terminate()  # it then tells the head, which would otherwise count on it for a while
        eventually(lambda node=node: node.poll() is not None)
        for pid in children:
            kill_family(pid)


def get(nodes, url):
    time.sleep(0.3)  # or polling takes the cores from what it waits for
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {nodes.env['RAY_AUTH_TOKEN']}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return reply.read().decode()


def overlapping(stages):
    stages = stages.assign(end=stages.started_utc + pandas.to_timedelta(stages.seconds, "s"))
    rows = list(stages.itertuples())
    return [(a, b) for a, b in combinations(rows, 2) if a.started_utc < b.end and b.started_utc < a.end]


def test_a_stage_sees_its_own_gpus_and_no_others(launch, nodes, tmp_path):
    code = """
        import os, time, sweeps
        def look(ids):
            time.sleep(0.5)
            return {"visible": "gpus:" + os.environ["CUDA_VISIBLE_DEVICES"], "ids": "gpus:" + ids, "on": sweeps.current().device}
    """
    write(tmp_path, {"stage.py": code})
    spec = """
        grid:
          kind:
            cases:
              none: {}
              whole: {gpus: 1}
              auto: {gpus: auto}
              both: {gpus: 2}
              half: {gpus: 0.5}
              alone: {exclusive: true}
        params: {gpus: 0, exclusive: false}
        repeats: 2
        order: listed
        stages:
          look:
            call: stage:look
            preload: []
            params: {ids: "{stage.gpu_ids}"}
            gpus: "{gpus}"
            exclusive: "{exclusive}"
            memory: 100MB
            resources: {licence: 0.25}
            labels: {zone: "in(near,other)"}
    """
    done = launch(spec, on=nodes)
    runs, stages = done.results.runs, done.results.stages
    assert done.code == 0 and stages.started_utc.rank().iloc[-1] > 10
    assert [len(gpus) for gpus in stages.gpus] == [0, 0, 1, 1, 1, 1, 2, 2, 1, 1, 0, 0]
    assert (
        list(runs["look.visible"]) == list(runs["look.ids"]) == ["gpus:" + ",".join(g) for g in stages.gpus]
    )
    assert list(runs["look.on"]) == list(runs["look.device"]) == ["cpu"] * 2 + ["cuda:0"] * 8 + ["cpu"] * 2
    assert overlapping(stages)
    for a, b in overlapping(stages):
        assert "alone" not in a.run + b.run
        assert not set(a.gpus) & set(b.gpus) or ("half" in a.run and "half" in b.run)


def test_replicas_get_what_torchrun_sets_and_fail_together(launch, nodes, tmp_path):
    code = """
        import json, os, sys, time
        names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT CUDA_VISIBLE_DEVICES"
        print(json.dumps({name: os.environ[name] for name in names.split()}))
        if sys.argv[1] == "true":
            time.sleep(1 if os.environ["RANK"] == "1" else 1000)
            sys.exit("rank one gave up")
    """
    write(tmp_path, {"replica.py": code})
    spec = """
        params: {fail: false}
        grid:
          kind: {cases: {one: {replicas: 1}, two: {replicas: 2}, three: {replicas: 3}, bad: {replicas: 2, fail: true}}}
        run_name: "{kind}"
        stages:
          work: {command: "python replica.py {fail}", replicas: "{replicas}", gpus: auto, parse: jsonl}
    """
    results = launch(spec, on=nodes).results
    seen = results.metrics.merge(results.stages[["run", "rank", "gpus", "device", "status"]])
    for row in seen.itertuples():
        assert row.CUDA_VISIBLE_DEVICES.split(",")[int(row.LOCAL_RANK)] == row.gpus[0]
        assert (row.RANK, row.device, row.MASTER_ADDR) == (
            str(row.rank),
            f"cuda:{row.LOCAL_RANK}",
            "127.0.0.1",
        )
    groups = seen.groupby("run", sort=False)
    assert list(groups.WORLD_SIZE.first()) == list(groups.LOCAL_WORLD_SIZE.first()) == ["1", "2", "3", "2"]
    assert (groups.MASTER_PORT.nunique() == 1).all() and seen.MASTER_PORT.nunique() == 4
    assert list(groups.get_group("two").LOCAL_RANK) == ["0", "1"]
    assert list(groups.get_group("bad").status) == ["cancelled", "failed"]
    bad = results.runs.iloc[-1]
    assert (
        (bad.status, bad["work.returncode"]) == ("failed", 1)
        and "rank 1" in bad.error
        and "gave up" in bad.error
    )


def test_the_dashboard_has_names_failures_logs_and_counters(start, nodes, tmp_path):
    spec = """
        grid: {code: [0, 7, wait]}
        stages:
          work: {command: [sh, -c, 'echo "says $0"; [ $0 != wait ] && exit $0; until [ -e go ]; do sleep 0.1; done', "{code}"]}
    """

    def get_if_ready(url):
        try:
            return get(nodes, url)
        except urllib.error.URLError:
            return ""

    def tasks():
        found = json.loads(get(nodes, f"{nodes.dashboard}/api/v0/tasks?detail=1&limit=1000"))["data"][
            "result"
        ]["result"]
        named = {task["name"]: task for task in found if task["name"].startswith("code=")}
        return (
            named
            if sorted(task["state"] for task in named.values()) == ["FAILED", "FINISHED", "RUNNING"]
            else None
        )

    running = start(spec, on=nodes, env={"RAY_metrics_report_interval_ms": "1000"})
    failed = running.until(tasks)["code=7:work"]
    assert failed["state"] == "FAILED" and "exited with code 7" in failed["error_message"]
    # A task's state comes from the launcher, and its log's place from the worker: either may be first.
    log = f"{nodes.dashboard}/api/v0/logs/file?task_id={failed['task_id']}&suffix=out"
    if IS_OLD_RAY:  # its dashboard does not serve this log, but the worker's file has it
        files = nodes.folder / "session_latest/logs"
        running.until(lambda: any("says 7" in path.read_text() for path in files.glob("worker-*.out")))
    else:
        running.until(lambda: "says 7" in get_if_ready(log))

    def counted_ok():
        discovery = json.loads((nodes.folder / "prom_metrics_service_discovery.json").read_text())
        pages = (get_if_ready(f"http://{target}/metrics") for target in discovery[0]["targets"])
        return [
            line
            for page in pages
            for line in page.splitlines()
            if line.startswith("ray_sweeps_stages") and 'status="failed"' in line and line.endswith("1.0")
        ]

    running.until(lambda: IS_OLD_RAY or counted_ok())  # the oldest Ray does not export them
    (tmp_path / "go").touch()
    assert running.wait().code == 1
    jobs = json.loads(get(nodes, f"{nodes.dashboard}/api/jobs/"))
    job = max(jobs, key=lambda job: job["start_time"])
    assert job["submission_id"].startswith("spec-") and (job["status"], job["message"]) == (
        "FAILED",
        "2 ok, 1 failed",
    )
    listed = get(
        nodes,
        f"{nodes.dashboard}/api/v0/tasks?filter_keys=job_id&filter_predicates=%3D&filter_values={job['job_id']}",
    )
    assert {task["name"] for task in json.loads(listed)["data"]["result"]["result"]} == {
        f"code={code}:work" for code in (0, 7, "wait")
    }


def test_the_next_launch_ends_the_dashboards_job_of_one_that_was_killed(start, launch, nodes):
    def statuses():
        jobs = json.loads(get(nodes, f"{nodes.dashboard}/api/jobs/"))
        return [job["status"] for job in jobs if (job["submission_id"] or "").startswith("doomed-")]

    running = start("name: doomed\nstages: {work: {command: sleep 300}}\n", on=nodes)
    running.until(lambda: running.executed and statuses() == ["RUNNING"])
    running.process.kill()
    running.wait()
    other = "stages: {other: {command: 'true'}}\n"
    eventually(lambda: launch(other, "--rerun", "other", on=nodes).code == 0 and statuses() == ["FAILED"])


def test_it_waits_for_what_another_job_holds_and_says_so(start, nodes):
    hog = """
import ray, sys
ray.init(log_to_driver=False)
ray.get((group := ray.util.placement_group([{"GPU": 2}])).ready())
print("held", flush=True)
sys.stdin.read()
"""
    env = os.environ | nodes.env | {"RAY_ADDRESS": nodes.address}
    with subprocess.Popen(
        [sys.executable, "-c", hog], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"held\n"
        running = start("stages:\n  work: {command: 'true', gpus: 1}\n", on=nodes)
        running.until(lambda: "waiting for 1 CPU, 1 GPU: other Ray jobs" in running.output)
    assert running.wait().code == 0 and len(running.results.stages) == 1


def test_a_wrong_address_or_token_gets_one_line(launch, nodes):
    spec = "stages:\n  work: {command: 'true'}\n"
    for env, word in (
        ({"RAY_ADDRESS": f"127.0.0.1:{free_port()}"}, "no Ray cluster answers"),
        ({"RAY_ADDRESS": nodes.dashboard}, "ray job submit"),
        ({"RAY_AUTH_TOKEN": "0" * 64}, "token"),
    ):
        refused = launch(spec, on=nodes, env=env)
        (error,) = refused.output.splitlines()[2:]  # after the sweep's size and the live page
        assert refused.code == 2 and word in error


def test_a_submitted_job_keeps_its_results_out_of_rays_cache(nodes, tmp_path):
    files = {
        "stage.py": "def work(n): return {'twice': 2 * n}",
        "job.yaml": "grid: {n: [1, 2]}\nstages: {work: {call: 'stage:work', preload: []}}",
    }
    write(tmp_path, files)
    command = [*RAY, "job", "submit", "--address", nodes.dashboard, "--working-dir", tmp_path, "--"]
    command += ["env", "SWEEPS_TEST_NO_REPORT=1", sys.executable, "-m", "sweeps.launch", "job.yaml"]
    done = subprocess.run(command, env=os.environ | nodes.env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(sweeps.load(nodes.folder / "home/ray-sweeps-results/job").runs["work.twice"]) == [2, 4]


def test_files_reach_the_stages_that_need_them_wherever_they_ran(start, nodes, add_far_node, tmp_path):
    code = """
        import os, sweeps
        def train(zone, how):
            stage = sweeps.current()
            (stage.dir / "big.bin").write_bytes(zone.encode() * 5_000_000)
            (stage.dir / "small.txt").write_text(open("notes.txt").read())
            stage.log(step=1)
            if how == "large": open("huge.dat")
            return {"copy": "sweeps-" in os.getcwd()}
        def audit():
            stage = sweeps.current()
            return {who: len((stage.dir_of("train", reference=who == "theirs") / "big.bin").read_bytes()) for who in ("own", "theirs")}
    """
    ddp = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
        print(f"total={total.item()}")
        dist.destroy_process_group()
    """
    write(tmp_path, {"stage.py": code, "ddp.py": ddp, "notes.txt": "shipped"})
    with open(tmp_path / "huge.dat", "wb") as file:
        file.truncate(200_000_000)
    spec = f"""
        params: {{how: fine}}
        grid: {{zone: [far, near]}}
        include: [{{zone: far, how: large}}]
        reference: {{zone: far, how: fine}}
        stages:
          train: {{call: "stage:train", preload: [], labels: {{zone: "{{zone}}"}}, collect: ["*.txt"]}}
          audit: {{call: "stage:audit", preload: []}}
          across: {{per: [], command: python ddp.py, replicas: [{{labels: {{zone: near}}}}, {{node: {FAR}}}], parse: 'total=(?P<total>.)'}}
    """
    running = start(spec, "--wait-for-nodes", "2m", on=nodes)
    running.until(lambda: "waiting up to" in running.output)
    add_far_node()
    runs = running.wait().results.runs
    assert list(runs.status) == ["ok", "ok", "failed"] and "huge.dat was not shipped" in runs.error[2]
    assert list(runs["train.copy"][:2]) == [True, False] and list(runs["across.total"]) == [3, 3, 3]
    assert runs[["audit.own", "audit.theirs"]][:2].values.tolist() == [[15e6, 15e6], [20e6, 15e6]]
    assert runs["audit.node"][0].endswith(FAR) and len(running.results.metrics.query("stage == 'train'")) == 3
    left = running.results.stages.dir[0]
    assert (running.dir / left / "small.txt").read_text() == "shipped"
    assert list((nodes.folder / "home/.cache").glob(f"ray-sweeps/*/{left}/big.bin"))


def test_a_node_that_dies_costs_no_result(start, nodes, add_far_node, tmp_path):
    code = """
        import os, time, sweeps
        def train(n):
            far = "sweeps-" in os.getcwd()
            (sweeps.current().dir / "model").write_text(str(n))
            print("far" if far else "near")
            while (far and n > 6) or not (far or os.path.exists("go")): time.sleep(0.05)
        def audit():
            return {"n": int((sweeps.current().dir_of("train") / "model").read_text())}
    """
    write(tmp_path, {"stage.py": code})
    spec = """
        grid: {n: {range: {from: 1, to: 9}}}
        stages: {train: {call: "stage:train", preload: []}, audit: {call: "stage:audit", preload: []}}
    """
    running = start(spec, on=nodes)
    running.until(lambda: len(running.executed) >= 4)
    far = add_far_node("127.0.0.4")
    # Its log is here while it runs there.
    running.until(
        lambda: any(log.read_text() == "far\n" for log in running.dir.glob("runs/n_7-*/train.*/stdout.log"))
    )
    nodes.kill(far)
    (tmp_path / "go").touch()
    assert running.wait().code == 0
    runs, stages = running.results.runs, running.results.stages
    assert list(runs["audit.n"]) == list(range(1, 10))
    assert [node.endswith(".4") for node in runs["train.node"]] == [False] * 4 + [True] * 2 + [False] * 3
    assert "n=7" in set(stages.query("status == 'lost'").run)
    trained = stages.query("stage == 'train' and status == 'ok'").dir
    assert [(running.dir / folder / "model").read_text() for folder in trained] == list("123456789")


def test_an_update_brings_its_new_inputs_to_a_node_that_has_a_copy(start, nodes, add_far_node, tmp_path):
    spec = """
        grid: {n: %s}
        stages: {go: {command: "sh go.sh {n}", inputs: ["{n}.txt"], labels: {zone: far}, parse: '(?P<said>.+)'}}
    """
    write(tmp_path, {"go.sh": "cat $1.txt; until [ -e 2.txt ]; do sleep 0.1; done", "1.txt": "one\n"})
    add_far_node()
    running = start(spec % [1], on=nodes)
    running.until(lambda: running.executed)
    write(tmp_path, {"2.txt": "two\n"})
    assert start(spec % [1, 2], "--update", on=nodes).wait().code == 0
    assert list(running.wait().results.runs["go.said"]) == ["one", "two"]


def test_a_node_that_joins_after_an_edit_gets_the_frozen_code(start, nodes, add_far_node, tmp_path):
    write(tmp_path, {"a.py": "import b, c; print({'v': b.V + c.V})", "b.py": "V = 1", "c.py": "V = 2"})
    spec = "freeze: true\nstages: {work: {command: python a.py, parse: jsonl, labels: {zone: far}}}\n"
    running = start(spec, "--wait-for-nodes", "5m", on=nodes)
    running.until(lambda: "waiting up to" in running.output)
    write(tmp_path, {"b.py": "V = 100"})
    (tmp_path / "c.py").unlink()
    add_far_node()
    assert running.wait().code == 0 and list(running.results.runs["work.v"]) == [3]


@pytest.mark.parametrize("collect", ["", ", collect: [small]"])
def test_checkpoints_reach_the_far_stages_that_ask_for_them(launch, nodes, add_far_node, tmp_path, collect):
    code = """
        import json, os, pathlib, sys, sweeps
        stage, task = sweeps.current(), sys.argv[1]
        if task == "save":  # it fails until it is told to resume
            resumed = "--resume" in sys.argv
            for name in ["small", "large"] if resumed else ["early"]:
                (stage.checkpoint_dir / name).write_text(name)
            if not resumed:
                sys.exit(1)
            (stage.checkpoint_dir / "early").unlink()
        elif task == "peek":
            stage.log(saw=str(len(list(stage.dir_of("near").parent.glob("near.*.checkpoint/*")))))
        else:
            folder = stage.checkpoint_dir_of(sys.argv[2]) if task == "ask" else pathlib.Path(sys.argv[2])
            stage.log(saw=" ".join(sorted(path.read_text() for path in folder.iterdir())))
    """
    write(tmp_path, {"s.py": code})
    saves = "command: python s.py save, resume_args: --resume, retries: 1"
    spec = f"""
        stages:
          near: {{{saves}, labels: {{zone: near}}}}
          far: {{{saves}, labels: {{zone: far}}{collect}}}
          peek: {{command: python s.py peek, labels: {{zone: far}}}}
          asks: {{command: python s.py ask near, labels: {{zone: far}}}}
          back: {{command: python s.py ask far, labels: {{zone: near}}}}
          other: {{{saves}, labels: {{zone: near}}}}
          names: {{command: "python s.py read {{other.checkpoint_dir}}", labels: {{zone: far}}}}
    """
    add_far_node()
    done = launch(spec, "--wait-for-nodes", "5m", on=nodes)
    assert done.code == 0, done.output
    run = done.results.runs.iloc[0]
    assert [run[f"{stage}.saw"] for stage in ("peek", "asks", "back", "names")] == ["0", *["large small"] * 3]
    assert not list(done.dir.rglob("*.mailbox"))


def test_when_the_cluster_goes_away_the_launch_stops_and_resumes_later(start, launch, nodes, tmp_path):
    """Last in this file: it takes the cluster with it."""
    if (
        IS_OLD_RAY
    ):  # it would connect the launcher to the node that was just killed, which is on this machine too
        eventually(lambda: get(nodes, f"{nodes.dashboard}/api/v0/nodes").count('"ALIVE"') == 1)
    spec = """
        grid: {file: [., go]}
        stages: {work: {command: [sh, -c, 'until [ -e $0 ]; do sleep 0.1; done', "{file}"]}}
    """
    running = start(spec, on=nodes)
    running.until(lambda: "ok file=." in running.output)
    nodes.kill(nodes.head)
    assert running.wait().code == 1 and "cluster has gone away" in running.output
    assert list(pandas.read_parquet(running.dir / "runs.parquet").status) == ["ok", "lost"]
    (tmp_path / "go").touch()
    assert launch(spec, on="cluster").executed == ["file=go:work"]
