import itertools

import pytest
from report.folders import write_sweep

import sweeps


@pytest.fixture
def sweep(tmp_path):
    """`write_sweep` into a new folder, loaded."""
    numbers = itertools.count()

    def make(grid, train, **options):
        return sweeps.load(write_sweep(tmp_path / f"sweep{next(numbers)}", grid, train, **options))

    return make
