"""The files that an attempt depended on, each under a name that means the same on every node.

A name is a path relative to the project, an absolute path, or has one of these prefixes.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import itertools
import json
import os
import re
from dataclasses import dataclass

from sweeps.node.own_names import COPY_FOLDER
from sweeps.node.tracing import file_groups, opens, packages
from sweeps.node.tracing.code_files import CODE_SUFFIXES, SOURCE_SUFFIXES
from sweeps.node.tracing.fingerprints import complete, fingerprint, parts_of, same_contents
from sweeps.node.tracing.trace import TRACE_FILE

BUNDLED = "bundled:"  # in the bundled project
MATCHES = "matches:"  # not a file but the list of those that a pattern of `inputs` matches
LISTED = "listed:"  # the names in a group of files: see `file_groups.py`
CONTENTS = "contents:"  # all that such a group holds
PACKAGE = "package:"  # an installed distribution, whose fingerprint is its version: see `packages.py`
RESULTS = "results:"  # made by another stage, and so covered by the attempts consumed
ON_NODE = "node:"  # a node's own program, which the launcher cannot check

Trace = dict[str, dict[str, str]]  # by kind of use: names, each with what was first seen of it

USES = ("named", "read", "opened", "input", "wrote", "saved", "served")  # the kinds that name a file used
_TRACE_KINDS = (*USES, "listed", "many", "module", "signal", "foreign", "failed", "slow", "unforkable")
_DROPS_PYTHONPATH = re.compile(r"\bunset PYTHONPATH\b|\bPYTHONPATH=(?![^\n;]*\$\{?PYTHONPATH)")
_NOT_FILES = re.compile(r"/(proc/|sys/|dev/(?!shm/))")


@dataclass(frozen=True)
class Paths:
    """Where this machine has the folders that names refer to."""

    project: str
    bundle: str
    results: str
    frozen: str | None = None  # the folder of the kept code, if stages are served from it
    depth: int = 0  # how many folders above the project its root is: the repository or package around it

    def name_of(self, path: str) -> str:
        absolute = os.path.normpath(os.path.join(self.project, path))
        if absolute.startswith(f"{self.results}/{COPY_FOLDER}/"):  # also `../data.csv` keeps its usual name
            return os.path.relpath(absolute, self.project)
        places = [(self.results, RESULTS), (self.project, "")]
        for folder, prefix in sorted(places, key=lambda place: -len(place[0])):  # the inner one decides
            if absolute.startswith(folder + "/"):
                return prefix + absolute[len(folder) + 1 :]
        if self.depth and absolute.startswith(os.path.normpath(self.project + "/.." * self.depth) + "/"):
            return os.path.relpath(absolute, self.project)
        return os.path.normpath(path)

    def matches(self, pattern: str) -> list[str]:
        """Return the names of the files that a pattern of `inputs` stands for; a folder, for all that it holds."""
        here, names = os.path.join(self.project, ""), set()
        if os.path.lexists(os.path.join(here, pattern)):
            found = [pattern]
        else:
            found = glob.glob(os.path.join(glob.escape(here), pattern), recursive=True)
        for match in (match.removeprefix(here) for match in found if match != here):
            if not os.path.isdir(path := os.path.join(self.project, match)):
                names.add(self.name_of(match))
            for folder, _, files in os.walk(path):
                names.update(self.name_of(os.path.join(match + folder[len(path) :], file)) for file in files)
        return sorted(name for name in names if not name.startswith(RESULTS) and "__pycache__/" not in name)

    def modules(self) -> list[str]:
        """Return the Python files of the project's first 2,000 folders, to stand for an untraced stage's imports."""
        folders = itertools.islice(opens.walk(self.project, [""], self.results), opens.MOST_WATCHES)
        names = (folder + item.name for folder, items in folders for item in items)
        return [name for name in names if name.endswith(".py")]

    def path_of(self, name: str) -> str:
        for prefix, folder in ((BUNDLED, self.bundle), (RESULTS, self.results)):
            if name.startswith(prefix):
                return os.path.join(folder, name.removeprefix(prefix))
        return os.path.join(self.project, name)

    def fingerprint(self, name: str, *, hash_large: bool = True) -> str | None:
        if name.startswith(MATCHES):
            return hashlib.sha256(json.dumps(self.matches(name.removeprefix(MATCHES))).encode()).hexdigest()
        if name.startswith(PACKAGE):
            return packages.version_of(name.removeprefix(PACKAGE), self.project)
        if name.startswith(LISTED):
            return file_groups.of_names(file_groups.members(self.project, name.removeprefix(LISTED)))
        if name.startswith(CONTENTS):
            members = file_groups.members(self.project, name.removeprefix(CONTENTS))
            return file_groups.of_contents(self.project, members)
        return fingerprint(self.path_of(name), hash_large=hash_large)


def is_file(name: str) -> bool:
    return not name.startswith((MATCHES, LISTED, CONTENTS, PACKAGE, ON_NODE))


def shown(name: str, then: str = "", now: str = "") -> str:
    """Return a recorded name as a message gives it; a package's, with its version `then` and `now`."""
    kind, _, rest = name.partition(":")
    return {
        BUNDLED: f"the bundled {rest}",
        MATCHES: f"the list of files that match {rest}",
        LISTED: f"the list of files like {rest}",
        CONTENTS: f"one of the files like {rest}",
        PACKAGE: f"the package {rest} ({then.replace(' then ', ' -> ')}{f' -> {now}' * (now not in ('', then))})",
    }.get(f"{kind}:", name)


