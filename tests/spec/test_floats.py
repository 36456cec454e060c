"""A float stays a float, and an integer an integer."""

import json

import pytest

from sweeps.spec.load import load_plan
from sweeps.spec.overrides import parse_pairs
from sweeps.spec.stages import resolve
from sweeps.values import digest

STAGE = {"command": "echo {x} ={x} {args}", "env": {"X": "{x}"}}


def spellings(plan):
    """Of `x`, which must be the same in the command, the variable and the file."""
    found = []
    for run in plan.runs:
        made = resolve.invocation_of(plan.grid, plan.stages[0], run, {})
        text = json.dumps(made.file_params["x"], separators=(",", ":"))
        assert made.env["X"] == text and f"={text}" in made.command
        found.append(text)
    return " ".join(found)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("params: {x: 1.0}", "1.0"),
        ("params: {x: [1.0, 1e5, 2.5e4, 3, {a: -2.}]}", '[1.0,100000,25000,3,{"a":-2.0}]'),
        ("grid: {x: [1e-1, 1e0]}", "0.1 1.0"),
        ("grid: {x: [0.5, 100]}", "0.5 100"),
        ("grid: {x: [1e3, 1e4]}", "1000 10000"),
        ("grid: {x: [[1e3, 0.5], [1e4, 1e0]]}", "[1000,0.5] [10000,1.0]"),
        ("grid: {x: {range: {from: 0, to: 1, step: 0.5}}}", "0.0 0.5 1.0"),
        ("grid: {x: {range: {from: 1.0, to: 2.0}}}", "1.0 2.0"),
        ("grid: {x: {range: {from: 1e3, to: 2e3, step: 1e3}}}", "1000 2000"),
        ("grid: {x: {logspace: {from: 1e-1, to: 1e1, count: 3}}}", "0.1 1.0 10.0"),
        ("grid: {x: {logspace: {from: 1, to: 100, count: 3}}}", "1 10 100"),
        ("grid: {z: {zip: {x: [1e3, 1e4], y: [0.1, 0.2]}}}", "1000 10000"),
        ("grid: {z: {cases: {a: {x: 1e0}, b: {x: 0.5}}}}", "1.0 0.5"),
        ("grid: {x: [0.5]}\ninclude: [{x: 1e0}]", "0.5 1.0"),
        ("grid: {y: [1.0, 2.0]}\nderive: {x: y / 2}", "0.5 1"),
    ],
)
def test_from_a_file(plan, text, expected):
    assert spellings(plan(f"{text}\nstages: {{go: {json.dumps(STAGE)}}}")) == expected


@pytest.mark.parametrize(
    ("values", "expected"), [([0.0, 1.0, 2.0, 1e5], "0.0 1.0 2 100000"), ([0.5, 2.0, 3], "0.5 2.0 3")]
)
def test_from_python(values, expected):
    assert spellings(load_plan({"grid": {"x": values}, "stages": {"go": STAGE}})) == expected


@pytest.mark.parametrize(("text", "expected"), [("2.0", "2.0"), ("1e0", "1"), ("[1e0, 0.5]", "1.0 0.5")])
def test_from_the_command_line(plan, text, expected):
    sets = dict(parse_pairs("--set", [f"x={text}"]))
    assert spellings(plan(f"params: {{x: 7}}\nstages: {{go: {json.dumps(STAGE)}}}", **sets)) == expected


def test_ids_names_and_definitions_know_no_point(plan):
    def identity(one):
        made = plan(
            f"grid: {{x: [{one}]}}\nrun_name: x{{x}}\nstages: {{go: {{command: [echo, {one}, '{{x}}']}}}}"
        )
        return made.runs[0].id, made.runs[0].name, digest(made.stages[0].keys)

    assert identity("1.0") == identity("1") and identity("1.0")[1] == "x1"


@pytest.mark.parametrize(
    ("params", "stage", "expected"),
    [
        ("{a: 0.5, b: 1e5, c: [1, x], d: null, e: false}", "command: 'echo {args}'", []),
        ("{a: 1.0}", "command: 'echo {args}'", ["--a=1.0"]),
        ("{a: 1.0}", "command: 'echo {a:g}'", []),
        ("{}", "command: [echo, 1.0], env: {E: 2.0, HF_TOKEN: 3.0}", ["1.0", "E=2.0", "HF_TOKEN"]),
        ("{a: null, b: 'x,y', c: [1, x y], d: '[1]'}", "command: 'echo {args:hydra}'", ["a=null", 'b="x,y"']),
        ("{a: 1.0, b: 1e5}", "call: 'json:loads'", []),
        ("{a: 1.0}", "call: 'json:loads', params: {tag: 'v{a}'}", ['tag="v1.0"']),
        ("{a: 1.0, b: 1e5}", "command: 'cat {stage.params_file}'", ["b=100000"]),
    ],
)
def test_what_an_older_folder_had_spelt_otherwise(plan, params, stage, expected):
    made = plan(f"params: {params}\nstages: {{go: {{{stage}}}}}")
    assert resolve.respelt(made.grid, made.stages[0], made.runs[0]) == expected
