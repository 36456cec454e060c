"""A result is stale when its data, a module above its spec or a library has changed, and not otherwise."""

import re
import sqlite3
import subprocess
import sys

import pandas as pd
import pytest

from support.launches import write

READERS = """
    import glob, os, sqlite3, subprocess, sys
    from pathlib import Path

    def parquet(path):
        from pyarrow.dataset import dataset  # which the trace does not see
        return sum(dataset(path).to_table()["x"].to_pylist())

    way, name = sys.argv[1:]
    print("value", {
        "parquet": lambda: parquet("tables/one.parquet"),
        "by_parameter": lambda: parquet(Path("sets") / f"{name}.parquet"),
        "partitioned": lambda: parquet("parts"),
        "sqlite": lambda: sqlite3.connect("store.db").execute("select max(x) from t").fetchone()[0],
        "program": lambda: int(subprocess.check_output(["cat", "raw/count.bin"])),
        "glob": lambda: len(glob.glob("shards/*.txt")),
        "classes": lambda: sum(len(files) for _, _, files in os.walk("images")),
    }[way]())
"""
WAYS = ["parquet", "by_parameter", "partitioned", "sqlite", "program", "glob", "classes"]
SPEC = rf"""
    params: {{name: cats}}
    grid: {{way: {WAYS}}}
    stages:
      work: {{command: "python work.py {{way}} {{name}}", parse: 'value (?P<value>\S+)'}}
"""
# As where the kernel does not tell what is opened.
NO_WATCHES = ("unshare", "--user", "--map-root-user", "sh", "-c")
NO_WATCHES += ('echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"', "-")


def save_table(path, value):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame({"x": [value]}).to_parquet(path)


def save_data(project, version):
    for name in ("tables/one", "sets/cats", f"parts/part-{version}"):
        save_table(project / f"{name}.parquet", version if "part" not in name else 1)
    with sqlite3.connect(project / "store.db") as database:
        database.execute("create table if not exists t(x)")
        database.execute("insert into t values(?)", (version,))
    database.close()
    write(
        project, {"raw/count.bin": f"{version}", f"shards/{version}.txt": "", f"images/a/{version}.jpg": ""}
    )


@pytest.fixture(params=["watched", "unwatched"])
def wrapper(request):
    if request.param == "unwatched" and subprocess.run([*NO_WATCHES, "true"]).returncode:
        pytest.skip("needs a user namespace")
    return NO_WATCHES if request.param == "unwatched" else ()


def test_data_counts_however_it_is_read_and_notes_and_pictures_do_not(launch, tmp_path, wrapper):
    write(tmp_path, {"work.py": READERS, "notes.txt": "a", "figures/old.png": "a"})
    save_data(tmp_path, 1)
    assert launch(SPEC, wrapper=wrapper).results.runs["work.value"].tolist() == [1] * len(WAYS)

    harmless = ["notes.txt", "plot.png", "figures/old.png", "figures/new.png", "summary.csv", "other.py"]
    harmless += ["tables/README.md", "shards/README.md", "parts/_overview.png", "images/notes.txt"]
    write(tmp_path, dict.fromkeys(harmless, "new"))
    assert "nothing to do" in launch(SPEC).output

    (tmp_path / "images/notes.txt").unlink()
    save_data(tmp_path, 2)
    assert launch(SPEC).code == 2
    assert launch(SPEC, "--stale", "rerun").results.runs["work.value"].tolist() == [2] * len(WAYS)


@pytest.mark.slow
def test_a_new_data_set_and_a_later_stages_data_leave_training_alone(launch, tmp_path):
    code = "import sys, time, pyarrow.dataset as d; time.sleep(0.3); d.dataset(f'data/{sys.argv[1]}.parquet')"
    write(tmp_path, {"train.py": code, "audit.py": code.replace("{sys.argv[1]}", "held_out")})
    for name in ("cats", "dogs", "birds", "held_out"):
        save_table(tmp_path / f"data/{name}.parquet", 1)
    spec = """
        grid: {set: [cats, dogs, birds]}
        stages:
          train: {command: "python train.py {set}"}
          audit: {command: "python audit.py"}
    """
    assert launch(spec).code == 0
    save_table(tmp_path / "data/fish.parquet", 1)
    spec = spec.replace("birds", "birds, fish")
    assert launch(spec).executed == ["set=fish:audit", "set=fish:train"]
    save_table(tmp_path / "data/held_out.parquet", 2)
    assert {name.partition(":")[2] for name in launch(spec, "--stale", "rerun").executed} == {"audit"}
    save_table(tmp_path / "data/dogs.parquet", 2)
    assert launch(spec, "--stale", "rerun").executed == ["set=dogs:audit", "set=dogs:train"]


def test_what_stages_write_into_the_project_is_no_data(launch, tmp_path):
    code = """
        import os, sqlite3, sys, pyarrow as pa, pyarrow.parquet as pq
        os.makedirs("saved", exist_ok=True)
        for target in (f"saved/{sys.argv[1]}.parquet", pa.OSFile(f"saved/{sys.argv[1]}-unseen.parquet", "wb")):
            pq.write_table(pa.table({"x": [len(os.listdir("saved"))]}), target)
        with sqlite3.connect("log.db", timeout=60) as database:
            database.execute("create table if not exists t(x)")
            database.execute("insert into t values(1)")
    """
    write(tmp_path, {"work.py": code})
    spec = "grid: {n: [1, 2, 3]}\nstages: {work: {command: 'python work.py {n}'}}\n"
    assert launch(spec).code == 0
    more = launch(spec, "--set", "n=[1,2,3,4,5]")
    assert more.code == 0 and len(more.executed) == 2
    assert "nothing to do" in launch(spec).output


