"""File operations that stay right in a folder which other machines, and other people, also write to."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from sweeps.errors import SweepError


def open_own(path: str | os.PathLike[str], flags: int) -> int:
    """Open a file that we write in place, as `os.open` does. Refuse a link, which could lead to any of the user's."""
    try:
        return os.open(path, flags | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        raise SweepError(
            f"{path} is a symbolic link, and a launch does not write through one. "
            "Remove it or, if it leads to this sweep's own file, put that file in its place."
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft to write, which then takes the place of `path` at once: no reader sees half a file."""
    # Random: two machines can have the same pid, and nobody can lay a link at a name that they cannot guess.
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:16]}.draft")
    try:
        yield draft
        with open(draft, "rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name without its content
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Remove what killed writers left. Hold the folder's lock."""
    for draft in folder.glob(".*.draft"):
        with contextlib.suppress(OSError):
            draft.unlink()


def refresh(folder: Path, relative: str) -> bool:
    """Make a network file system forget what it remembers of a path: that it is absent, or its size.

    Returns False if the path is known not to exist. Otherwise it may still be hidden for a while.
    """
    for name in Path(relative).parts:
        with contextlib.suppress(OSError):
            if name not in os.listdir(folder):  # opening a folder makes NFS ask the server
                return False
            os.link(folder, folder / name)  # cannot succeed, but makes FUSE look the name up again
        folder /= name
    return True
