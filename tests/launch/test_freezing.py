"""Frozen launches: the same as plain ones while nobody edits, and unmoved when somebody does."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.launches import LOCAL, sweeps_command, write
from support.repositories import commit_all, git, install_editable, make_environment
from sweeps.engine.control.consistency import Consistency
from sweeps.node.attempt import Outcome
from sweeps.plan.jobs import build_jobs
from sweeps.spec.load import load_plan
from sweeps.status import Status
from sweeps.store.journal.state import State

ORDINARY = {
    ".gitignore": "/site/\n/.venv/\n__pycache__/\n*.egg-info/\n/uv.lock\n/cache/\n/made/\n/ckpt.pt\n/results.json\n",
    "data/1.txt": "1",
    "data/deep/2.txt": "2",
    "cache/old.json": "{}",
    "results.json": "0",
    "ckpt.pt": "old",
    "settings.yaml": "rate: 1\n",
    "conf/config.yaml": "defaults: [{model: small}, _self_]\n",
    "conf/model/small.yaml": "width: 3\n",
    "common/linked.py": "import beside; print({'layers': beside.LAYERS})",
    "common/beside.py": "LAYERS = 12",
    "lib/util.py": "K = 4",
    "scripts/on_path.py": "from lib.util import K; print({'k': K})",
    "installed/mine/__init__.py": "V = 5",
    "editable.py": "import mine, os; print({'v': mine.V, 'at': os.path.relpath(mine.__file__)})",
    "pyproject.toml": """
        [project]
        name = "paper"
        version = "1"
        requires-python = ">=3.8"
        [build-system]
        requires = ["uv_build"]
        build-backend = "uv_build"
    """,
    "src/paper/__init__.py": "V = 6",
    "by_uv.py": "import os, paper; print({'v': paper.V, 'at': os.path.relpath(paper.__file__)})",
    "job.sh": """
        set -e
        cp -r data "$SWEEPS_DIR/"
        sed -i 's/1/2/' settings.yaml
        echo "{\\"found\\": $(find data -type f | wc -l), \\"links\\": $(find . -name '*.py' -type l | wc -l)}"
        python -c 'print({"setting": open("settings.yaml").read()})'
        cd "$SWEEPS_DIR" && rm data/1.txt && echo 9 > data/deep/2.txt
    """,
    "files.py": """
        import glob, json, multiprocessing, os, pathlib, shutil
        shutil.rmtree("cache")
        os.mkdir("made")
        json.dump(1, open("results.json", "w"))
        pathlib.Path("made/ckpt").write_text("new")
        os.replace("made/ckpt", "ckpt.pt")
        shutil.copytree("conf", "made/conf")
        class Reader: opener = open
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print({
                "listed": str(sorted(*pool.map(os.listdir, ["data"]))), "again": Reader().opener("results.json").read(),
                "walked": sum(len(names) for _, _, names in os.walk("data")), "cache": os.path.exists("cache"),
                "globbed": len([*pathlib.Path("data").rglob("*.txt"), *glob.glob("conf/**/*.yaml", recursive=True)]),
                "here": os.path.relpath(os.path.realpath(__file__), os.environ["PROJECT"]),
            })
    """,
    "by_git.py": """
        import subprocess
        asked = {"branch": "branch --show-current", "version": "describe --tags --dirty", "remote": "remote", "status": "status -s"}
        print({key: "is " + subprocess.check_output(["git", *words.split()], text=True).strip() for key, words in asked.items()})
    """,
    "by_hydra.py": """
        import hydra
        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(config): print({"width": config.model.width})
        main()
    """,
    "spec.yaml": """
        stages:
          git: {command: python by_git.py, parse: jsonl}
          shell: {command: bash job.sh, parse: jsonl}
          files: {command: python files.py, parse: jsonl, env: {PROJECT: "{project.dir}"}}
          linked: {command: python train.py, parse: jsonl}
          path: {command: python scripts/on_path.py, parse: jsonl, env: {PYTHONPATH: "{project.dir}"}}
          hydra: {command: "python by_hydra.py hydra.run.dir={stage.dir}/hydra", parse: jsonl}
          editable: {command: python editable.py, python: site, parse: jsonl}
          uv: {command: uv run --offline --no-cache by_uv.py, parse: jsonl}
    """,
}


def contents_of(project):
    """Return each file's bytes and each link's target, without the parts that hold a time."""
    passed_over = {".git", "__pycache__", "uv_cache.json", "RECORD"}
    paths = (path for path in project.rglob("*") if not passed_over & {*path.parts})
    return {
        str(path.relative_to(project)): os.readlink(path)
        if path.is_symlink()
        else path.is_dir() or path.read_bytes()
        for path in paths
    }


@pytest.mark.slow
def test_while_nobody_edits_frozen_and_plain_launches_give_the_same_metrics_and_files(launch, tmp_path):
    project, seen = tmp_path / "project", []
    write(project, ORDINARY)
    (project / "train.py").symlink_to("common/linked.py")
    (project / ".#train.py").symlink_to("someone@host.1234")  # an editor's lock
    make_environment(project / "site")
    install_editable(project / "site", project / "installed", "name='mine', packages=['mine']")
    commit_all(project)
    for words in ("checkout -qb study", "tag v1", "remote add origin ../elsewhere"):
        git(project, *words.split())
    untouched = shutil.copytree(project, tmp_path / "untouched", symlinks=True)
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "UV_PYTHON": sys.executable}
    for number, options in enumerate([[], ["--freeze"]]):
        done = launch(project / "spec.yaml", *options, out=tmp_path / f"out{number}", env=env)
        assert done.code == 0
        metrics = {log.parent.stem: log.read_text() for log in done.dir.glob("runs/*/*/stdout.log")}
        seen.append((metrics, contents_of(project)))
        assert not [path for path in done.dir.rglob("*") if path.is_symlink()]
        shutil.rmtree(project)
        shutil.copytree(untouched, project, symlinks=True)
    assert seen[1] == seen[0]
    metrics, files = seen[1]
    assert (
        "'version': 'is v1'" in metrics["git"]
        and '"found": 2' in metrics["shell"]
        and "rate: 2" in metrics["shell"]
    )
    assert "12" in metrics["linked"] and "'at': 'src/paper/__init__.py'" in metrics["uv"]
    assert (files["data/1.txt"], files["data/deep/2.txt"], files["ckpt.pt"]) == (b"1", b"2", b"new")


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
        import json, pathlib, time, hydra, flat, mine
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


@pytest.mark.slow
def test_a_frozen_launch_is_unmoved_by_edits_branches_and_deletions(start, tmp_path):
    write(tmp_path, REAL_PROJECT)
    packages = make_environment(tmp_path / "site")
    # The two ways in which setuptools installs a project.
    install_editable(
        tmp_path / "site", tmp_path / "src", "name='a', package_dir={'': '.'}, packages=['mine']"
    )
    install_editable(tmp_path / "site", tmp_path, "name='b', packages=['flat']")
    assert list(packages.glob("__editable__*finder.py"))
    commit_all(tmp_path)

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
    assert "edited since the launch: " in running.output and "../conf/model/small.yaml" in running.output
    logs = sorted(running.dir.glob("runs/*/train.1/stdout.log"))
    expected = {"code": [1] * 4, "roots": ["width: 1"] * 2, "data": "7", "assets": 1}
    assert [json.loads(log.read_text()) for log in logs] == [expected] * 2
    assert sorted(path.name for path in tmp_path.glob("exp/made-*")) == ["made-1.txt", "made-2.txt"]


def gated(stage):
    """Return a frozen spec whose `work` starts once there is a file `go`."""
    gate = "{command: [sh, -c, 'until [ -e go ]; do sleep 0.05; done', '{n}']}"
    return f"freeze: true\nmax_parallel: 1\ngrid: {{n: [1, 2]}}\nstages:\n  gate: {gate}\n  work: {stage}\n"


def edit_meanwhile(start, tmp_path, stage, before, after, **options):
    write(tmp_path, before)
    for name in before:
        (tmp_path / name).chmod(0o755)
    running = start(gated(stage), **options)
    running.until(lambda: running.executed)
    for name, text in after.items():
        (tmp_path / name).unlink() if text is None else write(tmp_path, {name: text})
    (tmp_path / "go").touch()
    return running.wait()


SAYS = "print({{'v': {}}})".format
EDITS = {
    "script": ("python a.py", {"a.py": SAYS(1)}, {"a.py": SAYS(22)}),
    "module": (
        "python -m p.a",
        {"p/__init__.py": "", "p/a.py": SAYS(1)},
        {"p/a.py": None, "p/__init__.py": "("},
    ),
    "module becomes package": (
        "python a.py",
        {"a.py": "import b", "b.py": SAYS(1)},
        {"b.py": None, "b/__init__.py": SAYS(22)},
    ),
    "executable": (
        "./a",
        {"a": "#!/usr/bin/env python\n" + SAYS(1)},
        {"a": "#!/usr/bin/env python\n" + SAYS(22)},
    ),
    "shell": ("bash a.sh", {"a.sh": "python a.py", "a.py": SAYS(1)}, {"a.sh": "exit 1", "a.py": SAYS(22)}),
    "deleted shell": (
        "./a.sh",
        {"a.sh": "#!/bin/sh\npython a.py", "a.py": SAYS(1)},
        {"a.sh": None, "a.py": None},
    ),
    "spawned": (
        "python a.py",
        {
            "a.py": "import multiprocessing as m\ndef f(): print({'v': 1})\n"
            "if __name__ == '__main__': p = m.get_context('spawn').Process(target=f); p.start(); p.join()"
        },
        {"a.py": "def f(): print({'v': 22})"},
    ),
    "config": (
        "python a.py c.toml",
        {
            "a.py": "import pathlib, sys; print({'v': int(pathlib.Path(sys.argv[1]).read_text()[2:])})",
            "c.toml": "v=1",
        },
        {"c.toml": "v=22"},
    ),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_reaches_the_next_launch_and_not_this_one(start, launch, tmp_path, kind):
    command, before, after = EDITS[kind]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = edit_meanwhile(start, tmp_path, f"{{command: {command}, parse: jsonl}}", before, after, env=path)
    assert done.code == 0 and list(done.results.runs["work.v"]) == [1, 1] and "warning" not in done.output
    assert launch(tmp_path / "spec.yaml").code == 2
    assert "nothing to do" in launch(tmp_path / "spec.yaml", "--stale", "pin").output


def test_an_edit_does_not_reach_a_shell_script_that_is_running(start, tmp_path):
    script = """
        #!/bin/bash -e
        cd "$(dirname "${BASH_SOURCE[0]}")"; touch began
        until [ -e go ]; do sleep 0.05; done
        echo v 1
    """
    write(tmp_path, {"jobs/a.sh": script})
    (tmp_path / "jobs/a.sh").chmod(0o755)
    running = start("freeze: true\nstages: {work: {command: jobs/a.sh, parse: 'v (?P<v>.+)'}}\n")
    running.until((tmp_path / "jobs/began").exists)
    write(tmp_path, {"jobs/a.sh": script.replace("v 1", "v 2"), "jobs/go": ""})
    assert running.wait().code == 0 and list(running.results.runs["work.v"]) == [1]


def test_a_forked_function_gets_the_frozen_code(start, tmp_path):
    before = {"a.py": "import b\ndef f(): return {'v': b.V}", "b.py": "V = 1"}
    done = edit_meanwhile(
        start, tmp_path, "{call: 'a:f', preload: []}", before, {"a.py": None, "b.py": "V = 22"}
    )
    assert done.code == 0 and list(done.results.runs["work.v"]) == [1, 1]


def test_edited_code_that_cannot_be_served_starts_nothing_until_the_edit_is_undone(start, launch, tmp_path):
    before = {"a.sh": ". ./b.sh; echo v $V", "b.sh": "V=1"}
    done = edit_meanwhile(
        start, tmp_path, "{command: sh a.sh, parse: 'v (?P<v>.+)'}", before, {"b.sh": "V=22"}
    )
    assert done.code == 1 and "b.sh has been edited" in done.output and "work.v" not in done.results.runs
    write(tmp_path, before)
    assert list(launch(tmp_path / "spec.yaml").results.runs["work.v"]) == [1, 1]


def test_an_update_names_the_files_that_differ_from_the_frozen_code(start, tmp_path):
    write(tmp_path, {"a.py": SAYS(1)})
    running = start(gated("{command: python a.py, parse: jsonl}"))
    running.until(lambda: running.executed)
    write(tmp_path, {"a.py": SAYS(22)})
    words = ["launch", "spec.yaml", "--out", running.dir, "--update", "--set", "n=[1,2,3]"]
    assert (
        "edited since the launch: a.py."
        in sweeps_command(*words, cwd=tmp_path, env=os.environ | LOCAL).stdout
    )
    (tmp_path / "go").touch()
    assert list(running.wait().results.runs["work.v"]) == [1, 1, 1]


def test_modules_on_pythonpath_are_stale_when_edited_and_only_then(launch, tmp_path):
    write(tmp_path, {"lib/util.py": "K = 1", "scripts/go.py": "import lib.util"})
    spec = "freeze: true\nstages: {go: {command: python scripts/go.py, env: {PYTHONPATH: '{project.dir}'}}}\n"
    assert launch(spec).code == 0 and "nothing to do" in launch(spec).output
    write(tmp_path, {"lib/util.py": "K = 2"})
    assert "lib/util.py changed" in launch(spec).output


def test_a_running_launch_has_no_link_in_its_results_folder(start, tmp_path):
    write(tmp_path, {".env": "HF_TOKEN=made-up", "data/a.txt": ""})
    running = start(gated("{command: 'true'}"))
    running.until(lambda: running.executed)
    assert not [path for path in running.dir.rglob("*") if path.is_symlink()]


def test_an_edit_does_not_cost_an_interrupted_frozen_launch_its_checkpoints(start, launch, tmp_path):
    code = """
        import os, pathlib, time
        saved = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "saved")
        print({"version": 1, "resumed": saved.exists()})
        if not saved.exists():
            saved.touch()
            time.sleep(300)
    """
    spec = "freeze: true\nstages: {t: {command: python t.py, parse: jsonl}}\n"
    write(tmp_path, {"t.py": code})
    running = start(spec)
    running.until(lambda: list(running.dir.rglob("saved")))
    write(tmp_path, {"t.py": code.replace(": 1,", ": 2,")})
    running.process.kill()
    running.wait()
    refused = launch(spec)
    assert refused.code == 2 and "1 stage went stale" in refused.output and "--stale pin" in refused.output
    runs = launch(spec, "--stale", "pin").results.runs
    assert (runs["t.version"][0], runs["t.resumed"][0]) == (1, True)


@pytest.mark.parametrize("status", [Status.STOPPED, Status.OK])
def test_a_trial_that_is_stopped_before_it_gets_its_script_has_not_read_the_edit(status):
    (job,) = build_jobs(load_plan({"stages": {"train": {"command": "true"}}}))[0]
    consistency = Consistency(State(), set(), set(), list, {})  # to which every file is edited
    ended = consistency.outcome(job, [Outcome(status, files={"train.py": "edited"}, metrics={"loss": 1})])
    assert bool(consistency.conflict) == bool(ended.files) == (status == Status.OK)
