"""Programs that know nothing of sweeps, under their specs."""

import math
import re
import shutil

import pytest

from support.launches import ROOT, sweeps_command


def results_of(launch, name, *arguments):
    done = launch(ROOT / "examples" / name / "sweep.yaml", *arguments)
    assert done.code == 0 and "warning" not in done.output
    return done.results


def test_argparse_gets_flags_and_lists(launch):
    results = results_of(launch, "argparse")
    losses = results.runs.set_index(["lr", "momentum"])["train.loss"]
    assert losses[0.01, False] == pytest.approx((0.99**100 + 4 * 0.96**100) / 2, rel=1e-5)
    assert losses[0.01, True] < losses[0.01, False] and len(results.metrics) == 20


def test_hydra_style_gets_dotted_keys(launch):
    assert list(results_of(launch, "hydra_style").runs["count.weights"]) == [50890, 50816, 52650, 52544]


def test_a_config_file_holds_floats_that_pyyaml_reads(launch):
    runs = results_of(launch, "config_file").runs
    assert list(runs["solve.iteration"]) == [4, 3, 2] and runs["solve.root"][0] == pytest.approx(math.sqrt(2))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_benchmark_is_built_once_a_level_and_run_in_rotation(launch):
    results = results_of(launch, "compiled", "--set", "n=10", "--repeats", "4")
    stages = results.stages.sort_values("started_utc")
    assert sorted(stages.query("stage == 'build'").run) == ["opt=O0", "opt=O2"]
    assert [name[4:6] for name in stages.query("stage == 'bench'").run] == ["O0", "O2", "O2", "O0"] * 2
    assert results.runs["bench.checksum"].nunique() == 1
    programs = {
        hash
        for files in results.manifest["code"].values()
        for name, hash in files.items()
        if name.endswith("/matmul")
    }
    assert len(programs) == 2
    with pytest.warns(UserWarning, match="too short to time"):
        assert list(results.compare("bench.seconds", baseline={"opt": "O0"}).opt) == ["O2"]


@pytest.mark.slow
def test_the_readmes_example_prints_what_the_readme_shows(launch):
    readme = (ROOT / "README.md").read_text()
    assert (ROOT / "examples/tuned/sweep.yaml").read_text() in readme
    done = launch(ROOT / "examples/tuned/sweep.yaml")
    assert done.code == 0 and "warning" not in done.output
    _, launched, tabled = re.split(r"\$ .*\n", re.search(r"```console\n(.*?)```", readme, re.DOTALL)[1])
    for shown, printed in ((launched, done.output), (tabled, sweeps_command("table", done.dir).stdout)):
        assert re.fullmatch(".*".join(map(re.escape, shown.split("...\n"))), printed, re.DOTALL)
