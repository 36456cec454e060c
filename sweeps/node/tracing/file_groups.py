"""The files of one kind in one folder, recorded as a whole: which there are, or what they hold.

A group is written like a glob: `data/*.csv`. `*/` stands for the folders, and `*.png` for pictures of any format.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re

from sweeps.node.tracing.code_files import FOREIGN_MARKS
from sweeps.node.tracing.fingerprints import cache_folder, fingerprint

FOLDERS, PICTURES = "/", ".png"

_PICTURE = re.compile(r"\.(png|jpe?g|gif|bmp|tiff?|webp|svg)")
NOTE = re.compile(r"(readme|notes?|todo|licen[cs]e|changelog)(\.txt|\.md)?|.*~|[.#].*", re.IGNORECASE)
_TOOLS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_MOST_HASHED_BYTES = 1 << 30


def kind_of(name: str) -> str:
    """Return a file's ending in lower case, with `#` for two or more digits. Any picture gives `.png`."""
    ending = os.path.splitext(name)[1].lower()
    return PICTURES if _PICTURE.fullmatch(ending) else re.sub(r"\d\d+|\*", "#", ending)


def folder_of(name: str) -> str:
    """Return the folder that holds a file or folder: with a slash at its end, or empty for the project."""
    return name[: name.rstrip("/").rfind("/") + 1]


def group_of(name: str) -> str:
    return f"{folder_of(name)}*{FOLDERS if name.endswith('/') else kind_of(name)}"


def is_foreign(folder: str) -> bool:
    """Tell whether a folder is an environment, a results folder or a tool's own."""
    name = os.path.basename(folder.rstrip("/"))
    is_tools = name in _TOOLS or name == ".git" or (name.startswith(".") and name.endswith("_cache"))
    return is_tools or any(os.access(os.path.join(folder, mark), os.F_OK) for mark in FOREIGN_MARKS)


def contents_of(project: str, folder: str) -> dict[str, list[str]]:
    """Return the names in a folder by their groups, sorted. Notes and hidden files are in no group."""
    found: dict[str, list[str]] = {}
    with contextlib.suppress(OSError), os.scandir(os.path.join(project, folder)) as items:
        for item in sorted(items, key=lambda item: item.name):
            is_folder = os.path.isdir(item) if item.is_symlink() else item.is_dir()
            if not NOTE.fullmatch(item.name) and not (is_folder and is_foreign(item.path)):
                name = folder + item.name + "/" * is_folder
                found.setdefault(group_of(name), []).append(name)
    return found


def members(project: str, group: str) -> list[str]:
    return contents_of(project, group.rpartition("*")[0]).get(group, [])


def changed_since(project: str, names: list[str], time: float) -> bool:
    """Tell whether any of these files was written since `time`. A copy that has kept its original's time was not."""
    for name in names:
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(project, name))
            if min(status.st_mtime, status.st_ctime) >= time:
                return True
    return False


def of_names(names: list[str]) -> str:
    """Return the fingerprint of a list."""
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()


def of_contents(project: str, names: list[str]) -> str:
    """Return one fingerprint for all these files. Past a gigabyte it is a stamp of their sizes and times alone."""
    found = {}
    for name in names:
        with contextlib.suppress(OSError):
            found[name] = os.stat(os.path.join(project, name))
    size = sum(status.st_size for status in found.values())
    times = of_names([f"{name} {s.st_size} {s.st_mtime_ns}" for name, s in found.items()])
    stamp = f"{size} bytes, modified {int(times[:15], 16)}"
    if size > _MOST_HASHED_BYTES:
        return stamp
    version = of_names([times, *(f"{s.st_ino} {s.st_ctime_ns}" for s in found.values())])
    return f"{stamp}, sha256 {_hash_once(project, list(found), version)}"


def _hash_once(project: str, names: list[str], version: str) -> str:
    kept = os.path.join(cache_folder(), "hashes", version)
    with contextlib.suppress(OSError), open(kept) as file:
        if re.fullmatch(r"[0-9a-f]{64}", known := file.read()):
            return known
    sha = of_names([name + (fingerprint(os.path.join(project, name)) or "")[-64:] for name in names])
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(kept), mode=0o700, exist_ok=True)
        with open(kept, "w") as file:
            file.write(sha)
    return sha
