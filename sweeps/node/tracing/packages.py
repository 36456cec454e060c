"""The installed distributions that a stage imported, and their versions.

A name is `numpy` for the environment that runs the launch, and `numpy in FOLDER` for any other.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping

from sweeps.node.tracing.imports import identity_of

ABSENT = "absent"
REPLACED = "a version that was replaced while the stage ran"

_IN = " in "
_METADATA = re.compile(r"([^-]+)(?:-([^-]+)(?:-py.*)?)?\.(?:dist|egg)-info")


def imported(modules: Mapping[str, str], name_of: Callable[[str], str], is_own: bool) -> dict[str, str]:
    """Return the versions, by name, of the distributions that hold these modules from a trace.

    `name_of` names a folder. `is_own`: whether this interpreter stands for the launcher's.
    """
    versions = {}
    for path, noted in modules.items():
        for site, package, version in _owners(path, noted):
            versions[package if is_own and site in _own_sites() else package + _IN + name_of(site)] = version
    return versions


def version_of(name: str, project: str) -> str | None:
    """Return the version installed now, `ABSENT` if there is none, or None if this machine lacks that environment."""
    package, _, folder = name.partition(_IN)
    sites = _sites_like(os.path.join(project, folder)) if folder else _own_sites()
    found = (installed[package][0] for site in sites if package in (installed := _installed(site)))
    return next(found, ABSENT) if sites else None


@functools.cache
def _own_sites() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path if folder]


def _sites_like(site: str) -> list[str]:
    """Return the folder, or its successor in an environment that was made anew with another Python."""
    if os.path.isdir(site):
        return [site]
    return sorted(glob.glob(re.sub(r"/python3\.\d+t?/", "/python3.*/", glob.escape(site))))


def _installed(site: str) -> dict[str, tuple[str, str]]:
    """Return the version and the folder of metadata of each distribution in a folder."""
    try:
        return _read_site(site, os.stat(site).st_mtime_ns)
    except OSError:
        return {}


@functools.lru_cache(64)
def _read_site(site: str, _modified: int) -> dict[str, tuple[str, str]]:
    found = {}
    for match in filter(None, map(_METADATA.fullmatch, sorted(os.listdir(site)))):
        about = os.path.join(site, match[0])
        stated = None if match[2] else re.search(r"(?m)^Version: (\S+)", _text(f"{about}/PKG-INFO"))
        if version := match[2] or (stated and stated[1]):
            found[_normal(match[1])] = (version, about)
    return found


@functools.cache
def _owners(path: str, noted: str) -> list[tuple[str, str, str]]:
    """Return the folder, name and version of each distribution that installed a module's file.

    `noted` has the module's name, and the file's identity when it was imported. The answer is kept, since a fork
    server holds on to the version that it loaded.
    """
    module, _, identity = noted.partition(" ")
    depth = module.count(".") + 1 + os.path.basename(path).startswith("__init__.")
    site = path.rsplit("/", depth)[0]
    installed, is_same = _installed(site), identity_of(path) == identity
    names = set(_holding(installed, module, path[len(site) + 1 :])) - {"ray-sweeps"}
    return [(site, name, installed[name][0] if is_same else REPLACED) for name in sorted(names)]


def _holding(installed: dict[str, tuple[str, str]], module: str, file: str) -> Iterator[str]:
    if _normal(module) in installed:
        yield _normal(module)
        return
    for name, (_, about) in installed.items():
        if record := _text(f"{about}/RECORD"):
            if f"\n{file}," in f"\n{record}":
                yield name
        elif module.partition(".")[0] in _text(f"{about}/top_level.txt").split():  # as Debian installs
            yield name


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _text(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
