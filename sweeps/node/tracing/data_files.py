"""Decides which project data an attempt depended on, beyond the files that its Python opened by name.

A file counts if it was opened while the attempt ran, the attempt's words lead to it, and it is no output. Where
nothing tells what was opened, all files may have been. Of a listed folder, the names of its data count.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import time
from collections.abc import Iterable, Iterator

from sweeps.metrics.own_files import hidden_file
from sweeps.node.attempt import AttemptRequest
from sweeps.node.own_names import PARAMS_FILE
from sweeps.node.process import command
from sweeps.node.tracing import clues, dependencies, file_groups, opens
from sweeps.node.tracing.dependencies import BUNDLED, CONTENTS, LISTED, Paths, Trace
from sweeps.node.tracing.trace import MOST_DATA_FILES

_CLOCK_SLACK = 0.01  # a file's time may lag by a tick


class Neighbours:
    """The attempts that run on this node at the same time as a worker's own, by a log that all workers share."""

    def __init__(self, log: str) -> None:
        self._log, self._offset = log, 0
        self._running: set[str] = set()

    def note(self, folder: str, is_running: bool) -> set[str]:
        """Log that an attempt begins or has ended. Returns the folders of all that ran since the last call."""
        met = set(self._running)
        with open(self._log, "a+b", buffering=0) as file:
            file.write(json.dumps([folder, is_running]).encode() + b"\n")
            file.seek(self._offset)
            news = file.read()
        self._offset += news.rfind(b"\n") + 1
        for other, runs in map(json.loads, news.split(b"\n")[:-1]):
            met.add(other)
            (self._running.add if runs else self._running.discard)(other)
        return met - {folder}


class DataWatch:
    """Follows one worker's attempts: call `begin`, `collect` while the stage runs, and `end`."""

    def __init__(self, scratch: str) -> None:
        self._scratch, self._neighbours = scratch, Neighbours(f"{scratch}/attempts")
        self._opens: opens.Opens | None = None
        self._since = self._began = 0.0
        self._known: dict[str, str] = {}  # what earlier attempts have shown to be data, with fingerprints

    def begin(self, request: AttemptRequest) -> None:
        if not self._opens or self._since != request.since:  # an update may come with new folders
            self.close()
            self._since, tops = request.since, ["../" * up for up in range(request.depth + 1)]
            shared = f"{self._scratch}/folders-{request.since}"
            self._opens = opens.Opens(request.project, tops, request.results, shared)
        self._neighbours.note(request.dir, True)
        self._opens.begin()
        self._began = time.time() - _CLOCK_SLACK

    def collect(self) -> None:
        if self._opens:
            self._opens.collect()

    def close(self) -> None:
        if self._opens:
            self._opens.close()

    def end(self, request: AttemptRequest, paths: Paths, trace: Trace) -> dict[str, str]:
        """Return the names and fingerprints to add to the attempt's record."""
        assert self._opens
        opened, unwatched = self._opens.end()
        attempt = _Attempt(request, paths, trace, opened, self._neighbours.note(request.dir, False))
        files = attempt.unseen_reads(unwatched, self._known)
        many = {file_groups.group_of(name) for name in trace["many"]}
        many |= {file_groups.group_of(name) for name in files} if len(files) > MOST_DATA_FILES else set()
        names = [name for name in files if file_groups.group_of(name) not in many]
        names += [CONTENTS + group for group in many]
        names += [LISTED + group for group in attempt.listed_groups(files)]
        outputs = {file_groups.group_of(name) for name in (*trace["wrote"], *trace["saved"])}
        return {name: seen for name in sorted(names) if (seen := self._fingerprint(paths, name, outputs))}

    def _fingerprint(self, paths: Paths, name: str, outputs: set[str]) -> str | None:
        """Return a name's fingerprint; None for an output: what changed under the attempt, unless known as data."""
        project, is_group = paths.project, name.startswith((LISTED, CONTENTS))
        if not is_group:
            has_changed = file_groups.changed_since(project, [name], self._began)
        elif (group := name.partition(":")[2]) in outputs:
            return None
        else:
            since, folder = self._began if name in self._known else self._since, file_groups.folder_of(group)
            is_touched = name.startswith(CONTENTS) or file_groups.changed_since(project, [folder], since)
            members = file_groups.members(project, group) if is_touched else []
            has_changed = file_groups.changed_since(project, members, since)
        if has_changed:
            return self._known.get(name)
        seen = paths.fingerprint(name)
        is_old = is_group or not file_groups.changed_since(project, [name], self._since)
        if seen and (is_old or name in self._known):
            self._known[name] = seen
        return seen


