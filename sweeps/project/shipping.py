"""Which of a project's files go to a node that cannot see them."""

import contextlib
import io
import itertools
import os
import re
import zipfile
from pathlib import Path

from sweeps.bundle import PACKAGE
from sweeps.node.hooks.frozen import LISTING, WRITTEN, FrozenCode
from sweeps.node.mirror import Entry, entry_of
from sweeps.node.tracing.dependencies import Paths
from sweeps.project.project_files import MOST_FILES, walk

LARGEST_FILE = 100_000_000
MOST_BYTES = 1_000_000_000


def package_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in PACKAGE.rglob("*.py"):
            if not path.is_relative_to(PACKAGE / "bundled"):
                archive.write(path, "sweeps" / path.relative_to(PACKAGE))
    return buffer.getvalue()


def project_entries(paths: Paths, inputs: list[str]) -> list[Entry]:
    """List the files to ship: the smallest of the first 20,000, to 100 MB each and 1 GB in all, and any `inputs`.
    Of `inputs`, those outside the project are left out.
    """
    files = ((folder.name + item.name, item) for folder in walk(paths.project) for item in folder.files)
    names = (name for name, item in files if os.access(item, os.R_OK))
    found: list[Entry] = []
    for name in itertools.islice(names, MOST_FILES):
        with contextlib.suppress(OSError):
            found.append(entry_of(paths.project, name, follow=True))
    entries, room = {}, MOST_BYTES
    for entry in sorted(found, key=lambda entry: entry.size):
        if entry.size <= min(room, LARGEST_FILE):
            entries[entry.path], room = entry, room - entry.size
    for name in (name for pattern in inputs for name in paths.matches(pattern)):
        if not name.startswith(("/", "../")) and Path(paths.project, name).is_file():
            entries[name] = entry_of(paths.project, name, follow=True)
    return list(entries.values())


def frozen_entries(kept: str, project: str) -> list[Entry]:
    """Return what a node needs of the folder of the kept code, to serve frozen stages."""
    frozen = FrozenCode.read(kept, project)
    copies = {f"files/{sha}" for sha, *_ in (frozen.files.values() if frozen else ())}
    return [entry_of(kept, path) for path in (WRITTEN, LISTING, *sorted(copies))]


def unshipped_in(text: str, project: str, remote_project: str, shipped: list[Entry]) -> str | None:
    """Return a path that an error speaks of, which is here but was not sent."""
    text = "\n".join(text.splitlines()[::-1])  # the last lines name the cause
    text = re.sub(r'File "[^"]*", line', "", text).replace(remote_project + "/", "")
    sent = {str(path) for entry in shipped for path in (entry.path, *Path(entry.path).parents)}
    quoted = (part for groups in re.findall(r"'([^'\n]+)'|\"([^\"\n]+)\"", text) for part in groups)
    for word in (*quoted, *re.findall(r"[\w./+-]*[./][\w+-]+", text)):
        name = os.path.normpath(word or ".")
        is_on_node = name in sent or name.startswith(("/bin/", "/usr/"))
        if not is_on_node and os.path.exists(os.path.join(project, name)):
            return name
    return None
