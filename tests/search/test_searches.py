"""Several searches in each arm, and roles, with no process."""

import pytest

from support.searches import Searched
from sweeps.plan.description import budget_text, study_of
from sweeps.spec.grid.roles import roles_text
from sweeps.spec.inherited import inherited_from
from sweeps.spec.load import load_plan
from sweeps.store.journal.state import State

X = {"x": {"from": 0, "to": 1}}
ARMS = {"grid": {"arm": ["a", "b"], "seed": [0]}}
FRESH = {"seed": [100, 101, 102]}


@pytest.fixture
def finished(plan):
    def finished(spec=ARMS, state=None, **keys):
        keys = {"method": "random", "trials": 3, "confirm": FRESH} | keys
        return Searched(plan(X, spec, **keys), lambda point: point["x"], state).search()

    return finished


def values(searched, name, index, phase):
    runs = (run for run in searched.source.runs if (run.search_index, run.phase) == (index, phase))
    return sorted({run.repeat if name == "repeat" else run.params[name] for run in runs})


def test_five_searches_are_the_default_only_where_arms_are_compared(plan):
    assert plan(X, ARMS, confirm=FRESH).search.searches == 5
    assert plan(X, ARMS).search.searches == plan(X, confirm=FRESH).search.searches == 1
    said = budget_text(plan(X, ARMS, confirm=FRESH))
    assert said.startswith("230 runs in all: 5 searches of 2 arms x 20 trials")
    assert "one search of 46 runs" in said and "--set search.searches=1" in said
    assert "--set" not in budget_text(plan(X, ARMS, confirm=FRESH, searches=5))


@pytest.mark.parametrize("method", ["random", "sobol", "tpe"])
def test_a_search_has_its_own_draws_and_seeds_and_the_first_is_the_only_one_of_old(finished, method):
    one, three = finished(searches=1, method=method), finished(searches=3, method=method)
    assert set(map(repr, one.source.runs)) == {repr(r) for r in three.source.runs if not r.search_index}
    points = [tuple(trial.point["x"] for trial in arm.trials) for arm in three.source.arms]
    assert points[::2] == points[1::2] and len(set(points)) == 3
    assert values(three, "seed", 2, "search") == [2000]
    assert values(three, "seed", 2, "confirm") == [2100, 2101, 2102]
    assert len({run.name for run in three.source.runs}) == 3 * 2 * 6


@pytest.mark.parametrize(
    ("spec", "confirm", "name", "trials", "confirmed"),
    [
        ({}, {"repeats": 2}, "repeat", [1000], [1001, 1002]),
        ({}, FRESH, "repeat", [1000], [0]),
        ({"grid": {"seed": ["p"]}}, {"seed": ["q"]}, "repeat", [1000], [1000]),
        ({"params": {"data_seed": 7}}, FRESH, "data_seed", [1007], [1007]),
        ({"params": {"seed_points": 7}}, FRESH, "seed_points", [7], [7]),
        ({"params": {"seed_fraction": 0.1}}, FRESH, "seed_fraction", [0.1], [0.1]),
        ({"params": {"rng": 7}, "roles": {"rng": "seed"}}, FRESH, "rng", [1007], [1007]),
        ({"params": {"data_seed": 7}, "roles": {"data_seed": "factor"}}, FRESH, "data_seed", [7], [7]),
        ({"params": {"seed_value": 7}}, {"seed_value": [8]}, "seed_value", [1007], [1008]),
        ({"grid": {"fold": [0, 1], "seed": [0]}}, FRESH, "fold", [0, 1], [0, 1]),
        ({"grid": {"z": {"zip": {"seed": [0], "n": [5]}}}, "roles": {"z": "seed"}}, None, "n", [5], []),
        ({"grid": {"seed": [0]}}, {"seed": [1000, 2000]}, "seed", [10000], [11000, 12000]),
        ({"grid": {"seed": [0, 1, 2]}, "where": "seed < 2"}, FRESH, "seed", [1000, 1001], [1100, 1101, 1102]),
        ({"grid": {"seed": [0, 1]}, "exclude": [{"seed": 1}]}, {"seed": [5]}, "seed", [1000], [1005]),
        ({"grid": {"seed": [0]}, "derive": {"next": "seed + 1"}}, {"seed": [5]}, "next", [1001], [1006]),
    ],
)
def test_searches_share_no_run_and_are_restored(finished, spec, confirm, name, trials, confirmed):
    first = finished(spec, searches=2, confirm=confirm)
    assert (values(first, name, 1, "search"), values(first, name, 1, "confirm")) == (trials, confirmed)
    assert len(first.source.runs) == 2 * sum(not run.search_index for run in first.source.runs)
    assert Searched(first.plan, state=first.state).source.by_id == first.source.by_id


def test_seeds_that_cannot_be_shifted_are_warned_of(plan):
    assert "all searches share seed=p" in plan(X, confirm={"seed": ["p"]}, searches=2).warnings[0]
    assert plan(X, confirm={"seed": ["p"]}).warnings == []


