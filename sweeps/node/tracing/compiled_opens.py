"""Reports the files that well-known libraries save and load in compiled code, where Python raises no audit event.

Every interpreter that a stage starts loads this, so it keeps to Python 3.8.
"""

from __future__ import annotations

import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Opener(NamedTuple):
    function: str  # or `Class.method`
    position: int  # of the path among its arguments
    keyword: str
    mode: str | None  # "r", "w", or None if the next argument says


_SAFETENSORS = [Opener("serialize_file", 1, "filename", "w"), Opener("safe_open", 0, "filename", "r")]
OPENERS = {
    "torch.serialization": [Opener("_open_zipfile_writer", 0, "name_or_buffer", "w")],
    "safetensors.torch": _SAFETENSORS,
    "safetensors.numpy": _SAFETENSORS,
    "transformers.modeling_utils": _SAFETENSORS,
    "h5py._hl.files": [Opener("make_fid", 0, "name", None)],
    "pyarrow.parquet.core": [
        Opener("ParquetWriter.__init__", 1, "where", "w"),
        Opener("ParquetFile.__init__", 1, "source", "r"),
        Opener("ParquetDataset.__init__", 1, "path_or_paths", "r"),
    ],
    "pandas.io.parquet": [Opener("PyArrowImpl.write", 2, "path", "w")],
    "xgboost.core": [
        Opener("Booster.save_model", 1, "fname", "w"),
        Opener("Booster.load_model", 1, "fname", "r"),
    ],
    "lightgbm.basic": [
        Opener("Booster.save_model", 1, "filename", "w"),
        Opener("Booster.__init__", 3, "model_file", "r"),
    ],
}
_MODES = {"r": "r", "w": "w", "w-": "w", "x": "w"}


def install(report: Callable[[Any, str], None]) -> None:
    """Have `report` called with a path, and "r" or "w", just before one of the `OPENERS` opens it."""

    def create_module(loader: Any, spec: Any) -> None:
        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            _wrap_all(spec.name, report)

        if spec.name in OPENERS:
            loader.exec_module = exec_module

    for name in OPENERS:  # those that were preloaded
        _wrap_all(name, report)
    importlib.machinery.SourceFileLoader.create_module = create_module  # type: ignore[assignment, method-assign]


def _wrap_all(module: str, report: Callable[[Any, str], None]) -> None:
    for opener in OPENERS[module]:
        owner: Any = sys.modules.get(module)
        kind, _, name = opener.function.rpartition(".")
        owner = getattr(owner, kind, None) if kind else owner
        if usual := getattr(owner, "__dict__", {}).get(name):  # another version may lack it
            setattr(owner, name, _reporting(usual, opener, report))


def _reporting(usual: Any, opener: Opener, report: Callable[[Any, str], None]) -> Any:
    @functools.wraps(usual, updated=())
    def reporting(*arguments: Any, **named: Any) -> Any:
        path, following = [*arguments[opener.position :], None, None][:2]
        path, mode = named.get(opener.keyword, path), opener.mode or _MODES.get(str(following))
        if mode and isinstance(path, (str, bytes, os.PathLike)):
            report(path, mode)
        return usual(*arguments, **named)

    return reporting
