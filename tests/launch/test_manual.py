"""The manual's examples that launch something, exactly as they are printed."""

import re
import shlex

import sweeps
from support.launches import ROOT, sweeps_command, write


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_a_program_as_it_is(launch, tmp_path):
    program = "import sys\nlr, seed = (float(word.split('=')[1]) for word in sys.argv[1:])\nprint(f'epoch 3 loss {lr * (9 + seed) + lr**2}')"
    write(tmp_path, {"train.py": program, "lr.yaml": blocks("your-script.md", "yaml")[1]})
    assert launch(tmp_path / "lr.yaml", out=tmp_path / "results/lr").code == 0
    comparison = shlex.split(blocks("your-script.md", "sh")[0].splitlines()[-1])
    assert sweeps_command(*comparison[1:], cwd=tmp_path).stdout.count("higher") == 2


def test_the_first_sweep_ends_with_the_comparison_and_the_table_that_it_shows(launch, tmp_path):
    page = "first-sweep.md"
    write(tmp_path, {"train.py": blocks(page, "python")[0], "sweep.yaml": blocks(page, "yaml")[0]})
    assert launch(tmp_path / "sweep.yaml", out=tmp_path / "results/sweep").code == 0
    for command, _, printed in (block.partition("\n") for block in blocks(page, "console")[-2:]):
        assert sweeps_command(*command.split()[2:], cwd=tmp_path).stdout == printed


def test_a_function(launch, tmp_path):
    write(tmp_path, {"study.py": blocks("your-script.md", "python")[0]})
    done = launch(blocks("your-script.md", "yaml")[2])
    assert done.code == 0 and len(done.executed) == 12 and len(done.results.metrics) == 600


def test_from_python(cluster, tmp_path, monkeypatch):
    for name, value in (cluster.env | {"RAY_ADDRESS": cluster.address}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    exec(blocks("commands.md", "python")[0], {})
    assert list(sweeps.load("results/echo").runs["work.seen"]) == [1, 2]
