"""Results folders of earlier releases open whole, and resume with nothing run twice."""

import shutil

import pyarrow.parquet as pq
import pytest

import sweeps
from support.launches import ROOT, sweeps_command

LOSSES = [0.25, 1.25, 0.5, 1.5]


@pytest.fixture
def release1(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/release1", tmp_path / "project")


@pytest.mark.parametrize("name", ["finished", "stale"])
def test_a_finished_folder_of_the_first_release_has_nothing_to_do(launch, release1, name):
    folder, before = release1 / name, pq.read_table(release1 / name / "runs.parquet")
    done = launch(release1 / "spec.yaml", out=folder)
    if name == "finished":  # two of its runs got `1` for `1.0`
        assert done.code == 2 and "2 finished stages went stale" in done.output and "spelling" in done.output
        done = launch(release1 / "spec.yaml", "--stale", "keep", out=folder)
    assert done.code == 0 and "nothing to do" in done.output
    assert name != "stale" or "4 stale stages" in done.output
    for table in folder.glob("*.parquet"):
        table.unlink()
    after = sweeps.load(folder)
    assert launch(release1 / "spec.yaml", out=folder).code == 0
    before = before.drop_columns(["stale"] * (name == "finished"))
    assert pq.read_table(folder / "runs.parquet").select(before.column_names).equals(before)
    assert list(after.runs["train.loss"]) == LOSSES
    assert list(after.runs.stale) == [name == "stale"] * 2 + [True] * 2
    assert len(after.metrics) == 12


def test_an_interrupted_one_goes_on_and_then_gives_its_secret_to_no_table(launch, release1):
    folder = release1 / "interrupted"
    done = launch(release1 / "spec.yaml", out=folder)
    assert done.executed == [f"rate=1,seed={seed}:{stage}" for seed in (0, 1) for stage in ("audit", "train")]
    assert list(done.results.runs["train.loss"]) == LOSSES and not done.results.runs.stale.any()
    assert done.results.manifest["format"] == 2
    assert not any(
        b"not-a-real-token" in (folder / name).read_bytes() for name in ("manifest.json", "runs.parquet")
    )


def test_another_parse_reads_the_first_releases_output_anew(launch, release1):
    spec = release1 / "spec.yaml"
    spec.write_text(spec.read_text().replace("step=(?P<step>\\d+) loss=(?P<loss>", "step=1 loss=(?P<first>"))
    done = launch(spec, "--stale", "keep", out=release1 / "finished")  # for the spelling of `1.0`
    runs = done.results.runs
    assert (done.code, done.executed) == (0, [])
    assert list(runs["train.first"]) == [0.5, 1.5, 1, 2] and "train.loss" not in runs


def test_what_needs_kept_code_says_that_the_first_release_kept_none(launch, release1):
    pinned = launch(release1 / "spec.yaml", "--stale", "pin", out=release1 / "stale")
    assert pinned.code == 2 and "no kept code" in pinned.output
    assert "kept no code" in sweeps_command("reproduce", release1 / "stale", "rate=1,seed=0").stderr


def test_a_search_of_format_2_loads_and_goes_on_with_its_kept_code(launch, tmp_path):
    project = shutil.copytree(ROOT / "tests/fixtures/format2", tmp_path / "project")
    before = sweeps.load(project / "out")
    assert before.manifest["format"] == 2
    assert dict(before.runs.status.value_counts()) == {"ok": 6, "cancelled": 3, "stopped": 2, "pending": 1}
    stored = before.runs
    for table in project.glob("out/*.parquet"):
        table.unlink()
    assert sweeps.load(project / "out").runs[stored.columns].equals(stored)
    (project / "curve.py").unlink()
    done = launch(project / "spec.yaml", "--stale", "pin", out=project / "out")
    assert done.code == 0
    assert done.executed == [f"arm={arm},x=0.0487,seed={seed}:go" for arm in "ab" for seed in (11, 12)]
    with pytest.warns(UserWarning, match="low end of its range"):
        assert list(done.results.compare("best", baseline={"arm": "a"}).verdict) == ["higher"]


@pytest.mark.parametrize("name", ["finished", "stale", "interrupted", "frozen"])
def test_a_folder_of_the_second_release_opens_whole_and_runs_nothing_twice(launch, tmp_path, name):
    """The frozen one's launcher was killed. Of its tree of links, the fixture has only the copied code."""
    project = shutil.copytree(ROOT / "tests/fixtures/release2", tmp_path / "project")
    is_cut_off = name in ("interrupted", "frozen")
    assert list(sweeps.load(project / name).runs.best[:2]) == [0.5, 1.5]
    if name == "frozen":
        (project / "train.py").write_text("raise SystemExit('edited since')")
    done = launch(project / "spec.yaml", *["--stale", "pin"] * (name == "frozen"), out=project / name)
    left = [f"rate=3,seed={seed}:{stage}" for seed in (0, 1) for stage in ("audit", "train")]
    assert done.code == 0 and (done.executed == left if is_cut_off else "nothing to do" in done.output)
    runs, rows = done.results.runs, done.results.metrics
    assert list(runs.best) == [0.5, 1.5, 1, 2] and list(rows.step[~rows.superseded]) == [1, 2, 3] * 4
    assert list(runs["train.first"]) == [1, 1, 3 if is_cut_off else 1, 1]
    assert name == "frozen" or list(runs.stale) == [name == "stale"] * 4