def has_changed(name: str, then: str, now: str | None) -> bool:
    """Tell whether a recorded name is now something else. Of an environment that is not here, nothing is known."""
    return not same_contents(then, now) and not (now is None and name.startswith(PACKAGE))


def packages_in(trace: Trace, paths: Paths, is_own: bool) -> dict[str, str]:
    """Return the names and versions of what was imported. `is_own`: the stage has no `python` of its own."""
    found = packages.imported(trace["module"], paths.name_of, is_own)
    return {PACKAGE + name: version for name, version in found.items()}


def is_checked(name: str) -> bool:
    """Tell whether a change to this file makes results stale."""
    return not name.startswith((RESULTS, ON_NODE))


def note_declared(
    folder: str, paths: Paths, program: str | None, arguments: list[str], inputs: list[str], cwd: str = ""
) -> list[str]:
    """Record, before the start, the program, the files on its command line, and `inputs`. Returns warnings.

    `cwd` is the folder that the command starts in, if that is not the project.
    """
    kinds = {paths.name_of(os.path.join(cwd, program)): "input"} if program else {}
    for path in (os.path.join(cwd, p) for word in arguments for p in {word, word.partition("=")[2]} - {""}):
        if not _NOT_FILES.match(path) and not (name := paths.name_of(path)).startswith(RESULTS):
            kinds.setdefault(name, "read" if name.lower().endswith(CODE_SUFFIXES) else "named")
    for option, script in zip(arguments, arguments[1:]):
        # In `sh -c SCRIPT`, which files are read is anyone's guess, but programs and their sources are.
        for word in re.findall(r"[\w./+-]+", script) if re.fullmatch(r"-\w*c", option) else ():
            path = os.path.join(cwd, word)
            if path.lower().endswith(CODE_SUFFIXES) or os.access(os.path.join(paths.project, path), os.X_OK):
                kinds.setdefault(paths.name_of(path), "read")
    scripts = [text for name in kinds if (text := shell_script(paths.path_of(name)))]
    for word in (word for text in scripts for word in re.findall(r"[\w./+-]+", text)):
        if word.lower().endswith(SOURCE_SUFFIXES):
            kinds.setdefault(paths.name_of(os.path.join(cwd, word)), "read")
    warnings = []
    if any(map(_DROPS_PYTHONPATH.search, [*scripts, *arguments])):
        kinds = dict.fromkeys(paths.modules(), "read") | kinds
        warnings.append(
            "it replaces PYTHONPATH, so its imports are not traced, and an edit to any module of the project makes "
            "it stale. Keep the old value, as in PYTHONPATH=$PYTHONPATH:src, or set it under `env`"
        )
    for pattern in inputs:
        if paths.name_of(pattern).startswith(RESULTS):
            continue
        names = paths.matches(pattern)
        kinds.update(dict.fromkeys([MATCHES + pattern, *names], "input"))
        if not names:
            warnings.append(f"'{pattern}' in `inputs` matches no file")
    entries = [(kind, name, found) for name, kind in kinds.items() if (found := paths.fingerprint(name))]
    if entries:
        with open(os.path.join(folder, TRACE_FILE), "a") as file:
            file.write("".join(json.dumps(entry) + "\n" for entry in entries))
    return warnings


def shell_script(path: str) -> str | None:
    """Return a shell script's text without its comment lines; None for any other file."""
    if os.path.splitext(path)[1] in ("", ".sh", ".bash") and os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            first = file.readline(200)
            if path.endswith((".sh", ".bash")) or re.match(rb"#!.*\b(ba|z)?sh\b", first):
                return re.sub(r"(?m)^[ \t]*#.*", "", (first + file.read(1 << 20)).decode(errors="replace"))
    return None


def parse_trace(folder: str) -> Trace:
    found: Trace = {kind: {} for kind in _TRACE_KINDS}
    with contextlib.suppress(OSError), open(os.path.join(folder, TRACE_FILE), "rb") as file:
        for line in file:
            try:
                kind, name, value = (list(json.loads(line)) + [""] * 2)[:3]
                found[kind].setdefault(name, value)
            except (ValueError, KeyError, TypeError):
                continue
    return found


def read_trace(
    folder: str, paths: Paths | None, found: Trace | None = None
) -> tuple[dict[str, str], list[str], list[str]]:
    """Return the fingerprints, by name, of what was read but not written, the names written, and warnings.

    Give `paths` just after the attempt: a file that has changed is then its output, if it is on the command line
    or was opened for both reading and writing.
    """
    found = found or parse_trace(folder)
    files, written, warnings = {}, dict(found["wrote"]), []
    for name, seen in (found["opened"] | found["read"] | found["named"]).items():
        if name in written or name in found["served"]:
            continue
        then = complete(paths.path_of(name) if paths else None, seen)
        may_be_output = name in found["opened"] or name not in found["read"]
        if paths and may_be_output and not _is_unchanged(paths, name, then):
            if name in found["opened"]:
                written[name] = ""
            if name not in found["input"]:  # someone else may have changed it
                warnings.append(
                    f"{name} changed while the stage ran, and is taken for its output. Write outputs to "
                    "{stage.dir}; if the stage reads this file, list it under `inputs`"
                )
        elif then:
            files[name] = then
    # What a frozen stage was given counts, whatever the project held.
    served = {name: sha for name, sha in found["served"].items() if name not in written}
    return files | found["input"] | served, list(written | found["saved"]), warnings


def _is_unchanged(paths: Paths, name: str, then: str | None) -> bool:
    # Without a hash to compare with, hashing an output would be for nothing.
    return same_contents(then, paths.fingerprint(name, hash_large=bool(then and parts_of(then)[1])))
