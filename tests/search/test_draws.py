"""What is drawn, and what a later launch makes of it."""

import math
import statistics

import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import create_trial

from support.searches import Searched
from sweeps.plan.learning import Learner
from sweeps.spec.load import load_plan
from sweeps.spec.search.space import read_dimension
from sweeps.values import KeptFloat, as_argument, canonical

UNIT = {"from": 0, "to": 1}
MIXED = {
    "lr": {"from": 1e-5, "to": 1e-1, "log": True},
    "layers": {"from": 1, "to": 8, "step": 1},
    "flag": [1, True, "1", None, [1, 2]],
}


def bowl(point):
    return (math.log10(point["lr"]) + 3) ** 2 + abs(point["layers"] - 3) / 4 + (point["flag"] is not True)


@pytest.mark.parametrize("method", ["random", "sobol", "tpe", "gp"])
def test_a_search_that_is_broken_off_draws_what_an_unbroken_one_does(plan, method):
    trials = 12 if method == "gp" else 16
    planned, state = plan(MIXED, {"where": "layers != 4"}, method=method, trials=trials), None
    whole = Searched(planned, bowl).search().points
    for most in (1, 7, 11, trials):
        broken = Searched(planned, bowl, state).search(most=most)
        state = broken.state
    assert canonical(broken.points) == canonical(whole) and len(set(map(canonical, whole))) == trials
    assert [row.trial for row in state.grid] == list(range(trials)) and not state.former
    assert all(1e-5 <= p["lr"] <= 0.1 and type(p["layers"]) is int and p["layers"] != 4 for p in whole)


@pytest.mark.parametrize("method", ["random", "sobol"])
def test_blind_methods_draw_the_same_at_any_parallelism_and_in_each_arm(plan, method):
    def points(at_once, **keys):
        return (
            Searched(plan(MIXED, {"grid": {"arm": ["a", "b"]}}, method=method, **keys), bowl)
            .search(at_once)
            .points
        )

    assert (first := points(1)) == points(7) != points(1, seed=1)
    assert first[:20] == first[20:]


def test_sobol_points_are_spread_evenly(plan):
    points = Searched(plan({"x": UNIT, "y": UNIT}, method="sobol", trials=16)).search().points
    assert len({(int(p["x"] * 4), int(p["y"] * 4)) for p in points}) == 16


def test_tpe_proposes_what_optunas_own_study_would(plan):
    ranges = {"x": FloatDistribution(-5, 10), "lr": FloatDistribution(1e-5, 0.1, log=True)}
    planned = plan({"x": {"from": -5, "to": 10}, "lr": MIXED["lr"]}, trials=25)
    trials = Searched(planned, lambda p: p["x"] ** 2 + p["lr"]).search().source.arms[0].trials
    for seed in range(5):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
        study.add_trials(create_trial(params=t.point, distributions=ranges, value=t.mean) for t in trials)
        ours = Learner(planned.search.space_of({}), "tpe").propose(trials, [], seed)
        assert ours == pytest.approx(study.ask(ranges).params, rel=1e-3, abs=1e-4)


def test_tpe_learns_and_keeps_away_from_where_trials_fail(plan):
    def cliff(point):  # better and better, up to where it diverges
        return math.nan if point["x"] > 0.4 else -point["x"]

    later = Searched(plan({"x": UNIT}, trials=50), cliff).search().points[20:]
    assert sum(p["x"] > 0.5 for p in later) < 10  # at random 15, and far more if failures taught nothing
    assert statistics.median(p["x"] for p in later) == pytest.approx(0.35, abs=0.1)


