"""How a parameter or metric value is compared, and how it is written as text."""

from __future__ import annotations

import hashlib
import json
import math
import re
from typing import Any

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_DECODE = json.JSONDecoder().raw_decode
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECRET = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|CREDENTIAL|_(KEY|PASS|PWD|PAT|AUTH|DSN)|WEBHOOK(_URL)?)(_?\d+)?$"
    r"|(^|_)(SECRET|PASSWORD|API_KEY|ACCESS_KEY|PRIVATE_KEY|(ACCESS|AUTH|API)_TOKEN)_"
)
_NO_SECRET = re.compile(
    r"(^|_)(USE|NO|DISABLE|ENABLE|SKIP|MAX|MIN|NUM|PER)_|_(FILE|PATH|DIR|NAME|LENGTH)$"
    r"|(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|STOP|START|END)_TOKEN$"
    r"|(^|_)(SORT|CACHE|PRIMARY|PUBLIC|METRIC|LABEL|TEXT|INPUT|OUTPUT|TARGET|GROUP|PRNG|RNG)_KEY$"
    r"|(^|_)(FORWARD|BACKWARD|FIRST|SECOND|SINGLE|ONE|TWO|MULTI)_PASS$"
)


class KeptFloat(float):
    """A whole float that programs get with its point. In ids and names it is an integer, like any other."""


SCALARS = frozenset({str, int, float, KeptFloat, bool, type(None)})


def _whole(value: Any, below: float = math.inf, unchanged: tuple[type, ...] = (int, str)) -> Any:
    """Return the value with whole floats as integers, at any depth."""
    if type(value) in unchanged:
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < below else value
    if isinstance(value, dict):
        return {key: _whole(item, below, unchanged) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_whole(item, below, unchanged) for item in value]
    return value


def canonical(value: Any) -> str:
    """Return a text that is equal for equal values: `1` and `1.0` are one, `1`, `true` and `"1"` are three.

    Run ids are made of this, so it can never change.
    """
    return _CANONICAL(_whole(value))


def digest(value: Any) -> str:
    return digest_of_canonical(canonical(value))


def digest_of_canonical(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def from_json_line(line: str) -> Any:
    """Parse a line as `json.loads` does, but quicker on short lines: journals and metrics files have millions."""
    value, end = _DECODE(text := line.strip())
    if end < len(text):
        raise ValueError("more than one value on a line")
    return value


def _as_json(value: Any) -> str:
    return str(value) if type(value) is int else _COMPACT(_whole(value, below=1e21))


def as_word(value: Any) -> str:
    """Spell a value for a name: text as it is, `1.0` as `1`, the rest as JSON."""
    if isinstance(value, str):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return _as_json(value)


def for_programs(value: Any) -> Any:
    """Return the value with `1e5` as an integer, and each `KeptFloat` still a float."""
    return _whole(value, 1e21, (int, str, KeptFloat))


def as_argument(value: Any) -> str:
    """Spell a value for a command line or a variable: as `as_word`, but a `KeptFloat` keeps its point."""
    return _COMPACT(for_programs(value)) if isinstance(value, (KeptFloat, list, dict)) else as_word(value)


def as_text(value: Any) -> str:
    """Spell a value as `as_word` does, but so that no two look alike: text that would read as JSON is put in quotes."""
    if not isinstance(value, str):
        return _as_json(value)
    try:
        json.loads(value)
    except json.JSONDecodeError:
        return value
    except (ValueError, RecursionError):
        pass  # JSON all the same, only too long a number or too deep to read
    return json.dumps(value, ensure_ascii=False)


def printable(text: str) -> str:
    """Return the text as one line that cannot steer a terminal: control characters are shown as escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def is_secret(name: str) -> bool:
    """Tell whether an environment variable's name marks its value as a secret: HF_TOKEN, but not MAX_TOKENS."""
    name = name.upper().replace("-", "_")
    return bool(_SECRET.search(name)) and not _NO_SECRET.search(name)


def plain(value: Any) -> Any:
    """Return plain data at any depth: arrays and tuples become lists, keys text, other objects a float or text."""
    if value is None or type(value) in (float, int, str, bool):
        return value
    if hasattr(value, "tolist"):
        return plain(value.tolist()) if type(value).__name__ != "longdouble" else float(value)
    if hasattr(value, "items"):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if isinstance(value, int):
        return int(value)
    return float(value) if hasattr(value, "__float__") else str(value)


def flatten(mapping: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a flat mapping, with nested keys joined with dots. Raises ValueError if two keys then collide."""
    flat: dict[str, Any] = {}
    for key, value in mapping.items():
        inner = flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        if twice := flat.keys() & inner.keys():
            raise ValueError(f"two metrics are both named '{twice.pop()}' once nested keys are joined")
        flat.update(inner)
    return flat


def strict(value: Any) -> Any:
    """Return the value for strict JSON, which has no NaN or infinity: they become text."""
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict(item) for item in value]
    return value


def kind_of(value: Any) -> str:
    """Return the kind of a value, which decides its column's type; see `sweeps.store.tables.columns`."""
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if abs(value) <= 2**53 else "long" if -(2**63) <= value < 2**63 else "other"
    if isinstance(value, float):
        return "float"
    return "null" if value is None else "text" if isinstance(value, str) else "other"
