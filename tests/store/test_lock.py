"""One launch at a time, also where locks stay on their machine; and no link makes us write to another file."""

import errno
import fcntl
import json
import os

import pytest

from support.processes import eventually
from sweeps.errors import SweepError
from sweeps.node.mirror import holds
from sweeps.store import layout, lock, safe_files
from sweeps.store.journal.journal_file import Journal, replay
from sweeps.store.tables import derived

ELSEWHERE = {"host": "elsewhere", "pid": 1, "birth": "1", "user": "ada", "since": "noon"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.05)


def take(folder, say=print):
    with lock.locked(folder, say):
        pass


def test_a_second_launch_is_refused_and_a_later_one_does_not_wait(tmp_path):
    with lock.locked(tmp_path), pytest.raises(SweepError, match=f"in use by .*pid {os.getpid()}"):
        take(tmp_path, pytest.fail)
    take(tmp_path, pytest.fail)


def test_a_launch_on_a_machine_that_the_lock_does_not_reach_is_noticed(machines):
    here, there = machines
    take(here)
    with lock.locked(there):
        with open(here / ".lock") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # succeeds
        with pytest.raises(SweepError, match="in use by"):
            take(here)
    take(here, pytest.fail)


def test_a_journal_that_another_machine_wrote_is_read_whole(machines, sweep_in):
    here, there = machines
    assert not (here / "journal.jsonl").exists()
    sweep = sweep_in(there, 1)
    assert replay(here) == sweep.state
    sweep.run(0)
    sweep.finish()
    assert replay(here) == sweep.state


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_launch_that_died_on_another_machine_is_waited_out(tmp_path, monkeypatch, has_locks):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.1)
    if not has_locks:
        monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / ".lock").write_text(json.dumps({**ELSEWHERE, "beat": 7}))
    (draft := tmp_path / ".runs.parquet.0.draft").touch()
    take(tmp_path, (said := []).append)
    assert len(said) == 1 and "pid 1 on elsewhere" in said[0] and not draft.exists()


@pytest.mark.parametrize("content", ["", "precious", None])
@pytest.mark.parametrize("name", [layout.LOCK, layout.JOURNAL])
def test_a_link_is_never_written_through(tmp_path, name, content):
    (folder := tmp_path / "out").mkdir()
    (folder / name).symlink_to(target := tmp_path / "target")
    if content is not None:
        target.write_text(content)
    with pytest.raises(SweepError, match=r"symbolic link|not the journal|holds other"), lock.locked(folder):
        Journal(folder, replay(folder))
    with pytest.raises(SweepError, match="symbolic link"):
        safe_files.open_own(folder / name, os.O_WRONLY | os.O_CREAT)
    assert (target.read_text() if target.exists() else None) == content


def test_links_in_place_of_tables_and_drafts_are_not_followed(sweep_in, tmp_path):
    (target := tmp_path / "target").write_text("precious")
    sweep = sweep_in(tmp_path / "out", 1)
    sweep.finish()
    for name in layout.DERIVED:
        (sweep.folder / name).symlink_to(target)
        (sweep.folder / f".{name}.{os.getpid()}.draft").symlink_to(target)
    derived.write_all(sweep.folder, sweep.state)
    assert target.read_text() == "precious" and derived.all_current(sweep.folder, sweep.state.size)


def test_a_node_knows_the_folder_by_its_lock_though_that_beats_meanwhile(tmp_path):
    path = tmp_path / layout.LOCK
    with lock.locked(tmp_path):
        signature = lock.signature(str(path))
        before = path.read_text()
        eventually(lambda: path.read_text() != before)
        assert f'"pid": {os.getpid()},' in signature and holds(str(path), signature)
    assert not holds(str(path), signature)
