"""The code that a results folder keeps: each file's content once, under its hash, and a list for each launch."""

import difflib
import hashlib
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.credentials import holds_credential
from sweeps.errors import SweepError
from sweeps.node.tracing.dependencies import is_checked
from sweeps.node.tracing.fingerprints import parts_of, same_contents
from sweeps.project.project_files import ProjectCode
from sweeps.store import layout
from sweeps.store.journal.state import Attempt, State
from sweeps.store.safe_files import replacing
from sweeps.study import Launch

_MOST_DIFF_LINES = 24
_PATH = tuple(sys.path)  # before Ray adds the libraries that it carries


class Version(NamedTuple):
    """The code of one launch. Paths start at the repository or package that holds the project."""

    project: str  # where the project is in there
    files: dict[str, str]  # the SHA-256 of each
    executable: list[str]

    def hash_of(self, name: str) -> str | None:
        """Return the SHA-256 of a file that is named as in the journal, relative to the project."""
        return self.files.get(os.path.normpath(os.path.join(self.project, name)))


def version_of(code: ProjectCode, project: Path) -> Version:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sorted(code.files.items())}
    return Version(str(project.relative_to(code.root)), hashes, sorted(code.executable))


def installed_packages(folders: Iterable[str] = _PATH) -> dict[str, str]:
    """Return each package's version, from its folder's name: reading the metadata would take a tenth of a second."""
    names = (name for folder in folders if os.path.isdir(folder) for name in os.listdir(folder))
    found = (re.fullmatch(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info", name) for name in names)
    pairs = [(match[1].lower().replace("_", "-"), match[2]) for match in found if match]
    return dict(sorted(dict(reversed(pairs)).items()))


class KeptCode:
    def __init__(self, results: Path) -> None:
        self.folder = results / layout.CODE

    def path_of(self, sha: str) -> Path:
        return self.folder / "files" / sha

    def keep(self, version: Version, contents: dict[str, bytes], modes: Mapping[str, int] = {}) -> str:
        """Store a version's files, and return the name of its list. A copy allows no more than its `modes` do."""
        for folder in (self.folder, self.folder / "files"):
            if folder.is_symlink():
                raise SweepError(
                    f"{folder} is a symbolic link, and a launch does not write through one. Remove it."
                )
            folder.mkdir(exist_ok=True)
        # A power cut may leave a file short. It is then written again, or refused by `read`.
        copies = os.scandir(self.folder / "files")
        sizes = {item.name: item.stat(follow_symlinks=False).st_size for item in copies}
        for name, sha in version.files.items():
            if sizes.get(sha) != len(contents[name]):
                if sha in sizes:
                    self.path_of(sha).unlink()
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(f"{self.folder}/files/{sha}", flags, modes.get(name, 0o666)), "wb") as file:
                    sizes[sha] = file.write(contents[name])
        return self.keep_list("files", version._asdict())

    def keep_list(self, kind: str, data: dict[str, Any]) -> str:
        text = json.dumps(data, indent=1) + "\n"
        path = self.folder / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.json"
        if not path.exists():
            with replacing(path) as draft:
                draft.write_text(text)
        return path.name

    def read_list(self, name: str) -> Any:
        try:
            return json.loads((self.folder / os.path.basename(name)).read_bytes())
        except (OSError, ValueError):
            raise SweepError(
                f"the kept code is incomplete: {self.folder / name} is gone or damaged."
            ) from None

    def version(self, launch: Launch) -> Version:
        version = Version(**self.read_list(launch["provenance"]["kept"]["files"]))
        # The folder may be someone else's, and these paths are about to be written to.
        if any(os.path.isabs(name) or ".." in name.split("/") for name in (version.project, *version.files)):
            raise SweepError(f"the kept code in {self.folder} lists a path that leads out of its project.")
        return version

    def read(self, name: str, sha: str) -> bytes:
        path = self.path_of(os.path.basename(sha))
        if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != sha:
            raise SweepError(f"the kept copy of {name} is gone or damaged: {path}.")
        return content

    def launch_that_made(self, attempts: list[Attempt], state: State) -> Launch | None:
        """Return the launch whose kept code agrees with most of these attempts; of equals, the latest that ran any."""
        codes, numbers = Counter(a.code for a in attempts), sorted({a.launch for a in attempts}, reverse=True)
        launches = [state.launches[number - 1] for number in numbers] or state.launches[::-1]
        by_list = {each["provenance"]["kept"]["files"]: each for each in launches[::-1] if has_code(each)}

        def misfits(launch: Launch) -> tuple[int, float]:
            version = self.version(launch)
            return sum(n for code, n in codes.items() if not agrees(version, state, code)), -launch["time"]

        return min(by_list.values(), key=misfits, default=None)

    def differences(self, recorded: Iterable[dict[str, str]], source_of: Callable[[str], Path]) -> str:
        """Return an indented diff from the kept files that attempts read to today's, cut at 24 lines of 160 characters.
        A file without a kept copy, or that now holds a credential, is left out.
        """
        versions = {(name, parts_of(seen)[1] or "none") for files in recorded for name, seen in files.items()}
        lines = [line for name, sha in sorted(versions) for line in self._diff(name, sha, source_of(name))]
        more = len(lines) - _MOST_DIFF_LINES
        shown = lines[:_MOST_DIFF_LINES] + ([f"... and {more:,} more lines"] if more > 0 else [])
        return "".join(f"    {line.rstrip().expandtabs(4)[:160]}\n" for line in shown)

    def _diff(self, name: str, sha: str, now_at: Path) -> Iterator[str]:
        if (kept := self.path_of(sha)).is_file():
            texts = (path.read_text("utf-8", "replace") if path.is_file() else "" for path in (kept, now_at))
            then, now = (text.splitlines(keepends=True) for text in texts)
            if holds_credential(name, "".join(now)):
                return
            yield from difflib.unified_diff(then, now, f"{name} (kept)", f"{name} (now)", n=1, lineterm="")


def is_frozen(launch: Launch) -> bool:
    return has_code(launch) and bool(launch["provenance"]["kept"]["frozen"])


def has_code(launch: Launch) -> bool:
    return "kept" in launch["provenance"]


def agrees(version: Version, state: State, code: str | None) -> bool:
    """Tell whether each file in the journal's record `code` has the version's content, where the version has it."""
    files = state.code.get(code or "", {}).items()
    return all(version.hash_of(name) in (None, parts_of(seen)[1]) for name, seen in files)


def package_changes(then: dict[str, str], now: dict[str, str]) -> list[str]:
    names = sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))
    return [f"{name} {then.get(name, 'absent')} -> {now.get(name, 'absent')}" for name in names]


def differing(then: dict[str, str], now: dict[str, str]) -> set[str]:
    """Return the files that two attempts both read, and found different."""
    common = filter(is_checked, then.keys() & now.keys())
    return {name for name in common if not same_contents(then[name], now[name])}
