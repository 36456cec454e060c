"""A quick version of the benchmark of verdicts: equal methods are seldom called different, and gaps are found."""

import numpy as np
import pytest

from benchmarks import verdicts

STUDIES = 1000
MOST_FALSE = 0.07  # 5%, and three standard errors of so few studies


@pytest.mark.parametrize("design", verdicts.GRIDS)
def test_equal_methods_in_a_grid_are_seldom_called_different(design):
    assert verdicts.GRIDS[design](STUDIES, 0) <= MOST_FALSE


@pytest.mark.parametrize("design", ["seeds", "tasks", "folds", "crossed seeds", "unequal spread"])
def test_a_wide_gap_is_found(design):
    assert verdicts.GRIDS[design](200, 5) >= 0.95


@pytest.mark.parametrize(("dimensions", "noise"), [(1, 0.05), (6, 0.01)])
def test_equal_methods_with_different_optima_are_seldom_called_different(dimensions, noise):
    pool = verdicts.winners(verdicts.bowl(dimensions, noise), 40, "random")
    assert np.isfinite(pool).all()
    for looks in (verdicts.LOOKS[:1], verdicts.LOOKS):
        assert verdicts.searched(pool, STUDIES, 0, looks)[0] <= MOST_FALSE
    assert verdicts.searched(pool, 200, 2, verdicts.LOOKS)[0] >= 0.95
    assert dimensions == 1 or verdicts.searched(pool, 200, 0, (1,))[0] > 0.5, (
        "one search is no sample of a method"
    )
