import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.processes import eventually
from sweeps.metrics.rows import survey
from sweeps.store import lock
from sweeps.store.journal.journal_file import Journal, replay


class Sweep:
    """A launch's journal and files, written by hand: runs `r0`, `r1`, ... of one stage."""

    def __init__(self, folder, runs):
        folder.mkdir(exist_ok=True)
        self.folder, self.journal = folder, Journal(folder, replay(folder))
        self.state = self.journal.state
        launch = {"event": "launch", "time": 1.0, "holder": lock.this_process(), "name": "s", "spec": {}}
        self.journal.write({**launch, "provenance": {}, "definitions": {}, "grid": {}})
        rows = [[f"r{n}", f"r{n}", 0, {"n": n}, None, {}] for n in range(runs)]
        self.journal.write({"event": "runs", "digest": "", "stages": ["s"], "rows": rows})

    def start(self, run, rows=(), attempt=1, through=None):
        """`through` is the folder as the stage's machine sees it. Returns the metrics file."""
        place = f"runs/r{run}/s.{attempt}"
        start = {"event": "start", "job": f"r{run}/s", "attempt": attempt, "time": 2.0, "run": f"r{run}"}
        start |= {"checkpoint": "", "resumed": False, "definition": "", "values": {}, "consumed": {}}
        self.journal.write({**start, "replicas": [[place, "box"]]})
        path = (through or self.folder) / place / "metrics.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def end(self, run, path, attempt=1, **fields):
        found = survey(path)
        replica = {"status": "ok", "returncode": 0, "logged": found.kinds, "rows": found.rows, **fields}
        end = {"event": "end", "job": f"r{run}/s", "attempt": attempt, "time": 3.0, "cause": 0, "code": None}
        self.journal.write({**end, "replicas": [replica], "metrics": found.last})

    def run(self, run, rows=(), attempt=1, through=None, **fields):
        self.end(run, path := self.start(run, rows, attempt, through), attempt, **fields)
        return path

    def finish(self):
        self.journal.write({"event": "finish", "time": 4.0})
        self.journal.close()


@pytest.fixture(scope="session")
def sweep_in():
    return Sweep


@pytest.fixture(scope="session")
def format1():
    return Path(__file__).parent.parent / "fixtures/format1"


@pytest.fixture
def machines(isolated_as_root, tmp_path):
    """One folder as two machines see it: each remembers names and sizes for ten minutes, and has its own locks."""
    if not (shutil.which("bindfs") and Path("/dev/fuse").exists()):
        pytest.skip("needs bindfs and FUSE")
    server, *views = (tmp_path / name for name in ("server", "here", "there"))
    for folder in (server, *views):
        folder.mkdir()
    options = "negative_timeout=600,entry_timeout=600,attr_timeout=600"
    mounts = [subprocess.Popen(["bindfs", "-f", "-o", options, server, view]) for view in views]
    try:
        eventually(lambda: all(v.is_mount() or m.poll() for v, m in zip(views, mounts, strict=True)))
        if any(mount.poll() for mount in mounts):
            pytest.skip("FUSE cannot mount here")
        yield views
    finally:
        for mount in mounts:
            mount.terminate()
            mount.wait()
