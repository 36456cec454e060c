"""`space_when`, `start`, `require`, `time` and `expr`, under the real controller and with no process."""

import math
import statistics

import pytest

from support.searches import Searched
from support.simulation import Simulation
from sweeps.errors import SweepError
from sweeps.plan.description import budget_text
from sweeps.schedule.ledger import Node
from sweeps.spec.load import load_plan
from sweeps.store.tables.run_tables import runs_table
from sweeps.values import canonical

UNIT = {"from": 0, "to": 1}
ARMS = {"grid": {"opt": ["sgd", "adam", "none"]}}
WHEN = {
    "opt == 'sgd'": {"lr": {"from": 0.1, "to": 1}, "momentum": UNIT},
    "opt == 'adam'": {"lr": {"from": 0.001, "to": 0.01}},
    "opt != 'none'": {"schedule": ["constant", "cosine"]},
    "schedule == 'cosine'": {"warmup": {"from": 0, "to": 500, "step": 50}},
}


def by_arm(searched):
    return {arm.choice["opt"]: [trial.point for trial in arm.trials] for arm in searched.source.arms}


@pytest.mark.parametrize("method", ["random", "sobol", "tpe", "gp"])
def test_each_arm_draws_only_what_has_an_effect_and_a_resume_draws_the_same(plan, method):
    planned = plan(None, ARMS, space_when=WHEN, method=method, trials=12)
    whole = Searched(planned, lambda point: point.get("lr", 0)).search()
    points = by_arm(whole)
    assert points["none"] == [{}] and len(points["sgd"]) == len(points["adam"]) == 12
    assert all(p["lr"] >= 0.1 and "momentum" in p for p in points["sgd"])
    assert all(p["lr"] <= 0.01 and "momentum" not in p for p in points["adam"])
    assert {(p["schedule"], "warmup" in p) for p in points["sgd"]} == {("constant", False), ("cosine", True)}
    first = Searched(planned, whole.function).search(most=11)
    assert by_arm(Searched(planned, whole.function, first.state).search()) == points
    assert runs_table(whole.state, whole.state.grid)["momentum"].null_count == 13


@pytest.mark.parametrize("method", ["grid", "random", "tpe"])
def test_a_finite_conditional_space_is_tried_once_in_each_point(plan, method):
    when = {"kernel == 'poly'": {"degree": [2, 3]}, "degree == 3": {"coef": [0, 1]}}
    planned = plan({"kernel": ["rbf", "poly"]}, space_when=when, method=method)
    expected = [{"kernel": "rbf"}, {"kernel": "poly", "degree": 2}]
    expected += [{"kernel": "poly", "degree": 3, "coef": coef} for coef in (0, 1)]
    assert sorted(map(canonical, Searched(planned).search().points)) == sorted(map(canonical, expected))
    assert budget_text(planned).startswith("4 runs in all")


def test_tpe_learns_a_conditional_parameter(plan):
    planned = plan({"kind": ["a", "b"]}, space_when={"kind == 'b'": {"x": UNIT}}, trials=40)
    points = Searched(planned, lambda point: abs(point.get("x", 9) - 0.8)).search().points
    assert statistics.median(abs(point["x"] - 0.8) for point in points[20:]) < 0.12  # at random 0.3


def test_one_arms_space_can_change_and_the_trials_that_fit_stay(plan):
    def searched(state=None, **sgd):
        when = WHEN | {"opt == 'sgd'": WHEN["opt == 'sgd'"] | sgd}
        return Searched(plan(None, ARMS, space_when=when, method="random", trials=8), state=state)

    first = searched().search()
    before = by_arm(first)
    assert by_arm(searched(first.state, lr={"from": 0.01, "to": 2})) == before
    narrowed = by_arm(searched(first.state, momentum={"from": 0, "to": 0.5}))
    assert narrowed == before | {"sgd": [point for point in before["sgd"] if point["momentum"] <= 0.5]}
    assert by_arm(searched(first.state)) == before


def test_what_is_not_drawn_falls_back_on_params_and_is_passed_over_by_where_and_derive(plan):
    spec = ARMS | {"params": {"momentum": 0.5}, "derive": {"half": "warmup / 2"}, "where": "warmup < 300"}
    runs = Searched(plan(None, spec, space_when=WHEN, method="random")).search().state.grid
    assert {run.params["momentum"] for run in runs if run.params["opt"] == "adam"} == {0.5}
    assert all(("half" in run.params) == (run.params.get("schedule") == "cosine") for run in runs)
    assert 0 < max(run.params.get("warmup", 0) for run in runs) < 300


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("a > 0: {a: [0, 1]}", ":5: search.space_when.a > 0: this is circular"),
        (
            "b > 0: {a: [0, 1]}\n    a > 0: {b: [0, 1]}",
            ":5: search.space_when.b > 0: 'b' is drawn only below",
        ),
        ("opt == 'p': {x: [0, 1]}", "for opt=p, this has a range under `space` too"),
        (
            "x > 0.7: {a: [0, 1]}\n    x < 0.8: {a: [2, 3]}",
            ":6: search.space_when.x < 0.8.a: for x=0.72, this has",
        ),
        ("opt == sgd: {a: [0, 1]}", "unknown parameter 'sgd'. Text needs quotes"),
        ("seed == 0: {a: [0, 1]}", "a trial has every value of 'seed'"),
        ("opt: {a: [0, 1]}", "not true or false"),
        ("opt = 'p': {a: [0, 1]}", "is not an expression"),
    ],
)
def test_a_faulty_condition_is_named_with_its_line(tmp_path, when, expected):
    text = "grid: {opt: [p, q], seed: [0]}\nsearch:\n  space: {x: {from: 0, to: 1}}\n  space_when:\n"
    text += f"    {when}\n  method: random\n  trials: 3\nstages: {{go: {{command: 'echo {{args}}'}}}}\n"
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(SweepError) as raised:
        load_plan(tmp_path / "s.yaml")
    assert expected in str(raised.value)


