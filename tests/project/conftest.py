import itertools
import shutil
from pathlib import Path

import pytest
import torch

import sweeps

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def one_thread():
    """As in a stage with the default of one CPU."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def new_stage(tmp_path, monkeypatch):
    """Call it to give the stage functions that are called next an empty folder."""
    numbers = itertools.count()

    def begin():
        monkeypatch.setenv("SWEEPS_DIR", str(tmp_path / f"stage{next(numbers)}"))
        return sweeps.current()

    return begin


@pytest.fixture
def project(tmp_path):
    """A copy of the bundled project, with the faults of `faults.py` to plant in it."""
    folder = tmp_path / "project"
    for name in ("tasks", "models", "analysis", "studies"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).with_name("faults.py"), folder)
    return folder
