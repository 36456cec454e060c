"""Launching again: what runs, what does not, and what is refused."""

import json
import os
import py_compile
import shutil
import subprocess
import sys

import pytest

import sweeps
from support.launches import ROOT, sweeps_command, write

PROJECT = {
    "train.py": """
        import json, sweeps, helper
        def train(n):
            return {"value": n * helper.FACTOR * json.load(open("config.json"))["scale"]}
    """,
    "helper.py": "FACTOR = 1\n",
    "config.json": '{"scale": 10}',
    "check.sh": "#!/bin/sh\necho version=1\n",
    "spec.yaml": """
        grid: {n: [1, 3]}
        run_name: n{n}
        stages:
          train: {call: "train:train", preload: []}
          audit: {command: ./check.sh, parse: 'version=(?P<version>\\d)'}
    """,
}
NO_RAY = {"RAY_ADDRESS": "127.0.0.1:9"}  # a launch that tried to start anything would fail


@pytest.fixture
def spec(tmp_path):
    write(tmp_path, PROJECT)
    (tmp_path / "check.sh").chmod(0o755)
    return tmp_path / "spec.yaml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_new_axis_is_told_of_implied_which_keeps_the_results_so_far(launch):
    stages = "\nstages: {work: {command: 'echo {args}'}}"
    assert "implied" not in launch("grid: {n: [1]}" + stages).output
    wider = "grid: {n: [1], decay: [0, 1]}" + stages
    assert "`implied: {decay: VALUE}`" in launch(wider, env=NO_RAY).output
    kept = launch(wider + "\nimplied: {decay: 0}")
    assert kept.executed == ["n=1,decay=1:work"] and kept.code == 0 and "implied" not in kept.output


def test_only_new_runs_execute_and_those_that_left_are_kept(launch, spec, tmp_path):
    assert launch(spec, "--only", "n=3").executed == ["n3:audit", "n3:train"]
    assert launch(spec, "--set", "n=[1,2,3]").executed == ["n1:audit", "n1:train", "n2:audit", "n2:train"]

    moved = tmp_path / "else where"
    (tmp_path / "out").rename(moved)
    shrunk = launch(spec, out=moved, env=NO_RAY)
    assert (
        shrunk.code == 0
        and "nothing to do" in shrunk.output
        and "no longer in the grid: 1 run" in shrunk.output
    )
    assert list(shrunk.results.runs["train.value"]) == [10, 30]
    assert list(sweeps.load(moved, all=True).runs["train.value"]) == [10, 30, 20]

    journal = (moved / "journal.jsonl").read_bytes()
    whole = {
        name: (moved / name).read_bytes() for name in ("runs.parquet", "stages.parquet", "manifest.json")
    }
    (moved / "runs.parquet").write_bytes(whole["runs.parquet"][:100])
    (moved / "manifest.json").write_bytes(whole["manifest.json"][:-50])
    (moved / "stages.parquet").unlink()
    with open(moved / "journal.jsonl", "ab") as file:
        file.write(b'{"event":"end","job":"to')
    assert list(sweeps.load(moved).runs["train.value"]) == [10, 30]
    assert launch(spec, out=moved, env=NO_RAY).code == 0
    assert (moved / "journal.jsonl").read_bytes() == journal
    assert {name: (moved / name).read_bytes() for name in whole} == whole

    shutil.rmtree(moved / shrunk.results.stages.dir[0])
    redone = launch(spec, out=moved)
    assert redone.executed == ["n1:audit", "n1:train"] and "folder is gone" in redone.output