def test_a_condition_on_one_of_many_values_is_found(plan):
    planned = plan(
        {"layers": {"from": 1, "to": 200, "step": 1}}, space_when={"layers == 7": {"x": UNIT}}, trials=300
    )
    assert not planned.warnings and planned.search.trials == 300


def test_a_start_that_is_filtered_out_is_refused(error):
    assert "drops it" in error({"x": UNIT, "y": UNIT}, {"where": "x < 0.5"}, start=[{"x": 0.9}])


def test_require_passes_over_an_undrawn_parameter_that_is_named_like_a_metric(plan):
    when = {"kind == 'b'": {"go.beta": [1, 9]}}
    planned = plan({"kind": ["a", "b"]}, space_when=when, method="grid", require="go.beta < 5")
    sim, runs = run_all(planned, lambda _: {"metrics": {"loss": 1}})
    assert list(runs["search.eligible"]) == [True, True, False] and not sim.notices


def test_a_condition_that_never_holds_is_warned_of(plan):
    (warning,) = plan({"x": UNIT}, ARMS, space_when={"opt == 'sdg'": {"a": [0, 1]}}).warnings
    assert "holds for no arm" in warning and not plan(None, ARMS, space_when=WHEN).warnings


@pytest.mark.parametrize("method", ["random", "tpe"])
def test_start_comes_first_in_each_search_of_the_arms_that_can_take_it(plan, method):
    start = [{"lr": 0.003}, {"opt": "sgd", "warmup": 100}]
    planned = plan(None, ARMS, space_when=WHEN, start=start, method=method, trials=3, searches=2)
    first = Searched(planned).search(most=1)
    for arm in Searched(planned, state=first.state).search().source.arms:
        firsts = [
            {"lr": p.get("lr"), "warmup": p.get("warmup")} for p in (trial.point for trial in arm.trials)
        ]
        name, value = {"sgd": ("warmup", 100), "adam": ("lr", 0.003), "none": ("lr", None)}[arm.choice["opt"]]
        assert firsts[0][name] == value and (name != "lr" or all(p[name] != value for p in firsts[1:]))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"start": [{"x": 2}]}, "in no such arm's space"),
        ({"start": [{"x": 0.5, "opt": "adma"}]}, "no arm has these values"),
        ({"start": [{"y": 1}]}, "neither tuned nor an arm's axis"),
        ({"require": "latncy < 2"}, "'latncy' is neither a metric nor a parameter"),
        ({"require": "go.ms"}, "must be true or false"),
        ({"time": "0s"}, "a time above 0"),
        ({"time": "1.2.3h"}, "a time above 0"),
    ],
)
def test_mistakes(error, keys, expected):
    assert expected in error({"x": UNIT}, ARMS, **keys)


def run_all(planned, outcome, cpus=1):
    """Run a search whose stages end with `outcome(params)`, the oldest first."""
    sim = Simulation(planned, [Node("box", ("box",), {"CPU": cpus})])
    sim.most_at_once = 0
    while sim.questions or sim.running:
        if sim.questions:
            sim.answer()
            continue
        sim.most_at_once = max(sim.most_at_once, len(sim.running))
        job = sim.controller.unfinished[next(iter(sim.running))]
        sim.end(job.key, **outcome(job.unit.params))
    assert sim.controller.is_done
    return sim, runs_table(sim.state, sim.state.grid).to_pandas()


@pytest.mark.parametrize(("limit", "winners"), [(20, [2]), (5, [])])
def test_only_a_trial_that_meets_the_requirement_on_average_can_win(plan, limit, winners):
    spec, require = {"grid": {"seed": [0, 1]}}, f"go.ms <= {limit}"
    planned = plan({"size": [1, 2, 3]}, spec, method="grid", require=require, confirm={"seed": [9]})
    sim, runs = run_all(
        planned, lambda p: {"metrics": {"loss": -p["size"], "ms": 10 * p["size"] + 2 * p["seed"] - 1}}
    )
    assert list(runs["size"][runs["search.phase"] == "confirm"]) == winners
    assert list(runs["search.eligible"][:6]) == [bool(winners)] * 4 + [False] * 2
    assert sim.notices == [f"no trial meets `require: {require}`, so none is confirmed."] * (not winners)


