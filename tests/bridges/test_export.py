"""`sweeps export`, as MLflow's and TensorBoard's own clients read it back."""

import contextlib
import os
import socket
import subprocess
import sys
import urllib.request

import pytest

from support.launches import sweeps_command, write
from support.processes import eventually, kill_family

pytestmark = pytest.mark.slow

SECRET = "hunter2-0123456789"
LONG = "k" * 300
TRAIN = f"""
import sweeps

def train(lr, api_token, **_):
    for step in range(0, 2400, 2):
        sweeps.current().log(step=step, loss=lr * step + 0)
    if lr == 3:
        raise ValueError(f"refused {{api_token}}")
    return {{"acc@1": lr / 10, "acc#1": 7, "../{LONG}": float("inf")}}
"""
SPEC = f"""
name: grid
params: {{api_token: {SECRET}, note: {"n" * 7000}, layers: [1, 2], {", ".join(f"p{i}: {i}" for i in range(120))}}}
grid: {{lr: [1, 3]}}
stages: {{train: {{call: "train:train", preload: []}}}}
"""


@pytest.fixture
def swept(launch, tmp_path):
    write(tmp_path, {"train.py": TRAIN})
    return lambda *arguments: launch(SPEC, *arguments, out=tmp_path / "results/grid")


@pytest.fixture(params=["store", "server"])
def uri(request, tmp_path):
    if request.param == "store":
        yield f"sqlite:///{tmp_path}/mlflow.db"
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host=127.0.0.1",
        "--workers=1",
        "--port",
        url.split(":")[2],
    ]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen([*command, "--backend-store-uri=sqlite:///served.db"], cwd=tmp_path, env=env)

    def is_up():
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"{url}/health").status == 200

    try:
        eventually(is_up)
        yield url
    finally:
        kill_family(server.pid)
        server.wait()


def test_mlflow_gets_each_value_once(swept, shell, uri, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    from sweeps import SweepError
    from sweeps.bridges.to_mlflow import export_to_mlflow

    def exported():
        runs = client.search_runs([client.get_experiment_by_name("grid").experiment_id])
        return sorted(runs, key=lambda run: run.info.run_name)

    def curve(run):
        return sorted(
            (each.step, each.value) for each in client.get_metric_history(run.info.run_id, "train.loss")
        )

    def cut_short(self, run_id, metrics=(), **others):
        log_batch(self, run_id, metrics=metrics, **others)
        if metrics:
            raise ConnectionError("gone")

    monkeypatch.chdir(tmp_path)
    results, client, log_batch = swept().results, MlflowClient(uri), MlflowClient.log_batch
    with monkeypatch.context() as patched, pytest.raises(SweepError, match="gone"):
        patched.setattr(MlflowClient, "log_batch", cut_short)
        export_to_mlflow(results, uri)
    (begun,) = exported()
    assert (
        shell(f"sweeps export results/grid --to mlflow --uri {uri}").stdout
        == "2 runs exported; 0 were up to date.\n"
    )
    good, bad = exported()
    assert (good.info.run_id, good.info.status, bad.info.status) == (begun.info.run_id, "FINISHED", "FAILED")
    assert [curve(good), curve(bad)] == [[(step, lr * step) for step in range(0, 2400, 2)] for lr in (1, 3)]
    assert sorted(value for key, value in good.data.metrics.items() if key.startswith("train.acc_1")) == [
        0.1,
        7,
    ]
    assert [good.data.params[key] for key in ("lr", "layers", "p119")] == ["1", "[1, 2]", "119"]
    assert "refused" in bad.data.tags["sweeps.error"] and SECRET not in repr([good, bad])
    assert export_to_mlflow(results, uri) == [False, False]

    write(tmp_path, {"train.py": TRAIN.replace("+ 0", "+ 1")})
    export_to_mlflow(swept("--stale", "rerun", "--set", "lr=[1,2,3]").results, uri)
    assert [curve(run) for run in exported()] == [
        [(s, lr * s + 1) for s in range(0, 2400, 2)] for lr in (1, 2, 3)
    ]


def test_tensorboard_shows_curves_and_hyperparameters(swept, shell, blocks, tmp_path):
    from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
    from tensorboard.context import RequestContext
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

    swept()
    line = blocks("copies.md", "sh")[1].splitlines()[1]
    shell(line)
    cut = min(tmp_path.glob("tb/grid/*/events*"))
    os.truncate(cut, 30_001)
    (cut.parent / ".digest").unlink()
    assert shell(line).stdout == "1 run exported; 1 were up to date.\n"
    reader = plugin_event_multiplexer.EventMultiplexer(tensor_size_guidance={"scalars": 0})
    reader.AddRunsFromDirectory(str(tmp_path / "tb")).Reload()
    curves = [
        [(e.step, e.tensor_proto.float_val[0]) for e in reader.Tensors(run, "train.loss")]
        for run in sorted(reader.Runs())
    ]
    assert curves == [[(step, lr * step) for step in range(0, 2400, 2)] for lr in (1, 3)]
    provider = data_provider.MultiplexerDataProvider(reader, str(tmp_path / "tb"))
    context = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(slice_size=9, allowed_statuses=api_pb2.Status.values())
    groups = list_session_groups.Handler(RequestContext(), context, "", request).run().session_groups
    shown = [(group.hparams["lr"].number_value, group.sessions[0].status) for group in groups]
    assert shown == [(1, api_pb2.STATUS_SUCCESS), (3, api_pb2.STATUS_FAILURE)]
    assert {value.name.tag: value.value for value in groups[0].metric_values}["train.acc#1"] == 7
    assert not [path for path in tmp_path.glob("tb/*/*/*") if SECRET.encode() in path.read_bytes()]


def test_two_sweeps_of_one_name_are_kept_apart(launch, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    from sweeps.bridges.to_mlflow import export_to_mlflow
    from sweeps.bridges.to_tensorboard import export_to_tensorboard

    monkeypatch.chdir(tmp_path)
    uri, both = (
        f"sqlite:///{tmp_path}/a.db",
        [launch("stages:\n  a: {command: 'true'}", out=tmp_path / name) for name in "ab"],
    )
    changed = [
        export_to_mlflow(done.results, uri) + export_to_tensorboard(done.results, tmp_path / "tb")
        for done in both * 2
    ]
    assert changed == [[True, True]] * 2 + [[False, False]] * 2
    names = {experiment.name for experiment in MlflowClient(uri).search_experiments()} - {"Default"}
    assert len(names) == 2 and names == {folder.name for folder in (tmp_path / "tb").iterdir()}


def test_a_missing_library_gives_the_pip_line(swept, shell, tmp_path):
    swept()
    hidden = "import sys; sys.modules['mlflow'] = None; from sweeps.__main__ import main; main()"
    said = shell(
        f'python -c "{hidden}" export results/grid --to mlflow --uri sqlite:///a.db', status=2
    ).stderr
    assert "pip install mlflow" in said
    assert "--output" in sweeps_command("export", "results/grid", "--to", "tensorboard", cwd=tmp_path).stderr
