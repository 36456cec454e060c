"""What a name says about a metric or a parameter. docs/statistics.md lists these words."""

import re
from typing import Literal

Kind = Literal["time", "memory", "quality", "other"]
Mode = Literal["min", "max"]

_SECONDS = dict.fromkeys(["seconds", "secs", "sec", "s", "time", "duration", "elapsed", "runtime"], 1.0)
_SECONDS |= {"ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "microseconds": 1e-6, "ns": 1e-9}
_RATES = {"throughput", "fps", "qps", "flops", "gflops", "tflops"}
_MEMORY = {"bytes", "kb", "mb", "gb", "kib", "mib", "gib", "memory", "rss", "allocations"}
_LOSSES = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "perplexity", "ppl", "wer"}
_SCORES = {"accuracy", "acc", "auc", "f1", "precision", "recall", "bleu", "reward", "return"}
_PLAIN = {"train", "val", "valid", "validation", "test", "eval", "mean", "median", "final", "total", "top1"}
_PARITY = {"abs", "rel", "diff", "difference", "tolerance", "atol", "rtol", "mismatch", "mismatches"}
_HELD_OUT = {"test", "val", "valid", "validation", "eval", "heldout"}
_COUNTERS = {"step", "steps", "epoch", "epochs", "iteration", "iter", "it", "batch", "round"}


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    found = re.findall(r"[a-z0-9]+", spaced.lower())
    return found or [""]


def is_seed(parameter: str) -> bool:
    return words(parameter)[-1].rstrip("0123456789") == "seed" or words(parameter) == ["random", "state"]


def is_counter(key: str) -> bool:
    return words(key)[-1] in _COUNTERS and "per" not in words(key)


def is_parity(metric: str) -> bool:
    """Whether it measures the distance to a reference, such as `max_abs_error`."""
    return bool(_PARITY & set(words(metric)))


def is_held_out(metric: str) -> bool:
    return bool(_HELD_OUT & set(words(metric)))


def merit_as_quality(metric: str) -> tuple[bool, ...]:
    """Of several measures of quality, the highest here is the one to show: `test_accuracy` before `loss`."""
    return is_held_out(metric), better(metric) == "max", "test" in words(metric)


def _is_rate(name: str) -> bool:
    return bool(_RATES & set(words(name)) or re.search(r"(per[_ .]?|/)(s|sec|second)\b", name.lower()))


def kind_of(metric: str) -> Kind:
    """`metric` is the name without its stage."""
    said = words(metric)
    if said[-1] in _LOSSES | _SCORES:
        return "quality"
    if _is_rate(metric) or "latency" in said or set(said) & _SECONDS.keys() - {"s"} or said[1:][-1:] == ["s"]:
        return "time"
    if _MEMORY & set(said):
        return "memory"
    return "quality" if set(said) & (_LOSSES | _SCORES) else "other"


def unit_in_seconds(metric: str) -> float | None:
    """For one timed stretch. None for a rate, or an average over many calls, which may well be short."""
    said = words(metric)
    if kind_of(metric) != "time" or _is_rate(metric) or {"per", "latency"} & set(said):
        return None
    return min((_SECONDS[word] for word in said if word in _SECONDS), default=None)


def better(metric: str) -> Mode | None:
    """Which way is better, where the name leaves no doubt: `accuracy` does, `accuracy_drop` does not."""
    said = [word for word in words(metric) if word not in _PLAIN] or [""]
    if {"neg", "negative", "saved", "free"} & set(said):
        return None
    if said[-1] in _LOSSES | _SCORES:
        return "min" if said[-1] in _LOSSES else "max"
    if _is_rate(metric):
        return "max"
    return "min" if said[-1] in _SECONDS.keys() | _MEMORY | {"latency"} else None
