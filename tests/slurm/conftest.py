import shutil

import pytest

from support.slurm import Slurm


@pytest.fixture
def slurm(isolated_as_root):
    """Each node has room for several jobs."""
    if not shutil.which("slurmctld"):
        pytest.skip("needs Slurm, as in Debian's slurm-wlm")
    with Slurm(cpus=8) as slurm:
        yield slurm
