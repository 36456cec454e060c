import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from report.folders import Ended, failed, write_sweep

import sweeps
from sweeps import SweepError

pytestmark = pytest.mark.filterwarnings("ignore::sweeps.stats.findings.ResultsWarning")
BIG = 2**60 + 1


def mixed(width, **_):
    return Ended({"count": BIG, "done": True}, log=[{"step": 1}, {"loss": 0.5}]) if width == 1 else failed()


def test_integers_and_booleans_with_gaps_keep_their_types(sweep):
    results = sweep({"width": [1, 2]}, mixed)
    assert results.runs["train.count"].tolist() == [BIG, pd.NA]
    assert (results.runs["train.done"].dtype, results.runs["width"].dtype) == ("boolean", "int64")
    assert results.metrics["step"].dtype == "Int64"
    assert results.stages["cpus"].tolist() == [[0], [1]]
    assert str(results.stages["started_utc"].dt.tz) == "UTC"
    assert len(results.manifest["records"]) == 2


def test_the_tables_open_in_other_tools_with_proper_types(sweep):
    folder = sweep({"width": [1, 2], "lr": [0.5], "name": ["a"]}, mixed).dir
    runs = duckdb.read_parquet(str(folder / "runs.parquet"))
    types = dict(zip(runs.columns, map(str, runs.types), strict=True))
    assert [types[c] for c in ("width", "lr", "name", "train.done")] == [
        "BIGINT",
        "DOUBLE",
        "VARCHAR",
        "BOOLEAN",
    ]
    assert pl.read_parquet(folder / "runs.parquet")["train.count"].to_list() == [BIG, None]
    schema = pl.read_parquet(folder / "stages.parquet").schema
    assert (schema["cpus"], schema["started_utc"]) == (pl.List(pl.Int64), pl.Datetime("us", "UTC"))
    assert pd.read_parquet(folder / "metrics.parquet")["loss"].max() == 0.5


def test_reading_tables_imports_no_heavy_library(sweep):
    code = """if True:
        import sys, sweeps
        sweeps.load(sys.argv[1]).runs
        print({"scipy", "matplotlib", "ray", "torch"} & {*sys.modules})
    """
    folder = sweep({"width": [1, 2]}, mixed).dir
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).strip() == "set()"


def test_a_sweep_that_is_still_running(sweep):
    endings = [
        {"loss": 1.0},
        Ended(status="running", log=[{"loss": 3}, {"loss": 2}]),
        Ended(status="pending"),
    ]
    results = sweep({"x": [0, 1, 2]}, lambda x, **_: endings[x], finished=False)
    assert "1 of 3 runs ok, 1 running, 1 pending (the launch has not finished)" in repr(results)
    assert results.metrics["loss"].tolist() == [3, 2]
    assert results.summary("loss")["n_missing"].tolist() == [0, 1, 1]
    with pytest.warns(UserWarning, match="the best may yet change"):
        assert results.best("loss")["x"] == 0


def test_runs_that_left_the_grid_are_not_mistaken_for_repeats(tmp_path):
    for steps in (1, 2):
        write_sweep(tmp_path, {"width": [8]}, lambda steps, **_: {"loss": 1 / steps}, params={"steps": steps})
    assert len(sweeps.load(tmp_path).runs) == 1
    table = sweeps.load(tmp_path, all=True).summary("loss")
    assert table[["steps", "mean"]].to_numpy().tolist() == [[2, 0.5], [1, 1]]


def test_in_a_notebook_values_stay_text(sweep):
    shown = sweep({"<i>": ["<script>x</script>", "b"]}, lambda **_: {"loss": 1})._repr_html_()
    assert "2 of 2 runs ok" in shown and "train.loss" in shown and "&lt;script&gt;x" in shown
    assert "<script" not in shown and "<i>" not in shown


def join(tmp_path, first, second, train, **options):
    folders = [
        write_sweep(tmp_path / name / "out", grid, train, params=params, **options)
        for name, (grid, params) in (("old", first), ("new", second))
    ]
    return sweeps.load(*folders)


