import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeps.spec.load import load_plan
from sweeps.spec.overrides import select
from sweeps.values import canonical

EVERYTHING = """
    params: {steps: 2000, lr: 1e-3}
    grid:
      width: [64, 128]
      depth: {range: {from: 1, to: 4}}
      dropout: [0.0, 0.1]
      replicas: [1, 2]
      ablation:
        ladder:
          s0: {skip: false, in_place: false}
          s1: {skip: true}
          s2: {in_place: true}
    derive: {heads: width // 32}
    where: width * depth <= 384
    exclude: [{width: 64, depth: 4}]
    include: [{width: 512, depth: 1, dropout: 0.0, replicas: 1, ablation: s0}]
    implied: {dropout: 0.0}
    repeats: 3
    run_name: d{width}-l{depth}-p{dropout}-r{replicas}-{ablation}
    reference: {replicas: 1, ablation: s0}
    cost: width * depth
"""


def values(plan, name):
    return [run.params[name] for run in plan.runs]


def test_every_key_together(plan):
    made = plan(EVERYTHING)
    runs = {run.name: run for run in made.runs}
    assert len(runs) == (6 * 2 * 2 * 3 + 1) * 3
    assert [run.name for run in made.runs[2:4]] == ["d64-l1-p0-r1-s0-rep2", "d64-l1-p0-r1-s1-rep0"]
    assert runs["d128-l3-p0.1-r2-s2-rep1"].params == {
        "steps": 2000, "lr": 0.001, "width": 128, "depth": 3, "dropout": 0.1, "replicas": 2,
        "ablation": "s2", "skip": True, "in_place": True, "heads": 4,
    }  # fmt: skip
    assert runs["d128-l3-p0.1-r2-s2-rep1"].reference == runs["d128-l3-p0.1-r1-s0-rep0"].id
    included = runs["d512-l1-p0-r1-s0-rep0"]
    assert (included.params["heads"], included.params["skip"], included.reference) == (16, False, included.id)
    assert [made.order[index].name[-7:] for index in (0, 73, 146)] == ["s0-rep0", "s1-rep1", "s2-rep2"]


def test_ids_never_change(plan):
    assert [run.id for run in plan("grid: {a: [1, true, '1', 0.5, null, [1, {b: é}]]}").runs] == [
        "b391da85a16051e6",
        "269764bc26001030",
        "74349d16833e6f57",
        "6af5a0c52076ee98",
        "08bdc5f3fc64a905",
        "8772242fa32ff567",
    ]
    assert [run.id for run in plan("repeats: 2").runs] == ["f6fa7209ef1bbf88", "adaa809159c114d6"]


def test_an_id_ignores_all_but_the_values(plan):
    (base,) = plan("params: {a: 1, b: x}").runs
    for same in (
        "name: other\nrun_name: z\nparams: {b: x, a: 1.0}",
        "params: {a: 7}\ngrid: {b: [x], a: [1, 2]}\nderive: {c: a + 1}",
        "params: {a: 1, b: x}\ngrid: {p: [0.0, 0.1]}\nimplied: {p: 0}",
    ):
        assert plan(same).runs[0].id == base.id
    assert plan("params: {a: 1, b: x, p: false}\nimplied: {p: 0}").runs[0].id != base.id


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        ("{range: {from: 0.1, to: 0.7, step: 0.1}}", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        ("{range: {from: 6, to: 1, step: -2}}", [6, 4, 2]),
        ("{logspace: {from: 1e-4, to: 1e-1, count: 4}}", [1e-4, 1e-3, 1e-2, 1e-1]),
        ("{logspace: {from: 1, to: 10, count: 3}}", [1.0, 3.16228, 10.0]),
        ("{cases: {small: {w: 1}, 2: }}", ["small", "2"]),
        ("[1e-5, 3e6, 1_000, 0x10]", [1e-5, 3e6, 1000, 16]),
        ("[no, en, on, 12:30, 2026-01-05, ~, True]", ["no", "en", "on", "12:30", "2026-01-05", None, True]),
        ("64", [64]),
    ],
)
def test_an_axis_gives_these_values(plan, axis, expected):
    assert repr(values(plan(f"grid:\n  x: {axis}"), "x")) == repr(expected)


