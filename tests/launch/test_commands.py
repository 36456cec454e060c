"""The commands around a launch, `sweeps.run`, and values on their way to a stage and back."""

import json
import os
import pty
import shutil
import subprocess
import sys

import jsonschema
import numpy
import pytest
import yaml

import sweeps
from support.launches import ROOT, sweeps_command, write

ODD = [
    "org/model",
    "../x",
    "a b",
    "$(touch x)",
    'it\'s "q"',
    "[red]",
    "{n}",
    "日本語",
    "x" * 300,
    "Case",
    "case",
    "\x1b[2J",
]


def test_values_reach_the_stage_and_the_screen_unchanged(launch, tmp_path):
    code = "import json, os, sys\nprint(json.dumps({'word': sys.argv[1], 'flag': sys.argv[2], 'env': os.environ['V']}))"
    spec = {
        "grid": {"v": ODD},
        "run_name": "{v}",
        "summary": "sum_up:count",
        "stages": {"echo": {"command": "python echo.py {v} --v={v}", "env": {"V": "{v}"}, "parse": "jsonl"}},
    }
    summary = "def count(results): return {'runs': results.runs.status.count(), 'odd': float('nan')}"
    write(tmp_path, {"echo.py": code, "odd.json": json.dumps(spec), "sum_up.py": summary})
    done = launch(tmp_path / "odd.json")
    runs = done.results.runs
    assert list(runs.run) == list(runs.v) == list(runs["echo.word"]) == list(runs["echo.env"]) == ODD
    assert list(runs["echo.flag"]) == [f"--v={value}" for value in ODD]
    assert all(value in done.output for value in ODD[:-1]) and "\x1b" not in done.output
    folders = os.listdir(done.dir / "runs")
    assert len({name.lower() for name in folders}) == len(ODD) and max(map(len, folders)) < 80
    assert json.loads((done.dir / "summary.json").read_text()) == {"runs": len(ODD), "odd": "NaN"}
    assert not (tmp_path / "x").exists()

    write(tmp_path, {"sum_up.py": "def count(results): raise KeyError('oops')"})
    again = launch(tmp_path / "odd.json")
    assert "KeyError: 'oops'" in again.output and not (done.dir / "summary.json").exists()


def test_run_takes_a_mapping_and_returns_failed_runs_too(cluster, tmp_path, monkeypatch, capsys):
    for name, value in cluster.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as Jupyter does
    monkeypatch.setenv("TERM", "xterm-color")
    monkeypatch.chdir(tmp_path)
    spec = {"grid": {"code": numpy.arange(3)}, "stages": {"work": {"command": ("sh", "-c", "exit {code}")}}}
    results = sweeps.run(spec, address=cluster.address, only={"code": [0, 2]})
    assert (
        list(results.runs.status) == ["ok", "pending", "failed"] and results.dir == tmp_path / "results/sweep"
    )
    printed = capsys.readouterr().out
    assert "exited with code 2" in printed and "\x1b" not in printed
    with pytest.raises(sweeps.SweepError, match="Did you mean 'code'"):
        sweeps.run(spec, address=cluster.address, set={"cod": 1})
    with pytest.raises(sweeps.SweepError, match="not plain data"):
        sweeps.run({"params": {"f": print}})


