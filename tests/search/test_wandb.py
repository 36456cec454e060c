"""W&B sweep files, and scripts that use the real wandb."""

import json
import math
import random
import textwrap

import pytest
from scipy import stats

from support.launches import sweeps_command, write
from sweeps.errors import SweepError
from sweeps.spec.floats import kept_places
from sweeps.spec.load import load_plan
from sweeps.spec.stages.resolve import invocation_of


@pytest.fixture
def sweep(tmp_path):
    def sweep(text, **sets):
        write(tmp_path, {"sweep.yaml": "program: train.py\n" + textwrap.dedent(text), "train.py": ""})
        return load_plan(tmp_path / "sweep.yaml", sets)

    return sweep


def command_of(plan):
    return invocation_of(plan.grid, plan.stages[0], plan.runs[0], {"stage.dir": "/here"}).command


CONSTANTS = """
    method: grid
    parameters:
      lr: {value: 1e-5}
      amp: {value: yes}
      fast: {value: off}
      lang: {value: "no"}
      none: {value: null}
      opt: {parameters: {betas: {value: [0.9, 1.0]}}}
"""
WORDS = ["amp=True", "fast=False", "lang=no", "lr=1e-05", "none=None", "opt={'betas': [0.9, 1.0]}"]


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("args", [f"--{word}" for word in WORDS]),
        ("args_no_hyphens", WORDS),
        ("args_append_hydra", [f"+{word}" for word in WORDS]),
        ("args_override_hydra", [f"++{word}" for word in WORDS]),
        ("args_no_equals", [part for word in WORDS for part in f"--{word}".split("=")]),
        ("args_no_boolean_flags", ["--amp", *(f"--{word}" for word in WORDS[2:])]),
        (
            "args_json",
            [
                '{"amp": true, "fast": false, "lang": "no", "lr": 1e-05, "none": null, "opt": {"betas": [0.9, 1.0]}}'
            ],
        ),
        ("args_json_file", ["/here/.wandb-arguments.json"]),
    ],
)
def test_macros_give_the_words_of_wandbs_own_agent(sweep, monkeypatch, macro, words):
    monkeypatch.setenv("DATA", "/data")
    command = f"    command: ['${{env}}', A=1, '${{interpreter}}', '${{program}}', '{{x}}', 3, 'in=${{envvar:DATA}}', '${{{macro}}}']"
    plan = sweep(CONSTANTS + command)
    assert command_of(plan) == ["python", "train.py", "{x}", "3", "in=/data", *words]
    assert plan.warnings == [] and plan.stages[0].keys["env"] == {"A": "1"}


def test_a_grid_has_wandbs_ends(sweep):
    runs = sweep("""
        method: grid
        metric: {name: val/loss}
        parameters:
          n: {min: 1, max: 3}
          p: {distribution: q_uniform, min: 0, max: 0.3, q: 0.1}
    """).runs
    assert [tuple(run.params.values()) for run in runs] == [(n, p) for n in (1, 2, 3) for p in (0, 0.1, 0.2)]


def test_seeds_are_pooled_under_hyperband_and_repeated_draws_are_accounted_for(sweep):
    halved = sweep("""
        method: grid
        metric: {name: loss}
        early_terminate: {type: hyperband, min_iter: 1}
        parameters: {lr: {values: [1, 2]}, seed: {min: 0, max: 2}}
    """)
    assert (list(halved.search.space), len(halved.search.samples)) == (["lr"], 3)
    assert len(sweep("method: random\nparameters: {x: {value: 1}}", **{"search.trials": 7}).runs) == 7
    assert "ends after its 2 points" in sweep(RANDOM + "parameters: {x: {values: [1, 2]}}").warnings[0]


def rounded(distribution, q):
    return lambda size: (distribution.rvs(size, random_state=0) / q).round() * q


