"""A cluster that grows and shrinks, under Ray's real autoscaler with its local provider."""

import copy
import functools
import json
import os
import subprocess
import time

import psutil
import pytest

from support.clusters import RAY, Cluster
from support.launches import write
from support.processes import eventually, family, free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("elastic")]

HEAD_ID = "f" * 51 + "00000"  # by which that provider knows the head
CONFIG = {
    "cluster_name": "elastic",
    "max_workers": 4,
    "provider": {
        "type": "external",  # by its own name it needs a file of defaults that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "head_start_ray")},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 1, "object_store_memory": 100_000_000},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 4,
        },
    },
}

STAGE = """
import os, pathlib, signal, sys, time
n, saved = sys.argv[1], pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "saved")
print(f"resumed={int(saved.exists())}")
signal.signal(signal.SIGTERM, lambda *_: sys.exit(saved.touch()))
pathlib.Path(f"on{n}").write_text(os.environ["RAY_CLOUD_INSTANCE_ID"])
while not os.path.exists(f"go{n}"):
    time.sleep(0.1)
"""


def configure(path, address, resources, idle_seconds=3600):
    """The autoscaler reads this anew each second. A new node is idle until our agent is there, however long that takes."""
    settings = copy.deepcopy(CONFIG) | {"idle_timeout_minutes": idle_seconds / 60}
    settings["provider"]["gcs_address"] = address
    settings["available_node_types"]["worker"]["resources"] |= resources
    path.with_suffix(".new").write_text(json.dumps(settings))
    path.with_suffix(".new").replace(path)


@pytest.fixture(scope="module")
def elastic(isolated_as_root, tmp_path_factory):
    """What Ray's `AutoscalingCluster` starts. That class itself begins by killing every Ray on the machine."""
    config, port = tmp_path_factory.mktemp("elastic") / "config.json", free_port()
    address = f"127.0.0.1:{port}"
    configure(config, address, {})
    variables = {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    variables |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], HEAD_ID)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        cluster = Cluster("--num-cpus=0", "--num-gpus=0", f"--autoscaling-config={config}", f"--port={port}")
        cluster.address, cluster.offer = address, functools.partial(configure, config, address)
    with cluster:
        yield cluster


@pytest.fixture(autouse=True)
def autoscalers_log(elastic):
    yield
    print((elastic.folder / "session_latest/logs/monitor.log").read_text()[-3000:])  # shown on a failure


def workers_of(cluster):
    def is_raylet(process):
        try:
            return process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    time.sleep(0.3)  # looking at every process is dear
    return sum(map(is_raylet, family(cluster.head.pid))) - 1


def test_a_sweep_grows_a_cluster_from_nothing_survives_a_preemption_and_lets_it_shrink(
    start, elastic, tmp_path
):
    write(tmp_path, {"stage.py": STAGE})
    spec = """
        grid: {n: [0, 1, 2]}
        max_parallel: 2
        stages:
          work: {command: "python stage.py {n}", gpus: auto, parse: 'resumed=(?P<resumed>.)'}
    """

    def node_of(n):
        return (tmp_path / f"on{n}").exists() and (tmp_path / f"on{n}").read_text()

    elastic.offer({"GPU": 1})
    assert workers_of(elastic) == 0
    running = start(spec, "--wait-for-nodes", "5m", on=elastic)
    doomed = running.until(lambda: node_of(0))
    assert running.until(lambda: node_of(1)) != doomed and workers_of(elastic) == 2

    drain = [
        *RAY,
        "drain-node",
        "--address",
        elastic.address,
        "--node-id",
        doomed,
        "--reason-message",
        "spot",
    ]
    drain += ["--reason", "DRAIN_NODE_REASON_PREEMPTION", "--deadline-remaining-seconds", "30"]
    subprocess.run(drain, env=os.environ | elastic.env, check=True)
    running.until(lambda: node_of(0) not in (doomed, ""))

    (tmp_path / "go1").touch()
    assert running.until(lambda: node_of(2)) == node_of(1)
    elastic.offer({"GPU": 1}, idle_seconds=1)
    (tmp_path / "go2").touch()
    running.until(lambda: workers_of(elastic) == 1)  # while the launch goes on
    (tmp_path / "go0").touch()
    assert running.wait().code == 0
    eventually(lambda: workers_of(elastic) == 0)

    results = running.results
    assert list(results.runs["work.resumed"]) == [1, 0, 0] and set(results.runs["work.device"]) == {"cuda:0"}
    assert list(results.stages.status) == ["cancelled", "ok", "ok", "ok"]
    warnings = [line for line in running.output.splitlines() if "warning" in line and "unpinned" not in line]
    assert len(warnings) == 1 and "draining" in warnings[0] and "other Ray jobs" not in running.output


def test_a_pool_of_other_accelerators_is_no_gpu_for_auto_and_its_stages_get_their_mask(launch, elastic):
    spec = """
        stages:
          work:
            command: [sh, -c, 'echo "cores=$NEURON_RT_VISIBLE_CORES"']
            gpus: auto
            resources: {neuron_cores: 1}
            parse: 'cores=(?P<cores>.*)'
    """
    elastic.offer({"neuron_cores": 2})
    done = launch(spec, "--wait-for-nodes", "1h", on=elastic)
    assert "has brought no GPU" in done.output
    assert done.results.runs[["work.device", "work.cores"]].values.tolist() == [["cpu", 0]]
