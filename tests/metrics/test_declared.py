"""Declared metrics: the spec's key, and the values that it gives."""

import math
import struct

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.errors import SweepError
from sweeps.metrics.declared import Reducer
from sweeps.spec.load import load_plan

STAGES = {"t": {"command": "echo"}, "e": {"command": "echo"}}
BEST = {"of": "t.loss", "take": "min"}


def declared(**metrics):
    return load_plan({"stages": STAGES, "metrics": metrics}).metrics


def reduced(rows, final=(), **metrics):
    return Reducer(declared(**metrics)).add(rows).end(dict(final))


def losses(*values):
    return [{"step": step, "loss": value} for step, value in enumerate(values)]


ALL = declared(
    **{
        f"{take}_{last}": {
            "of": "t.loss",
            "take": take,
            "when": "step % 3 != 1",
            **({"last": last} if last else {}),
        }
        for take in ("first", "last", "min", "max", "mean", "median")
        for last in (None, 4)
    }
)


@given(st.lists(st.none() | st.floats(-1e6, 1e6), max_size=20), st.integers(0, 20))
def test_each_take_is_what_pandas_gives_however_the_rows_arrive(values, cut):
    rows = losses(*values)
    taken = Reducer(ALL).add(rows[:cut]).add(rows[cut:]).values()
    counted = pd.Series([v for step, v in enumerate(values) if v is not None and step % 3 != 1], dtype=float)
    for each in ALL:
        part = counted.tail(each.last or 20)
        if part.empty:
            assert taken[each.name].value is None
        else:
            ends = {"first": part.iloc[0], "last": part.iloc[-1]}
            expected = ends[each.take] if each.take in ends else part.agg(each.take)
            assert taken[each.name].value == pytest.approx(expected, abs=1e-6)


def test_the_best_of_many_rows_is_not_forgotten():
    rows = [{"step": step, "loss": abs(step - 10), "acc": step} for step in range(10_000)]
    taken = reduced(rows, best=BEST, acc={"of": "t.acc", "at": "best"}).values()
    assert (taken["best"].value, taken["acc"].value) == (0, 10)


def test_at_finds_the_same_step_in_another_row_or_stage():
    rows = [*losses(3, 1, 2), *({"step": step, "acc": step / 10} for step in range(3))]
    assert reduced(rows, best=BEST, acc={"of": "t.acc", "at": "best"}).values()["acc"].value == 0.1
    best, acc = declared(best=BEST, acc={"of": "e.acc", "at": "best"})
    assert Reducer([acc], {"t": Reducer([best]).add(rows[:3])}).add(rows[3:]).values()["acc"].value == 0.1
    without = reduced([*rows[:3], rows[5]], best=BEST, acc={"of": "t.acc", "at": "best"})
    assert without.values()["acc"].value is None and "at the step where best" in next(without.warnings())


def test_at_tells_epochs_apart_whose_steps_start_anew():
    rows = [{"epoch": e, "step": 0, "loss": e} for e in (0, 1)] + [
        {"epoch": e, "step": 0, "acc": e} for e in (0, 1)
    ]
    assert reduced(rows, best=BEST, acc={"of": "t.acc", "at": "best"}).values()["acc"].value == 0


def test_a_threshold_holds_for_a_float32_of_it():
    rows = [{"step": 5, "acc": struct.unpack("f", struct.pack("f", 0.9))[0]}]
    assert reduced(rows, n={"of": "t.step", "take": "first", "when": "acc >= 0.9"}).values()["n"].value == 5


@pytest.mark.parametrize(
    ("values", "value", "diverged"),
    [
        ((2, 1, 1.9), 1, False),
        ((math.nan, 2, -math.inf, 1), 1, False),
        ((2, 1, math.nan), 1, True),
        ((2, 1, "NaN"), 1, True),
        ((2, 1, math.inf), 1, True),
        ((2, 1, 1e6), 1, False),
        ((-1, -50, -2), -50, False),
    ],
)
def test_nan_is_never_the_best_and_a_run_that_diverged_is_noted(values, value, diverged):
    rows = [row | {"acc": 0.5} for row in losses(*values)]
    reducer = reduced(rows, best=BEST, acc={"of": "t.acc", "at": "best"})
    assert reducer.values() == {"best": (value, diverged), "acc": (0.5, diverged)}
    assert bool(list(reducer.warnings())) == diverged


