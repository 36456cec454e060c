"""The metrics of earlier stages that an attempt asked for, as they were then."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from sweeps.node.own_names import CONTEXT_FILE
from sweeps.node.tracing.dependencies import Paths, read_trace
from sweeps.node.tracing.trace import TRACE_FILE


def metrics_given(paths: Paths, attempt: str, is_traced: bool) -> dict[tuple[str, str], Any]:
    """Return what an attempt got from `metrics_of`, by "own" or "reference", and stage.

    The first release did not trace those calls, so unless `is_traced` the attempt's code is searched.
    """
    folder = Path(paths.results, attempt)
    try:
        earlier = json.loads((folder / CONTEXT_FILE).read_bytes())["_earlier"]
        trace = (folder / TRACE_FILE).read_text() if os.path.exists(folder / TRACE_FILE) else ""
    except (OSError, ValueError, KeyError):
        return {}
    given = {(kind, name): stage["metrics"] for kind in earlier for name, stage in earlier[kind].items()}
    if is_traced:
        return {
            whose: metrics for whose, metrics in given.items() if json.dumps(["metrics_of", *whose]) in trace
        }
    for name in (name for name in read_trace(str(folder), None)[0] if name.endswith(".py")):
        with contextlib.suppress(OSError):
            if b"metrics_of" in Path(paths.path_of(name)).read_bytes():
                return given
    return {}
