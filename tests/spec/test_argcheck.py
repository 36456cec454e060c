"""A program whose argparse ends up with another value than was sent fails, and a correct one does not."""

import os
import subprocess
import sys

import pytest

from support.launches import ROOT
from sweeps.node.hooks import argcheck
from sweeps.spec.stages import resolve

START = "import sys; from sweeps.node.hooks import argcheck; argcheck.install(); assert 'argparse' not in sys.modules\n"
PARSER = "import argparse, pathlib; p = argparse.ArgumentParser(); add = p.add_argument\n"
SWITCH = "action=argparse.BooleanOptionalAction"


@pytest.fixture
def warnings(plan, tmp_path):
    def warnings(values, command, code):
        made = plan(f"grid: {{k: [{values}]}}\nstages: {{go: {{command: 'echo {command}'}}}}")
        given = resolve.invocation_of(made.grid, made.stages[0], made.runs[0], {})
        code += "" if "parse_" in code else "; p.parse_args()"
        done = subprocess.run(
            [sys.executable, "-S", "-c", START + PARSER + code, *given.command[1:]],
            env=os.environ | given.env | {"SWEEPS_DIR": str(tmp_path)},
            cwd=ROOT,
        )
        errors, doubts = argcheck.verdicts(tmp_path)
        is_left_out = len(given.command) == 1 + command.startswith("fit")
        assert done.returncode == (bool(errors) and not is_left_out) and not (doubts and values != "null")
        return errors + doubts

    return warnings


@pytest.mark.parametrize(
    ("value", "command", "code", "expected"),
    [
        ("false", "{args}", "add('--k', type=bool)", "`type=bool` takes any text"),
        ("0", "{args}", "add('--k', type=bool)", "`type=bool` takes any text"),
        ("false", "--other {k}", "add('--other', type=bool)", "`type=bool` takes any text"),
        ("false", "-o={k}", "add('-o', type=bool); p.parse_intermixed_args()", "`type=bool` takes any text"),
        ("false", "{args:flags}", f"add('--k', {SWITCH}, default=True)", "Use {args:switches}"),
        ("false", "{args:flags}", "add('--k', action='store_true', default=True)", "its default, True"),
        ("false", "{args:flags}", "add('--no-k', dest='k', action='store_false')", "{args:switches}"),
        ("false", "{args:flags}", "add('--k', nargs='?', const=True, default=True)", "Use {args}"),
        ("true", "{args:flags}", "add('--k', action='store_false')", "is true, but the program got False"),
        ("null", "{args}", "add('--k', type=float, default=5.0)", "its default, 5.0"),
        ("[a, b]", "{args} c", "add('--k', nargs='+'); add('data', nargs='?')", "next word, 'c'"),
        ("[a, b]", "--k {k} c", "add('--k', nargs='+'); add('data', nargs='?')", "next word, 'c'"),
        ("true", "{args:flags} c", "add('--k', nargs='?'); add('data', nargs='?')", "next word, 'c'"),
        ("[a, b]", "{args}", "add('--k'); add('data', nargs='?')", "took only 1 of its words"),
        ("[ab]", "{args}", "add('--k', type=list)", "split into characters"),
        (
            "0.1",
            "{args} fit",
            "add('--k'); p.add_subparsers().add_parser('fit').add_argument('--k')",
            "after the subcommand",
        ),
        ("0.1", "{args} --k 0.5", "add('--k', type=float)", "overridden by a later --k"),
        (
            "false",
            "fit {args:flags}",
            f"p.add_subparsers().add_parser('fit').add_argument('--k', {SWITCH}, default=True)",
            "Use {args:switches}",
        ),
    ],
)
def test_another_value_arrives(warnings, value, command, code, expected):
    (warning,) = warnings(value, command, code)
    assert "'k'" in warning and expected in warning


@pytest.mark.parametrize(
    ("value", "command", "code"),
    [
        ("a/b", "{args}", "add('--k', type=pathlib.Path)"),
        ("Adam", "{args}", "add('--k', type=str.lower, choices=['adam'])"),
        ("'1,2'", "{args}", "add('--k', type=lambda text: text.split(','))"),
        ("4", "{args}", "add('--k', type=lambda text: int(text) * 1024)"),
        ("false", "{args}", "add('--k', type=lambda text: text == 'true', default=True)"),
        ("false", "{args}", "add('--k', choices=['true', 'false'])"),
        ("true", "{args}", "add('--k', type=bool)"),
        ("false", "{args:flags}", "add('--k', action='store_true')"),
        ("false", "{args:flags}", "add('--k', action='store_false', dest='cuda')"),
        ("true", "{args:flags}", "add('--k', action='store_false', dest='cuda')"),
        ("false", "{args:switches}", f"add('--k', {SWITCH}, default=True)"),
        ("false", "{args:switches}", "add('--no-k', action='store_true')"),
        ("null", "{args}", "add('--k', type=float)"),
        ("[1, 2]", "c {args} --x 1", "add('--k', nargs='+', type=int); add('data'); add('--x')"),
        ("[a]", "{args} --k b", "add('--k', action='append')"),
        ("0.1", "--k 0.5 {args}", "add('--k', type=float)"),
        ("[1]", "{args:python}", "import ast; add('--k', type=ast.literal_eval)"),
        ("false", "{args:flags} c", f"add('--k', {SWITCH}, default=True); p.parse_args([])"),
        (
            "false",
            "{args:flags}",
            f"add('--k', {SWITCH}, default=True); p.parse_args(); p.set_defaults(k=False); p.parse_args()",
        ),
    ],
)
def test_a_correct_program(warnings, value, command, code):
    assert warnings(value, command, code) == []


def test_a_long_list_does_not_overflow_the_variable(warnings):
    assert warnings(list(range(30_000)), "{args}", "add('--k', nargs='+')") == []