@pytest.mark.parametrize("take", ["last", "mean", "median"])
def test_nan_is_not_averaged_away(take):
    assert math.isnan(
        reduced(losses(1, 2, 3, math.nan), m={"of": "t.loss", "take": take}).values()["m"].value
    )


def test_a_nan_before_the_first_number_is_no_value():
    assert reduced(losses(math.nan, 1, 3), m={"of": "t.loss", "take": "mean"}).values()["m"] == (2, False)


def test_another_key_that_ends_in_nan_is_only_a_doubt():
    reducer = reduced([row | {"acc": 0.5} for row in losses(1, math.nan)], m={"of": "t.acc", "take": "max"})
    assert reducer.values()["m"] == (0.5, False) and "may have diverged" in next(reducer.warnings())


def test_a_nan_that_the_trainer_logs_as_zero_does_not_win():
    rows = [{"loss": 2, "grad_norm": 1.0, "acc": 0.5}, {"loss": 0.0, "grad_norm": math.nan, "acc": 0.5}]
    metrics = {"best": BEST, "last": {"of": "t.loss"}, "acc": {"of": "t.acc", "take": "mean"}}
    taken = reduced(rows, rows[-1], **metrics).values()
    assert taken["best"] == (2, True) and taken["acc"] == (0.5, False) and math.isnan(taken["last"].value)


def test_what_was_returned_is_the_last_value_but_no_further_row():
    metrics = {
        "last": {"of": "t.loss"},
        "mean": {"of": "t.loss", "take": "mean"},
        "only": BEST | {"of": "t.f1"},
    }
    taken = reduced(losses(1, 3), {"loss": 9, "f1": 0.5}, **metrics).values()
    assert [value for value, _ in taken.values()] == [9, 2, 0.5]


def test_an_unknown_name_is_a_warning_with_the_nearest():
    reducer = reduced(losses(1), a={"of": "t.los"}, b={"of": "t.loss", "when": "stpe > 0"})
    assert [text.partition(". ")[2] for text in reducer.warnings()] == [
        "Did you mean 'loss'?",
        "Did you mean 'step'?",
    ]


@pytest.mark.parametrize(
    ("metrics", "says"),
    [
        ({"a": {"of": "loss"}}, "Did you mean 't.loss'"),
        ({"a": {"of": "t.loss", "take": "best"}}, "last, first, min"),
        ({"a": {"take": "min"}}, "either `of: <stage>.<metric>` or `expr"),
        ({"a": {"of": "t.x", "at": "bets"}, "best": BEST}, "Did you mean 'best'"),
        ({"a": {"of": "t.x", "at": "a"}}, "has an `at` itself"),
        ({"a": {"of": "t.x", "at": "b"}, "b": {"of": "t.y", "take": "mean"}}, "no one row"),
        ({"a": {"of": "t.x", "at": "b"}, "b": {"of": "e.y"}}, "not a stage that t can read"),
        ({"a": {"of": "t.x", "at": "b", "take": "max"}, "b": BEST}, "picks the row already"),
        ({"a": {"of": "t.x", "when": "acc = 1"}}, "not an expression"),
        ({"status": BEST}, "built-in column"),
    ],
)
def test_a_mistake_is_an_error_before_anything_starts(metrics, says):
    with pytest.raises(SweepError, match=says):
        declared(**metrics)


def test_a_name_that_no_pattern_gives_is_an_error(tmp_path):
    (tmp_path / "train.py").write_text("print('loss 1')")
    stages = {"t": {"command": "python train.py", "parse": r"loss (?P<loss>\S+)"}}
    spec = {"project": str(tmp_path), "stages": stages, "metrics": {"a": {"of": "t.los"}}}
    with pytest.raises(SweepError, match="Did you mean 'loss'"):
        load_plan(spec)
    (tmp_path / "train.py").write_text("import sweeps; sweeps.current().log(los=1)")
    assert load_plan(spec).metrics


@pytest.mark.parametrize("glob", ["/tmp/a.csv", "../a.csv", "{project.dir}/a.csv", "out/{run.name}.csv"])
def test_read_stays_inside_the_attempts_folders(glob):
    with pytest.raises(SweepError, match=r"stages\.t\.read"):
        load_plan({"stages": {"t": {"command": "echo", "read": glob}}})
