"""What a name says about a metric or a parameter. docs/statistics.md lists these words."""

import functools
import re
from typing import Literal

from sweeps.metrics.steps import STEP_WORDS
from sweeps.spec.parameter_names import words
from sweeps.study import Goal, Scale

Kind = Literal["time", "memory", "quality", "other"]


def _set(text: str) -> set[str]:
    return set(text.split())


_SECONDS = dict.fromkeys(_set("seconds secs sec s time duration elapsed runtime"), 1.0)
_SECONDS |= {"ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "microseconds": 1e-6, "ns": 1e-9}
_RATES = _set("throughput fps qps flops gflops tflops")
_MEMORY = _set("bytes kb mb gb kib mib gib memory rss allocations")
_LOSSES = _set("loss error err mse rmse mae nll perplexity ppl wer")
_QUALITY = _LOSSES | _set("accuracy acc auc f1 precision recall bleu reward return")
_SIZES = _set("params parameters weights flops macs")
_PLAIN = _set("train val valid validation test eval mean avg average median final total top1")
_PARITY = _set("abs rel diff difference tolerance atol rtol mismatch mismatches")
_HELD_OUT = _set("test val valid validation eval heldout")
_UNITS = _SECONDS.keys() | _MEMORY | {"latency"}
_SPANS = _SECONDS.keys() | _set("second minute minutes min hour hours")
_EFFORT = _SPANS | STEP_WORDS | _set("iterations iters samples tokens episodes flops cost")
# What comes before a link is measured; what follows says when, or for each what.
_UNTIL = _set("to until till before")
_LINKS = _UNTIL | _set("per at when after of for on in with vs")
_TARGETS = _set("target best min max peak lowest highest reach threshold")
_HARMS = _set("errors failure failures failed faults misses drops dropped retries timeouts stalls")
_HARMS |= _set("crash crashes collapse divergence nan oom cost dollars joules")
# Words that put a name's usual direction in doubt, by that direction.
_REVERSED = _set("neg negative minus inv inverse saved free")
_AGAINST = {
    "min": _REVERSED | _set("remaining available gain improvement reduction survival uptime"),
    "max": _REVERSED | _set("std stdev stddev var variance drop gap delta diff jitter"),
}
# Phrases that do the same: `tokens_sec` may be a rate, and `total_flops` is a cost.
_COUNTED = (
    "tokens|tok|samples|examples|images|imgs?|frames|steps|iters|it|batches|requests|req|ops|bytes|[kmg]i?b"
)
_PHRASES_AGAINST = {
    "min": re.compile(rf"\b({_COUNTED}) (s|sec|second)$"),
    "max": re.compile(r"\b(total|num|n) .?flops|flops per (token|sample|example|image|step)"),
}


def is_counter(key: str) -> bool:
    """Tell whether a logged key counts steps or epochs. Lightning's `train_loss_step` and `val_acc_epoch` do not."""
    said = words(key)
    measures = _QUALITY & set(said) and not _TARGETS & set(said)
    return said[-1] in STEP_WORDS and not measures and not {"per", "at", "to", "after"} & set(said)


def is_parity(metric: str) -> bool:
    """Tell whether a metric measures the distance to a reference, such as `max_abs_error`."""
    return bool(_PARITY & set(words(metric)))


def is_held_out(metric: str) -> bool:
    return bool(_HELD_OUT & set(words(metric)))


def merit_as_quality(metric: str) -> tuple[bool, ...]:
    """Return a sort key by which the highest measure of quality is shown: `test_accuracy` before `loss`."""
    return is_held_out(metric), better(metric) == "max", "test" in words(metric)


@functools.cache
def _parts(metric: str) -> tuple[list[str], str, list[str]]:
    """Return the words that say what is measured, the link, and the rest: `time`, `to`, `accuracy`."""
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
        return link not in _UNTIL
    return link == "per" and bool(_SPANS & set(rest)) and head[-1] not in _SECONDS


def kind_of(metric: str) -> Kind:
    """Return what a metric measures, by its name without the stage."""
    head = _parts(metric)[0]
    if head[-1] in _QUALITY:
        return "quality"
    timed = set(head) & (_SECONDS.keys() - {"s"} | {"latency"}) or words(metric)[1:][-1:] == ["s"]
    if timed or _is_rate(metric):
        return "time"
    if _MEMORY & set(head):
        return "memory"
    return "quality" if _QUALITY & set(head) else "other"


def scale_of(metric: str) -> Scale:
    """Return what a verdict is on by default: the ratio for times, memory and losses, else the difference."""
    kind = kind_of(metric)
    is_loss = kind == "quality" and bool(_LOSSES & set(_parts(metric)[0]))
    return "ratio" if is_loss or kind in ("time", "memory") else "difference"


def is_exact(metric: str) -> bool:
    """Tell whether a metric counts what no seed or repeat changes, such as bytes or parameters."""
    head, link, rest = _parts(metric)
    return kind_of(metric) == "memory" or (head[-1] in _SIZES and not (link and _SPANS & set(rest)))


def unit_in_seconds(metric: str) -> float | None:
    """Return the seconds in the unit that a time's name gives. None if it has none, or is a rate or per call."""
    said = words(metric)
    if kind_of(metric) != "time" or _is_rate(metric) or {"per", "latency"} & set(said):
        return None
    return min((_SECONDS[word] for word in said if word in _SECONDS), default=None)


def better(metric: str) -> Goal | None:
    """Return which way is better, where the name leaves no doubt: `accuracy` does, `accuracy_drop` does not."""
    mode, said = _usual_direction(metric), words(metric)
    if mode is None or _AGAINST[mode] & set(said) or _PHRASES_AGAINST[mode].search(" ".join(said)):
        return None
    return mode


def _usual_direction(metric: str) -> Goal | None:
    head, link, rest = _parts(metric)
    if head[-1] in _QUALITY:
        return "min" if head[-1] in _LOSSES else "max"
    if link in _UNTIL:  # the sooner the better, unless what comes is bad
        return "min" if head[-1] in _EFFORT | _UNITS and not _HARMS & set(rest) else None
    if _is_rate(metric):
        return "min" if head[-1] in _HARMS else None if (_HARMS | _LOSSES) & set(head) else "max"
    return "min" if head[-1] in _UNITS else None