def test_a_change_is_named_and_only_what_used_it_runs_again(launch, spec, tmp_path):
    first = launch(spec)
    journal = first.events
    changes = {
        "helper.py": ("1", "2"),
        "config.json": ("10", "20"),
        "check.sh": ("=1", "=2"),
        "spec.yaml": ("preload: []", "preload: [], params: {extra: 1}"),
    }
    for name, (old, new) in changes.items():
        edit(tmp_path / name, old, new)
        refused = launch(spec, env=NO_RAY)
        assert refused.code == 2 and refused.events == journal
        assert ("stages.train.params" if name == "spec.yaml" else name) + " changed" in refused.output
        edit(tmp_path / name, new, old)

    edit(tmp_path / "check.sh", "=1", "=2")
    assert "check.sh changed (2 x audit)" in launch(spec, "--dry-run").output
    foreseen = launch(spec, "--dry-run", "--stale", "rerun")
    assert "2 stages to execute, 2 done already" in foreseen.output and foreseen.events == journal
    kept = launch(spec, "--stale", "keep", env=NO_RAY)
    assert kept.code == 0 and kept.results.runs.stale.all()
    assert launch(spec, env=NO_RAY).code == 0
    edit(tmp_path / "check.sh", "=2", "=3")
    assert "check.sh changed" in launch(spec, env=NO_RAY).output
    audited = launch(spec, "--stale", "rerun")
    assert audited.executed == ["n1:audit", "n3:audit"]
    assert list(audited.results.runs["audit.version"]) == [3, 3] and not audited.results.runs.stale.any()

    edit(tmp_path / "helper.py", "1", "2")
    retrained = launch(spec, "--stale", "rerun", "--only", "n=1")
    assert retrained.executed == ["n1:audit", "n1:train"]
    assert retrained.results.runs[["train.value", "stale"]].values.tolist() == [[20, False], [30, True]]
    assert [record["stale"] for record in retrained.results.manifest["records"]] == [False, True]
    stages = retrained.results.stages
    assert len(stages) == 8 and (~stages.superseded).sum() == 4
    assert all((retrained.dir / folder / "stdout.log").exists() for folder in stages.dir)


