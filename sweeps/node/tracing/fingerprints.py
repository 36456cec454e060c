"""Fingerprints: what the record keeps of a file, to tell later whether its contents have changed.

A small file's is its SHA-256. A bigger one's is `<stamp>, sha256 <hash>`, where the stamp is its size and time.
The stamp stands alone where no hash was taken: of a large output, for an attempt that was lost, and for a large
file in format 1. So compare fingerprints with `same_contents`, not with `==`.

Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time

SMALL_FILE = 32 << 10  # up to here, hashing takes about as long as opening
LARGE_FILE = 32 << 20  # above this, hashes are kept on disk

_HASH, _VERSION, _THEN = ", sha256 ", ", inode ", " then "
_hashes: dict[str, tuple[str, str]] = {}  # by path: a version, and its hash


def fingerprint(path: str, *, hash_large: bool = True) -> str | None:
    """Return a readable file's fingerprint, else None. Without `hash_large`, one over 32 MiB gets only a stamp."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return complete(path, _version(status), hash_large=hash_large) if stat.S_ISREG(status.st_mode) else None


def glance(path: str) -> str | None:
    """Return a small file's fingerprint, or a bigger one's version for `complete`: quick enough for timed code."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        return _sha256(path) if status.st_size <= SMALL_FILE else _version(status)
    except (OSError, ValueError):
        return None


def complete(path: str | None, seen: str, *, hash_large: bool = True) -> str | None:
    """Return the fingerprint of the file that `glance` saw; without a path, its stamp.

    If that version is gone and was never hashed, the answer equals no file's fingerprint.
    """
    stamp, is_version, _ = seen.partition(_VERSION)
    if not is_version or not path or (_size(stamp) > LARGE_FILE and not hash_large):
        return stamp
    known, sha = _hashes.get(path, (None, None))
    if known != seen:
        # A second edit within one tick of the file system's clock would leave the same version.
        has_settled = time.time() - int(seen.rpartition(" ")[2]) / 1e9 > 2
        try:
            sha = (_hash_once if has_settled and _size(stamp) > LARGE_FILE else _hash_of)(path, seen)
        except OSError:
            return None if os.path.exists(path) else seen
        if sha and has_settled:
            _hashes[path] = (seen, sha)
    return seen if not sha else sha if _size(stamp) <= SMALL_FILE else stamp + _HASH + sha


def same_contents(one: str | None, other: str | None) -> bool:
    """Tell whether two fingerprints agree: by their hashes where both have one, and otherwise by size and time."""
    if one == other or not one or not other:
        return one == other
    (stamp, sha), (other_stamp, other_sha) = parts_of(one), parts_of(other)
    return sha == other_sha if sha and other_sha else bool(stamp) and stamp == other_stamp


def parts_of(found: str) -> tuple[str | None, str | None]:
    """Return a fingerprint's stamp and hash."""
    match = re.fullmatch(r"(\d+ bytes, modified -?\d+)?(?:(?:, sha256 )?(\w{64}))?", found)
    return (match[1], match[2]) if match else (None, None)


def in_format_1(found: str) -> str:
    stamp, sha = parts_of(found)
    return stamp if stamp and _size(stamp) > LARGE_FILE else sha or found


def across_attempts(earlier: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    """Merge two attempts' fingerprints by name. A file that changed in between gets `<old> then <new>`."""
    files = {**earlier, **later}
    for name in earlier.keys() & later.keys():
        *before, last = earlier[name].split(_THEN)
        versions = before if same_contents(last, later[name]) else [*before, last]
        files[name] = _THEN.join([*versions, later[name]])
    return files


def has_several_versions(found: str) -> bool:
    """Tell whether the file changed between the attempts that made a result. No file has such a fingerprint."""
    return _THEN in found


def cache_folder() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ray-sweeps")


def _version(status: os.stat_result) -> str:
    """Return a file's version, with its ctime: no program can set that, whereas `tar` and `cp -p` restore the mtime."""
    stamp = f"{status.st_size} bytes, modified {status.st_mtime_ns}"
    return f"{stamp}{_VERSION}{status.st_ino}, changed {status.st_ctime_ns}"


def _size(stamp: str) -> int:
    return int(stamp.partition(" ")[0])


def _sha256(path: str) -> str:
    sha = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        for block in iter(lambda: file.read(1 << 16), b""):
            sha.update(block)
    return sha.hexdigest()


def _hash_of(path: str, version: str) -> str | None:
    """Return a file's hash; None unless the file is that version from start to end."""
    sha = _sha256(path) if _version(os.stat(path)) == version else None
    return sha if _version(os.stat(path)) == version else None


def _hash_once(path: str, version: str) -> str | None:
    """Hash as `_hash_of` does, and keep that for other processes and later launches, if the cache can be written."""
    import fcntl

    folder = os.path.join(cache_folder(), "hashes")
    key = hashlib.sha256(os.fsencode(f"{os.path.realpath(path)} {version}")).hexdigest()
    with contextlib.suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    try:
        kept = os.open(os.path.join(folder, key), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:
        return _hash_of(path, version)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(kept, fcntl.LOCK_EX)  # attempts that start together wait for the first one's answer
        if re.fullmatch(rb"[0-9a-f]{64}", known := os.read(kept, 64)):
            return known.decode()
        if sha := _hash_of(path, version):
            with contextlib.suppress(OSError):
                os.pwrite(kept, sha.encode(), 0)
        return sha
    finally:
        os.close(kept)
