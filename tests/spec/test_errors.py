"""Specs as people type them mean what they look like, or get a message that names the cause."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.launches import write
from sweeps.errors import SweepError
from sweeps.spec.load import load_plan
from sweeps.spec.schema import AXIS_KINDS, SPEC_KEYS, STAGE_KEYS

PLAIN = "grid:\n  é: [1, 😀]\nstages:\n  go:\n    command: echo {é}\n"


@pytest.mark.parametrize(
    "raw",
    [
        b"\xef\xbb\xbf" + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-16"),
        ("\ufeff" + PLAIN).encode("utf-16-be"),
        json.dumps(
            {"grid": {"é": [1, "😀"]}, "stages": {"go": {"command": "echo {é}"}}}, indent="\t"
        ).encode(),
        "---\ngrid: {é: [1, 😀]}\nstages:\n  go:\n    command: [echo, {é}]\n...\n".encode(),
    ],
)
def test_other_ways_to_save_a_spec_mean_the_same(tmp_path, raw):
    (tmp_path / "s.yaml").write_bytes(raw)
    made = load_plan(tmp_path / "s.yaml")
    assert [run.params for run in made.runs] == [{"é": 1}, {"é": "😀"}]
    assert made.stages[0].keys["command"] == ["echo", "{é}"]


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (PLAIN.encode("latin-1", "replace"), "s.yaml:2: byte 0xe9 is not UTF-8"),
        (PLAIN.encode("utf-16-be"), "Save the file as UTF-8"),
        ("stages: {}".encode("utf-16-le"), "Save the file as UTF-8"),
        (PLAIN.encode("utf-32"), "Save the file as UTF-8"),
        (PLAIN.replace("stages", "\x1bstages").encode(), "s.yaml:3: YAML cannot hold the character"),
    ],
)
def test_bytes_that_yaml_does_not_allow(tmp_path, raw, message):
    (tmp_path / "s.yaml").write_bytes(raw)
    with pytest.raises(SweepError, match=message):
        load_plan(tmp_path / "s.yaml")


def test_anchors_merge_with_own_keys_winning(plan):
    made = plan("stages:\n  a: &base {command: 'true', cpus: 2}\n  b: {cpus: 1, <<: *base}")
    assert made.stages[1].keys == {"command": ["true"], "cpus": 1}


def stage(keys, before="grid: {lr: [1, 2]}"):
    return f"{before}\nstages:\n  go:\n    {keys}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n\ta: [1]", "s.yaml:2: not valid YAML"),
        ("grid:\n\ta: [1]", "tab"),
        ("grid:\n  a: [1]\n  a: [2]", "s.yaml:3: grid.a: this key is on line 2 already"),
        ("grid: {a: [010]}", 'Write 10 for the number, or "010"'),
        ("```yaml\ngrid: {a: [1]}", "Markdown fence"),
        ("params:\n  a:\xa01\n  b: 2", "Line 2 holds a no-break space"),
        ("grid: {a: []}", "at least one value"),
        ("grid:\n  a:", "is empty"),
        ("grid: {a: [1, 1.0]}", "1 is there twice"),
        ("grid:\n  a: 1, 2", "as a list"),
        ("grid: {a: {rnage: {from: 1, to: 2}}}", "Did you mean 'range'"),
        ("grid: {a: {range: {from: 2, to: 1}}}", "never lead"),
        ("grid: {a: {range: {from: 0.1, to: 0.5}}}", "Give a `step`"),
        ("grid: {a: {zip: {b: [1], c: [1, 2]}}}", "b has 1, c has 2"),
        ("grid: {a: [1], b: {cases: {x: {a: 2}}}}", "sets 'a' too"),
        ("params: {a:1, b:2}", "space after the colon"),
        ("params: {a: 1, b: {a}}", "use `derive`"),
        ("params: {a: 1e999}", "too large"),
        ("params: {a: !!python/name:os.system x}", "not supported"),
        ("params: {a: 1}\nwhere: a = 1", "== for equal"),
        ("params: {a: 1}\nwhere: __import__('os')", "no function"),
        ("params: {a: 1}\nwhere: a > 5", "no run is left"),
        ("params: {a: 0}\nderive: {b: 1 / a}", "division by zero"),
        ("derive: {b: 9**9**9}", "over the limit"),
        ("derive: {b: \"'x' * 999999999999\"}", "not a number"),
        ("grid: {a: [1, 2]}\nreference: {a: 3}", "not in the grid"),
        ("grid: {a: [1, 2], b: [1, 2]}\nrun_name: x{a}", "Add {b}"),
        ("grid: {a: [1, 2], b: [1, 2]}\ninclude: [{a: 3}]", "no value for the axis 'b'"),
        ("grid: {a: [1]}\nexclude: [{aa: 1}]", "Did you mean 'a'"),
        ("order: longest_first", "needs a `cost`"),
        ("name: ../x", "holds no '/'"),
        ("grid:\n" + "".join(f"  a{i}: {list(range(10))}\n" for i in range(9)), "1,000,000,000 runs"),
        ("grid: {a: {range: {from: 1, to: 1e15}}}", "1,000,000,000,000,000 runs"),
        ("params: {a: " + "[" * 5000 + "]" * 5000 + "}", "nested more than"),
        (
            "params:\n  a0: &a0 [x, x]\n"
            + "".join(f"  a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "aliases expand",
        ),
        ("params: &p {a: *p}", "no anchor"),
        ("#" * 10_000_001, "may have 10,000,000"),
        (stage("command: echo a | wc"), "no shell runs"),
        (stage("command: echo a>b"), "no shell runs"),
        (stage("command: [echo, a, '&&', b]"), "no shell runs"),
        (stage("command: A=1 echo"), "with `env`"),
        (stage("command: [echo, --lr={lr}]"), "placeholder in quotes"),
        (stage("command: echo 'a"), "no closing quotation"),
        (stage("command: echo {lr"), "never closed"),
        (stage("command: echo {lr:q}"), "cannot format"),
        (stage("command: echo {reference.go.dir}"), "not an earlier stage's folder"),
        (stage("command: echo x{args}"), "a word of its own"),
        (stage("{command: 'echo {lr}', per: []}"), "sees only `params` and the parameters in its `per`"),
        (stage("{command: echo, cpus: '{lr}'}", "grid: {lr: [1, -1]}"), "in the run lr=-1"),
        (stage("{command: echo, gpus: 1.5}"), "whole number"),
        (stage("{command: echo, memory: 4}"), "512MB"),
        (stage("{command: echo, timeout: soon}"), "30m"),
        (stage("{command: echo, parse: 'loss=(.*)'}"), "named group"),
        (stage("{command: echo, call: 'a:b'}"), "either"),
        (stage("command: no-such-program-here"), "on the PATH"),
        (stage("command: python missing.py"), "does not exist"),
        (stage("call: missing:f"), "no module 'missing'"),
        (stage("command: echo {w}", "grid: {c: {cases: {a: {w: 1}, b: {}}}}"), "Give it a default"),
    ],
    ids=lambda text: text[-30:],
)
def test_the_message_names_the_cause(error, text, message):
    assert message in error(text)


def test_a_placeholder_that_no_remaining_run_has_is_an_error(error):
    text = stage("command: echo {m}", "grid: {opt: {cases: {sgd: {m: 1}, adam: {}}}}")
    assert "{m} has no value" in error(text, opt="adam")


def test_a_shared_stage_that_would_fall_back_on_its_own_default_gets_a_warning(plan, tmp_path):
    write(tmp_path, {"stage.py": "def prepare(size=1): pass"})
    warnings = plan(stage("{call: 'stage:prepare', per: []}", "grid: {size: [5, 6]}")).warnings
    at_the_stage, at_the_parameter = warnings
    assert "takes 'size', but gets its own default" in at_the_stage
    assert "no stage gets 'size'" in at_the_parameter


def test_all_errors_come_at_once_and_each_only_once(error, tmp_path):
    write(tmp_path, {"stage.py": "def train(width, learning_rate): pass"})
    lines = error("""
        grid:
          width: [1, 2, 3]
          learnin_rate: [1, 2]
        max_paralel: 2
        stages:
          a: {call: "stage:trian"}
          b: {call: "stage:train"}
          c: {command: "echo {widht}", retry: 1}
    """).splitlines()[1:]
    expected = [(4, "max_parallel"), (6, "train"), (7, "learnin_rate"), (8, "retries"), (8, "width")]
    assert len(lines) == len(expected), lines
    for line, (number, fix) in zip(lines, expected, strict=True):
        assert f"s.yaml:{number}: " in line and f"Did you mean '{fix}'?" in line


def test_an_axis_that_reaches_no_stage_gets_a_warning(plan, tmp_path):
    write(tmp_path, {"stage.py": "def train(heads, lr=0.1): pass"})
    made = plan("""
        grid: {learning_rate: [1, 2], width: [32, 64], threads: [1, 2]}
        derive: {heads: width // 32}
        stages: {a: {call: "stage:train", cpus: "{threads}"}}
    """)
    assert len(made.warnings) == 1 and "no stage gets 'learning_rate'" in made.warnings[0]


words = st.sampled_from(
    [*SPEC_KEYS, *STAGE_KEYS, *AXIS_KINDS, "a", "b", "{a}", "{a:d}", "from", "to", "auto", "", "a:b"]
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=600)
@given(
    st.dictionaries(st.sampled_from(list(SPEC_KEYS)), anything, max_size=2),
    st.dictionaries(st.sampled_from(list(STAGE_KEYS)), anything, max_size=2),
    anything,
)
def test_no_spec_gives_a_traceback(top, keys, value):
    try:
        made = load_plan({"grid": {"a": [value]}, "stages": {"go": {"command": "echo"} | keys}} | top)
    except SweepError as error:
        assert str(error).count("spec") >= 1
    else:
        assert made.runs
