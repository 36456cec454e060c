"""`--mirror`, `fetch` and `load(URL)`, against a real S3 server."""

import shutil

import pytest

import sweeps
from support import s3
from support.launches import sweeps_command, write
from support.processes import eventually
from sweeps.store.remote.bucket import Bucket

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]

TRAIN = """
import os, time, sweeps

def train(n):
    stage = sweeps.current()
    saved = stage.checkpoint_dir / "step"
    began = int(saved.read_text()) if saved.exists() else 0
    saved.write_text("5")
    while n == 3 and not os.path.exists("go"):
        time.sleep(0.05)
    (stage.dir / "model").write_text(str(n))
    (stage.dir / "latest").symlink_to("model")
    return {"began": began}

def audit():
    return {"model": int((sweeps.current().dir_of("train") / "latest").read_text())}
"""
SPEC = """
freeze: true
grid: {n: [1, 2, 3]}
stages:
  train: {call: "train:train", preload: []}
  audit: {call: "train:audit", preload: []}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.S3Server(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path, {"train.py": TRAIN})
    for name, value in (s3.VARIABLES | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)


def ended_in(url):
    return (Bucket(url).read("journal.jsonl") or b"").count(b'"event":"end"')


def test_a_sweep_goes_on_after_its_launcher_and_its_disk_are_gone(server, start, launch, shell, tmp_path):
    first = start(SPEC, "--mirror", url := server.url("lost"), env=s3.VARIABLES)
    first.until(lambda: ended_in(url) == 4)
    running = next(event for event in first.events if event["event"] == "start" and event["run"] == "n=3")
    first.until(lambda: Bucket(url).listing(running["checkpoint"]))
    assert list(sweeps.load(url).runs["audit.model"][:2]) == [1, 2]
    first.end()
    shutil.rmtree(first.dir)

    (tmp_path / "go").touch()
    refused = launch(SPEC, "--mirror", url, env=s3.VARIABLES)
    assert refused.code == 2 and "sweeps fetch" in refused.output
    shell(f"sweeps fetch '{url}' out")
    again = launch(SPEC, "--mirror", url, env=s3.VARIABLES)
    assert again.code == 0 and again.executed == ["n=3:audit", "n=3:train"]
    assert sweeps.load(url).runs[["train.began", "audit.model"]].values.tolist() == [[0, 1], [0, 2], [5, 3]]
    assert not [
        path for path in again.dir.rglob("*") if path.is_file() and s3.SECRET.encode() in path.read_bytes()
    ]

    shell(f"sweeps fetch '{url}' copy")
    for name in ("model", "latest"):
        assert sorted(path.read_text() for path in (tmp_path / "copy").rglob(name)) == ["1", "2", "3"]
    assert launch(SPEC, out=tmp_path / "copy").code == 0
    assert len(sweeps.load(tmp_path / "copy").stages) == len(again.results.stages)


def test_an_outage_delays_the_mirror_and_fails_nothing(server, start, tmp_path):
    done = start(SPEC, "--mirror", url := server.url("outage"), env=s3.VARIABLES)
    done.until(lambda: ended_in(url) == 4)
    server.__exit__()
    try:
        (tmp_path / "go").touch()
        done.until(lambda: "falling behind" in done.output)
        eventually(lambda: sum(event["event"] == "end" for event in done.events) == 6)
    finally:
        server.__enter__()
    assert done.wait().code == 0 and "caught up" in done.output
    assert list(sweeps.load(url).runs["status"]) == ["ok"] * 3


def test_nothing_is_overwritten(launch, tmp_path):
    (tmp_path / "go").touch()
    url = f"file://{tmp_path}/mirror"
    assert launch(SPEC, "--mirror", url).code == 0
    shutil.copytree(tmp_path / "out", tmp_path / "older", symlinks=True)
    assert launch(SPEC, "--mirror", url, "--set", "n=[1,2,3,4]").code == 0
    assert launch(SPEC, out=tmp_path / "other").code == 0
    before = Bucket(url).read("journal.jsonl")
    assert "train.began" in sweeps_command("summary", url, "--metric", "train.began").stdout
    assert "holds another sweep" in launch(SPEC, "--mirror", url, out=tmp_path / "other").output
    assert "has work that" in launch(SPEC, "--mirror", url, out=tmp_path / "older").output
    assert "holds other files" in launch(SPEC, "--mirror", f"file://{tmp_path}/other").output
    assert "no credentials" in launch(SPEC, "--mirror", "s3://key:word@bucket/a?region=us-east-1").output
    assert sweeps_command("fetch", url, tmp_path / "other").returncode == 2
    assert Bucket(url).read("journal.jsonl") == before and ended_in(url) == 8
    assert sweeps_command("fetch", url, tmp_path / "older").returncode == 0
    assert len(sweeps.load(tmp_path / "older").runs) == 4
