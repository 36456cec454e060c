import html
import math
import re
import warnings

import numpy as np
import pytest
from report.folders import Ended, failed, write_sweep

import sweeps
from sweeps.report.page import write_report

GRID = {"kind": ["a", "b"]}
NOISE = [1.0, 1.02, 0.99, 1.01, 0.98, 1.0]


def timed(odd=None, **changes):
    """Steady times, but for the changes to one run; or to all the runs of one kind."""

    def train(kind, repeat, **_):
        usual = {"metrics": {"seconds": NOISE[repeat]}}
        return Ended(**{**usual, **changes} if odd in ((kind, repeat), kind) else usual)

    return train


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = call()
    assert all(warning.filename == __file__ for warning in caught)
    return table["notes"].tolist(), [str(warning.message) for warning in caught]


def test_a_clean_sweep_gets_no_warning(sweep):
    results = sweep(GRID, timed(), repeats=6)
    assert said(lambda: results.summary("seconds")) == (["", ""], [])
    assert said(lambda: results.compare("seconds"))[1] == []


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"replica": {"hardware": "Other CPU"}}, "mixes hardware (Test CPU / Other CPU)"),
        ({"replica": {"cpus": None}}, "1 ran unpinned"),
        (
            {"seconds": 9, "replica": {"cpu_seconds": 4.5, "cpu_wait_seconds": 4.5}},
            "1 had to wait for a core",
        ),
        ({"seconds": 65, "replica": {"paused_seconds": 60}}, "1 had a pause"),
        ({"replica": {"gpu_shared": True}}, "1 shared a GPU"),
        ({"stale": True}, "counted 1 stale run"),
        ({"retried": True, "resumed": True}, "1 took several attempts"),
        ({"status": "timeout"}, "left out 1 timeout"),
        ({"metrics": {"seconds": 1.6}}, "kind=b-rep2 is an outlier (1.6; median 1.005)"),
    ],
)
def test_one_odd_run_is_noted_on_its_row_and_warned_of(sweep, changes, note):
    results = sweep(GRID, timed(("b", 2), **changes), repeats=6)
    notes, (message,) = said(lambda: results.summary("seconds"))
    assert notes == ["", note]
    assert message.startswith(f"train.seconds at kind=b: {note}. ")
    for baseline, expected in (("a", note), ("b", f"baseline: {note}")):
        (found,), (message,) = said(lambda: results.compare("seconds", {"kind": baseline}))  # noqa: B023
        assert expected in found and expected in message


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"replica": {"cpus": None}}, "2 ran unpinned"),
        ({"retried": True, "resumed": True}, "2 took several attempts"),
    ],
)
def test_a_shared_stage_is_doubted_for_the_runs_that_share_it_and_no_others(sweep, changes, note):
    def train(kind, **_):
        return Ended({"seconds": 1}, seconds=2, **changes) if kind == "b" else Ended({"seconds": 1})

    notes, _ = said(lambda: sweep(GRID, train, per=["kind"], repeats=2).summary("seconds"))
    assert note not in notes[0] and note in notes[1]


def test_an_attempt_that_started_afresh_timed_all_the_work(sweep):
    results = sweep(GRID, timed(("b", 2), retried=True), repeats=6)
    assert said(lambda: results.summary("seconds"))[1] == []


def test_a_baseline_on_other_hardware_is_warned_of(sweep):
    results = sweep(GRID, timed("b", replica={"hardware": "Other CPU"}), repeats=6)
    assert said(lambda: results.summary("seconds"))[1] == []
    assert "mixes hardware (Other CPU; baseline Test CPU)" in said(lambda: results.compare("seconds"))[1][0]


def test_only_the_stage_that_made_the_metric_is_judged(sweep):
    def audit(repeat, **_):
        return Ended(replica={"hardware": f"CPU {repeat}", "cpus": None})

    results = sweep(GRID, timed(), audit=audit, repeats=6)
    assert said(lambda: results.summary("seconds"))[1] == []
    assert len(said(lambda: results.summary("audit.wall_seconds"))[1]) == 2


def test_pinning_does_not_matter_to_quality(sweep):
    results = sweep(
        GRID, lambda repeat, **_: Ended({"loss": NOISE[repeat]}, replica={"cpus": None}), repeats=6
    )
    assert said(lambda: results.summary("loss"))[1] == []


