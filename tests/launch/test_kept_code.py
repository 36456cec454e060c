"""Kept code, frozen launches, `--stale pin` and `sweeps reproduce`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import sweeps
from support.launches import LOCAL, sweeps_command, write
from sweeps.project import files
from sweeps.project.files import read_code

GIT = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]


def git(folder, *arguments):
    return subprocess.run(
        [*GIT, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(folder):
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "all"]):
        git(folder, *command)
    return git(folder, "rev-parse", "HEAD")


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
    monkeypatch.setattr(files, "MOST_FILES", 3)
    found = read_code(tmp_path / "exp")
    assert found.root == tmp_path and "exp/deep/train.py" in found.files and not found.is_whole


REAL_PROJECT = {
    ".gitignore": "/data/\n/out/\n/site/\n/go\n",
    ".project-root": "",
    "src/mine/__init__.py": "V = 1\n",
    "flat/__init__.py": "V = 1\n",
    "src/mine/assets/deep/words.txt": "three",
    "conf/config.yaml": "defaults: [{model: small}, _self_]\nn: 0\n",
    "conf/model/small.yaml": "width: 1\n",
    "exp/beside.json": "1",
    "data/numbers.txt": "7",
    "exp/train.py": """
        import json, pathlib, subprocess, time, hydra, flat, mine
        here = pathlib.Path(__file__).resolve()
        @hydra.main(config_path="../conf", config_name="config", version_base=None)
        def main(config):
            roots = [next(p for p in here.parents if (p / mark).exists()) for mark in (".git", ".project-root")]
            while not (roots[0] / "data/go").exists(): time.sleep(0.05)
            pathlib.Path(f"made-{config.n}.txt").touch()
            print(json.dumps({
                "code": [mine.V, flat.V, config.model.width, json.loads(here.with_name("beside.json").read_text())],
                "roots": [(root / "conf/model/small.yaml").read_text().strip() for root in roots],
                "data": open("../data/numbers.txt").read(),
                "assets": len(list(pathlib.Path(mine.__file__).parent.rglob("*.txt"))),
                "commit": subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip(),
            }))
        main()
    """,
    "exp/spec.yaml": """
        freeze: true
        max_parallel: 1
        grid: {n: [1, 2]}
        stages:
          train: {command: "python train.py {args:hydra} hydra.run.dir={stage.dir}/hydra", python: ../site, parse: jsonl}
    """,
}


def test_a_frozen_launch_is_unmoved_by_edits_branches_and_deletions(start, tmp_path):
    write(tmp_path, REAL_PROJECT)
    # An environment with the project installed by pip, in the two ways that setuptools has.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "site"], check=True)
    (packages,) = tmp_path.glob("site/lib/*/site-packages")
    (packages / "outer.pth").write_text(
        "\n".join(path for path in sys.path if path.endswith("site-packages"))
    )
    for folder, layout in (("src", "package_dir={'': '.'}, packages=['mine']"), (".", "packages=['flat']")):
        write(
            tmp_path / folder,
            {"setup.py": f"import setuptools; setuptools.setup(name='p{len(folder)}', {layout})"},
        )
        pip = [
            tmp_path / "site/bin/python",
            "-m",
            "pip",
            "install",
            "-q",
            "--no-index",
            "--no-build-isolation",
            "-e",
        ]
        subprocess.run([*pip, tmp_path / folder], check=True)
    assert list(packages.glob("__editable__*finder.py"))
    commit = commit_all(tmp_path)

    running = start(tmp_path / "exp/spec.yaml")
    running.until(lambda: running.executed)
    git(tmp_path, "checkout", "-qb", "other")
    write(
        tmp_path,
        {"src/mine/__init__.py": "V = 2", "conf/model/small.yaml": "width: 2", "exp/beside.json": "2"},
    )
    git(tmp_path, "rm", "-rq", "flat", "exp/train.py", ".project-root")
    git(tmp_path, "commit", "-qam", "other")
    (tmp_path / "data/go").touch()
    assert running.wait().code == 0 and "warning" not in running.output
    logs = sorted(running.dir.glob("runs/*/train.1/stdout.log"))
    expected = {"code": [1] * 4, "roots": ["width: 1"] * 2, "data": "7", "assets": 1, "commit": commit}
    assert [json.loads(log.read_text()) for log in logs] == [expected] * 2
    assert sorted(path.name for path in tmp_path.glob("exp/made-*")) == ["made-1.txt", "made-2.txt"]
    assert not (running.dir / "code/.frozen").exists() and git(tmp_path, "fsck") == ""


def test_a_frozen_stage_that_reaches_the_live_project_is_told_of_and_overwrites_nothing(launch, tmp_path):
    code = (
        f"import local; open({str(tmp_path / 'conf.yaml')!r}).read(); open('result.json', 'w').write('new')"
    )
    write(
        tmp_path,
        {"work.py": code, "local.py": "", ".gitignore": "local.py", "conf.yaml": "", "result.json": "old"},
    )
    done = launch("stages:\n  work: {command: python work.py}\n", "--freeze")
    assert (
        "it read local.py and 1 more where it lies" in done.output
        and "stages wrote result.json" in done.output
    )
    assert (tmp_path / "result.json").read_text() == "old"
    assert [path.read_text() for path in done.dir.glob("code/written-*/result.json")] == ["new"]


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
    (again,) = tmp_path.glob("new/code/written-*/models/model")
    assert (tmp_path / "project/models/model").read_text() == model != again.read_text()
    write(tmp_path, {"data.txt": "two"})
    assert "../data.txt changed" in launch(tmp_path / "project/spec.yaml", out=moved).output
