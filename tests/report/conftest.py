import itertools
from importlib import import_module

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


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of a page's words: its pictures take most of the time, and other tests draw them."""
    for module in ("figures", "metric_section", "search_section"):
        monkeypatch.setattr(
            import_module(f"sweeps.report.page.{module}"), "embed", lambda _: {"alt": "", "src": "data:,"}
        )