def test_files_past_those_that_are_traced_one_by_one(launch, tmp_path):
    write(tmp_path, {f"texts/{number:04}.dat": "a" for number in range(2100)})
    write(tmp_path, {"work.py": "for n in range(2100): open(f'texts/{n:04}.dat').close()"})
    spec = "stages:\n  work: {command: python work.py}\n"
    assert launch(spec).code == 0 and "nothing to do" in launch(spec).output
    write(tmp_path, {"texts/2099.dat": "b"})
    assert "one of the files like texts/*.dat changed" in launch(spec).output


@pytest.mark.parametrize("options", [(), ("--freeze",)])
def test_modules_above_the_spec_are_traced(launch, tmp_path, options):
    spec = tmp_path / "repository/experiments/spec.yaml"
    files = {
        "pyproject.toml": "",
        "model.py": "SCALE = 1",
        "train.py": "import model; print('loss', model.SCALE)",
        "experiments/spec.yaml": "stages: {train: {command: python ../train.py, parse: 'loss (?P<loss>.)'}}",
    }
    write(tmp_path / "repository", files)
    assert launch(spec, *options).code == 0
    write(tmp_path / "repository", {"model.py": "SCALE = 2"})
    refused = launch(spec, *options)
    assert refused.code == 2 and "../model.py changed" in refused.output
    assert launch(spec, "--stale", "pin", "--rerun", "train").results.runs["train.loss"].tolist() == [1]


def install(site, name, version):
    for old in site.glob(f"{name}-*.dist-info"):
        old.rename(site / f"{name}-{version}.dist-info")
    about = {"METADATA": f"Name: {name}\nVersion: {version}\n", "RECORD": f"py_{name}.py,,\n"}
    write(site, {f"{name}-{version}.dist-info/{file}": text for file, text in about.items()})
    write(site, {f"py_{name}.py": f"VERSION = {version!r}"})


@pytest.mark.parametrize(
    "stage", ["command: python work.py, python: ../env", "call: 'work:main', preload: [py_used, py_unused]"]
)
def test_a_new_version_of_an_imported_package_is_stale(launch, tmp_path, stage):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    env = {"PYTHONPATH": str(site)} if "call" in stage else {}
    files = {"work.py": "import py_used\ndef main(): pass", "spec.yaml": f"stages: {{work: {{{stage}}}}}"}
    write(tmp_path / "project", files)
    spec = tmp_path / "project/spec.yaml"
    install(site, "used", "1.0")
    install(site, "unused", "1.0")
    assert launch(spec, env=env).code == 0
    install(site, "unused", "2.0")
    assert "nothing to do" in launch(spec, env=env).output
    install(site, "used", "1.1")
    refused = launch(spec, env=env)
    assert refused.code == 2 and re.search(r"the package used.* \(1.0 -> 1.1\) changed", refused.output)
    assert launch(spec, "--stale", "keep", env=env).results.runs.stale.all()
    assert launch(spec, env=env).code == 0


def test_a_new_config_or_partition_in_a_folder_that_is_read_whole_is_stale(launch, tmp_path):
    code = """
        import glob, pyarrow.parquet as pq
        tasks = [open(path).read() for path in glob.glob("tasks/*.yaml")]
        options = glob.glob("options/*.yaml"), open("options/a.yaml").read(), pq.read_table("parts")
    """
    write(
        tmp_path, {"work.py": code} | dict.fromkeys(["tasks/a.yaml", "options/a.yaml", "options/b.yaml"], "")
    )
    save_table(tmp_path / "parts/0.parquet", 1)
    spec = "stages:\n  work: {command: python work.py}\n"
    assert launch(spec).code == 0
    write(tmp_path, dict.fromkeys(["tasks/b.yaml", "options/c.yaml"], ""))
    save_table(tmp_path / "parts/year=2/0.parquet", 1)
    said = launch(spec).output
    assert "tasks/*.yaml changed" in said and "parts/*/ changed" in said and "options" not in said


def test_frozen_stages_do_not_find_a_module_that_was_added_since(launch, start, tmp_path):
    code = """
        import os, sys, time
        while sys.argv[1] == "1" and not os.path.exists("go"):
            time.sleep(0.05)
        try:
            from local import SCALE
        except ImportError:
            SCALE = 1
        print("scale", SCALE)
    """
    write(tmp_path, {"work.py": code})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    spec = "freeze: true\ngrid: {n: [0, 1]}\nstages: {t: {command: 'python work.py {n}', parse: 'scale (?P<x>.)'}}\n"
    running = start(spec)
    running.until(lambda: any(event["event"] == "end" for event in running.events))
    write(tmp_path, {"local.py": "SCALE = 9"})
    subprocess.run(["git", "add", "local.py"], cwd=tmp_path, check=True)
    write(tmp_path, {"go": ""})
    assert running.wait().results.runs["t.x"].tolist() == [1, 1]
    subprocess.run(["git", "rm", "-q", "--cached", "local.py"], cwd=tmp_path, check=True)
    assert launch(spec, "--stale", "pin", "--set", "n=[0,1,2]").results.runs["t.x"].tolist() == [1, 1, 1]
