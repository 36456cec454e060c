"""The wheel, as built from the sdist and installed in another environment."""

import importlib.metadata
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import sweeps
from support.launches import ROOT, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_has_only_our_top_level_names_and_no_stray_files(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names} == {
        "sweeps",
        "hydra_plugins",
        f"ray_sweeps-{sweeps.__version__}.dist-info",
    }
    assert {"sweeps/py.typed", "sweeps/bundled/grid.yaml", "sweeps/bundled/tasks/train.py"} <= set(names)
    assert [name for name in names if name.startswith("hydra_plugins")] == ["hydra_plugins/ray_sweeps.py"]
    assert not [name for name in names if "__pycache__" in name or "/results/" in name]


def test_the_default_spec_runs_alone_in_an_empty_folder(wheel, tmp_path):
    environment, folder = tmp_path / "env", tmp_path / "empty"
    venv.create(environment)
    python = environment / "bin/python"
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        wheel,
    ]
    subprocess.run(install, check=True, capture_output=True)
    # The libraries are borrowed. A path file does not bring in the path files of the folder that it names.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    write(folder, {"grid.yaml": (ROOT / "grid.yaml").read_text()})
    only = ["--only", "width=32", "--only", "depth=1", "--only", "batch_size=256", "--no-dashboard"]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    done = subprocess.run(
        [environment / "bin/sweeps", "launch", "grid.yaml", *only],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and f"bundled copy in {environment}" in done.stdout, done.stdout + done.stderr
    results = sweeps.load(folder / "results/grid")
    assert results.manifest["provenance"]["bundled"] and results.manifest["counts"]["ok"] == 4
    assert (folder / "results/grid/report.html").exists()


def test_this_install_hides_none_of_a_users_names(tmp_path):
    write(tmp_path, {"models/mine.py": "", "tasks.py": "MINE = 1", "sweeps/spec.yaml": ""})
    code = "import models.mine, tasks, sweeps; tasks.MINE, sweeps.current; assert len(models.__path__) == 1"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_oldest_versions_that_are_tested_are_the_floors(wheel):
    metadata = importlib.metadata.PathDistribution(
        zipfile.Path(wheel, f"ray_sweeps-{sweeps.__version__}.dist-info/")
    )
    required = [needed for needed in map(Requirement, metadata.requires) if not needed.marker]
    floors = {
        needed.name: Version(bound.version)
        for needed in required
        for bound in needed.specifier
        if bound.operator == ">="
    }
    pins = re.findall(r"^([\w-]+)==([\d.]*\d)", (ROOT / "constraints-oldest.txt").read_text(), re.MULTILINE)
    assert len(floors) == len(required) and floors == {name.lower(): Version(pin) for name, pin in pins}
    assert (
        f"python={metadata.metadata['Requires-Python'].removeprefix('>=')} "
        in (ROOT / "Makefile").read_text()
    )
