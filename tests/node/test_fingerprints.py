"""Telling whether a file's contents have changed."""

import hashlib
import os
import time

import pytest

from sweeps.node.tracing import fingerprints
from sweeps.node.tracing.fingerprints import (
    LARGE_FILE,
    SMALL_FILE,
    across_attempts,
    fingerprint,
    same_contents,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def unpack(path, size, middle=b"a", modified=1):
    path.unlink(missing_ok=True)
    with open(path, "wb") as file:
        file.truncate(size)
        os.pwrite(file.fileno(), middle, size // 2)
    os.utime(path, ns=(modified, modified))
    return str(path)


@pytest.mark.parametrize("size", [10, SMALL_FILE + 1, LARGE_FILE + 1])
def test_contents_count_and_times_do_not(tmp_path, size):
    path = tmp_path / "data"
    before = fingerprint(unpack(path, size))
    format_1 = (
        f"{size} bytes, modified 1" if size > LARGE_FILE else hashlib.sha256(path.read_bytes()).hexdigest()
    )
    assert same_contents(format_1, before) and fingerprints.in_format_1(before) == format_1
    assert same_contents(before, fingerprint(unpack(path, size, modified=2)))
    assert not same_contents(before, fingerprint(unpack(path, size, b"b")))
    assert not same_contents(format_1, fingerprint(unpack(path, size, b"b", modified=2)))
    assert not same_contents(before, None)


def test_a_large_file_is_hashed_once_for_all_processes_and_launches(tmp_path, monkeypatch):
    hashed, sha256, now = [], fingerprints._sha256, time.time()
    monkeypatch.setattr(fingerprints, "_sha256", lambda path: hashed.append(path) or sha256(path))
    monkeypatch.setattr(time, "time", lambda: now + 60)
    path = unpack(tmp_path / "data", LARGE_FILE + 1)
    assert fingerprint(path, hash_large=False) == f"{LARGE_FILE + 1} bytes, modified 1" and not hashed
    first = fingerprint(path)
    fingerprints._hashes.clear()
    assert fingerprint(path) == first and len(hashed) == 1
    assert not same_contents(fingerprint(unpack(tmp_path / "data", LARGE_FILE + 1, b"b")), first)

    monkeypatch.setenv("XDG_CACHE_HOME", path)  # no folder can be made there
    assert fingerprint(unpack(tmp_path / "data", LARGE_FILE + 1)) == first


def test_a_file_that_differs_between_attempts_equals_neither_version():
    old, new, stamp = "a" * 64, "b" * 64, "40000 bytes, modified 1"
    files = across_attempts({"x": old, "lost": stamp, "y": old}, {"x": new, "lost": f"{stamp}, sha256 {new}"})
    assert files == {"x": f"{old} then {new}", "lost": f"{stamp}, sha256 {new}", "y": old}
    assert across_attempts(files, {"x": new}) == files
    for mixed in (files["x"], across_attempts(files, {"x": old})["x"]):
        assert not same_contents(mixed, old) and not same_contents(mixed, new)