@pytest.mark.parametrize(
    ("metric", "value", "wall", "short"),
    [
        ("wall_seconds", None, 0.03, True),
        ("fit_seconds", 0.002, 1, True),
        ("fit_ms", 2, 1, True),
        ("fit_ms", 200, 1, False),
        ("latency_seconds", 0.002, 1, False),
        ("steps_per_second", 500, 0.03, True),
        ("steps_per_second", 0.001, 1, False),
    ],
)
def test_times_too_short_to_trust(sweep, metric, value, wall, short):
    results = sweep({}, lambda **_: Ended({metric: value} if value else {}, seconds=wall))
    assert any("too short to time" in text for text in said(lambda: results.summary(metric))[1]) == short


def test_drift_over_the_rounds(sweep):
    def train(kind, repeat):
        return {"seconds": {"a": 1, "b": 9}[kind] * NOISE[repeat] * 1.05**repeat}

    results = sweep(GRID, train, repeats=6)
    (message,) = said(lambda: results.summary("seconds"))[1]
    assert "drift +26% from the first round to the last" in message


def test_plain_noise_is_seldom_called_drift_or_an_outlier(sweep):
    results, rng, alarms = sweep(GRID, timed(), repeats=6), np.random.default_rng(0), 0
    for _ in range(60):
        results.runs["train.seconds"] = rng.lognormal(0, 0.05, 12)
        alarms += bool(said(lambda: results.summary("seconds"))[1])
    assert alarms <= 4


def test_five_seeds_at_many_points_seldom_have_an_outlier(sweep):
    results = sweep({"x": list(range(12)), "seed": list(range(5))}, lambda **_: {"loss": 1})
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(20):
        results.runs["train.loss"] = (1 + results.runs["x"]) * rng.normal(1, 0.15, 60)
        alarms += bool(said(lambda: results.summary("loss"))[1])
    assert alarms <= 1


def test_an_unknown_metric_under_one_seed_is_warned_of(sweep):
    results = sweep({}, lambda repeat, **_: {"score": NOISE[repeat]}, params={"seed": 0}, repeats=6)
    assert "all repeats share one seed" in said(lambda: results.summary("score"))[1][0]


def test_a_point_timed_in_a_later_launch_is_warned_of(tmp_path):
    write_sweep(tmp_path, {"kind": ["a"]}, timed(), repeats=6)
    results = sweeps.load(write_sweep(tmp_path, GRID, timed(), repeats=6))
    assert "timed in another launch" in said(lambda: results.compare("seconds"))[1][0]


def test_a_sweep_with_no_ok_run_is_summarized(sweep):
    results = sweep(GRID, lambda **_: failed(), repeats=3)
    assert all("left out 3 failed" in note for note in said(lambda: results.summary("wall_seconds"))[0])
    assert "baseline: left out 3 failed" in said(lambda: results.compare("wall_seconds"))[0][0]


@pytest.mark.parametrize(
    ("cores", "seconds", "cpu", "wait", "warned"),
    [
        (1, 100, 97, 3, False),  # the launcher and Ray also run somewhere
        (1, 0.5, 0.25, 0.25, False),  # a short stage, while its neighbour started
        (1, 100, 99, 300, False),  # four threads of its own on one core
        (8, 100, 770, 25, False),  # eight threads that each waited a little
        (1, 100, 80, 320, True),  # four threads, and a stranger's
        (8, 100, 400, 400, True),
        (1, 100, 20, 20, True),  # it sleeps much, and waits when it wakes
    ],
)
def test_only_waiting_for_other_work_is_warned_of(sweep, cores, seconds, cpu, wait, warned):
    replica = {"cpus": list(range(cores)), "cpu_seconds": cpu, "cpu_wait_seconds": wait, "paused_seconds": 0}
    results = sweep({}, lambda **_: Ended({"loss": 1}, seconds=seconds, replica=replica))
    assert ["wait for a core" in m for m in said(lambda: results.summary("wall_seconds"))[1]] == [
        True
    ] * warned
    assert said(lambda: results.summary("loss"))[1] == []


def test_text_among_numbers_is_warned_of_wherever_the_metric_is_used(sweep, undrawn):
    def train(kind, repeat):
        odd = (kind, repeat) == ("b", 1)
        loss = "12,500" if odd else NOISE[repeat] + (kind == "b")
        return {"loss": loss, "count": [1] if odd else 1, "gap": math.nan if odd else 1, "name": kind}

    results = sweep(GRID, train, repeats=6)
    for ask in (results.summary, results.compare, results.best):
        with pytest.warns(UserWarning) as caught:
            ask("loss")
        assert any("at kind=b: 1 gave text, such as '12,500'" in str(warning.message) for warning in caught)
    page = html.unescape(write_report(results.dir).read_text())
    assert re.findall(r"<li>(\S+): 1 run gave text", page) == ["train.loss", "train.count"]
    assert "cannot be compared between kind=b and kind=a" in page