def test_python_commands_are_traced_and_an_old_pyc_never_runs(launch, tmp_path):
    files = {
        "main.py": "import helper\nopen('scratch.txt', 'a').write('x')\nopen('scratch.txt').read()\nprint(helper.V)",
        "helper.py": "V = 1\n",
        "data/a.bin": "a",
        "unrelated.py": "",
    }
    write(tmp_path, files)
    py_compile.compile(str(tmp_path / "helper.py"))
    times = (tmp_path / "helper.py").stat()
    edit(tmp_path / "helper.py", "1", "2")
    os.utime(tmp_path / "helper.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    spec = """
        stages:
          work: {command: python main.py, inputs: data/*.bin, parse: '(?P<v>\\d)'}
    """
    done = launch(spec)
    assert done.results.runs["work.v"].item() == 2
    (code,) = done.results.manifest["code"].values()
    assert set(code) == {"main.py", "helper.py", "data/a.bin", "matches:data/*.bin"}
    write(tmp_path, {"unrelated.py": "# new", "scratch.txt": "other"})
    assert launch(spec, env=NO_RAY).code == 0
    write(tmp_path, {"data/b.bin": "b"})
    assert "files that match data/*.bin changed" in launch(spec, env=NO_RAY).output


def test_an_edit_in_mid_sweep_starts_nothing_new(launch, tmp_path):
    write(tmp_path, {"work.py": "import os, sys\nif sys.argv[1] == '2': os.system('echo >> work.py')\n"})
    done = launch("""
        grid: {n: [1, 2, 3, 4, 5]}
        max_parallel: 1
        stages: {work: {command: "python work.py {n}"}}
    """)
    assert done.code == 1 and "work.py changed during the sweep" in done.output
    assert list(done.results.runs.status) == ["ok", "ok", "ok", "pending", "pending"]
    assert list(done.results.runs.stale) == [True, True, False, False, False]


def test_a_checkpoint_lasts_across_launches_but_not_a_rerun_or_an_edit(launch, tmp_path):
    code = """
        import sweeps
        def work():
            stage = sweeps.current()
            found = len(list(stage.checkpoint_dir.iterdir()))
            (stage.checkpoint_dir / str(found)).touch()
            stage.log(found=found)
            assert found
    """
    write(tmp_path, {"stage.py": code})
    spec = 'stages:\n  work: {call: "stage:work", preload: []}\n'
    assert [launch(spec).code, launch(spec).code, launch(spec, "--rerun", "work").code] == [1, 0, 1]
    edit(tmp_path / "stage.py", "assert found", "assert found >= 0")
    last = launch(spec)
    assert "afresh" in last.output and "stage.py changed" in last.output
    assert list(last.results.metrics.found) == [0, 1, 0, 0]


def test_going_on_from_older_codes_checkpoint_keeps_its_metrics_and_is_marked_stale(launch, tmp_path):
    code = """
        import pandas, sweeps
        def work():
            stage = sweeps.current()
            if not (stage.checkpoint_dir / "half").exists():
                (stage.checkpoint_dir / "half").touch()
                stage.log(early=1)
                raise SystemExit(1)
            return pandas.Series({"late": 2})
    """
    write(tmp_path, {"stage.py": code})
    spec = 'stages:\n  work: {call: "stage:work", preload: []}\n'
    launch(spec)
    edit(tmp_path / "stage.py", ": 2", ": 3")
    kept = launch(spec, "--stale", "keep")
    assert kept.code == launch(spec, env=NO_RAY).code == 0
    assert kept.results.runs[["work.early", "work.late", "stale"]].values.tolist() == [[1, 3, True]]


@pytest.mark.slow
def test_preloaded_project_code_and_a_relative_pythonpath_are_traced(launch, tmp_path):
    write(tmp_path, {"src/mine.py": "V = 1", "stage.py": "import mine\ndef work(): return {'v': mine.V}"})
    spec = 'stages:\n  work: {call: "stage:work", preload: [mine]}\n'
    done = launch(spec, "--no-dashboard", on="embedded", env={"PYTHONPATH": "src"})
    assert done.code == 0 and "warning" not in done.output
    assert [set(files) for files in done.results.manifest["code"].values()] == [{"src/mine.py", "stage.py"}]


def test_an_input_outside_the_project_that_is_edited_under_a_stage_is_stale(launch, tmp_path):
    write(tmp_path, {"data.csv": "1", "project/tool": "#!/bin/sh\necho 2 > ../data.csv\n"})
    (tmp_path / "project/tool").chmod(0o755)
    spec = "project: project\nstages:\n  work: {command: [sh, -c, './tool | cat', /dev/stdout], inputs: ../data.csv}"
    assert launch(spec).code == 0
    edit(tmp_path / "project/tool", "2", "3")
    causes = [line.strip() for line in launch(spec, env=NO_RAY).output.splitlines() if "x work" in line]
    assert sorted(causes) == ["../data.csv changed (1 x work)", "tool changed (1 x work)"]


def test_a_second_launch_is_refused_and_told_who_holds_the_folder(start, launch, tmp_path):
    spec = "stages:\n  wait: {command: [sh, -c, 'echo begun; until [ -e go ]; do sleep 0.05; done; echo ended']}\n"
    first = start(spec)
    first.until(lambda: first.executed and "begun" in sweeps_command("logs", first.dir, "spec").stdout)
    second = launch(spec)
    assert second.code == 2 and f"pid {first.process.pid}" in second.output
    assert list(first.results.runs.status) == ["running"]
    assert json.loads((first.dir / "manifest.json").read_text())["finished_utc"] is None
    assert "under way" in sweeps_command("status", first.dir).stdout

    command = [sys.executable, "-m", "sweeps", "logs", "--follow", first.dir, "spec"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert [follower.stdout.readline() for _ in range(2)][1] == "begun\n"
        (tmp_path / "go").touch()
        assert follower.stdout.read() == "ended\n"
    assert first.wait().code == 0


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"manifest.json": "mine"}, "holds other files"),
        ({"journal.jsonl": "my diary\n"}, "not the journal of a sweep"),
        ({"journal.jsonl": '{"event":"format","format":3}\n'}, "format 3"),
    ],
)
def test_a_folder_that_is_not_ours_to_write_is_left_untouched(launch, spec, tmp_path, files, message):
    write(tmp_path / "out", files)
    refused = launch(spec)
    assert refused.code == 2 and message in refused.output
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == files


def test_a_results_folder_of_format_1_loads_and_resumes(launch, tmp_path):
    project = shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "project")
    before = sweeps.load(project / "out")
    assert before.manifest["format"] == 1
    assert before.runs[["run", "status"]].values.tolist() == [
        ["n1", "ok"], ["n2", "ok"], ["n3", "failed"], ["n4", "pending"],
    ]  # fmt: skip
    assert list(before.metrics.step) == [1, 1, 1] and len(before.stages) == 6
    for name in ("runs.parquet", "stages.parquet", "metrics.parquet", "manifest.json"):
        (project / "out" / name).unlink()
    assert sweeps.load(project / "out").runs.equals(before.runs)
    resumed = launch(project / "spec.yaml", out=project / "out")
    assert resumed.executed == ["n3:audit", "n3:train", "n4:audit", "n4:train"]
    assert list(resumed.results.runs["audit.excess"]) == [0, 2, 4, 6]
    assert list(resumed.results.runs["train.resumed"]) == [False, False, True, False]