def test_searches_and_trials_can_be_lowered_and_raised(finished):
    first = finished(searches=3)
    fewer = finished(searches=2, trials=2, state=first.state)
    assert [len(arm.trials) for arm in fewer.source.arms] == [2] * 4
    assert finished(searches=3, state=fewer.state).source.by_id == first.source.by_id


def test_until_clear_adds_whole_searches_to_the_unclear_arms(finished):
    spec = {"grid": {"arm": list("abc"), "seed": [0]}, "until_clear": {"metric": "go.loss"}}
    searched = finished(spec)
    assert study_of(searched.plan, State())["until_clear"] | {"margin": 0} == {
        "metric": "go.loss", "over": "searches", "max": 20, "margin": 0, "looks": [5, 10, 20]
    }  # fmt: skip
    for count in (10, 20, 20):
        unclear = {run.id for run in searched.source.runs if run.params["arm"] != "c"}
        searched.look(unclear)
        searched = Searched(searched.plan, searched.function, searched.state).search()  # as after a kill
        arms = [arm.choice["arm"] for arm in searched.source.arms if arm.confirmed and len(arm.trials) == 3]
        assert [arms.count(arm) for arm in "abc"] == [count, count, 5]


@pytest.mark.parametrize(
    ("spec", "keys", "expected"),
    [
        ({}, {"searches": 0}, "from 1 to 1,000"),
        ({}, {"trials": 100_000}, "1,000,030 runs; the limit is 1,000,000. Lower `searches`"),
        ({"until_clear": {"metric": "go.loss", "over": "seed"}}, {}, "Write `over: searches`"),
        ({"until_clear": {"metric": "go.loss", "max": 4}}, {}, "there are 5 from the start"),
        ({"until_clear": {"metric": "go.loss"}}, {"trials": 30_000}, "the limit is 1,000,000"),
        ({"roles": {"arms": "task"}}, {}, "roles.arms: unknown axis. Did you mean 'arm'?"),
        ({"roles": {"arm": "tasks"}}, {}, "seed, fold, task or factor"),
        ({"roles": ["arm"]}, {}, "a mapping of axes to roles"),
        ({"roles": {"x": "seed"}}, {}, "the search tunes this"),
        ({"roles": {"seed": "factor"}}, {}, "cannot be a factor"),
        ({"roles": {"arm": "task"}, "reference": {"arm": "a"}}, {}, "no task is the baseline"),
        (
            {"grid": {"z": {"zip": {"a": [1], "b": [2]}}}, "roles": {"a": "task", "b": "seed"}},
            {},
            "has one role",
        ),
    ],
)
def test_mistakes(error, spec, keys, expected):
    assert expected in error(X, ARMS | spec, confirm=FRESH, **keys)


def test_folds_are_pooled_and_tasks_are_arms(finished, plan):
    grid = {"data": {"zip": {"set": ["p", "q"], "classes": [2, 3]}}, "fold": [0, 1], "seed_everything": [0]}
    spec = {"grid": grid, "params": {"init_seed": 1, "n": 1}, "roles": {"data": "task"}}
    searched = finished(spec, searches=1, confirm={"seed_everything": [5, 6]})
    assert study_of(searched.plan, State())["roles"] == {
        "set": "task", "classes": "task", "fold": "fold", "seed_everything": "seed", "init_seed": "seed"
    }  # fmt: skip
    assert [(len(arm.trials[0].runs), len(arm.confirmed[1].runs)) for arm in searched.source.arms] == [
        (2, 4)
    ] * 2
    listed = plan(None, {"grid": {"set": ["p", "q"], "x": [1, 2]}, "roles": {"set": "task"}}, method="grid")
    assert (listed.search.arms, listed.search.points) == ([{"set": "p"}, {"set": "q"}], [{"x": 1}, {"x": 2}])


def test_the_roles_are_said_only_where_there_is_something_to_say():
    def said(*axes, **spec):
        stages = {"go": {"command": "echo {args}"}}
        return roles_text(load_plan({"grid": {axis: [0, 1] for axis in axes}, "stages": stages, **spec}))

    assert said("lr", "dataset_size", "num_envs") is None and said("env", roles={"env": "factor"}) is None
    assert said("lr", "seed1", "fold") == "roles: {seed1: seed, fold: fold}"
    assert "add `roles: {env_id: task}`" in said("env_id")


def test_arms_whose_points_are_all_tried_are_recorded(plan):
    spec = ARMS | {"where": "arm == 'a' or x < 3"}
    search = study_of(plan({"x": [1, 2, 3, 4]}, spec, trials=3), State())["search"]
    assert search["sizes"] == [({"arm": "b"}, 2)]
    assert study_of(plan(X, ARMS), State())["search"]["sizes"] == []


def test_a_folder_stays_at_one_search_only_if_it_never_had_more(plan):
    def launches(*counts):
        plans = (plan(X, ARMS, confirm=FRESH, searches=count) for count in counts)
        return [{"spec": each.document, "grid": study_of(each, State())} for each in plans]

    kept = [inherited_from(launches(*counts)).one_search for counts in ((), (1, 1), (5, 1), (1, 3))]
    assert kept == [False, True, False, False]
