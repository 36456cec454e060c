import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from support import browsers, network
from support.clusters import Cluster
from support.launches import Launch, write

ISOLATED_AS_ROOT = network.isolate() and os.geteuid() == 0

# Without bytecode, each of a launch's processes would compile the package again.
for name in ("RAY_ADDRESS", "CUDA_VISIBLE_DEVICES", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)

# Under nohup or `&`, launches would inherit ignored signals. A handler is not inherited.
for signum in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(signum) == signal.SIG_IGN:
        signal.signal(signum, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """Sweeps claim cores within a network, so each worker needs its own. Only root can give them that."""
    return min(len(os.sched_getaffinity(0)), 4) if ISOLATED_AS_ROOT else 0


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The cases on the shared cluster are slow, as it has to start first."""
    for item in items:
        if "[cluster]" in item.name or "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def isolated_as_root():
    if not ISOLATED_AS_ROOT:
        pytest.skip("needs root, for a private network and private mounts")


@pytest.fixture(scope="session")
def cluster():
    with Cluster("--num-cpus=2", "--num-gpus=0", "--include-log-monitor=False") as shared:
        yield shared


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as started:
        yield started


@pytest.fixture
def start(request, tmp_path):
    """Starts the launcher on a spec's path, or on YAML text, which is written to `tmp_path`.

    `on` is a cluster, "cluster" for the one that the tests share, "embedded", or by default the local backend.
    The report takes longer than a small sweep, so it is drawn only with `report=True`.
    """
    launches = []

    def start(spec, *arguments, on="local", out=None, env=None, wrapper=(), report=False):
        if isinstance(spec, str) and "\n" in spec:
            write(tmp_path, {"spec.yaml": spec})
            spec = tmp_path / "spec.yaml"
        if on == "embedded":
            variables = {"HOME": str(tmp_path / "home"), "MPLCONFIGDIR": str(_MATPLOTLIB)}
            (tmp_path / "home").mkdir(exist_ok=True)
        elif on == "local":
            variables = {"SWEEPS_TEST_LOCAL": "1"}
            is_sized = "--cpus" in arguments or "RAY_ADDRESS" in (env or {})
            arguments = arguments if is_sized else (*arguments, "--cpus", 2)
        else:
            on = request.getfixturevalue("cluster") if on == "cluster" else on
            variables = on.env | {"RAY_ADDRESS": on.address, "MPLCONFIGDIR": str(_MATPLOTLIB)}
        variables |= {} if report else {"SWEEPS_TEST_NO_REPORT": "1"}
        launches.append(
            Launch(spec, arguments, out or tmp_path / "out", variables | (env or {}), tmp_path, wrapper)
        )
        return launches[-1]

    yield start
    for launch in launches:
        launch.end()
        print(launch.output[-6000:])  # shown if the test has failed


# With a private home, matplotlib would list the fonts again for each launch.
_MATPLOTLIB = Path(os.environ.get("MPLCONFIGDIR") or Path.home() / ".cache" / "matplotlib")


@pytest.fixture
def launch(start):
    """Like `start`, but waits for the end."""
    return lambda *arguments, **options: start(*arguments, **options).wait()
