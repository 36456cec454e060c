"""Copying a checkpoint folder while its stage goes on saving."""

import asyncio
import os
import threading
from types import SimpleNamespace

import pytest

from support.launches import write
from sweeps.backends.ray.files import checkpoint_copies
from sweeps.backends.ray.files.checkpoint_copies import Checkpoint
from sweeps.node import mirror, snapshots


class FarNode:
    """Calls the functions that an agent would, and counts the bytes that leave the node."""

    sees_results, agent, name = False, True, "far"

    def __init__(self, store):
        self.store, self.disposable, self.sent = store, set(), 0

    async def call(self, name, *arguments):
        answer = (snapshots.take if name == "take_snapshot" else getattr(mirror, name))(*arguments)
        self.sent += sum(map(len, answer)) if name == "read" else 0
        return answer

    tell = call


@pytest.fixture
def far(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_PAUSE_SECONDS", 0.001)
    node = FarNode(str(tmp_path / "node"))
    checkpoint = Checkpoint(str(tmp_path / "ours"), "c", [node])
    asyncio.run(checkpoint.send())

    def ours():
        return {path.name: path.read_text() for path in (tmp_path / "ours/c").iterdir()}

    return SimpleNamespace(
        node=node,
        checkpoint=checkpoint,
        folder=tmp_path / "node/c",
        ours=ours,
        copy=lambda: asyncio.run(checkpoint._copy_snapshot()),
    )


def test_only_what_has_changed_is_sent(far):
    write(far.folder, {"model": "m" * 1000, "log.csv": "a" * 1000, "step": "1"})
    with open(far.folder / "log.csv", "a") as log:
        assert far.copy() and far.node.sent == 2001
        print("b", end="", file=log, flush=True)
        write(far.folder, {"step": "22"})
        assert far.copy() and far.node.sent == 2004
    assert far.ours() == {"model": "m" * 1000, "log.csv": "a" * 1000 + "b", "step": "22"}


def test_a_copy_is_whole_however_often_the_stage_saves_in_place(far):
    done, copies = threading.Event(), []

    def save():
        for step in iter(lambda: len(copies) % 10, None):
            with open(far.folder / "model", "w") as file:
                for _ in range(10):
                    print(str(step) * 1000, end="", file=file, flush=True)
            if done.wait(0.003):
                return

    (saver := threading.Thread(target=save)).start()
    while len(copies) < 20:
        if far.copy() and far.ours():
            copies.append(far.ours()["model"])
    done.set()
    saver.join()
    assert all(text == text[0] * 10_000 for text in copies) and len(set(copies)) > 1


def test_a_save_that_was_cut_short_replaces_no_whole_one(far):
    write(far.folder, {"model": "1" * 100_000})
    assert far.copy()
    with open(far.folder / "model", "w") as file:
        print("2" * 60_000, end="", file=file, flush=True)
        assert not far.copy()
    asyncio.run(far.checkpoint.recover())
    assert far.ours() == {"model": "1" * 100_000}


def test_an_older_checkpoint_on_a_node_replaces_no_newer_one(far, tmp_path):
    write(tmp_path, {"node/c/model": "old", "ours/c/model": "new"})
    os.utime(far.folder / "model", (1, 1))
    asyncio.run(far.checkpoint.recover())
    assert far.ours() == {"model": "new"}


def test_a_copy_that_has_grown_old_is_warned_of(far, monkeypatch):
    monkeypatch.setattr(checkpoint_copies, "_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(checkpoint_copies, "_OLD_SECONDS", 0)
    write(far.folder, {"model": "1"})
    far.copy()

    async def first_notice():
        notices = asyncio.Queue()
        following = asyncio.create_task(far.checkpoint.follow("run:train", notices.put_nowait))
        return await notices.get(), following

    with open(far.folder / "model", "w"):
        assert "never at rest" in asyncio.run(first_notice())[0].text
