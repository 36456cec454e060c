"""Each style of `{args}`, against the library that it is for: what is sent is what arrives."""

import argparse
import ast
import dataclasses
import json

import fire
import jsonargparse
import pytest
import typer
import tyro
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sweeps.spec.stages.arguments import render_command, words_for
from sweeps.spec.yaml_reader import scalar

PIECES = [*"a1 ,[]{}():='\"\\é$.-#*\n", "None", "true", "1.10", "1e3", "${a}", "[1,2]", "range(", "int(", "ﬁ"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
FLOAT = st.sampled_from(["1.0", "0.0", "-2.0", "0.1", "1e-5", "-3.5e-7", "1e22", ".inf", "-.inf"]).map(scalar)
INTEGER = st.integers(-(10**20), 10**20)
VALUE = st.recursive(
    st.none() | st.booleans() | INTEGER | FLOAT | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b c", "d:e"]), inner),
    max_leaves=5,
)
TYPED = st.fixed_dictionaries(
    {
        "on": st.booleans(),
        "off": st.booleans(),
        "rate": FLOAT,
        "count": INTEGER,
        "tag": TEXT.filter(lambda text: text != "--"),  # which argparse drops before Python 3.13
        "sizes": st.lists(st.integers(0, 99), min_size=1, max_size=3),
    }
)
few = settings(max_examples=30)


def words(command, **params):
    return render_command(command.split(), params, params, words_for)[0]


def exactly(value):
    """Tells 1, 1.0 and True apart."""
    return json.dumps(value, sort_keys=True)


@few
@given(TYPED)
@pytest.mark.parametrize(
    ("command", "boolean"),
    [
        ("{args}", {"type": json.loads}),
        ("{args:flags}", {"action": "store_true"}),
        ("{args:switches}", {"action": argparse.BooleanOptionalAction, "default": True}),
    ],
)
def test_argparse(command, boolean, params):
    parser = argparse.ArgumentParser()
    parser.add_argument("--on", **boolean)
    parser.add_argument("--off", **boolean)
    parser.add_argument("--rate", type=float)
    parser.add_argument("--count", type=int)
    parser.add_argument("--tag")
    parser.add_argument("--sizes", type=int, nargs="+")
    assert exactly(vars(parser.parse_args(words(command, **params)))) == exactly(params)


@dataclasses.dataclass
class Options:
    rate: float
    count: int
    tag: str
    sizes: list[int]
    on: bool = True
    off: bool = False


@few
@given(TYPED)
def test_tyro(params):
    options = tyro.cli(Options, args=words("{args:switches}", **params))
    assert exactly(dataclasses.asdict(options)) == exactly(params)


@few
@given(TYPED)
def test_typer(params):
    app = typer.Typer()

    @app.command()
    def main(
        sizes: list[int], rate: float = 7, count: int = 7, tag: str = "?", on: bool = True, off: bool = False
    ):
        return locals()

    got = app(words("{args:switches} {sizes}", **params), standalone_mode=False)
    assert exactly(got) == exactly(params)


@few
@given(TYPED, st.none() | FLOAT)
def test_jsonargparse(params, clip):
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Options)
    parser.add_argument("--clip", type=float | None, default=5.0)
    params |= {"clip": clip}
    sent = {name: {"inf": ".inf", "-inf": "-.inf"}.get(repr(value), value) for name, value in params.items()}
    got = parser.parse_args(words("{args} --sizes={sizes} --clip={clip}", **sent))
    assert exactly(got.as_dict()) == exactly(params)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")  # fire tries each text as Python
@settings(max_examples=200)
@given(VALUE | TEXT)
@example("a#b")
@example("{[1]}")
def test_fire(value):
    got = []
    fire.Fire(lambda value="default": got.append(value), words("{args:python}", value=value))
    assert exactly(got) == exactly([value])


@given(VALUE | TEXT)
def test_literal_eval(value):
    text = words("{args:python}", value=value)[0].partition("=")[2]
    try:
        got = ast.literal_eval(text)
    except (SyntaxError, ValueError):
        got = text
    assert exactly(got) == exactly(value)


def hydra_reads(word):
    """A list of the one value; empty if Hydra refuses the word or takes it for a sweep."""
    try:
        override = OverridesParser.create().parse_overrides([word])[0]
    except HydraException:
        return []
    return [] if override.is_sweep_override() else [override.value()]


@settings(max_examples=300)
@given(VALUE | TEXT)
@example("float([1,2])")
@example("choice(a,b)")
def test_hydra(value):
    (word,) = words("{args:hydra}", value=value)
    if isinstance(value, str) and hydra_reads(f"value={value}"):
        assert word == f"value={value}"
    else:
        assert exactly(hydra_reads(word)) == exactly([value])


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("{args}", "--t=true --f=false --l 1 2 --p=a/b.txt"),
        ("{args:flags}", "--t --l 1 2 --p=a/b.txt"),
        ("{args:switches}", "--t --no-f --l 1 2 --p=a/b.txt"),
        ("{args:python}", "--t=True --f=False --n=None --l=[1,2] --p=a/b.txt"),
        ("{args:hydra}", "t=true f=false n=null l=[1,2] p=a/b.txt"),
    ],
)
def test_the_table_in_the_docs(style, expected):
    assert words(style, t=True, f=False, n=None, l=[1, 2], p="a/b.txt") == expected.split()
