"""Learns from the kernel which of the project's files and folders are opened, by whatever program.

inotify does not say who opened them: `data_files.py` decides which are the stage's. Names start at the project, and
those of folders end with a slash.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import struct
from collections.abc import Iterable, Iterator

from sweeps.node.process.descendants import LIBC, LINUX
from sweeps.node.tracing import file_groups

MOST_WATCHES = 2000  # for each worker; the user's editor draws on the same allowance

_OPEN, _MOVED_TO, _CREATE, _OVERFLOW, _IS_FOLDER = 0x20, 0x80, 0x100, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")


def walk(project: str, tops: Iterable[str], ours: str) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Yield folders and their files, shallow first, through links, but not environments, caches or results (`ours`)."""
    queue, visited = list(tops), {os.path.realpath(ours)}
    for folder in queue:
        path, files = os.path.join(project, folder), []
        if (real := os.path.realpath(path)) in visited:
            continue
        visited.add(real)
        with contextlib.suppress(OSError), os.scandir(path) as items:
            for item in items:
                if not (os.path.isdir(item) if item.is_symlink() else item.is_dir()):
                    files.append(item)
                elif not file_groups.is_foreign(item.path) and not _leads_above(item, project):
                    queue.append(f"{folder}{item.name}/")
        yield folder, files


def _leads_above(item: os.DirEntry[str], project: str) -> bool:
    return item.is_symlink() and f"{project}/".startswith(os.path.realpath(item).rstrip("/") + "/")


def _to_watch(project: str, tops: list[str], ours: str) -> tuple[list[str], list[str]]:
    """Return what to watch, and the folders that are too many for that. A link to a file needs its own watch."""
    watched: list[str] = []
    left: list[str] = []
    for folder, files in walk(project, tops, ours):
        if len(watched) >= MOST_WATCHES:
            folders = (name for name in watched if name.endswith("/") or not name)
            inner = (file_groups.contents_of(project, name).get(f"{name}*/", []) for name in folders)
            return watched, sorted({*left, *(name for names in inner for name in names)}.difference(watched))
        links = [folder + item.name for item in files if item.is_symlink()]
        has_room = len(watched) + len(links) < MOST_WATCHES
        watched += [folder, *(links if has_room else ())]
        left += [] if has_room else [folder]
    return watched, left


class Opens:
    """One worker's watch on a project. `tops` are the project and the folders above it, up to its root."""

    def __init__(self, project: str, tops: list[str], ours: str, shared: str) -> None:
        """Set the watches. Only a node's first worker walks, into the file `shared`, as the others would see it."""
        self._project, self._tops, self._ours = project, tops, ours
        self._names: dict[int, set[str]] = {}
        self._opened: set[tuple[int, bytes, bool]] = set()
        self._renewed: set[str] = set()
        self._has_overflowed = False
        self._unwatched: list[str] = tops
        self._watched: set[str] = set()
        self.fd: int = LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if LINUX else -1
        if self.fd >= 0:
            with open(shared, "a+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                if not (text := file.read()):
                    file.write(text := json.dumps(_to_watch(project, tops, ours)))
            watched, self._unwatched = json.loads(text)
            self._add(watched)

    def _add(self, names: list[str]) -> None:
        for name in names:
            path = os.fsencode(os.path.join(self._project, name))
            if (watch := LIBC.inotify_add_watch(self.fd, path, _OPEN | _CREATE | _MOVED_TO)) >= 0:
                self._names.setdefault(watch, set()).add(name)
                self._watched.add(name)
            elif os.path.exists(path):
                self._unwatched.append(name if name.endswith("/") else file_groups.folder_of(name))

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    def begin(self) -> None:
        """Forget what has been opened so far, and watch again what has been replaced."""
        self.collect()
        while self._renewed:
            name = self._renewed.pop()
            self._add(_to_watch(self._project, [name], self._ours)[0] if name.endswith("/") else [name])
            self.collect()
        self._opened.clear()
        self._has_overflowed = False

    def collect(self) -> None:
        """Empty the kernel's queue, which holds some 16,000 events."""
        for _ in range(32 if self.fd >= 0 else 0):
            try:
                events, at = os.read(self.fd, 1 << 16), 0
            except BlockingIOError:
                return
            while at < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, at)
                at += _EVENT.size + length
                entry = events[at - length : at].rstrip(b"\0")
                if mask & _OPEN:
                    self._opened.add((watch, entry, bool(mask & _IS_FOLDER)))
                elif mask & _OVERFLOW:
                    self._has_overflowed = True
                elif entry:
                    names = (folder + os.fsdecode(entry) for folder in self._names.get(watch, ()))
                    self._renewed |= {name + end for name in names for end in ("", "/")} & self._watched

    def end(self) -> tuple[set[str], list[str]]:
        """Return what has been opened since `begin`, and the folders of which that is not known."""
        self.collect()
        opened = {
            name + os.fsdecode(entry)
            for watch, entry, is_folder in self._opened
            for name in self._names.get(watch, ())
            if not (entry and is_folder)  # a folder's own watch reports it, under its usual name
        }
        return opened, self._tops if self._has_overflowed else self._unwatched
