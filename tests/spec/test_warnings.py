"""Specs that are valid, but would run something other than what was meant."""

import json

import pytest

from support.launches import ROOT, write
from sweeps.spec.load import load_plan

SCRIPT = "parser.add_argument('--lr')\nparser.add_argument('--batch-size')\nprint(args.model)"


@pytest.fixture
def warned(plan, tmp_path):
    write(tmp_path, {"t.py": SCRIPT, "stage.py": "def train(width, batch_size=1): pass"})

    def warned(text, expected):
        warnings = plan(text).warnings
        assert len(warnings) == bool(expected) and all(expected in warning for warning in warnings), warnings

    return warned


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python t.py --out runs/lr{lr} {args}", "{args} leaves out 'lr'"),
        ("python t.py --out=b{batch_size}.pt {args}", "{args} leaves out 'batch_size'"),
        ("echo --tag {run.name}-{lr:g} {args:flags}", "{args} leaves out 'lr'"),
        ("python t.py --out runs/lr{lr} --lr={lr:g} {args}", None),
        ("python t.py --config configs/{model}.yaml {args}", None),
        ("echo opt.rate={lr} {args:hydra}", None),
        ("echo $HOME/data {args}", "'$HOME' reaches the program as it stands"),
        ("echo --data=~/data {args}", "'~/' reaches the program as it stands"),
        ("echo --a 1 \\ --b 2 {args}", "YAML has joined the lines"),
        ("python t.py {args}\npython t.py\n", "'python' is an argument of the first"),
        ("env \\\n  python t.py\n  --a 1 {args}\n", None),
        ("sh -c 'echo $HOME\npython t.py' \\$A a\\ b a~/b ${model.width} {args}", None),
    ],
)
def test_commands(warned, command, expected):
    params = "params: {lr: 0.1, batch_size: 8, model: a}"
    warned(f"{params}\nstages:\n  go:\n    command: {json.dumps(command)}", expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("grid: {lr: [0.1 0.2]}", "grid.lr: '0.1 0.2' is one text"),
        ("grid: {lr: [1e-3, 1e-2 1e-1]}", "'1e-2 1e-1' is one text"),
        ("grid: {layers: ['64 32', '128 64']}", None),
        (
            "grid: {clip: [None, 0.5]}",
            "grid.clip: 'None' is text, while other values of 'clip' are numbers. For no value write null",
        ),
        ("grid: {clip: ['NULL', 1]}", "'NULL' is text"),
        ("params: {clip: none}\ngrid: {c: {cases: {a: {}, b: {clip: 1}}}}", "grid.c: 'none' is text"),
        ("params: {opt: {shape: [None, 3]}}", "other values of 'opt.shape'"),
        ("grid: {norm: [none, batch], clip: [null, 0.5], opt: [{a: none, b: 1}]}", None),
        ("grid:\n  seed: range(3)", "'range(3)' is one text"),
        ("params: {lr: 1, out: 'runs/{lr:g}'}", "params.out: {lr} stays as it is"),
        ("params: {lr: 1, out: '${lr} {question} {{lr}}'}", None),
    ],
)
def test_values(warned, text, expected):
    warned(text, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "params: {width: 1, batchsize: 64}",
            "no stage gets 'batchsize', so its value has no effect. Did you mean 'batch_size'?",
        ),
        ("params: {width: 1}\ngrid: {batch-size: [1, 2]}", "will be the same. Did you mean 'batch_size'?"),
        ("params: {width: 1, a: 1, b: 1, c: 1}\nwhere: width <= a\ncost: b\nrun_name: r{c}", None),
    ],
)
def test_parameters_that_reach_no_stage(warned, text, expected):
    warned(text + "\nstages: {go: {call: 'stage:train'}}", expected)


def test_code_that_reads_all_the_parameters_gets_them_all(warned, tmp_path):
    write(tmp_path, {"all.py": "import sweeps\nme = sweeps.current()\nprint(me.params)"})
    warned("params: {a: 1}\ngrid: {b: [1, 2]}\nstages: {go: {command: python all.py}}", None)


@pytest.mark.parametrize(
    "spec", [ROOT / "grid.yaml", *sorted(ROOT.glob("studies/*.yaml"))], ids=lambda path: path.stem
)
def test_the_bundled_specs_get_none(spec):
    assert load_plan(spec).warnings == []