@pytest.mark.parametrize(
    ("body", "sample"),
    [
        ("min: 1, max: 4", rounded(stats.randint(1, 5), 1)),
        ("min: 1, max: 4.0", rounded(stats.uniform(1, 3), 1e-9)),
        ("distribution: q_uniform, min: 1, max: 4", rounded(stats.uniform(1, 3), 1)),
        ("distribution: log_uniform, min: -3, max: 1", rounded(stats.loguniform(math.exp(-3), math.e), 1e-9)),
        ("distribution: log_uniform_values, min: 1e-3, max: 1", rounded(stats.loguniform(1e-3, 1), 1e-9)),
        (
            "distribution: q_log_uniform, min: 2, max: 5, q: 8",
            rounded(stats.loguniform(math.exp(2), math.exp(5)), 8),
        ),
        ("distribution: q_log_uniform_values, min: 3, max: 99, q: 8", rounded(stats.loguniform(3, 99), 8)),
        (
            "distribution: inv_log_uniform, min: 1, max: 3",
            rounded(stats.loguniform(math.exp(-3), 1 / math.e), 1e-9),
        ),
        ("distribution: inv_log_uniform_values, min: 2, max: 50", rounded(stats.loguniform(2, 50), 1e-9)),
        ("distribution: normal", rounded(stats.norm(), 1e-9)),
        ("distribution: q_normal, mu: 5, sigma: 3, q: 2", rounded(stats.norm(5, 3), 2)),
        (
            "distribution: log_normal, mu: -2, sigma: 0.5",
            rounded(stats.lognorm(0.5, scale=math.exp(-2)), 1e-9),
        ),
        ("distribution: q_log_normal, mu: 2, q: 0.5", rounded(stats.lognorm(1, scale=math.exp(2)), 0.5)),
        ("distribution: beta, a: 2, b: 5", rounded(stats.beta(2, 5), 1e-9)),
        ("distribution: q_beta, a: 2, q: 0.25", rounded(stats.beta(2, 1), 0.25)),
        ("values: [0, 1], probabilities: [0.8, 0.2]", rounded(stats.bernoulli(0.2), 1)),
        ("values: [1, 0, 1, 1]", rounded(stats.bernoulli(0.75), 1)),
    ],
)
def test_each_distribution_is_carried_over(sweep, body, sample):
    dimension = sweep(f"method: random\nrun_cap: 5\nparameters:\n  x: {{{body}}}\n").search.space["x"]
    share = random.Random(0).random
    assert stats.ks_2samp([dimension.at(share()) for _ in range(3000)], sample(3000)).statistic < 0.045


