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
    assert re.search(r"seconds is lower with fast=true than with fast=false \(ratio 0\.50\d, 95% int", said)
    assert re.search(
        r"accuracy ranges from 0\.8\d+ \(a=.*, and does not depend on fast; with one seed, the", said
    )
    assert "has not measured its noise. It takes 3 seeds" in said
    assert "highest" not in said and "lowest" not in said and "told apart" not in said


def test_the_seeds_that_it_asks_for_do_tell_the_points_apart(tmp_path):
    def train(x, seed, **_):
        return {"loss": 10 + seed % 3 / 10 + x * (0.1 + [0.1, -0.1, 0][seed % 3])}

    said = top(tmp_path / "few", {"x": [0, 1], "seed": [0, 1, 2]}, train)
    assert (
        "does not clearly differ between x=1 and x=0" in said and "About 10 seeds would separate them" in said
    )
    assert "is higher with x=1 than with x=0" in top(
        tmp_path / "more", {"x": [0, 1], "seed": [*range(10)]}, train
    )


def test_the_leading_points_are_named_together_and_failures_come_before_them(tmp_path):
    def train(x, seed, **_):
        if (x, seed) == (0, 1):
            return failed("ValueError: it blew up")
        return {"loss": [0.1, 1, 1, 5][x] * (1 + NOISE[10 * x + seed] / 100)}

    said = top(tmp_path, {"x": [0, 1, 2, 3], "seed": [0, 1, 2, 3]}, train)
    assert said.index("1 failed train: ValueError: it blew up") < said.index("train.loss is lowest")
    assert re.search(r"lowest with x=[12] or x=[12] \(means .*\), and the other point is clearly worse", said)
    assert "that leaves out 1 point with a failed run" in said and "with x=0" not in said


def test_one_seeds_luck_across_many_settings_is_no_effect(tmp_path):
    def train(x, setting, seed, **_):
        return {"loss": 10 + x * [1, -0.5, 0.2][seed] + NOISE[100 * x + 10 * setting + seed] / 100}

    for seeds in ([0, 1, 2], [0]):
        said = top(tmp_path / str(len(seeds)), {"x": [0, 1], "setting": [*range(9)], "seed": seeds}, train)
        assert " than " not in said
    assert "with one seed, the sweep has not measured its noise" in said


def test_an_axis_that_matters_is_not_followed_by_a_denial(tmp_path):
    def train(x, setting, seed, **_):
        return {"loss": (1 + 1.9 * x) * np.exp(NOISE[100 * x + 10 * setting + seed] / 3)}

    said = top(tmp_path, {"x": [0, 1], "setting": [*range(9)], "seed": [0, 1, 2]}, train)
    said = said[said.index("train.loss is") : said.index("train.wall_seconds")]
    assert re.fullmatch(
        r"train.loss is higher with x=1 than with x=0 \(ratio [23]\.\d+, 95% interval \S+ to \S+\), "
        r"over 3 seeds, each averaged over the other axes\. ",
        said,
    )
