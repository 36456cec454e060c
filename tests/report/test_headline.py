"""The top of the report says what is known, and no more."""

import re

import numpy as np
import pytest
from report.folders import failed
from report.test_page import page_of, words

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("undrawn")]
NOISE = np.random.default_rng(0).normal(0, 1, 1000)


def top(folder, grid, train, **options):
    return words(page_of(folder, grid, train, **options), "outcome")


def test_single_runs_name_no_winner_but_an_axis_that_matters_everywhere_leads(tmp_path):
    def train(a, b, fast, **_):
        noise = NOISE[100 * a + 10 * b + fast]
        return {
            "accuracy": 0.9 + NOISE[10 * a + b] / 100,
            "seconds": (a + b) / (1 + fast) * (1 + noise / 100),
        }

    said = top(tmp_path, {"a": [1, 2], "b": [1, 2, 3], "fast": [False, True]}, train, params={"seed": 7})
    speed, quality = said.split("train.accuracy")
    assert re.search(r"fast=true is lower than false: 0\.50\d\S \[0\.4\d+, 0\.5\d+\]", speed)
    assert quality.startswith(" The 6 points cannot be told apart.") and "No effect at all: fast." in quality
    assert "at least 3 seeds" in quality and "Highest" not in said and "Lowest" not in said


def test_the_seeds_that_it_asks_for_do_tell_the_points_apart(tmp_path):
    def train(x, seed, **_):
        return {"loss": 10 + x * (0.1 + [0.1, -0.1, 0][seed % 3])}

    said = top(tmp_path / "few", {"x": [0, 1], "seed": [0, 1, 2]}, train)
    assert "The 2 points cannot be told apart." in said and "About 10 seeds would separate them" in said
    assert "Lowest at x=0 Clearly better" in top(
        tmp_path / "more", {"x": [0, 1], "seed": [*range(10)]}, train
    )


def test_the_leading_points_are_named_together_and_failures_come_before_them(tmp_path):
    def train(x, seed, **_):
        if (x, seed) == (0, 1):
            return failed("ValueError: it blew up")
        return {"loss": [0.1, 1, 1, 5][x] * (1 + NOISE[10 * x + seed] / 100)}

    said = top(tmp_path, {"x": [0, 1, 2, 3], "seed": [0, 1, 2, 3]}, train)
    assert said.index("1 failed train: ValueError: it blew up") < said.index(
        "Clearly worse than the best: 1 of 3"
    )
    assert re.search(r"The other 2 cannot be told apart.*x=[12]; x=[12]\.", said)
    assert "Not ranked: 1 point with a failed run" in said and "Lowest" not in said


def test_one_seeds_luck_across_many_settings_is_no_effect(tmp_path):
    def train(x, setting, seed, **_):
        return {"loss": 10 + x * [1, -0.5, 0.2][seed] + NOISE[100 * x + 10 * setting + seed] / 100}

    assert " than " not in top(
        tmp_path / "a", {"x": [0, 1], "setting": [*range(9)], "seed": [0, 1, 2]}, train
    )
    said = top(tmp_path / "b", {"x": [0, 1], "setting": [*range(9)], "seed": [0]}, train)
    assert "x=1 is higher than 0" in said and "but from only 1 seed" in said
