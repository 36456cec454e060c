"""The embedded Ray's start when its processes are slow, stuck or dying, and the token that it asks for."""

import os
import subprocess
import sys
import urllib.error
import urllib.request
from unittest import mock

import pytest

from support.launches import ROOT, write
from support.processes import family, is_alive
from sweeps.backends.ray.startup import embedded
from sweeps.errors import SweepError

pytestmark = pytest.mark.slow

# Every Python process of the Ray imports this first. The keeper does what the next line of `script` says.
MISCHIEF = """
    import os, pathlib, subprocess, sys, time
    script = pathlib.Path(__file__).with_name("script")
    if "sweeps.backends.ray.startup.keeper" in " ".join(sys.orig_argv):
        line, _, rest = script.read_text().partition("\\n")
        script.write_text(rest)
        exec(line)
    elif "SLOW_AGENT" in os.environ and any(word.endswith("dashboard/agent.py") for word in sys.orig_argv):
        imported = [time.sleep(0.5) or b"x" * (2 << 20) for _ in range(34)]
"""


@pytest.fixture
def start_ray(tmp_path):
    started = []

    def start(*script, dashboard=False, **variables):
        write(tmp_path, {"sitecustomize.py": MISCHIEF, "script": "\n".join(script)})
        os.environ.update(variables, PYTHONPATH=str(tmp_path), HOME=str(tmp_path))
        started.append(embedded.EmbeddedRay(1, 0, dashboard))
        return started[-1]

    with mock.patch.dict(os.environ):
        yield start
    for ray in started:
        ray.stop()
        assert not ray.folder.exists()


def test_a_ray_whose_private_names_have_moved_is_named_once(launch, tmp_path):
    write(
        tmp_path,
        {"hooks/sitecustomize.py": "import sys; sys.modules['sweeps.backends.ray.startup.agents'] = None"},
    )
    done = launch(
        "stages: {go: {command: 'true'}}\n", on="embedded", env={"PYTHONPATH": f"{tmp_path}/hooks:{ROOT}"}
    )
    assert (
        done.code == 2 and done.output.count("It is tested with Ray") == 1 and "Traceback" not in done.output
    )


def test_a_slow_start_is_waited_for_and_then_asks_for_the_token(start_ray, monkeypatch, tmp_path):
    monkeypatch.setattr(embedded, "_SLOW_SECONDS", 2)
    monkeypatch.setattr(embedded, "_STALLED_SECONDS", 15)  # less than the agent takes
    said = []
    address = start_ray(dashboard=True, SLOW_AGENT="1", RAY_AUTH_MODE="disabled").address(said.append)
    assert said and all(line.startswith("Ray is still starting after") for line in said)

    def join(**variables):
        code = f"from sweeps.backends.ray.startup.connect import connect; print(connect({address!r}, {{}}))"
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
        env |= {"HOME": str(tmp_path / "stranger"), **variables}
        return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)

    for stranger in (join(), join(RAY_AUTH_MODE="disabled")):
        assert "did not accept the token" in stranger.stderr and "disabled" not in stranger.stderr
    dashboard = join(RAY_AUTH_TOKEN_PATH=str(tmp_path / ".ray/auth_token")).stdout.strip()
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{dashboard}/api/jobs/")


def test_a_start_that_dies_is_tried_again_and_at_last_without_the_dashboard(start_ray, tmp_path):
    ray = start_ray(
        "script.with_name('pid').write_text(str(subprocess.Popen(['sleep', '600']).pid)); os._exit(1)",
        "print('no memory left.', flush=True); os._exit(1)",
        dashboard=True,
    )
    (ray.folder / "host").mkdir()
    said = []
    assert ray.address(said.append).startswith("127.0.0.1:")
    assert [line for line in said if "still starting" not in line] == [
        "Ray did not start: its process ended without a word. Trying again.",
        "Ray did not start: no memory left. Trying again, without the dashboard.",
    ]
    assert (ray.folder / "host").exists() and not is_alive(int((tmp_path / "pid").read_text()))


def test_a_start_that_stalls_every_time_is_given_up(start_ray, monkeypatch):
    monkeypatch.setattr(embedded, "_STALLED_SECONDS", 1)
    before = set(family(os.getpid()))
    with pytest.raises(SweepError, match="did not start in 3 tries: it made no progress for 1 s"):
        start_ray(*["time.sleep(600)"] * 3).address()
    assert set(family(os.getpid())) <= before
