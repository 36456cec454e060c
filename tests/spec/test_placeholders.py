import pytest

from sweeps.spec.stages import resolve

PARAMS = """
    params: {lr: 1e-3, steps: 1e5, fast: true, slow: false, none: null, sizes: [1, 2], opt: {kind: a b}}
    grid: {case: {cases: {only: {w: 3}}}}
"""


def invocation(plan, keys):
    made = plan(f"{PARAMS}    stages:\n      go: {keys}")
    stage = made.stages[0]
    return resolve.invocation_of(
        made.grid, stage, resolve.unit_of(made.grid, stage, made.runs[0]), {"stage.dir": "/a b"}
    )


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("{lr:.0e} {steps} {steps:d} {fast} {run.repeat}", ["1e-03", "100000", "100000", "true", "0"]),
        ("{stage.dir}/x '{{a}} b' ${HOME} ${a:${b}}", ["/a b/x", "{a} b", "${HOME}", "${a:${b}}"]),
        ("{sizes} x={sizes} '|'", ["1", "2", "x=[1,2]", "|"]),
        (
            "{lr} {args}",
            [
                "0.001",
                "--steps=100000",
                "--fast=true",
                "--slow=false",
                "--sizes",
                "1",
                "2",
                '--opt={"kind":"a b"}',
                "--w=3",
            ],
        ),
        (
            "{lr} {sizes} {opt} {args:flags}",
            ["0.001", "1", "2", '{"kind":"a b"}', "--steps=100000", "--fast", "--w=3"],
        ),
        (
            "{args:hydra}",
            [
                "lr=0.001",
                "steps=100000",
                "fast=true",
                "slow=false",
                "none=null",
                "sizes=[1,2]",
                'opt={kind:"a b"}',
                "w=3",
            ],
        ),
    ],
)
def test_a_command_becomes_these_words(plan, command, words):
    assert invocation(plan, f'{{command: "echo {command}"}}').command[1:] == words


def test_a_lone_placeholder_keeps_its_type(plan):
    made = invocation(plan, "{command: echo, params: {a: {sizes}, b: 'x{fast}', lr: 5}, env: {E: {lr}}}")
    assert (made.params["a"], made.params["b"], made.params["lr"], made.env) == (
        [1, 2],
        "xtrue",
        5,
        {"E": "5"},
    )


def test_a_shared_stage_sees_only_its_parameters_and_the_constants(plan):
    whole, own = (invocation(plan, f"{{command: echo, per: {per}}}").params for per in ("[case, lr]", "[]"))
    assert whole == own | {"case": "only", "lr": 0.001, "w": 3}
    assert own["sizes"] == [1, 2] and own.keys().isdisjoint({"case", "w"})


def test_times_and_sizes(plan):
    made = plan(
        "stages: {go: {command: echo, timeout: 1h30m, memory: 2GiB, replicas: [{weight: 7, cpus: 2}, {}]}}"
    )
    setup = resolve.setup_of(made.stages[0], {})
    assert (setup.timeout, setup.weights) == (5400, (7, 1))
    assert [(need.cpus, need.memory) for need in setup.needs] == [(2, 2 << 30), (1, 2 << 30)]


def test_a_shared_stage_keeps_its_id_when_an_implied_parameter_is_added(plan):
    def shared_id(text):
        made = plan(text)
        return resolve.unit_of(made.grid, made.stages[0], made.runs[0]).id

    before = shared_id("params: {a: 1}\nstages: {go: {command: echo, per: [a]}}")
    assert before == shared_id(
        "params: {a: 1, b: 0}\nimplied: {b: 0}\nstages: {go: {command: echo, per: [a, b]}}"
    )
    assert before == "1436ec1569a131de"
