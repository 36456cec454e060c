"""Kept code, `--stale pin` and `sweeps reproduce`."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sweeps
from support.launches import LOCAL, sweeps_command, write
from support.repositories import git
from sweeps.project import project_files
from sweeps.project.project_files import read_code


@pytest.mark.parametrize("with_git", [False, True])
def test_code_is_kept_and_data_secrets_and_ignored_files_are_not(tmp_path, with_git):
    code = [
        "train.py",
        "run",
        "job.ksh",
        "Makefile",
        "conf/data/mnist.yaml",
        "conf/data/b.json",
        "src/pkg/data/loader.py",
        "lib/yes.py",
    ]
    others = [
        ".env",
        ".env.yaml",
        "secrets.yaml",
        "local.py",
        "lib/no.py",
        "build/gen.py",
        "data/train.json",
        "x.csv",
    ]
    others += [
        "venv/pyvenv.cfg",
        "venv/lib/a.py",
        "env/conda-meta/a.json",
        "old/journal.jsonl",
        "old/runs/p.json",
        "LICENSE",
    ]
    others += [".aws/config.json", "wandb/run/config.yaml", *(f"labels/{n}.json" for n in range(300))]
    write(tmp_path, dict.fromkeys(code + others, "#!/bin/sh\n") | {"huge.py": "#" * 1_000_001})
    write(tmp_path, {".gitignore": "\ufefflocal.py\r\nbuild/\r\n\\\n", "lib/.gitignore": "*.py\n!yes.py\n"})
    write(tmp_path, {"spec.yaml": "stages: {a: {command: x, env: {HF_TOKEN: hf_0123456789}}}"})
    for script in ("run", "job.ksh"):
        (tmp_path / script).chmod(0o755)
    if with_git:
        git(tmp_path, "init", "-q")
        git(tmp_path, "add", "-f", "build/gen.py")
        write(tmp_path, {".git/info/exclude": "mine.py", "mine.py": ""})
    found = read_code(tmp_path)
    assert set(found.files) == {*code, *["build/gen.py"] * with_git}
    assert (found.executable, found.too_large, found.is_whole) == (["job.ksh", "run"], ["huge.py"], True)


def test_past_the_limit_the_project_comes_before_the_rest_of_its_repository(tmp_path, monkeypatch):
    write(tmp_path, dict.fromkeys(["pyproject.toml", "a.py", "b.py", "exp/deep/train.py"], ""))
    monkeypatch.setattr(project_files, "MOST_FILES", 3)
    found = read_code(tmp_path / "exp")
    assert found.root == tmp_path and "exp/deep/train.py" in found.files and not found.is_whole


STAGE = """
    import json, os
    def train(seed, rate):
        return {"value": seed * 10, "rate": repr(rate), "data": open("data.txt").read(), "token": len(os.environ["MY_TOKEN"])}
"""
SPEC = """
    grid: {seed: [1, 2], rate: [2.0]}
    run_name: s{seed}
    stages: {train: {call: "stage:train", preload: [], env: {MY_TOKEN: abcdefghijklmnop}}}
