"""Decides which of a project's files are too private to be copied into a results folder."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from sweeps.credentials import holds_credential, is_config
from sweeps.redaction import is_distinct, known

_SHARED = 0o044


def modes_of(root: Path, names: Mapping[str, object]) -> dict[str, int]:
    """Return the most that a copy of each file may allow: what its own mode does, and its folders' below `root`."""

    @functools.cache
    def allowed_by(path: str) -> int:
        try:
            return os.stat(f"{root}/{path}").st_mode
        except OSError:
            return 0

    @functools.cache
    def reach(folder: str) -> int:
        if not folder:
            return 0o666
        return (0o600 | (allowed_by(folder) & 0o011) * 6) & reach(os.path.dirname(folder))

    return {name: 0o600 | allowed_by(name) & reach(os.path.dirname(name)) for name in names}


def private_files(
    root: Path, files: Mapping[str, bytes], modes: Mapping[str, int], is_source: Callable[[str], object]
) -> dict[str, str]:
    """Return the files that must not be kept, each with the reason."""
    shared = sum(bool(mode & _SHARED) for mode in modes.values())
    closed = sum(not mode & _SHARED and bool(is_source(name)) for name, mode in modes.items())
    # A mode says nothing where files are born private, or where most of the code is.
    mode_tells = _umask() & _SHARED != _SHARED and shared >= max(closed, 1)
    reasons, real_root = {}, root.resolve()
    for name, content in files.items():
        if os.path.islink(path := f"{root}/{name}") and not Path(path).resolve().is_relative_to(real_root):
            reasons[name] = "links out of the project"
        elif mode_tells and not modes[name] & _SHARED:
            reasons[name] = "private by its mode"
        elif _has_secret(name, content.decode(errors="replace")):
            reasons[name] = "holds a credential"
    return reasons


def _has_secret(name: str, text: str) -> bool:
    quoted = [secret for secret in known().marks if secret in text]
    if any(map(is_distinct, quoted)) or (quoted and is_config(name) and known().hide(text) != text):
        return True
    return holds_credential(name, text)


def _umask() -> int:
    """Read the umask, if possible without setting it: another thread may be making a file."""
    try:
        return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)
    except (OSError, IndexError):
        os.umask(mask := os.umask(0o077))
        return mask
