"""What is refused, and what is warned of, before a search starts."""

import math

import pytest

from sweeps.errors import SweepError
from sweeps.spec.load import load_plan
from sweeps.spec.overrides import picks_search, select

X = {"x": {"from": 0, "to": 1}}
ARMS = {"grid": {"arm": ["a", "b"], "seed": [0, 1]}}
SHARED_LAST = {"go": {"command": "echo {args}"}, "sum": {"command": "true", "per": []}}


def until(**keys):
    return {"until_clear": {"metric": "go.loss", **keys}}


@pytest.mark.parametrize(
    ("space", "spec", "keys", "expected"),
    [
        ({"x": {"from": 1, "to": 0}}, {}, {}, "search.space.x: `from` must be below `to`"),
        ({"x": {"from": -5, "to": -1, "log": True}}, {}, {}, "not their exponents"),
        ({"x": {"from": 0, "to": float("inf")}}, {}, {}, "is not a number from"),
        ({"x": {"from": 0}}, {}, {}, "do not make a dimension"),
        ({"x": {"min": 0, "max": 1}}, {}, {}, "search.space.x.min: unknown key"),
        ({"x": {"from": 0, "to": 1, "step": 2}}, {}, {}, "only one value"),
        ({"x": [1, 1.0]}, {}, {}, "is there twice"),
        ({"x": 3}, {}, {}, "must be a list"),
        ({"arm": [1, 2]}, ARMS, {}, "the axis 'arm' sets this parameter too"),
        (X, {}, {"method": "grid"}, "needs a list, or a range with a `step`"),
        (X, {}, {"method": "bayes"}, "must be grid, random, sobol, tpe or gp"),
        (X, {}, {"trials": None}, "`trials` is missing"),
        (X, {}, {"trials": 10**30}, "the limit of 1,000,000"),
        (None, ARMS, {}, "`space` is missing"),
        (None, {}, {"method": "grid"}, "nothing to search"),
        (X, {}, {"metric": None, "goal": None}, "the method tpe needs a `metric`"),
        (X, {}, {"metric": "loss"}, "Did you mean 'go.loss'?"),
        (X, {}, {"goal": None}, "add `goal: min` or `goal: max`"),
        (
            X,
            {"metrics": {"acc": {"of": "go.acc", "goal": "max"}}},
            {"metric": "acc"},
            "declared with the goal max",
        ),
        (X, {}, {"stop_early": {"keep": 3}}, "a share from 0.01 to 0.9"),
        (X, ARMS, {"confirm": {"seed": [1, 2, 3]}}, "the search uses 1 too"),
        (X, {"params": {"seed": 3}}, {"confirm": {"seed": [1, 2, 3]}}, "the search uses 3 too"),
        (X, ARMS, {"confirm": {"seed": 5}}, "must be a list"),
        (X, ARMS, {"confirm": {"seeds": [5, 6]}}, "Did you mean 'seed'?"),
        (X, ARMS, {"confirm": {"arm": "a", "seed": [5]}}, "would change the axis 'arm'"),
        (X, {"params": {"epochs": 1}}, {"confirm": {"epochs": 9}}, "give fresh seeds"),
        (X, ARMS, {"confirm": {"repeats": 3}}, "the search's own seeds again"),
        (X, {"where": "x > 2"}, {}, "leaves no point"),
        (X, {"derive": {"y": "1 / x"}}, {}, "derive.y: cannot be computed"),
        (X, {"stages": {"go": {"command": "echo {args}", "cpus": "{x}"}}}, {}, "stages.go.cpus"),
        (X, {"stages": SHARED_LAST}, {}, "runs that are yet to be drawn"),
        (X, ARMS | {"reference": {"arm": "c"}}, {}, "no arm has these values"),
        (X, ARMS | {"include": [{"arm": "c", "seed": 0}]}, {}, "Remove `include`"),
        (X, {"order": "shuffled"}, {}, "Only the method grid takes an `order`"),
        (X, ARMS | until(), {}, "Add `confirm`"),
        (X, until(), {"confirm": {"seed": [5]}}, "only one arm"),
    ],
)
def test_a_faulty_search_is_refused(error, space, spec, keys, expected):
    assert expected in error(space, spec, **keys)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"grid": {"arm": [1, 2]}} | until(), "'seed' is none"),
        ({"grid": {"seed": [1, 2]}} | until(), "only one point"),
        (ARMS | until(over="arm"), "must be integers"),
        (ARMS | until(over="repeats"), "repeats add none"),
        ({"grid": {"arm": [1, 2], "seed": [*range(9)]}} | until(max=5), "there are 9 from the start"),
        (ARMS | until(margin=5), "a share between 0 and 1"),
        (ARMS | until() | {"reference": {"seed": 0}}, "must share its values"),
    ],
)
def test_a_faulty_until_clear_is_refused(spec, expected):
    with pytest.raises(SweepError, match=expected):
        load_plan(spec | {"stages": {"go": {"command": "echo {args}"}}})


def test_what_a_search_varies_must_reach_a_stage(plan):
    confirm = {"seed": [1, 2, 3]}
    assert plan(X, {"grid": {"arm": [1, 2]}}, confirm=confirm).warnings == []
    warnings = plan(X, {"stages": {"go": {"command": "echo"}}}, confirm=confirm).warnings
    assert [text.split(": ")[1] for text in warnings] == ["search.space.x", "search.confirm.seed"]


def test_an_arm_that_is_wholly_excluded_is_no_arm_and_only_arms_can_be_picked_at_first(plan):
    planned = plan(
        X,
        {"grid": {"arm": list("abc"), "seed": [0, 1]}, "exclude": [{"arm": "b"}], "where": "0.7 < x < 0.72"},
    )
    assert planned.search.arms == [{"arm": "a"}, {"arm": "c"}] and select(planned, [("arm", "c")]) == []
    assert [picks_search(planned, [("arm", "c")], arm, 0) for arm in planned.search.arms] == [False, True]
    for only, expected in ((("arm", "b"), "leaves no run"), (("seed", 0), "Only an arm")):
        with pytest.raises(SweepError, match=expected):
            select(planned, [only])


def test_set_reaches_into_a_search(plan):
    document = plan(X).document
    search = load_plan(document, {"search.trials": 7, "x": {"from": 2, "to": 3}}).search
    assert (search.trials, search.space["x"].at(1)) == (7, 3)
    with pytest.raises(SweepError, match=r"--set search\.trials: this must be a whole number"):
        load_plan(document, {"search.trials": "many"})


def test_luck_that_would_pass_for_a_result_is_warned_of(plan):
    assert plan(X, confirm={"repeats": 3}).warnings == []
    assert "keeps the search's seed" in plan(X, {"params": {"seed": 0}}, confirm={"repeats": 3}).warnings[0]
    assert "as if they were" in plan(X, {"params": {"epochs": 1}}, confirm={"epochs": [2, 3, 4]}).warnings[0]
    assert "only finds lucky runs" in plan({"seed": [1, 2]}).warnings[0]


def test_nan_is_within_no_bounds():
    search = {
        "space": {"x": [1, 2]},
        "metric": "t.x",
        "goal": "min",
        "trials": 2,
        "stop_early": {"keep": math.nan},
    }
    with pytest.raises(SweepError, match="a share from"):
        load_plan({"search": search, "stages": {"t": {"command": "echo {x}"}}})