"""


def test_pin_adds_seeds_with_the_old_code_and_reproduce_gives_the_old_numbers(launch, tmp_path):
    write(tmp_path, {"stage.py": STAGE, "data.txt": "a"})
    first = launch(SPEC)
    kept = {path: path.stat().st_ino for path in (first.dir / "code").rglob("*")}
    assert not any(
        b"abcdefghijklmnop" in path.read_bytes() for path in first.dir.rglob("*") if path.is_file()
    )
    (packages,) = first.dir.glob("code/packages-*.json")
    assert json.loads(packages.read_text())["pytest"] == pytest.__version__

    write(tmp_path, {"stage.py": STAGE.replace("* 10", "* 99")})
    refused = launch(SPEC).output
    assert '-    return {"value": seed * 10' in refused and '+    return {"value": seed * 99' in refused
    assert "--stale pin " in refused
    (tmp_path / "stage.py").unlink()
    assert "1 stage to execute" in launch(SPEC, "--set", "seed=[1,2,3]", "--stale", "pin", "--dry-run").output
    pinned = launch(SPEC, "--set", "seed=[1,2,3]", "--stale", "pin")
    assert pinned.executed == ["s3:train"] and list(pinned.results.runs["train.value"]) == [10, 20, 30]
    assert not pinned.results.runs.stale.any()
    assert {path: path.stat().st_ino for path in (first.dir / "code").rglob("*")} == kept

    write(tmp_path, {"data.txt": "b"})
    refused = launch(SPEC, "--stale", "pin")
    assert refused.code == 2 and "data.txt changed" in refused.output and "--stale pin " not in refused.output

    again = sweeps_command("reproduce", first.dir, "s2", env=os.environ | LOCAL | {"MY_TOKEN": "x" * 16})
    assert again.returncode == 0, again.stdout + again.stderr
    rows = {
        line.split()[0]: line.split()[1:] for line in again.stdout.splitlines() if line.startswith("train.")
    }
    assert rows == {
        "train.value": ["20", "20", "same"],
        "train.rate": ['"2.0"', '"2.0"', "same"],
        "train.data": ["a", "b", "differs"],
        "train.token": ["16", "16", "same"],
    }
    assert "files read: changed: data.txt\npackages: the same\nhardware: the same" in again.stdout
    assert list(sweeps.load(tmp_path / "out-reproduced-1").runs.run) == ["s2"]

    shutil.rmtree(first.dir / "code/files")
    for words in (
        ["reproduce", first.dir, "s2"],
        ["launch", tmp_path / "spec.yaml", "--out", first.dir, "--stale=pin"],
    ):
        refused = sweeps_command(*words)
        assert refused.returncode == 2 and "is gone or damaged" in refused.stderr


def test_after_an_edit_in_mid_sweep_pin_runs_again_what_the_edit_made(launch, tmp_path):
    write(
        tmp_path,
        {
            "work.py": "import os, sys\nif sys.argv[1] == '1': os.system('echo \"print(2)\" >> work.py')\nprint(1)\n"
        },
    )
    spec = "grid: {n: [1, 2, 3]}\nmax_parallel: 1\nstages: {work: {command: 'python work.py {n}', parse: '(?P<v>.+)'}}\n"
    halted = launch(spec)
    assert halted.code == 1 and "--stale pin" in halted.output and "+print(2)" in halted.output
    pinned = launch(spec, "--stale", "pin")
    assert pinned.executed == ["n=2:work", "n=3:work"] and list(pinned.results.runs["work.v"]) == [1, 1, 1]


def test_data_above_the_project_is_found_and_reproducing_overwrites_no_output(launch, tmp_path):
    code = """
        import os, sys
        if sys.argv[1] == "prepare": open("vocab.json", "w").write("[]")
        else: open("models/model", "w").write(open("vocab.json").read() + open(sys.argv[1]).read() + str(os.getpid()))
    """
    spec = "freeze: true\nstages: {a: {command: python work.py prepare}, b: {command: python work.py ../data.txt}}"
    write(
        tmp_path,
        {"project/work.py": code, "project/spec.yaml": spec, "project/models/old": "", "data.txt": "one"},
    )
    done = launch(tmp_path / "project/spec.yaml")
    model = (tmp_path / "project/models/model").read_text()
    assert done.code == 0 and model.startswith("[]one")
    assert "nothing to do" in launch(tmp_path / "project/spec.yaml", "--stale", "pin").output
    moved = done.dir.rename(tmp_path / "project/models/out")
    assert (
        sweeps_command(
            "reproduce", moved, "spec", "--out", tmp_path / "new", env=os.environ | LOCAL
        ).returncode
        == 0
    )
    (again,) = tmp_path.glob("new/project/**/models/model")
    assert (tmp_path / "project/models/model").read_text() == model != again.read_text()
    write(tmp_path, {"data.txt": "two"})
    assert "../data.txt changed" in launch(tmp_path / "project/spec.yaml", out=moved).output


WRITES = """
    import os, random, subprocess, sys, pyarrow as pa, pyarrow.parquet as pq
    os.makedirs("outputs", exist_ok=True)
    for epoch in range(40): open(f"outputs/{epoch}.ckpt", "w").write(str(random.random()))
    pq.write_table(pa.table({"x": [random.random()]}), "outputs/predictions.parquet")
    subprocess.run("date +%N >> outputs/log.txt", shell=True)
    print({"data": pq.read_table("data/x.parquet")["x"][0].as_py()})
    if sys.argv[1:]: open(sys.argv[1], "w").write(str(random.random()))
"""


@pytest.mark.parametrize("by_absolute_path", [False, True])
def test_reproducing_leaves_the_project_as_it_was(launch, tmp_path, by_absolute_path):
    project = tmp_path / "project"
    command = f"python work.py {project}/outputs/best" if by_absolute_path else "python work.py"
    spec = f"stages: {{work: {{command: {command}, parse: jsonl}}}}"
    write(project, {"work.py": WRITES, "spec.yaml": spec, "data/about.txt": ""})
    pq.write_table(pa.table({"x": [7]}), project / "data/x.parquet")
    done = launch(project / "spec.yaml")
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    again = sweeps_command("reproduce", done.dir, "spec", env=os.environ | LOCAL)
    assert {path: path.read_bytes() for path in project.rglob("*") if path.is_file()} == before
    if by_absolute_path:
        assert again.returncode == 1 and "does not write into the project" in again.stdout
    else:
        assert again.returncode == 0 and list(sweeps.load(f"{done.dir}-reproduced-1").runs["work.data"]) == [
            7
        ]
        assert len(list(tmp_path.glob("out-reproduced-1/project/outputs/*"))) == 42
