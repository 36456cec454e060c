"""The metrics table holds exactly the rows that were logged, or says that it does not."""

import shutil
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.store.rows import blocks
from sweeps.store.rows.tail import Tail
from sweeps.store.snapshot import Snapshot
from sweeps.store.tables import derived, metrics_table
from sweeps.store.tables.columns import typed_array

ROWS = [{"step": step, "loss": 1 / (step + 1)} for step in range(5)]
VALUES = {
    "int": st.integers(-(2**63), 2**63 - 1),
    "number": st.integers(-9, 9) | st.floats(allow_nan=False),
    "flag": st.booleans() | st.none(),
    "text": st.text(max_size=2),
    "any": st.sampled_from([1, 0.5, True, "1", None, [1], 2**60, 2**70]),
}


def table_of(folder, **which):
    return pa.concat_tables(Snapshot(folder).metric_batches(**which))


@settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.fixed_dictionaries({}, optional=VALUES).filter(bool), max_size=8), min_size=1, max_size=3
    ),
    st.sampled_from([1, 7, 1000]),
    st.sampled_from([1, 64]),
)
def test_however_rows_are_cut_into_pieces_the_table_is_the_same(
    sweep_in, tmp_path_factory, logs, size, sparse
):
    sweep = sweep_in(tmp_path_factory.mktemp("rows"), len(logs))
    for run, rows in enumerate(logs):
        sweep.run(run, rows)
    sweep.finish()
    with pytest.MonkeyPatch.context() as patch:
        for module in (blocks, metrics_table):
            patch.setattr(module, "BLOCK_VALUES", size)
        patch.setattr(metrics_table, "_SPARSE", sparse)
        assert derived.write_all(sweep.folder, sweep.state) == []
    table, rows = pq.read_table(sweep.folder / "metrics.parquet"), [row for log in logs for row in log]
    assert table.column_names[9:] == list(dict.fromkeys(key for row in rows for key in row))
    for key in table.column_names[9:]:
        assert table[key].combine_chunks() == typed_array([row.get(key) for row in rows])
    owners = [{"run": f"r{run}", "index": index} for run, log in enumerate(logs) for index in range(len(log))]
    assert table.select(["run", "index"]).to_pylist() == owners


def test_memory_follows_the_values_and_not_rows_times_keys(sweep_in, tmp_path):
    sweep = sweep_in(tmp_path, 1)
    sweep.run(0, [{"step": step, f"k{key}": key / 2} for step in range(5) for key in range(2000)])
    sweep.finish()
    before = pa.total_allocated_bytes()
    table = table_of(tmp_path)
    assert pa.total_allocated_bytes() - before < 10e6  # one number a cell would be 160 MB
    assert table.shape == (10_000, 2010) and table["k7"].drop_null().to_pylist() == [3.5] * 5


def test_some_columns_of_some_runs_read_alike_from_the_file_and_from_the_journal(sweep_in, tmp_path):
    sweep = sweep_in(tmp_path, 2)
    sweep.run(0, ROWS)
    sweep.run(1, [{"acc": 0.5, "step": 0}])
    sweep.finish()
    for _ in ("journal", "file"):
        assert Snapshot(tmp_path).metric_columns[7:] == ["superseded", "time", "step", "loss", "acc"]
        found = table_of(tmp_path, run_ids=["r1"], columns=["acc", "run_id", "loss", "unknown"])
        assert list(found.to_pydict().items()) == [("run_id", ["r1"]), ("loss", [None]), ("acc", [0.5])]
        derived.write_all(tmp_path, sweep.state)


