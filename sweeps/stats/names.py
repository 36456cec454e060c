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
_PLAIN |= {"avg", "average"}
_PARITY = {"abs", "rel", "diff", "difference", "tolerance", "atol", "rtol", "mismatch", "mismatches"}
_HELD_OUT = {"test", "val", "valid", "validation", "eval", "heldout"}
_COUNTERS = {"step", "steps", "epoch", "epochs", "iteration", "iter", "it", "batch", "round"}
_QUALITY = _LOSSES | _SCORES
_UNITS = _SECONDS.keys() | _MEMORY | {"latency"}
# What comes before one of these is measured; what follows says when, or for each what.
_LINKS = {
    "per",
    "to",
    "until",
    "till",
    "at",
    "when",
    "after",
    "before",
    "of",
    "for",
    "on",
    "in",
    "with",
    "vs",
}
_SPANS = _SECONDS.keys() | {"second", "minute", "minutes", "min", "hour", "hours"}
_EFFORT = _SPANS | _COUNTERS | {"iterations", "iters", "samples", "tokens", "episodes", "flops", "cost"}
_TARGETS = {"target", "best", "min", "max", "peak", "lowest", "highest", "reach", "threshold"}
_HARMS = {
    "errors",
    "failure",
    "failures",
    "faults",
    "misses",
    "drops",
    "retries",
    "timeouts",
    "stalls",
    "cost",
}
_HARMS |= {
    "crash",
    "crashes",
    "collapse",
    "divergence",
    "nan",
    "oom",
    "dropped",
    "failed",
    "dollars",
    "joules",
}
# Words that turn a name's usual direction round, by that direction.
_REVERSED = {"neg", "negative", "inv", "inverse", "saved", "free"}
_AGAINST = {
    "min": {"remaining", "available", "gain", "improvement", "reduction", "survival", "uptime"},
    "max": {"std", "stdev", "stddev", "var", "variance", "drop", "gap", "delta", "diff", "jitter"},
}


def words(name: str) -> list[str]:
    """In lower case, whatever parts them: `val_loss`, `val/loss` and `valLoss` have the same two."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    found = re.findall(r"[a-z0-9]+", spaced.lower())
    return found or [""]


def is_seed(parameter: str) -> bool:
    return words(parameter)[-1].rstrip("0123456789") == "seed" or words(parameter) == ["random", "state"]


def is_counter(key: str) -> bool:
    return words(key)[-1] in _COUNTERS and not {"per", "at", "to", "after"} & set(words(key))


def is_parity(metric: str) -> bool:
    """Whether it measures the distance to a reference, such as `max_abs_error`."""
    return bool(_PARITY & set(words(metric)))


def is_held_out(metric: str) -> bool:
    return bool(_HELD_OUT & set(words(metric)))


def merit_as_quality(metric: str) -> tuple[bool, ...]:
    """Of several measures of quality, the highest here is the one to show: `test_accuracy` before `loss`."""
    return is_held_out(metric), better(metric) == "max", "test" in words(metric)


def _parts(metric: str) -> tuple[list[str], str, list[str]]:
    """The words that say what is measured, the link, and the rest: `time`, `to`, `accuracy`."""
    spelled = re.sub(r"(?i)/(?=(s|sec|second)(?![a-z0-9]))|per(?=sec)", " per ", metric)
    said = [word for word in words(spelled) if word not in _PLAIN] or [""]
    at = next((i for i, word in enumerate(said) if i and word in _LINKS), None)
    if at is None:
        return said, "", []
    head, link, rest = said[:at], said[at], said[at + 1 :]
    # In `image_to_text_recall` the link only qualifies the last word. Not so in `tokens_to_target_accuracy`.
    qualifies = (
        len(rest) > 1
        and link != "at"
        and not head[-1].endswith("s")
        and head[-1] not in _QUALITY | _UNITS | _EFFORT | _RATES
        and rest[-1] in _QUALITY | _UNITS | _RATES
        and not _TARGETS & set(rest)
    )
    return (head + rest, "", []) if qualifies else (head, link, rest)


def _is_rate(metric: str) -> bool:
    head, link, rest = _parts(metric)
    if _RATES & set(head):
        return link not in ("to", "until", "till")
    return link == "per" and bool(_SPANS & set(rest)) and head[-1] not in _SECONDS


def kind_of(metric: str) -> Kind:
    """What a metric measures, by its name without the stage."""
    head = _parts(metric)[0]
    if head[-1] in _QUALITY:
        return "quality"
    timed = set(head) & (_SECONDS.keys() - {"s"} | {"latency"}) or words(metric)[1:][-1:] == ["s"]
    if timed or _is_rate(metric):
        return "time"
    if _MEMORY & set(head):
        return "memory"
    return "quality" if _QUALITY & set(head) else "other"


def unit_in_seconds(metric: str) -> float | None:
    """For one timed stretch. None for a rate, or an average over many calls, which may well be short."""
    said = words(metric)
    if kind_of(metric) != "time" or _is_rate(metric) or {"per", "latency"} & set(said):
        return None
    return min((_SECONDS[word] for word in said if word in _SECONDS), default=None)


def better(metric: str) -> Mode | None:
    """Which way is better, where the name leaves no doubt: `accuracy` does, `accuracy_drop` does not."""
    mode = _usual_direction(metric)
    return None if mode is None or (_REVERSED | _AGAINST[mode]) & set(words(metric)) else mode


def _usual_direction(metric: str) -> Mode | None:
    head, link, rest = _parts(metric)
    if head[-1] in _QUALITY:
        return "min" if head[-1] in _LOSSES else "max"
    if link in ("to", "until", "till", "before"):  # the sooner the better, unless what comes is bad
        return "min" if head[-1] in _EFFORT | _UNITS and not _HARMS & set(rest) else None
    if _is_rate(metric):
        return "min" if head[-1] in _HARMS else None if (_HARMS | _LOSSES) & set(head) else "max"
    return "min" if head[-1] in _UNITS else None
