"""Data-parallel training, through the launcher."""

import ipaddress
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.processes import free_port
from sweeps import SweepError, measure
from tasks.group import share
from tasks.rendezvous import _connect, meet

# 707 training samples in batches of 64 leave a last batch of 3, of which an eighth is none.
SPEC = """
params: {samples: 1009, batch_size: 64, depth: 2, width: 16, epochs: 3, dtype: float64, fault: none}
grid:
  case:
    cases:
      alone: {replicas: 1}
      even: {replicas: 2, fault: watched}
      uneven: {replicas: [{weight: 1}, {weight: 7}], autograd: true}
      three: {replicas: [{cpus: 0.5}, {cpus: 0.5}, {cpus: 0.5}], preallocate: true}
      unweighted: {replicas: [{weight: 1}, {weight: 7}], fault: unweighted}
      killed-alone: {replicas: 1, fault: killed}
      killed-even: {replicas: 2, fault: killed}
run_name: "{case}"
reference: {case: alone}
stages:
  train: {call: "faults:train", replicas: "{replicas}", retries: 1}
  audit: {call: "tasks.audit:audit"}
"""


@given(st.integers(0, 5000), st.lists(st.floats(0.001, 1000), min_size=1, max_size=8))
def test_shares_cover_a_batch_exactly_and_follow_the_weights(size, weights):
    shares = [range(size)[share(size, weights, rank)] for rank in range(len(weights))]
    assert [row for rows in shares for row in rows] == list(range(size))
    assert all(abs(len(rows) - size * w / sum(weights)) <= 1 for rows, w in zip(shares, weights, strict=True))


def test_only_those_who_know_the_secret_join_a_group(monkeypatch):
    port = free_port()
    variables = torchrun_variables(port) | {"TORCHELASTIC_RUN_ID": "the secret"}
    monkeypatch.setattr(os, "environ", variables)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(meet, 0, 2)
        with pytest.raises(SweepError, match="its secret differs"):
            _connect("127.0.0.1", port, b"another group's")
        with socket.create_connection(("127.0.0.1", port)):  # a silent caller must hold nobody up
            assert not first.done()
            second = meet(1, 2)
            first.result().set("key", "value")
    assert (second.get("key"), second.add("count", 2), first.result().add("count", 1)) == (b"value", 2, 3)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_torchruns_agent_keeps_the_store(monkeypatch):
    monkeypatch.setattr(os, "environ", torchrun_variables(1) | {"TORCHELASTIC_USE_AGENT_STORE": "True"})
    assert meet(0, 2) is None


def test_there_is_no_group_without_a_secret(monkeypatch):
    monkeypatch.setattr(os, "environ", torchrun_variables(1))
    with pytest.raises(SweepError, match="TORCHELASTIC_RUN_ID"):
        meet(0, 2)


def torchrun_variables(port):
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "LOCAL_WORLD_SIZE": "2"}


@pytest.mark.slow
def test_replicas_train_the_model_that_one_process_trains(project, launch):
    (project / "spec.yaml").write_text(SPEC)
    results = launch(project / "spec.yaml").results
    runs = results.runs.set_index("run")
    errors = runs["audit.parameter_max_abs_error"]

    assert list(runs.index[runs["status"] != "ok"]) == ["unweighted"], runs["error"].dropna().to_dict()
    assert errors[["even", "uneven", "three"]].max() < 1e-12
    assert errors["unweighted"] > 1e-3
    assert "differs from the reference" in runs.loc["unweighted", "error"]

    def of_replicas(run, name):
        return [runs.loc[run, f"train.replica.{rank}.{name}"] for rank in (0, 1)]

    assert of_replicas("uneven", "samples") == [3 * 88, 3 * 619]
    assert of_replicas("uneven", "steps") == [36, 36]
    assert of_replicas("uneven", "empty_steps") == [3, 0]
    assert (
        of_replicas("uneven", "bytes_exchanged") == [2 * 36 * 8 * runs.loc["uneven", "train.parameters"]] * 2
    )

    trained = results.stages.query("stage == 'train' and status == 'ok'")
    folders = {(row.run, row.rank): results.dir / row.dir for row in trained.itertuples()}
    for killed, unbroken in (("killed-alone", "alone"), ("killed-even", "even")):
        assert runs.loc[killed, "train.resumed_after_epoch"] == 2
        assert runs.loc[killed, "train.replica.0.steps"] == 36
        assert measure.parity(folders[killed, 0] / "model.pt", folders[unbroken, 0] / "model.pt")

    for rank in (0, 1):
        addresses = json.loads((folders["even", rank] / "addresses.json").read_text())
        assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
