"""From Hydra's overrides, as its own parser reads them, to a spec."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer

from sweeps.errors import SweepError
from sweeps.spec.schema import SCHEMA
from sweeps.values import KeptFloat

STAGE = "train"

_MOST_VALUES = 1_000_000
_AS_A_JOB = (
    "hydra.mode=RUN",
    "hydra.run.dir=${oc.env:SWEEPS_DIR,outputs}",
    "hydra.job.id='{run.id}'",
    "++hydra.callbacks.sweeps._target_=sweeps.bridges.hydra_job.AsMultirunJob",
)


def literally(text: str) -> str:
    """Escape a text, so that a spec finds no placeholder in it. An interpolation passes through as it is."""
    return re.sub(r"\$\{(?:[^{}]|\{[^{}]*\})*\}|([{}])", lambda found: found[0] + (found[1] or ""), text)


def spec_of(app: Sequence[str], overrides: Iterable[Override], tunes_all: bool = False) -> dict[str, Any]:
    """Return the spec that starts `python` with the words of `app` and each combination of the overrides.

    Intervals are tuned, and other sweeps are axes. With `tunes_all`, every sweep is read as Optuna's sweeper does.
    """
    params: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    space: dict[str, Any] = {}
    words = []
    for key, override in {override.get_key_element(): override for override in overrides}.items():
        name, sweep = key.lstrip("+"), override._value
        if override.is_delete() or (override.is_hydra_override() and not override.is_sweep_override()):
            words.append(literally(override.input_line or ""))
            continue
        words.append(f"{key}={{{name}}}")
        is_tuned = tunes_all or "log" in getattr(sweep, "tags", ())
        if not override.is_sweep_override():
            params[name] = _value(sweep)
        elif isinstance(sweep, IntervalSweep):
            space[name] = _interval(sweep)
        elif isinstance(sweep, RangeSweep) and tunes_all and not sweep.shuffle:  # which includes the end
            space[name] = {"from": sweep.start, "to": sweep.stop, "step": sweep.step}
        else:
            (space if is_tuned else grid)[name] = _values(override)
    command = ["python", *map(literally, app), *words, "{args:hydra}", *_AS_A_JOB]
    spec = {"params": params, "grid": grid, "search": {"space": space} if space else {}}
    return {key: part for key, part in spec.items() if part} | {
        "stages": {STAGE: {"command": command, "gpus": "auto"}}
    }


def _value(element: Any) -> Any:
    """Return a number or a boolean as such, and anything else in Hydra's spelling, which the app gets as it is."""
    if isinstance(element, float) and math.isfinite(element) and abs(element) < 1e16:
        return KeptFloat(element) if element.is_integer() else element
    return element if element is None or isinstance(element, int) else Transformer.str(element)


def _values(override: Override) -> list[Any]:
    sweep = override._value
    if isinstance(sweep, RangeSweep) and abs((sweep.stop or 0) - (sweep.start or 0)) > _MOST_VALUES * abs(
        sweep.step
    ):
        raise SweepError(
            f"{override.input_line} has over {_MOST_VALUES:,} values. To tune it, write interval(...)."
        )
    if values := list(override.sweep_iterator(_value)):
        return values
    raise SweepError(f"{override.input_line} has no values.")


def _interval(sweep: IntervalSweep) -> dict[str, Any]:
    is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    extras = {"step": is_whole and 1, "log": "log" in sweep.tags}
    return {"from": _value(sweep.start), "to": _value(sweep.end)} | {
        key: it for key, it in extras.items() if it
    }


def with_keys(spec: dict[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the spec with further keys, and a search's defaults. Keys of the stage and the search may stand alone."""
    top = SCHEMA["properties"]
    homes = dict.fromkeys(top["search"]["properties"], ("search",))
    homes |= dict.fromkeys(top["stages"]["additionalProperties"]["properties"], ("stages", STAGE))
    for key, value in keys.items():
        for part in (key, *reversed(() if key in top else homes.get(key, ()))):
            value = {part: value}
        spec = _merged(spec, value)
    if isinstance(search := spec.get("search"), dict):
        usual: dict[str, Any] = {} if "metric" in search else {"metric": f"{STAGE}.value", "goal": "min"}
        if not search.keys() & {"space", "space_when"}:
            usual["method"] = "grid"
        elif "time" not in search and search.get("method") != "grid":
            usual["trials"] = 20
        spec["search"] = search | {key: value for key, value in usual.items() if key not in search}
    return spec


def _merged(base: Any, more: Any) -> Any:
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: _merged(base.get(key), value) for key, value in more.items()}
    return more