X = "parameters: {x: {min: 0.0, max: 1.0}}\n"
RANDOM = "method: random\nrun_cap: 5\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("method: random\nparameters: {x: {value: 1}}", "sweep.yaml:2: method: this would make the same run"),
        ("method: grid\n" + X, "sweep.yaml:3: parameters.x: a grid cannot go through a uniform"),
        ("method: custom\n" + X, "method: this must be grid, random or bayes"),
        ("method: bayes\nrun_cap: 5\n" + X, "needs a metric"),
        (RANDOM + X + "metric: {name: loss, target: 0.1}", "metric.target: a search cannot end at a target"),
        (RANDOM + X + "metric: {name: loss, impute: best}", "metric.impute"),
        (RANDOM + X + "metric: loss", "metric: this must be a mapping"),
        (RANDOM + X + "job: a/b", "job: this key of a W&B sweep cannot be carried over"),
        (RANDOM + X + "command: ['${program}', '${arg}']", "Did you mean '${args}'?"),
        (RANDOM + X + "command: python train.py", "must be a list"),
        (RANDOM + X + "metric: {name: l}\nearly_terminate: {type: hyperband}", "give `min_iter`"),
        (RANDOM + "parameters: {x: 3}", "write {value: 1}"),
        (RANDOM + "parameters: {x: {min: 1}}", "`max` is missing"),
        (RANDOM + "parameters: {x: {values: 3}}", "x.values: this must be a list"),
        (RANDOM + "parameters: {x: {distribution: loguniform}}", "Did you mean 'log_uniform'?"),
        (
            RANDOM + "parameters: {x: {distribution: log_uniform, min: 1, max: 1000}}",
            "write log_uniform_values",
        ),
        (RANDOM + "parameters: []", "parameters: this must be a mapping"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(sweep, text, expected):
    with pytest.raises(SweepError) as raised:
        sweep(text)
    assert expected in str(raised.value)


def test_an_endless_sweep_runs_until_it_is_cancelled_with_the_program_that_is_given(start, tmp_path):
    write(tmp_path, {"other.py": ""})
    running = start("method: random\n" + X, "--program", "other.py")
    running.until(lambda: sum(event["event"] == "end" for event in running.events) > 3)
    assert sweeps_command("cancel", running.dir).returncode == 0
    assert "until you stop it" in running.wait().output
    assert running.results.manifest["spec"]["stages"]["train"]["gpus"] == "auto"


def test_convert_prints_the_spec_that_launch_would_use(sweep, tmp_path):
    plan = sweep(
        """
        name: my/sweep
        method: bayes
        metric: {name: acc, goal: maximize}
        early_terminate: {type: hyperband, max_iter: 27, s: 2}
        parameters:
          steps: {values: [1e5, 1.0, "1e5", "010", "{a}", "é: #"]}
          lr: {distribution: log_uniform, min: -9, max: -1}
          opt: {parameters: {name: {values: [a, b]}}}
        """,
        **{"search.trials": 9},
    )
    assert (plan.name, plan.search.method, plan.search.trials, plan.search.stop_early) == (
        "my_sweep",
        "tpe",
        9,
        (None, 3, 3),
    )
    converted = sweeps_command("convert", tmp_path / "sweep.yaml", "--set", "search.trials=9")
    assert "bayes is carried over" in converted.stderr and "hyperband is carried over" in converted.stderr
    (tmp_path / "spec.yaml").write_text(converted.stdout)
    again = load_plan(tmp_path / "spec.yaml").document
    assert (json.dumps(again), kept_places(again)) == (json.dumps(plan.document), kept_places(plan.document))


SCRIPT = """
    import importlib.util, json, sys, time
    assert importlib.util.find_spec("wandb")
    import numpy, wandb

    wandb.login()
    with wandb.init(project="p", mode="online", config={"lr": 7, "epochs": 2}) as run:
        config = wandb.config
        assert run.offline and json.load(open(sys.argv[1])) == {"lr": config.lr, "opt": config.opt}
        for epoch in range(config.epochs):
            wandb.log({"val": {"loss": numpy.float32(config.opt["size"])}, "seen": wandb.Histogram([1, 2])}, commit=False)
            run.log({"lr_seen": config.lr})
            time.sleep(300 * (config.opt["size"] - 1))
        run.summary["best"] = 0.5
"""


def test_a_script_that_uses_wandb_runs_unmodified_and_offline(isolated_as_root, launch, tmp_path):
    sweep = """
        program: train.py
        command: ["${env}", "${interpreter}", "${program}", "${args_json_file}"]
        method: grid
        metric: {name: val.loss}
        early_terminate: {type: hyperband, min_iter: 1}
        parameters:
          lr: {value: 1e-5}
          opt: {parameters: {size: {values: [1, 2]}}}
    """
    write(tmp_path, {"train.py": SCRIPT})
    launched = launch(sweep, "--cpus", 1, env={"HOME": str(tmp_path)})
    runs, rows = launched.results.runs, launched.results.metrics
    assert launched.code == 0 and list(runs.status) == ["ok", "stopped"]
    assert list(runs["train.val.loss"]) == [1, 2] and runs.loc[
        0, ["train.lr_seen", "train.best"]
    ].tolist() == [1e-5, 0.5]
    assert list(rows["_step"].dropna()) == [0, 0, 1, 1, 0, 0] and not (tmp_path / "wandb").exists()