def test_zip_and_one_at_a_time(plan):
    zipped = plan("grid: {pair: {zip: {a: [1, 2], b: [x, y]}}}")
    assert [run.params for run in zipped.runs] == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]
    varied = plan("""
        params: {world: 751011, init: 752011, width: 128, steps: 64000}
        grid: {shape: {one_at_a_time: {depth: [1, 2, 3, 4, 6], loops: [1, 2, 3, 4, 6]}}}
        run_name: w{world}-i{init}-d{width}-l{depth}-r{loops}-s{steps}
    """)
    shapes = ("l1-r1", "l2-r1", "l3-r1", "l4-r1", "l6-r1", "l1-r2", "l1-r3", "l1-r4", "l1-r6")
    assert [run.name for run in varied.runs] == [f"w751011-i752011-d128-{shape}-s64000" for shape in shapes]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", "1 3 2"),
        ("cost: n", "3 2 1"),
        ("cost: n\nrepeats: 3", "1 3 2 3 2 1 2 1 3"),
        ("repeats: 2\norder: listed", "1 1 3 3 2 2"),
    ],
)
def test_order(plan, keys, expected):
    assert " ".join(str(run.params["n"]) for run in plan(f"grid: {{n: [1, 3, 2]}}\n{keys}").order) == expected


def test_shuffled_is_mixed_and_the_same_each_time(plan):
    first, second = (plan("grid: {n: {range: {from: 1, to: 20}}}\norder: shuffled") for _ in range(2))
    assert first.order == second.order != first.runs and sorted(first.order) == sorted(first.runs)


def test_expressions_read_awkward_names(plan):
    made = plan("""
        params: {model.width: 64, batch-size: 8, kind: big}
        derive:
          a: model.width / param("batch-size")
          b: max(a, 9) if kind in ("big", "huge") and not false else 0
    """)
    assert (values(made, "a"), values(made, "b")) == ([8], [9])


def test_set_replaces_parameters_and_axes_and_picks_labels(plan):
    made = plan(EVERYTHING, steps=[1, 2], width=64, ablation=["s0", "s2"], lr=0.5)
    assert set(values(made, "lr")) == {0.5} and set(values(made, "width")) == {64, 512}
    assert {(run.params["skip"], run.params["in_place"]) for run in made.runs} == {
        (False, False),
        (True, True),
    }
    assert made.runs[0].name == "d64-l1-p0-r1-s0-steps=1-rep0"


def test_only_brings_the_references_along(plan):
    only = [("width", 128), ("depth", 1), ("dropout", 0), ("replicas", 2), ("ablation", "s1"), ("repeat", 2)]
    assert [run.name for run in select(plan(EVERYTHING), only)] == [
        "d128-l1-p0-r1-s0-rep0",
        "d128-l1-p0-r2-s1-rep2",
    ]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5)
axes = st.lists(scalars | st.lists(scalars, max_size=2), min_size=1, max_size=4, unique_by=canonical)


@given(st.dictionaries(st.sampled_from("abcd"), axes), st.integers(1, 3))
def test_a_grid_is_the_product_of_its_axes_whatever_their_order(grid, repeats):
    def runs(grid):
        return load_plan({"grid": grid, "repeats": repeats, "stages": {"go": {"command": "echo {args}"}}})

    made, mirrored = runs(grid), runs({name: grid[name][::-1] for name in reversed(grid)})
    count = math.prod(map(len, grid.values())) * repeats
    assert (
        len(made.order)
        == len({run.id for run in made.order})
        == len({run.name for run in made.runs})
        == count
    )
    assert {run.id: run.params for run in made.runs} == {run.id: run.params for run in mirrored.runs}