def test_joined_sweeps_are_compared_by_name_or_by_what_differs(tmp_path):
    grid = {"width": [1, 2], "seed": [0, 1, 2]}

    def train(width, seed, steps, **_):
        return Ended({"loss": (width + seed) / steps}, log=[{"step": steps}])

    results = join(tmp_path, (grid, {"steps": 1}), (grid, {"steps": 2}), train)
    for table in (results.runs, results.stages, results.metrics):
        assert table["sweep"].tolist() == ["old/out"] * 6 + ["new/out"] * 6
    table = results.compare("loss", {"sweep": "old/out"})
    assert table["ratio"].tolist() == pytest.approx([0.5, 0.5]) and table["paired"].all()
    assert results.compare("loss", {"steps": 1}).equals(table)
    with pytest.raises(SweepError, match="Load one alone"):
        _ = results.manifest


def test_rounds_are_paired_within_a_sweep_and_never_across_sweeps(tmp_path):
    def train(kind, repeat):
        return {"seconds": kind + repeat}

    first, second, listed = (
        write_sweep(tmp_path / name, {"kind": [1, 2]}, train, repeats=3, order=order)
        for name, order in (("first", "rotated"), ("second", "rotated"), ("listed", "listed"))
    )
    pooled = sweeps.load(first, second).compare("seconds", {"kind": 1}, over="sweep")
    assert (pooled["samples"][0], pooled["paired"][0]) == (6, True)
    assert not sweeps.load(first, second).compare("seconds", {"sweep": "first"})["paired"].any()
    assert not sweeps.load(first, listed).compare("seconds", {"kind": 1}, over="sweep")["paired"].any()


def test_the_same_seed_in_two_sweeps_is_one_sample(tmp_path):
    results = join(
        tmp_path, ({"seed": [0, 1, 2]}, {}), ({"seed": [2, 3]}, {}), lambda seed, **_: {"loss": seed}
    )
    assert results.summary("loss", by=[])[["n", "samples", "mean"]].to_numpy().tolist() == [[5, 4, 1.5]]


def test_joined_sweeps_with_one_fixed_seed_each_are_that_many_samples(tmp_path):
    folders = [
        write_sweep(
            tmp_path / f"s{seed}",
            {"lr": [1, 2]},
            lambda lr, seed, **_: {"loss": lr + seed},
            params={"seed": seed},
        )
        for seed in (0, 1, 2)
    ]
    results = sweeps.load(*folders)
    assert results.summary("loss", by="lr")["samples"].tolist() == [3, 3]
    assert results.compare("loss", {"lr": 1}, over=["seed"])[
        ["samples", "difference"]
    ].to_numpy().tolist() == [[3, 1]]


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        (1, 0.5, [1, 0.5]),
        (64, "auto", ["64", "auto"]),
        (True, 1, ["true", "1"]),
        (BIG, 0.5, [str(BIG), "0.5"]),
    ],
)
def test_joining_changes_no_value(tmp_path, first, second, joined):
    results = join(tmp_path, ({"sweep": [first]}, {}), ({"sweep": [second]}, {}), lambda **_: {})
    assert results.runs["params.sweep"].tolist() == joined


def test_a_folder_cannot_be_joined_with_itself(sweep):
    folder = sweep({}, lambda **_: {}).dir
    with pytest.raises(SweepError, match="named twice"):
        sweeps.load(folder, folder / ".")


def test_logged_rows_keep_their_run_and_number_across_the_pieces_of_the_table(sweep, monkeypatch):
    for module in ("rows.blocks", "tables.metrics_table"):
        monkeypatch.setattr(f"sweeps.store.{module}.BLOCK_VALUES", 1000)
    counts = [700, 2300, 0, 1000]
    results = sweep({"n": counts}, lambda n, **_: Ended(log=[{"n": n, "step": i} for i in range(n)]))
    rows = results.metrics.merge(results.runs, on="run_id", suffixes=("", "_of_run"))
    assert list(rows["index"]) == list(rows["step"]) == [i for n in counts for i in range(n)]
    assert list(rows["n"]) == list(rows["n_of_run"])
    assert pq.read_metadata(results.dir / "metrics.parquet").num_row_groups >= 4


def test_a_spec_given_for_its_results_is_pointed_to_them(tmp_path):
    for name in ("a", "b"):
        write_sweep(tmp_path / "results" / name, {}, lambda **_: {})
    (tmp_path / "b.yaml").touch()
    with pytest.raises(sweeps.SweepError, match=r"Did you mean \S*results/b\?"):
        sweeps.load(tmp_path / "b.yaml")