@pytest.mark.parametrize(
    ("spoil", "rows", "message"),
    [
        (lambda path: path.write_text('{"step": 0, "loss": 1.0}\n'), 5, "has only 1 of the 5 rows"),
        (lambda path: path.write_text('{"step": 0.5}\n'), 5, "other values of 'step'"),
        (lambda path: path.unlink(), 5, "is gone"),
        (lambda path: shutil.rmtree(path.parent), 5, "is gone"),
        (lambda path: path.write_text(""), None, "has only 0 of the rows"),  # as the first release records it
    ],
)
def test_a_table_that_lacks_rows_says_so_and_is_never_current(sweep_in, tmp_path, spoil, rows, message):
    sweep = sweep_in(tmp_path, 2)
    path = sweep.start(0, ROWS)
    sweep.end(0, path, rows=rows)
    sweep.run(1, ROWS)
    sweep.finish()
    content = path.read_text()
    spoil(path)
    (warning,) = derived.write_all(tmp_path, sweep.state, patience=0.1)
    assert "runs/r0/s.1/metrics.jsonl" in warning and message in warning
    assert not derived.all_current(tmp_path, sweep.state.size)
    assert pq.read_table(tmp_path / "metrics.parquet")["run"].to_pylist().count("r1") == 5
    with pytest.warns(UserWarning, match=message):
        table_of(tmp_path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    assert derived.write_all(tmp_path, sweep.state) == [] and derived.all_current(tmp_path, sweep.state.size)


def test_a_folder_that_was_removed_to_run_it_again_is_not_missed(sweep_in, tmp_path):
    sweep = sweep_in(tmp_path, 1)
    shutil.rmtree(sweep.run(0, ROWS).parent)
    sweep.run(0, ROWS, attempt=2)
    sweep.finish()
    assert derived.write_all(tmp_path, sweep.state) == []
    assert table_of(tmp_path)["attempt"].to_pylist() == [2] * 5


def test_rows_that_come_late_are_waited_for_and_count_once(sweep_in, tmp_path):
    sweep = sweep_in(tmp_path, 1)
    content = (path := sweep.run(0, ROWS)).read_text()
    sweep.finish()
    path.write_text(content[:70])
    threading.Timer(0.5, path.write_text, [content]).start()
    assert derived.write_all(tmp_path, sweep.state, patience=60) == []
    assert table_of(tmp_path).select(["step", "loss"]).to_pylist() == ROWS


def test_what_a_network_file_system_remembers_hides_no_rows(machines, sweep_in):
    here, there = machines
    sweep = sweep_in(here, 3)
    for run in (1, 2):
        (there / f"runs/r{run}/s.1").mkdir(parents=True)
    (there / "runs/r2/s.1/metrics.jsonl").write_text("\n")
    hidden = [here / "runs/r0/s.1/metrics.jsonl", here / "runs/r1/s.1/metrics.jsonl"]
    short = here / "runs/r2/s.1/metrics.jsonl"
    for _ in ("before", "after"):  # a folder is remembered as absent, a file as absent, and a file as short
        assert not any(path.exists() for path in hidden) and short.stat().st_size == 1
        for run in range(3 * (not sweep.state.jobs)):
            sweep.run(run, ROWS, through=there)
    sweep.finish()
    assert derived.write_all(here, sweep.state) == []
    assert pq.read_table(here / "metrics.parquet").select(["step", "loss"]).to_pylist() == ROWS * 3


def test_following_a_stage_on_another_machine_hides_none_of_its_files(machines, sweep_in):
    here, there = machines
    sweep = sweep_in(here, 1)
    sweep.state.launches[-1]["spec"] = {"stages": {"s": {"read": "logs/a.csv", "parse": "csv"}}}
    logged = sweep.start(0, through=there)
    logged.unlink()
    tail = Tail(here, sweep.state, "r0/s")
    assert tail.read() == []
    (logged.parent / "logs").mkdir()
    assert tail.read() == []
    for name, text in {
        "logs/a.csv": "a\n1\n",
        "metrics.jsonl": '{"b": 2}\n',
        "stdout.log": "c,d\n3,4\n",
    }.items():
        (logged.parent / name).write_text(text)
    assert tail.read() == [{"b": 2}, {"c": 3, "d": 4}, {"a": 1}]