def test_a_terminal_gets_a_live_view(cluster, tmp_path):
    spec = "grid: {n: ['[red]a', b]}\nstages: {work: {command: [sh, -c, 'until [ -e go ]; do sleep 0.1; done', '{n}']}}"
    write(tmp_path, {"spec.yaml": spec})
    screen, terminal = pty.openpty()
    env = (
        os.environ
        | cluster.env
        | {"RAY_ADDRESS": cluster.address, "TERM": "xterm", "COLUMNS": "120", "NO_COLOR": "1"}
    )
    command = [sys.executable, "-m", "sweeps.launch", "spec.yaml"]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=terminal, stderr=terminal) as launcher:
        os.close(terminal)
        shown = b""
        for awaited in (b"n=[red]a:work", b"report.html"):
            while awaited not in shown:
                shown += os.read(screen, 4096)
            (tmp_path / "go").touch()
    os.close(screen)
    assert (
        launcher.returncode == 0
        and b"0/2 stages" in shown
        and b"(1 CPU)" in shown
        and b"2 runs: 2 ok" in shown
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["launch", "--help"],
        ["launch", ROOT / "grid.yaml", "--dry-run", "--out", "no-results-yet"],
        ["launch", "earlier/spec.yaml", "--dry-run", "--out", "earlier/out"],
    ],
)
def test_help_and_dry_run_import_nothing_heavy(arguments, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "earlier")
    done = sweeps_command(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & {"ray", "torch", "pandas", "pyarrow", "numpy"}


def test_what_runs_on_a_node_needs_only_the_standard_library():
    code = (
        "import sweeps, sweeps.node.process.forkserver, sweeps.node.host, sweeps.node.mirror; sweeps.current"
    )
    subprocess.run([sys.executable, "-S", "-c", code], cwd=ROOT, check=True)


def test_dry_run_shows_the_plan_and_writes_nothing(tmp_path):
    write(
        tmp_path,
        {"s.yaml": "grid: {a: [1e5, x y]}\nrepeats: 2\nstages: {go: {command: 'echo {args} {stage.dir}'}}"},
    )
    shown = sweeps_command("launch", "s.yaml", "--dry-run", cwd=tmp_path).stdout
    assert "4 runs" in shown and "go: echo --a=100000 '<stage.dir>'" in shown
    listed = json.loads(sweeps_command("launch", "s.yaml", "--dry-run", "--json", cwd=tmp_path).stdout)
    assert [(run["params"]["a"], run["repeat"]) for run in listed] == [
        (1e5, 0),
        ("x y", 0),
        ("x y", 1),
        (1e5, 1),
    ]
    assert set(listed[0]) == {"run", "run_id", "params", "repeat"} and os.listdir(tmp_path) == ["s.yaml"]


def test_debug_stops_at_a_breakpoint_after_running_the_reference(tmp_path):
    code = """
        import sweeps
        def train(n): return {"value": 10 * n}
        def audit():
            gap = sweeps.current().metrics_of("train")["value"] - sweeps.current().metrics_of("train", reference=True)["value"]
            if gap: breakpoint()
            return {"gap": gap}
    """
    spec = """
        grid: {n: [1, 5]}
        reference: {n: 1}
        stages: {train: {call: "stage:train"}, audit: {call: "stage:audit"}, say: {command: echo x=3, parse: 'x=(?P<x>.)'}}
    """
    write(tmp_path, {"stage.py": code, "s.yaml": spec})
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = sweeps_command("debug", "s.yaml", "n=5", cwd=tmp_path, input="p gap + 2\nc\n", env=env)
    assert done.returncode == 0 and "(Pdb) 42" in done.stdout and '{"x": 3}' in done.stdout
    assert not (tmp_path / "results").exists()


def test_init_writes_a_project_that_the_schema_accepts_and_overwrites_nothing(tmp_path):
    assert sweeps_command("init", tmp_path / "new").returncode == 0
    planned = sweeps_command("launch", "grid.yaml", "--dry-run", cwd=tmp_path / "new")
    assert planned.returncode == 0 and planned.stderr == ""
    schema = json.loads(sweeps_command("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    jsonschema.validate(yaml.safe_load((tmp_path / "new/grid.yaml").read_text()), schema)
    (tmp_path / "new/grid.yaml").write_text("mine")
    assert sweeps_command("init", tmp_path / "new").returncode == 2
    assert (tmp_path / "new/grid.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["launch", "missing.yaml"], "cannot read the spec"),
        (["launch", "s.yml"], "Did you mean 's.yaml'"),
        (["s.yaml"], "sweeps launch s.yaml"),
        (["launch", "s.yaml", "--set", "n"], "KEY=VALUE"),
        (["launch", "s.yaml", "--set", "n=1,2"], "n=[1,2]"),
        (["launch", "s.yaml", "--only", "m=1"], "unknown parameter"),
        (["launch", "s.yaml", "--only", "n=7"], "Values of n: 1, 2"),
        (["launch", "s.yaml", "--repeats", "0"], "--repeats: this must be"),
        (["launch", "s.yaml", "--rerun", "wrok"], "Did you mean 'work'"),
        (["launch", "s.yaml", "--stale", "maybe"], "rerun, keep or pin"),
        (["launch", "s.yaml", "--cpus", "0"], "from 1"),
        (["launch", "s.yaml", "--out", "s.yaml"], "is a file"),
        (["launch", "s.yaml", "--wait-for-nodes", "soon"], "90s"),
        (["status", "."], "not a results folder"),
    ],
)
def test_bad_usage_gets_a_message_and_status_2(tmp_path, arguments, message):
    write(tmp_path, {"s.yaml": "grid: {n: [1, 2]}\nstages: {work: {command: 'echo {n}'}}"})
    done = sweeps_command(*arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_outside_a_sweep_a_stage_can_be_called_by_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPS_DIR", str(tmp_path))
    stage = sweeps.current()
    stage.log(loss=numpy.float32(0.5))
    assert (stage.device, stage.rank, stage.world_size, stage.weights) == ("cpu", 0, 1, [1])
    assert stage.checkpoint_dir.is_dir() and stage.metrics_of("train") == {"loss": 0.5}
