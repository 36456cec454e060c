"""Which files an attempt is recorded as depending on."""

import glob
import hashlib
import json
import os
import subprocess
import sys
import textwrap

import numpy
import pytest

from support.launches import write
from sweeps.node.tracing import dependencies, trace
from sweeps.node.tracing.fingerprints import SMALL_FILE, same_contents
from sweeps.node.tracing.writers import Claims


def test_outputs_are_told_from_inputs(tmp_path):
    for name in ("in.txt", "out.txt", "cache", "edited.yaml"):
        (tmp_path / name).write_text("before")
    paths = dependencies.Paths(str(tmp_path), "", str(tmp_path / "results"))
    dependencies.note_declared(
        str(tmp_path), paths, None, ["in.txt", "--out=out.txt", "edited.yaml", "5"], []
    )
    claims = Claims(str(tmp_path / "results"), "job")
    tracer = trace.Tracer(str(tmp_path / trace.TRACE_FILE), [(f"{tmp_path}/", "")], "", claims)
    tracer.on_read(tmp_path / "cache")
    tracer.on_write(tmp_path / "cache")
    for name in ("out.txt", "edited.yaml"):
        (tmp_path / name).write_text("after")
    files, written, warnings = dependencies.read_trace(str(tmp_path), paths)
    assert (set(files), written) == ({"in.txt", "edited.yaml"}, ["cache"])
    assert files["edited.yaml"] == files["in.txt"] and len(warnings) == 1 and "out.txt" in warnings[0]


def traced(tmp_path, script, arguments=()):
    """What is recorded of a real interpreter that runs the script."""
    (tmp_path / "results").mkdir()
    folder, paths = (
        str(tmp_path / "results"),
        dependencies.Paths(str(tmp_path), "", str(tmp_path / "results")),
    )
    dependencies.note_declared(folder, paths, None, list(arguments), [])
    roots = [(f"{tmp_path}/", ""), (f"{folder}/", None)]
    settings = json.dumps(
        {
            "file": f"{folder}/{trace.TRACE_FILE}",
            "roots": roots,
            "cache": folder,
            "claims": [f"{folder}/claims", "job"],
        }
    )
    code = "from sweeps.node.tracing import trace; trace.install()\n" + textwrap.dedent(script)
    env = os.environ | {trace.SETTINGS_VARIABLE: settings}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
    return paths, *dependencies.read_trace(folder, paths)


@pytest.mark.parametrize("length", [10, SMALL_FILE])
def test_a_file_that_is_open_for_both_is_an_input_unless_it_is_written(tmp_path, length):
    read, changed = ["memmap", "loaded", "plain", "named"], ["updated", "mapped", "reopened", "emptied"]
    for name in read + changed:
        with open(tmp_path / name, "wb") as file:
            numpy.save(file, numpy.zeros(length))
    script = """
        import numpy
        numpy.memmap("memmap").sum(), numpy.load("loaded", mmap_mode="r+").sum()
        open("plain", "r+b").read(), open("named", "r+b").read()
        open("updated", "r+b").write(b"x")
        numpy.memmap("mapped")[-1] = 1
        open("reopened", "rb").read(), open("reopened", "r+b").write(b"x")
        open("emptied", "w+b"), open("new", "a+b")
    """
    paths, files, written, warnings = traced(tmp_path, script, ["--data=named", "updated"])
    assert files == {name: paths.fingerprint(name) for name in read}
    assert set(written) == {*changed, "new"}
    # Who changed these cannot be told from how they were opened.
    assert {warning.split()[0] for warning in warnings} == {"updated", "mapped", "reopened"}


def test_data_is_hashed_after_the_stage_and_an_edit_meanwhile_is_not_taken_for_what_it_read(tmp_path):
    for name in ("data", "edited"):
        (tmp_path / name).write_bytes(bytes(SMALL_FILE + 1))
    script = """
        import os, sweeps.node.tracing.fingerprints
        sweeps.node.tracing.fingerprints._sha256 = None
        open("data").read(), open("edited").read()
        os.system("cp -p edited copy && printf x | dd of=edited conv=notrunc status=none && touch -r copy edited")
    """
    paths, files, _, _ = traced(tmp_path, script)
    assert files["data"].endswith(hashlib.sha256(bytes(SMALL_FILE + 1)).hexdigest())
    assert not same_contents(files["edited"], paths.fingerprint("edited"))
    of_a_lost_attempt = dependencies.read_trace(paths.results, None)[0]
    assert same_contents(of_a_lost_attempt["data"], files["data"])


@pytest.mark.parametrize("pattern", ["data", "data/", "./data/*", "**/*.bin", "{project}/data/*.bin"])
def test_a_pattern_matches_the_same_names_however_it_is_spelled(tmp_path, pattern):
    write(project := tmp_path / "a[1]", {"data/x.bin": "", "results/y.bin": ""})
    paths = dependencies.Paths(str(project), "", str(project / "results"))
    assert paths.matches(pattern.format(project=glob.escape(str(project)))) == ["data/x.bin"]
    assert paths.matches("../*/data/*") == ["data/x.bin"]


@pytest.mark.parametrize(
    ("line", "is_warned"),
    [
        ("export PYTHONPATH=src", True),
        ('export PYTHONPATH="src:${PYTHONPATH}"', False),
        ("# PYTHONPATH=src python old.py", False),
    ],
)
def test_a_shell_script_names_its_sources_and_may_lose_the_trace(tmp_path, line, is_warned):
    write(tmp_path, {"run.sh": f"{line}\npython train.py", "train.py": "", "old.py": ""})
    paths = dependencies.Paths(str(tmp_path), "", str(tmp_path / "results"))
    warnings = dependencies.note_declared(str(tmp_path), paths, None, ["run.sh"], [])
    assert set(dependencies.read_trace(str(tmp_path), paths)[0]) == {
        "run.sh",
        "train.py",
        *["old.py"] * is_warned,
    }
    assert ["PYTHONPATH" in warning for warning in warnings] == [True] * is_warned