@pytest.mark.parametrize("method", ["tpe", "gp"])
def test_points_under_way_are_not_piled_on(plan, method):
    if method == "gp" and optuna.__version__.startswith("4."):
        pytest.skip("Optuna's Gaussian process allows for them only from release 5")

    def spread(remembers):
        planned = plan({"x": UNIT, "y": UNIT}, method=method, trials=40)
        searched = Searched(planned, lambda p: math.dist(p.values(), (0.3, 0.6))).search(most=ended)
        arm, points = (source := searched.source).arms[0], []
        for number in range(ended, ended + under_way):
            points.append(arm.draws.next(number, arm.trials, set()))
            if remembers:
                source.add_trial(arm, points[-1])
        return sum(min(math.dist(a.values(), b.values()) for b in points if b is not a) for a in points)

    ended, under_way = (10, 2) if method == "gp" else (20, 16)
    assert spread(True) > 1.5 * spread(False)


@pytest.mark.parametrize("method", ["grid", "random", "sobol", "tpe"])
def test_a_small_space_ends_when_it_is_used_up(plan, method):
    space = {"a": {"from": 1, "to": 5, "step": 1}, "b": {"values": [0, 1, 2], "weights": [1, 1, 1e-9]}}
    searched = Searched(
        plan(space, {"exclude": [{"a": 2}]}, method=method, trials=99), lambda p: p["a"]
    ).search()
    assert sorted((p["a"], p["b"]) for p in searched.points) == [
        (a, b) for a in (1, 3, 4, 5) for b in range(3)
    ]
    assert not searched.source.can_draw(searched.source.arms[0])


def test_an_edited_search_keeps_the_trials_that_it_could_have_drawn(plan):
    first = Searched(plan({"x": UNIT}, {"params": {"decay": 0.5}}, trials=8), lambda p: p["x"]).search()
    xs, ids, state = [p["x"] for p in first.points], {row.id for row in first.state.grid}, first.state

    def again(space, spec=None, **keys):
        return Searched(plan(space, spec or {"params": {"decay": 0.5}}, **keys), lambda p: p["x"], state)

    wider = again({"x": {"from": -1, "to": 2}, "decay": UNIT}, trials=9).search()
    assert [p["x"] for p in wider.points[:8]] == xs and ids < {row.id for row in state.grid}
    assert [p["x"] for p in again({"x": {"from": 0, "to": 0.5}}).points] == [x for x in xs if x <= 0.5]
    assert len(again({"x": UNIT}, trials=8).points) == 8
    assert [p["x"] for p in again({"x": UNIT}, trials=3).points] == xs[:3]
    assert again({"x": UNIT}, {"params": {"decay": 0.25}}).points == []
    seeded = again({"x": UNIT}, {"params": {"decay": 0.5}, "grid": {"seed": [0, 1]}, "implied": {"seed": 0}})
    assert len(state.grid) == 16 and ids < {row.id for row in state.grid} and len(seeded.points) == 8


def test_a_plain_grid_keeps_its_ids_and_names_under_the_method_grid():
    spec = {"grid": {"size": {"cases": {"s": {"w": 1}, "l": {"w": 2}}}, "lr": [0.1, 1.0], "seed": [0, 1]}}
    spec |= {"exclude": [{"size": "l", "lr": 1}], "stages": {"go": {"command": "echo {args}"}}}
    searched = Searched(load_plan(spec | {"search": {"method": "grid"}})).search()
    again = Searched(load_plan(spec | {"search": {"method": "grid"}}), state=searched.state)
    assert [run[:4] for run in again.plan.runs] == [run[:4] for run in load_plan(spec).runs]
    assert [run.trial for run in again.plan.runs] == [0, 0, 1, 1, 2, 2]
    assert as_argument(again.plan.runs[2].params["lr"]) == "1.0"


