"""The documented recipes under a real Slurm. Time limits come in minutes, so only `make test-slurm` runs this."""

import re
import shlex

import pytest

import sweeps
from support.launches import ROOT, write
from support.slurm import NODES, Slurm

RECIPE = ROOT / "examples/slurm/sweep.sbatch"
SMALL = "--cpus-per-task=2", "--mem=4G"

LIGHTNING = (ROOT / "tests/support/lightning_fit.py").read_text()
FIT = "command: python fit.py, parse: jsonl"


@pytest.fixture(scope="module")
def slurm(isolated_as_root):
    with Slurm() as slurm:
        yield slurm


def test_the_time_limit_stops_the_sweep_in_order_and_a_second_submission_resumes(slurm, tmp_path):
    spec = """
        grid: {n: [1, 2, 3, 4, 5, 6, 7, 8]}
        stages:
          work:
            command: [sh, -c, 'echo "on $(hostname)"; [ $0 -le 4 ] || until [ -e go ]; do sleep 1; done', "{n}"]
            parse: 'on (?P<host>.+)'
    """
    write(tmp_path, {"spec.yaml": spec})
    status, _ = slurm.submit(*SMALL, "--time=4", RECIPE, "spec.yaml", "--out", "out", cwd=tmp_path)
    runs = sweeps.load(tmp_path / "out").runs
    assert status == 143 and list(runs.status) == ["ok"] * 4 + ["cancelled"] * 4
    assert set(runs["work.host"].dropna()) == set(NODES)
    assert not slurm.left_running() and not slurm.left_in_temp_folders()

    (tmp_path / "go").touch()
    status, output = slurm.submit(*SMALL, RECIPE, "spec.yaml", "--out", "out", cwd=tmp_path)
    results = sweeps.load(tmp_path / "out")
    assert status == 0 and "4 stages to execute" in output
    assert "Traceback" not in output and "external connectivity" not in output
    assert list(results.runs.status) == ["ok"] * 8 and list(results.stages.status).count("ok") == 8
    assert not slurm.left_running() and not slurm.left_in_temp_folders()


def test_a_wrong_spec_ends_the_job_with_its_message(slurm, tmp_path):
    write(tmp_path, {"spec.yaml": "stages: {work: {comand: 'true'}}"})
    status, output = slurm.submit(*SMALL, RECIPE, "spec.yaml", cwd=tmp_path)
    assert status == 2 and "comand" in output


def test_lightning_takes_a_stage_for_a_job_of_its_own(slurm, tmp_path):
    spec = f"""
        max_parallel: 1
        stages:
          alone: {{{FIT}, cpus: 2}}
          pair: {{{FIT}, replicas: [{{node: n1}}, {{node: n2}}]}}
    """
    write(tmp_path, {"fit.py": LIGHTNING, "spec.yaml": spec})
    assert slurm.submit(*SMALL, RECIPE, "spec.yaml", cwd=tmp_path)[0] == 0
    run = sweeps.load(tmp_path / "results/spec").runs.iloc[0]
    assert list(run[["alone.seen", "alone.world", "alone.cores"]]) == [64, 1, 2]
    assert list(run[["pair.seen", "pair.world"]]) == [32, 2]


def test_the_recipe_for_one_node(slurm, tmp_path):
    write(tmp_path, {"fit.py": LIGHTNING, "grid.yaml": f"stages: {{pair: {{{FIT}, replicas: 2}}}}"})
    line = re.search(r"^sbatch (.*--wrap.*)", (ROOT / "docs/slurm.md").read_text(), re.MULTILINE)[1]
    assert slurm.submit(*shlex.split(line), *SMALL, cwd=tmp_path)[0] == 0
    run = sweeps.load(tmp_path / "results/grid").runs.iloc[0]
    assert list(run[["pair.seen", "pair.world"]]) == [32, 2]
    assert not slurm.left_running()
