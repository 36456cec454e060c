"""A number that is known to be wrong is never `ok`."""

import os
import signal
from pathlib import Path

import pytest
import yaml

from support.launches import write

CASES = yaml.safe_load(Path(__file__).with_name("numbers.yaml").read_text())
SLOW = {"ddp-in-a-function", "hparams-placeholder", "ordered-parameters"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_case(request, launch, tmp_path, name):
    case = CASES[name]
    if "wandb" in name:
        request.getfixturevalue("isolated_as_root")
    write(tmp_path, case["files"])
    done = launch(tmp_path / "s.yaml")
    assert done.code == case.get("exit", 0)
    results = done.results
    for column, right in case.get("columns", {}).items():
        assert results.runs[column].tolist() == right
    for column, right in case.get("logged", {}).items():
        assert results.metrics[column].dropna().tolist() == right
    assert all(text in done.output for text in case.get("says", ()))
    assert not any(text in done.output for text in case.get("never_says", ()))


def test_a_stage_that_exits_well_when_it_is_preempted_goes_on(start, tmp_path):
    code = """
        import os, pathlib, signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if sys.argv[1] == "helper":
            print(flush=True)
            time.sleep(300)
        helper = subprocess.Popen([sys.executable, __file__, "helper"], stdout=subprocess.PIPE)
        helper.stdout.readline()
        helper.terminate()
        helper.wait()
        if not (mark := pathlib.Path(sys.argv[1], "pid")).exists():
            print({"epoch": 2})
            mark.write_text(str(os.getpid()))
            time.sleep(300)
        print({"epoch": 100})
    """
    write(tmp_path, {"p.py": code})
    running = start("stages:\n  t: {command: 'python p.py {stage.checkpoint_dir}', parse: jsonl}\n")
    pid = running.until(lambda: "".join(path.read_text() for path in running.dir.rglob("pid")))
    os.kill(int(pid), signal.SIGTERM)
    results = running.wait().results
    assert results.stages.status.tolist() == ["lost", "ok"] and results.runs["t.epoch"][0] == 100


def test_a_shared_stage_is_stale_when_a_constant_that_it_gets_has_changed(launch):
    spec = """
        params: {width: 8, lr: 1}
        stages:
          prepare: {per: [], command: "echo {width}"}
          train: {command: "echo {args}"}
    """
    assert launch(spec).code == 0
    assert [name.partition(":")[2] for name in launch(spec, "--set", "lr=2").executed] == ["train"]
    refused = launch(spec, "--set", "width=16")
    assert refused.code == 2 and "the value that it gets for 'width' changed" in refused.output