def test_winners_are_confirmed_on_fresh_seeds_and_a_former_winner_leaves(plan):
    def planned(trials):
        spec = {"params": {"epochs": 1}, "grid": {"arm": ["a", "b"], "seed": [0, 1]}, "run_name": "{arm}"}
        return plan(
            {"x": UNIT},
            spec | {"run_name": "{arm}{seed}"},
            method="random",
            trials=trials,
            searches=1,
            confirm={"seed": [7, 8, 9], "epochs": 5},
        )

    first = Searched(planned(2), lambda p: p["x"]).search()
    added = [row for row in first.state.grid if row.phase == "confirm"]
    assert [(run.params["arm"], run.params["seed"]) for run in added] == [
        *zip("abbaab", [7, 7, 8, 8, 9, 9], strict=True)
    ]
    assert {(run.params["x"], run.params["epochs"]) for run in added} == {
        (min(p["x"] for p in half), 5) for half in (first.points[:2], first.points[2:])
    }
    same = Searched(planned(2), lambda p: p["x"], first.state)
    assert (
        not (source := same.source).unconfirmed(source.arms)
        and len({run.name for run in same.plan.runs}) == 14
    )

    more = Searched(planned(30), lambda p: p["x"], first.state).search(most=29)
    assert {row.phase for row in more.state.grid} == {"search"} and len(more.state.former) == 6
    more.search()
    assert {row.trial for row in more.state.grid if row.phase == "confirm"} == {
        arm.winner.number for arm in more.source.arms
    }


def test_samples_grow_by_looks_and_a_baseline_only_as_far_as_needed():
    spec = {
        "grid": {"arm": list("abc"), "seed": [5]},
        "reference": {"arm": "a"},
        "stages": {"go": {"command": "echo {args}"}},
    }
    planned = load_plan(spec | {"until_clear": {"metric": "go.loss", "max": 14}})
    assert planned.until_clear.looks == [3, 6, 14] and len(planned.runs) == 9
    state = None
    for unclear, counts in (("ab", [6, 6, 3]), ("ac", [6, 6, 6]), ("ac", [14, 6, 14]), ("ac", [14, 6, 14])):
        launch = Searched(planned, state=state)
        state = launch.state
        launch.look({row.id for row in state.grid if row.params["arm"] in unclear})
        assert [sum(row.params["arm"] == arm for row in state.grid) for arm in "abc"] == counts
    by_id = {row.id: row.params for row in state.grid}
    assert all(by_id[row.reference] == row.params | {"arm": "a"} for row in state.grid)
    assert {params["seed"] for params in by_id.values()} == set(range(5, 19))


@pytest.mark.parametrize(
    ("keys", "values"),
    [
        ({"from": 0.1, "to": 0.35, "step": 0.1}, [0.1, 0.2, 0.3]),
        ({"from": 1, "to": 3, "step": 1, "log": True}, [1, 2, 3]),
        ({"from": 1e3, "to": 3e3, "step": 1e3}, [1000, 2000, 3000]),
        ({"from": 0, "to": 1, "step": 0.5}, [KeptFloat(0), 0.5, KeptFloat(1)]),
        ({"from": 3, "to": 17, "round": 8}, [8, 16]),
        ({"from": 3, "to": 17, "round": 8, "clip": False}, [0, 8, 16]),
    ],
)
def test_stepped_values_are_exact(keys, values):
    dimension = read_dimension("x", keys)
    drawn = sorted({dimension.at(share / 100) for share in range(101)})
    assert [(value, type(value)) for value in drawn] == [(value, type(value)) for value in values]
    assert (
        [dimension.nth(i) for i in range(dimension.size)]
        == values
        == [dimension.at(dimension.share_of(v)) for v in values]
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"from": 0.9999, "to": 0.99999},
        {"from": 0.9999, "to": 0.99999, "log": True},
        {"from": 1e-12, "to": 1e9, "log": True},
        {"from": -5e8, "to": 3},
        {"mean": -7, "std": 0.5, "log": True},
        {"from": 0, "to": 1, "beta": [2, 5]},
    ],
)
def test_rounding_keeps_a_range_fine_grained_and_within_its_ends(keys):
    dimension, shares = read_dimension("x", keys), [share / 200 for share in range(201)]
    values = [dimension.at(share) for share in shares]
    assert values == sorted(set(values)) == [dimension.adopt(value) for value in values]
    assert [dimension.share_of(value) for value in values] == pytest.approx(shares, abs=1e-4)