@pytest.mark.parametrize("cpus", [1, 16])
def test_a_budget_in_time_gives_a_fast_method_more_trials_at_any_parallelism(plan, cpus):
    spec = {"grid": {"cost": [1, 4], "seed": [0]}}
    planned = plan(
        {"x": UNIT}, spec, method="random", trials=None, time="10s", searches=1, confirm={"seed": [9]}
    )
    _, runs = run_all(planned, lambda p: {"seconds": p["cost"], "metrics": {"loss": p["x"]}}, cpus)
    assert runs[runs["search.phase"] == "search"].groupby("cost").size().to_dict() == {1: 10, 4: 3}
    assert "a search of 2 arms x 10 s of trials" in budget_text(planned)


def test_a_trial_that_began_beyond_the_time_cannot_win(plan):
    planned = plan(
        {"x": [1, 2, 3, 4]}, {"grid": {"seed": [0]}}, method="grid", time=10, confirm={"seed": [9]}
    )
    _, runs = run_all(
        planned, lambda p: {"seconds": 1 if p["x"] == 1 else 9, "metrics": {"loss": -p["x"]}}, cpus=8
    )
    assert list(runs["search.eligible"][:4]) == [True, True, False, False] and list(runs.x[4:]) == [2]


def test_a_search_by_a_shared_stage_trains_once_a_trial_and_evaluates_each_checkpoint(plan, error):
    def spec(*per):
        stages = {"go": {"command": "echo {args}", "per": [*per]}, "test": {"command": "echo {args}"}}
        return {"grid": {"arm": ["a", "b"], "step": [100, 200], "seed": [0]}, "stages": stages}

    keys = {"trials": 4, "searches": 2, "confirm": {"seed": [9]}}
    planned = plan({"x": UNIT}, spec("arm", "x", "seed"), **keys)
    sim, runs = run_all(planned, lambda p: {"metrics": {"loss": p["x"]}}, cpus=6)
    assert [sum(job.stage.name == name for job in sim.started) for name in ("go", "test")] == [20, 40]
    best = runs.groupby(["arm", "search.index", "step", "search.phase"]).x.min().unstack()
    assert list(best.confirm) == list(best.search) and sim.most_at_once == 6
    assert "Add x, seed to its `per`" in error({"x": UNIT}, spec("arm"), **keys)


def test_a_formula_is_computed_from_kept_values_and_can_be_searched_by(launch):
    spec = """
        grid: {task: {cases: {a: {top: 10}, b: {top: 100}}}}
        roles: {task: task}
        metrics:
          best: {of: go.loss, take: min}
          share: {expr: FORMULA, goal: min}
          wild: {expr: 1 / (share - share) + go.loss}
        search: {space: {x: [1, 2, 5]}, method: grid, metric: share, confirm: {repeats: 1}, searches: 1}
        stages: {go: {command: "echo {x} {top}", parse: '(?P<loss>\\d+) '}}
    """
    runs = launch(spec.replace("FORMULA", "exp(best) / top")).results.runs
    assert list(runs.share) == pytest.approx(
        [math.exp(x) / top for x, top in zip(runs.x, runs.top, strict=True)]
    )
    assert list(runs.x[runs["search.phase"] == "confirm"]) == [1, 1] and runs.wild.isna().all()
    same_winner = launch(spec.replace("FORMULA", "best + top"))
    assert same_winner.executed == [] and list(same_winner.results.runs.share) == list(runs.x + runs.top)
    assert launch(spec.replace("FORMULA", "-best")).executed == ["task=a,x=5-rep1:go", "task=b,x=5-rep1:go"]


def test_trials_are_stopped_by_a_formula(plan):
    spec = {
        "max_parallel": 1,
        "metrics": {"last": {"of": "go.loss"}, "gain": {"expr": "-last * x", "goal": "max"}},
    }
    planned = plan({"x": [2, 1, 3]}, spec, method="grid", metric="gain", goal=None, stop_early={"after": 1})
    sim, stopped = Simulation(planned, [Node("box", ("box",), {"CPU": 1})]), []
    while sim.questions or sim.running:
        for key in list(sim.running):
            for _ in range(3):
                sim.log(key, {"loss": 1})
            stopped += [sim.controller.unfinished[key].unit.params["x"]] * (key in sim.stopping)
            sim.end(key)
        sim.questions and sim.answer()
    assert stopped == [3]


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"p": {"of": "exp(go.loss)"}}, "For a formula write `expr: exp(go.loss)`"),
        ({"p": {"of": "a / b"}}, "For a formula write `expr: a / b`"),
        ({"p": {"goal": "min"}}, "either `of"),
        ({"p": {"expr": "q"}, "q": {"expr": "p"}}, "declared above this one"),
        ({"p": {"expr": "x * 2"}}, "use `derive`"),
        ({"p": {"expr": "go.loss", "take": "min"}}, "Put `take` on a metric that it uses"),
        ({"p": {"expr": "go.loss"}, "q": {"of": "go.acc", "at": "p"}}, "'p' is a formula"),
    ],
)
def test_a_faulty_formula(error, metrics, expected):
    assert expected in error({"x": UNIT}, {"metrics": metrics})
