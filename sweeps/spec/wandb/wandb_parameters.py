"""One parameter of a Weights & Biases sweep file, as an axis or as a dimension of a space. All raise BadValue."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from sweeps.spec.grid.axes import Params
from sweeps.spec.problems import BadValue, Key
from sweeps.spec.search.space import Numbers, read_dimension
from sweeps.values import canonical, for_programs
from sweeps.wording import suggest

_RANGE, _BELL, _SHAPE = {"min", "max"}, {"mu", "sigma"}, {"a", "b"}
# For each distribution, the keys that it needs and those that it may have. With `q_` before its name, `q` too.
_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "constant": ({"value"}, set()),
    "categorical": ({"values"}, set()),
    "categorical_w_probabilities": ({"values", "probabilities"}, set()),
    **dict.fromkeys(("int_uniform", "uniform", "log_uniform", "log_uniform_values"), (_RANGE, set())),
    **dict.fromkeys(("inv_log_uniform", "inv_log_uniform_values"), (_RANGE, set())),
    **dict.fromkeys(("normal", "log_normal"), (set(), _BELL)),
    "beta": (set(), _SHAPE),
}
_QUANTIZED = [
    f"q_{name}" for name in ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
]


class Constant(NamedTuple):
    value: Any


def checked_keys(key: Key, body: Any, needed: set[str], optional: set[str]) -> Params:
    if not isinstance(body, dict):
        raise BadValue(key, f"this must be a mapping with {' and '.join(sorted(needed or optional))}.")
    for name in (name for name in body if name not in needed | optional):
        raise BadValue(
            (*key, name), f"this key cannot be carried over. {suggest(name, sorted(needed | optional))}"
        )
    for name in sorted(needed - body.keys()):
        raise BadValue(key, f"`{name}` is missing.")
    return body


def number_at(key: Key, body: Params, name: str, default: float | None = None) -> Any:
    value = body.get(name, default)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e150:
        raise BadValue((*key, name), "this must be a finite number.")
    return value


def _distribution(key: Key, body: Any) -> str:
    if not isinstance(body, dict):
        raise BadValue(key, "write {value: 1}, {values: [1, 2]} or {min: 1, max: 2}.")
    if "distribution" in body:
        name = body["distribution"]
    elif "value" in body:
        name = "constant"
    elif "min" in body or "max" in body:
        name = "int_uniform" if {type(body.get("min")), type(body.get("max"))} == {int} else "uniform"
    else:
        name = "categorical"
    name = "categorical_w_probabilities" if name == "categorical" and "probabilities" in body else name
    if name not in (*_KEYS, *_QUANTIZED):
        raise BadValue(
            (*key, "distribution"), f"unknown distribution. {suggest(name, [*_KEYS, *_QUANTIZED])}"
        )
    needed, optional = _KEYS[name.removeprefix("q_")]
    checked_keys(key, body, needed, optional | {"distribution"} | ({"q"} if name in _QUANTIZED else set()))
    for listed in needed - _RANGE - {"value"}:
        if not isinstance(body[listed], list) or not body[listed]:
            raise BadValue((*key, listed), "this must be a list of at least one value.")
    return str(name)


def _positive(key: Key, body: Params, name: str) -> Any:
    if (value := number_at(key, body, name, 1)) <= 0:
        raise BadValue((*key, name), "this must be above 0.")
    return value


def _step(key: Key, body: Params) -> Any:
    step = _positive(key, body, "q")
    return int(step) if step % 1 == 0 else step


def _integers(key: Key, body: Params) -> Params | Constant:
    low, high = (number_at(key, body, end) for end in ("min", "max"))
    if low % 1 or high % 1 or low > high:
        raise BadValue(key, "int_uniform needs whole numbers, with `min` at most `max`.")
    return {"from": int(low), "to": int(high), "step": 1} if low < high else Constant(int(low))


def as_axis(key: Key, body: Any) -> Any:
    """Return a W&B parameter as an axis or a `Constant`, for the method grid."""
    name = _distribution(key, body)
    if name == "constant":
        return Constant(body["value"])
    if name == "categorical":
        return list({canonical(value): value for value in body["values"]}.values())
    if name == "int_uniform":
        return read if isinstance(read := _integers(key, body), Constant) else {"range": read}
    if name != "q_uniform":
        raise BadValue(key, f"a grid cannot go through a {name} distribution. Give `values`.")
    low, high, step = number_at(key, body, "min"), number_at(key, body, "max"), _step(key, body)
    start, stop, exact_step = (Fraction(repr(number)) for number in (low, high, step))
    if start >= stop:
        raise BadValue(key, "`min` must be below `max`.")
    last = start + (math.ceil((stop - start) / exact_step) - 1) * exact_step  # W&B's grid leaves out `max`
    return {"range": {"from": for_programs(low), "to": for_programs(float(last)), "step": step}}


def as_dimension(key: Key, body: Any) -> Any:
    """Return a W&B parameter as a dimension or a `Constant`, for the methods random and bayes."""
    name = _distribution(key, body)
    if name == "constant":
        return Constant(body["value"])
    if name == "int_uniform":
        return _integers(key, body)
    try:
        definition = _choice(key, body) if "values" in body else _numbers(key, body, name.removeprefix("q_"))
        if name in _QUANTIZED:
            definition["round"] = _step(key, body)
            definition |= {"clip": False} if Numbers(definition).can_leave_range else {}
        read_dimension("", definition)
    except OverflowError:
        raise BadValue(key, f"{name} takes natural-log exponents. For values, write {name}_values.") from None
    except ValueError as error:
        message = (
            str(error).replace("`from`", "`min`").replace("`to`", "`max`").replace("weights", "probabilities")
        )
        raise BadValue(error.key if isinstance(error, BadValue) else key, message) from None
    return definition


def _choice(key: Key, body: Params) -> Any:
    """Return a choice among a parameter's `values`. One that is listed twice is twice as likely."""
    given = body.get("probabilities", [1] * len(body["values"]))
    are_numbers = all(type(p) is not bool and isinstance(p, int | float) and p >= 0 for p in given)
    if len(given) != len(body["values"]) or not are_numbers:
        raise BadValue((*key, "probabilities"), "this needs one number from 0 for each value.")
    weights = dict.fromkeys(values := {canonical(value): value for value in body["values"]}, 0)
    for value, weight in zip(body["values"], given, strict=True):
        weights[canonical(value)] += weight
    is_even = set(weights.values()) == {1}
    return [*values.values()] if is_even else {"values": [*values.values()], "weights": [*weights.values()]}


def _numbers(key: Key, body: Params, name: str) -> Params:
    if name == "beta":
        return {"from": 0, "to": 1, "beta": [_positive(key, body, "a"), _positive(key, body, "b")]}
    log = {"log": True} if "log" in name else {}
    if name.endswith("normal"):
        return {"mean": number_at(key, body, "mu", 0), "std": _positive(key, body, "sigma"), **log}
    low, high = number_at(key, body, "min"), number_at(key, body, "max")
    if name == "log_uniform":
        low, high = math.exp(low), math.exp(high)
    elif name == "inv_log_uniform":
        low, high = math.exp(-high), math.exp(-low)
    return {"from": low, "to": high, **log}