class _Attempt:
    """What is known of an attempt that has ended. `neighbours` are the folders of those that ran beside it."""

    def __init__(
        self, request: AttemptRequest, paths: Paths, trace: Trace, opened: set[str], neighbours: set[str]
    ) -> None:
        self._request, self._paths, self._trace, self._neighbours = request, paths, trace, neighbours
        self._opened, self._traced = opened, _names_in(trace)

    @functools.cached_property
    def words(self) -> set[str]:
        """Return the words of the attempt's command, parameters, variables and listings, and of the files it read."""
        request = self._request
        given = [request.command, request.params, request.env, request.cwd, *self._trace["listed"]]
        here = (f"{request.project}/", "./", "../")
        given += [v for name, v in os.environ.items() if v.startswith(here) and name != "PATH"]
        text = str(given).replace(request.dir, "").replace(request.project, "")
        return clues.words_in(text) | self._words_of(self._traced - self._trace["wrote"].keys())

    def _words_of(self, names: Iterable[str]) -> set[str]:
        return clues.words_of(map(self._paths.path_of, names))

    def unseen_reads(self, unwatched: list[str], known: dict[str, str]) -> set[str]:
        """Return the files that it may have read without Python's `open`."""
        if any(not name.endswith(".py") for name in self._opened - self._traced):
            self._opened -= self._seen_by_twins()
        opened = {n for n in self._opened - self._traced if n and not n.endswith(("/", ".py"))}
        guessed = set(self._unwatched_files(unwatched)) - self._traced - opened
        if not opened and not guessed:
            return set()
        files = self._leading_to(opened, guessed)
        self.words.update(self._words_of(name for name in files if name in opened))  # one may list others
        files = self._leading_to(opened, guessed)
        doubtful = {name for name in files if not clues.names_exactly(self.words, name)}
        project, since = self._paths.project, self._request.since
        outputs = {n for n in doubtful if n not in known and file_groups.changed_since(project, [n], since)}
        return files - outputs - self._of_neighbours(doubtful - outputs)

    def _seen_by_twins(self) -> set[str]:
        """Return what Python has opened for neighbours with the same code. It would have for this one too."""
        code, seen = {name for name in self._traced if name.endswith(".py")}, set[str]()
        for trace in map(dependencies.parse_trace, self._neighbours if code else ()):
            if code == {name for name in _names_in(trace) if name.endswith(".py")}:
                seen.update(trace["read"], trace["listed"])
        return seen

    def _leading_to(self, opened: set[str], guessed: set[str]) -> set[str]:
        is_opaque = not self._request.call and not any(name.endswith(".py") for name in self._traced)
        return {
            name
            for name in opened | guessed
            if clues.may_lead_to(self.words, name, self._paths.path_of(name), name in opened)
            or (is_opaque and name in opened and _is_plain_data(name))
        }

    def _of_neighbours(self, names: set[str]) -> set[str]:
        """Return the names that another attempt has opened from Python, or names in its code or parameters.

        No file of a folder that was listed is among them, since this attempt may have read all that it found there.
        """
        listed = self._opened | self._trace["listed"].keys()
        names = {name for name in names if file_groups.folder_of(name) not in listed - {""}}
        theirs, given = set[str](), set[str]()
        for folder in self._neighbours if names else ():
            theirs |= _names_in(dependencies.parse_trace(folder))
            params = hidden_file(folder, PARAMS_FILE)
            with contextlib.suppress(OSError), open(params, errors="replace") as file:
                given |= clues.words_in(file.read())
        in_code = self._words_of(theirs - self._traced)
        return {
            n for n in names if n in theirs or os.path.basename(n) in in_code or clues.names_exactly(given, n)
        }

    def _unwatched_files(self, tops: list[str]) -> Iterator[str]:
        """Yield the files of folders without a watch, but for the kinds that stages are writing there."""
        project, found = self._paths.project, dict[tuple[str, str], list[str]]()
        tops = [top for top in tops if not top.strip("./") or clues.names_a_folder_of(self.words, top)]
        for folder, items in opens.walk(project, tops, self._paths.results):
            self._opened.add(folder)
            for name in (folder + item.name for item in items if item.name[0] != "."):
                key = (folder.lstrip("./").partition("/")[0] or name, file_groups.kind_of(name))
                if clues.may_lead_to(self.words, name, "", False):
                    found.setdefault(key, []).append(name)
        since = self._request.since
        written = {key for key, names in found.items() if file_groups.changed_since(project, names, since)}
        for key, names in found.items():
            yield from (n for n in names if key not in written or os.path.basename(n) in self.words)

    def listed_groups(self, unseen: set[str]) -> set[str]:
        """Return the groups in which a new or missing name may change what the attempt reads."""
        trace, project = self._trace, self._paths.project
        read = unseen.union(trace["read"], trace["opened"], trace["many"], trace["named"])
        read -= trace["wrote"].keys()
        with_code = {file_groups.folder_of(name) for name in self._traced if name.endswith(".py")}
        with_code |= {"../" * up for up in range(self._request.depth + 1)}
        if self._request.cwd:
            with_code.add(self._paths.name_of(command.working_folder(self._request)) + "/")
        used: dict[str, set[str]] = {}  # by group: the files read, and the folders that lead to them
        for name in read:
            has_folders = clues.is_data(name)
            while name.strip("./"):
                used.setdefault(file_groups.group_of(name), set()).add(name)
                name = file_groups.folder_of(name) * has_folders
        listed = {folder for folder in trace["listed"] if not folder.startswith(BUNDLED)}
        found = set()
        for group, names in used.items():
            folder, _, kind = group.rpartition("*")
            if folder not in listed and folder not in self._opened:
                continue
            is_files = kind != file_groups.FOLDERS
            if is_files and not clues.is_data(group):  # configs, plug-ins or prompts, if it read them all
                if folder in listed and names >= {*file_groups.members(project, group)}:
                    found.add(group)
                continue
            is_asked = folder in listed or f"*{kind}" in self.words
            if folder in with_code:  # every import lists it, and all sorts of things are put there
                if is_asked and is_files and names >= {*file_groups.members(project, group)}:
                    found.add(group)
            elif is_asked or not all(clues.names_exactly(self.words, name) for name in names):
                found |= {group, f"{folder}*{file_groups.FOLDERS}"}
        # A walk of the whole project passes through notes and figures, too.
        walked = tuple(listed & with_code)
        for folder in listed - with_code:
            if not folder.startswith(walked) or clues.names_a_folder_of(self._code_words(), folder):
                found.update(filter(clues.is_data, file_groups.contents_of(project, folder)))
        return found

    def _code_words(self) -> set[str]:
        given = clues.words_in(str([self._request.command, self._request.params]))
        return given | self._words_of(name for name in self._traced if not clues.is_data(name))


def _names_in(trace: Trace) -> set[str]:
    return {name for kind in dependencies.USES for name in trace[kind]}


def _is_plain_data(name: str) -> bool:
    kind = file_groups.kind_of(name)
    return clues.is_data(name) and kind not in (file_groups.PICTURES, ".txt", ".json", "")
