"""Files on their way between a node and the launcher."""

import asyncio
import os

import pytest

from support.launches import write
from sweeps.backends.ray.files import transfer
from sweeps.node import mirror
from sweeps.node.mirror import Entry, Piece


def send(root, *entries, offset=0):
    mirror.write(str(root), [Piece(entry, offset, 4) for entry in entries], [b"node"] * len(entries), True)


def file(path, mode=0o644):
    return Entry(path, 4, 1, mode)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def fetch(source, target):
    wanted = dict.fromkeys(mirror.listing(str(source)), transfer.Folder(None, str(source)))
    return asyncio.run(transfer.replace_folder(str(target), wanted))


@pytest.mark.parametrize("path", ["../mine/x", "a/../../mine/x", "{mine}/x", "link/x", "link/a/x", "", "a\0"])
def test_a_path_that_leaves_the_stages_folder_is_refused(tmp_path, path):
    write(mine := tmp_path / "mine", {"x": "mine"})
    send(tmp_path / "stage", Entry("link", 0, 0, 0, str(mine)))
    for entry in (file(path.format(mine=mine)), Entry(path.format(mine=mine), -1, 0, 0o755)):
        with pytest.raises(OSError, match="not a plain path inside"):
            send(tmp_path / "stage", entry)
    assert contents(mine) == {"x": "mine"} and os.listdir(mine) == ["x"]


def test_a_link_that_came_back_earlier_is_replaced_and_never_written_through(tmp_path):
    write(mine := tmp_path / "mine", {"x": "mine"})
    stage = tmp_path / "stage"
    send(stage, Entry("log", 0, 0, 0, str(mine / "x")), Entry("out", 0, 0, 0, str(mine)))
    with pytest.raises(OSError):
        send(stage, file("log"), offset=2)
    send(stage, file("log", 0o4755), Entry("out", -1, 0, 0o755), file("out/x"))
    assert contents(mine) == {"x": "mine"} and contents(stage) == {"log": "node", "out/x": "node"}
    assert (stage / "log").stat().st_mode & 0o7777 == 0o755


def test_absolute_links_into_the_results_still_hold_once_brought_back(tmp_path):
    node, ours = tmp_path / "node", tmp_path / "ours"
    files = {
        "runs/r/train.1/step9": "own",
        "runs/r/train.1.checkpoint/c": "saved",
        "shared/s/data.1/d": "data",
    }
    write(node, files | {"runs/r/train.1/sub/empty": "", "../outside": "outside"})
    for index, target in enumerate([*(node / name for name in files), tmp_path / "outside"]):
        (node / f"runs/r/train.1/sub/{index}").symlink_to(target)
    for folder in map(os.path.dirname, files):
        ends = (transfer.Folder(None, str(base / folder)) for base in (node, ours))
        asyncio.run(transfer.bring_up_to_date(*ends))
    mirror.remove([str(node)])
    moved = ours.rename(tmp_path / "moved")
    assert list(map(contents(moved / "runs/r/train.1/sub").get, "0123")) == [*files.values(), "outside"]


def test_a_checkpoint_is_replaced_whole_whatever_a_killed_launch_left(tmp_path):
    write(
        tmp_path, {"node/new": "2", "ours/c/old": "1", "ours/c.incoming/half": "", "ours/c.outgoing/x": "0"}
    )
    assert fetch(tmp_path / "node", tmp_path / "ours/c")
    assert contents(tmp_path / "ours") == {"c/new": "2"}


@pytest.mark.parametrize("is_killed", [True, False])
@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_checkpoint_survives_a_kill_or_an_error_at_each_step(tmp_path, renames, is_killed):
    write(tmp_path, {"node/a": "22", "node/b": "22", "ours/c/a": "1", "ours/c/b": "1"})
    if not (pid := os.fork()):
        done, rename = [], os.rename

        def failing(*paths):
            if len(done) != renames:
                rename(*paths)
            done.append(paths)
            if len(done) == min(renames + 1, 2):
                os._exit(0) if is_killed else os.stat("")

        os.rename = failing
        try:
            fetch(tmp_path / "node", tmp_path / "ours/c")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    if is_killed:
        mirror.recover_folder(str(tmp_path / "ours/c"))
    assert contents(tmp_path / "ours") == dict.fromkeys(["c/a", "c/b"], "22" if renames == 2 else "1")


def test_hosts_get_the_same_store_unless_they_share_its_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEPS_NODE_DIR", str(tmp_path))
    first, second, again = (mirror.store_for("id", address, True) for address in "aba")
    assert (first, second, again) == (f"{tmp_path}/id", f"{tmp_path}/id-b", first)
    mirror.prune(first)
    assert not list(tmp_path.iterdir()) and mirror.store_for("id", "b", True) == first
