"""Any values make a table, and the manifest stays strict JSON."""

import json
import math

import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from sweeps.node.mirror import is_collected
from sweeps.node.process.stage_setup import params_json
from sweeps.store.journal.state import Attempt, History
from sweeps.store.tables import derived
from sweeps.store.tables.columns import column_names, typed_array
from sweeps.values import canonical


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ([1, None], "int64", [1, None]),
        ([1, 0.5, math.inf], "double", [1, 0.5, math.inf]),
        ([True, None], "bool", [True, None]),
        (["1", "a"], "string", ["1", "a"]),
        ([64, "auto"], "string", ["64", "auto"]),
        ([1, True, "1"], "string", ["1", "true", '"1"']),
        ([[1, 2], {"a": None}], "string", ["[1,2]", '{"a":null}']),
        ([2**64, 1], "string", ["18446744073709551616", "1"]),
        ([2**60 + 1, 0.5], "string", ["1152921504606846977", "0.5"]),
        (["\udcff"], "string", ["\\udcff"]),
    ],
)
def test_the_rule_for_a_columns_type(values, kind, stored):
    array = typed_array(values)
    assert (str(array.type), array.to_pylist()) == (kind, stored)


@given(
    st.lists(
        st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.lists(st.integers()),
        unique_by=canonical,
    )
)
def test_values_that_differ_stay_different(values):
    assert len(set(typed_array(values).to_pylist())) == len(values)


def test_no_name_overwrites_another():
    assert column_names(["run", "params.run"], ["run"], "params.") == {
        "run": "params.params.run",
        "params.run": "params.run",
    }


def test_awkward_metrics_and_parameters_are_all_written(launch, tmp_path):
    code = """
import sweeps
def work(status):
    sweeps.current().log(rank=7, x=1)
    sweeps.current().log(x="text", late=float("inf"))
    return {"wall_seconds": -1, "mixed": status, "odd": float("nan")}
"""
    (tmp_path / "stage.py").write_text(code)
    done = launch("grid: {status: [1, auto, .nan, [1]]}\nstages: {work: {call: 'stage:work', preload: []}}")
    runs = pq.read_table(done.dir / "runs.parquet").to_pydict()
    assert runs["status"] == ["ok"] * 4 and runs["params.status"] == runs["work.mixed"] == [
        "1",
        "auto",
        "NaN",
        "[1]",
    ]
    assert runs["work.metrics.wall_seconds"] == [-1] * 4 and min(runs["work.wall_seconds"]) > 0
    logged = pq.read_table(done.dir / "metrics.parquet").slice(0, 2).to_pydict()
    assert [logged[name] for name in ("rank", "metrics.rank", "index", "x", "late")] == [
        [0, 0], [7, None], [0, 1], ["1", "text"], [None, math.inf],
    ]  # fmt: skip
    manifest = json.loads((done.dir / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert manifest["records"][0]["stages"][0]["metrics"]["odd"] == "NaN"
    assert derived.all_current(done.dir, (done.dir / "journal.jsonl").stat().st_size)


def test_attempts_that_a_checkpoint_links_are_one_result():
    def history(*attempts, replaced=0):
        return History(
            [Attempt(1, 1, "", folder, "", {}, {}, [], resumed=r) for folder, r in attempts], replaced
        )

    assert history(("a", False), ("a", False), ("a", True)).superseded() == 1
    assert history(("a", False), ("b", False), ("b", True), replaced=1).superseded() == 1
    assert history(("a", False), replaced=1).superseded() == 1


@given(
    st.dictionaries(
        st.sampled_from("ab"),
        st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["1e-5", '"2e+3', "😀"]),
    )
)
def test_the_params_file_reads_alike_as_json_and_as_yaml(params):
    assert json.loads(params_json(params)) == yaml.safe_load(params_json(params)) == params


def test_the_launchers_own_files_always_come_back():
    for name in ("stdout.log", "metrics.jsonl", "params.json", ".context.json", ".trace.jsonl"):
        assert is_collected(name, [])
    assert [is_collected(name, ["**/*.pt", "plots"]) for name in ("a.pt", "plots/a.png", "b.bin")] == [
        True,
        True,
        False,
    ]
