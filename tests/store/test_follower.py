"""The follower keeps the tables current from a process of its own, which gives way and never outlives its launcher."""

import os
import subprocess
import sys
import tempfile

import psutil
import pyarrow.parquet as pq
import pytest

from support.processes import eventually, is_alive
from sweeps.store.follower import Follower
from sweeps.store.rows.blocks import BlockCache, blocks_of
from sweeps.store.tables import derived


def logged(folder):
    path = folder / "metrics.parquet"
    return pq.read_table(path).to_pydict().get("x") if path.exists() else None


def test_it_follows_the_journal_and_converts_a_finished_attempts_rows_once(sweep_in, tmp_path):
    sweep = sweep_in(tmp_path, 3)
    finished = sweep.run(0, [{"x": 1}, {"x": 2}])
    running = sweep.start(1, [{"x": 3}])
    with Follower(tmp_path, seconds=0) as follower:
        eventually(lambda: logged(tmp_path) == [1, 2, 3], 300)
        finished.unlink()  # so these rows can only come from what it has converted
        with open(running, "a") as file:
            file.write('{"x": 4.5}\n')
        sweep.end(1, running)
        sweep.run(2, [{"x": "text"}])
        sweep.finish()
        assert follower.finish(sweep.state) == []
    assert logged(tmp_path) == ["1", "2", "3", "4.5", "text"]
    assert derived.all_current(tmp_path, sweep.state.size) and not list(tmp_path.glob(".*"))


def test_a_short_launch_starts_no_process_and_hears_if_the_tables_cannot_be_written(
    sweep_in, tmp_path, monkeypatch
):
    monkeypatch.setattr(subprocess, "Popen", pytest.fail)
    sweep = sweep_in(tmp_path, 1)
    with Follower(tmp_path) as follower:
        sweep.run(0, [{"x": 1}])
        sweep.finish()
        (tmp_path / "metrics.parquet").mkdir()
        with pytest.raises(OSError, match="directory"):
            follower.finish(sweep.state)
        (tmp_path / "metrics.parquet").rmdir()
        assert follower.finish(sweep.state) == [] and logged(tmp_path) == [1]


def test_it_has_the_lowest_priority_and_dies_with_a_launcher_that_is_killed(sweep_in, tmp_path):
    sweep_in(tmp_path, 1).finish()
    code = (
        "import pathlib, sys; from sweeps.store.follower import Follower; assert 'pyarrow' not in sys.modules; "
        "follower = Follower(pathlib.Path(sys.argv[1]), 0); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE) as launcher:
        eventually(psutil.Process(launcher.pid).children)
        (follower,) = psutil.Process(launcher.pid).children()
        eventually(lambda: follower.nice() == 19)
        launcher.kill()
    eventually(lambda: not is_alive(follower))


def test_what_was_half_converted_when_the_writer_stopped_is_not_in_the_cache():
    def cut_short():
        yield from blocks_of([{"x": 2}] * 5000)
        raise KeyboardInterrupt

    with tempfile.TemporaryFile() as file:
        cache = BlockCache(file.fileno())
        for name in "ab":
            cache.add(name, blocks_of([{name: 1}]))
            with pytest.raises(KeyboardInterrupt):
                cache.add("cut", cut_short())
        assert os.fstat(file.fileno()).st_size > 20_000
        after = BlockCache(file.fileno())
        assert "cut" not in after
        assert [list(after.get(name)) for name in "ab"] == [list(blocks_of([{name: 1}])) for name in "ab"]
