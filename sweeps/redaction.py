"""Keeps secrets out of all that we write, since people send results folders around.

In the record a mark stands for each secret: `<redacted 0123456789ab>`. Different secrets have different marks, so no
two points merge, and a new value is a change like any other. Hiding twice is the same as hiding once.
The journal's lines go through `EventFilter`, and all that is printed or logged through `shown`.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sweeps import credentials
from sweeps.credentials import MARK, is_credential, suspicion

REDACTED = "<redacted>"

# As `sweeps.spec.templates` reads them.
BRACES = re.compile(r"\$\{(?:[^{}]|\{[^{}]*\})*\}|\{\{|\}\}|\{([^{}]*)\}")
_LISTINGS = ("values", "value", "choice", "choices")  # keys that hold the values of the name above them
_PATTERNS = ("parse", "read")  # a stage's keys that hold no values, and by which its output is read later
_SLOW_ROUNDS = 50_000

Pairs = Iterator[tuple[str, str]]


@functools.cache
def mark_of(secret: str) -> str:
    """Return what stands for a secret. A short one, which could be guessed, gets a digest that is slow to try."""
    rounds = _SLOW_ROUNDS if len(secret) < 20 else 1
    found = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="backslashreplace"), b"ray-sweeps", rounds)
    return f"<redacted {found.hex()[:12]}>"


def is_distinct(secret: str) -> bool:
    """Tell whether a secret can be recognised in any text. `postgres` and `12345678` may stand for themselves."""
    return len(secret) >= 8 and not re.fullmatch(r"[a-z_]{,15}|[\d.eE+-]*", secret)


class Secrets:
    """Secret texts, each with its mark. One that is not distinct is hidden only under, or beside, one of `names`."""

    def __init__(self, marks: Mapping[str, str] | None = None, names: Iterable[str] = ()) -> None:
        self.marks, self.names = dict(marks or {}), set(names)
        self._distinct = _any_of(filter(is_distinct, self.marks), "{}")
        self._words = _any_of((s for s in self.marks if not is_distinct(s)), r"(?<![\w.])(?:{})(?![\w.])")

    def __bool__(self) -> bool:
        return bool(self.marks)

    def __or__(self, other: Secrets) -> Secrets:
        return Secrets(self.marks | other.marks, self.names | other.names) if other else self

    def hide(self, value: Any, name: str = "") -> Any:
        """Return plain data with marks for the secrets, at any depth. Numbers stay as they are."""
        return _mapped(value, name, self._hidden) if self.marks else value

    def hide_in_name(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return parameters to make a run's name of. These marks mean nothing to a shell."""
        if not self.marks:
            return params
        plain = functools.partial(re.sub, r"<redacted ([0-9a-f]{12})>", r"redacted-\1")
        return dict(_mapped(params, "", lambda text, name: plain(self._hidden(text, name))))

    def _hidden(self, text: str, name: str) -> str:
        if name in self.names and text in self.marks:
            return self.marks[text]
        if text in self.names:  # as in the list of the axes
            return text
        if self._distinct:
            text = self._distinct.sub(self._replacement, text)
        if self._words and (name in self.names or "://" in text or any(n in text for n in self.names)):
            text = self._words.sub(self._replacement, text)
        return text

    def _replacement(self, match: re.Match[str]) -> str:
        return self.marks.get(match[0], match[0])


def _any_of(texts: Iterable[str], form: str) -> re.Pattern[str] | None:
    options = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(f"{MARK.pattern}|{form.format(options)}") if options else None


def _mapped(value: Any, name: str, change: Callable[[str, str], str]) -> Any:
    """Return the value with each text changed. `change` also gets the key or option that the text stands under."""
    if isinstance(value, str):
        return change(value, name)
    if isinstance(value, dict):
        is_stage = "command" in value or "call" in value
        return {
            change(key, "") if _is_token(key) else key: item
            if is_stage and key in _PATTERNS
            else _mapped(item, name if key in _LISTINGS else str(key), change)
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_mapped(item, _option(before) or name, change) for before, item in zip(["", *value], value)]
    return value


@functools.lru_cache(maxsize=4096)
def _is_token(key: Any) -> bool:
    return isinstance(key, str) and bool(MARK.fullmatch(key) or credentials.shaped_like_tokens(key))


def _option(word: Any) -> str:
    return word.lstrip("-") if isinstance(word, str) and word.startswith("-") and "=" not in word else ""


def revealed(value: Any, by_mark: Mapping[str, str]) -> Any:
    """Return plain data with those secrets back in the place of their marks."""
    put_back = functools.partial(MARK.sub, lambda match: by_mark.get(match[0], match[0]))
    return _mapped(value, "", lambda text, _: put_back(text)) if by_mark else value


def _texts(value: Any) -> list[tuple[str, str]]:
    """Return each text in plain data with its name, and the same for the options and passwords inside it."""
    found: dict[tuple[str, str], None] = {}
    _mapped(value, "", lambda text, name: found.setdefault((name, text)) or text)
    return [*found, *(part for _, text in found for part in credentials.named_parts(text))]


def _secret_pairs(pairs: Iterable[tuple[str, str]], passed_to: Mapping[str, str] = {}) -> Pairs:
    for name, text in pairs:
        yield from (("", token) for token in credentials.shaped_like_tokens(text))
        if is_credential(name, text) or is_credential(passed_to.get(name, ""), text):
            yield name, text


def secrets_of(spec: Mapping[str, Any]) -> Secrets:
    """Find the secrets that a spec spells out: by their shape, their name, or the name that a stage gives them.

    A text that a stage's `parse` pattern spells out is taken for no secret.
    """
    in_stages, passed_to = list[tuple[str, str]](), dict[str, str]()
    # Twice, as a stage's own parameter may be a step between a variable and its value.
    for name, text in _texts(spec.get("stages")) * 2:
        fields = [field.partition(":")[0] for field in BRACES.findall(text) if field]
        if not fields:
            in_stages += [(name, text), (name, text.replace("{{", "{").replace("}}", "}"))]
            continue
        in_stages += [(name, piece) for piece in BRACES.split(text)[::2] if len(piece) >= 8]
        if len(fields) == 1:  # in `{user}:{password}` the user is no secret
            names = (name, passed_to.get(name, ""), passed_to.get(fields[0], ""))
            passed_to[fields[0]] = max(names, key=suspicion)
    others = _texts({key: part for key, part in spec.items() if key not in ("stages", "derive", "metrics")})
    for name, expression in _texts(spec.get("derive")):
        others += [(name, text) for _, text in re.findall(r"""(["'])(.*?)\1""", expression) if len(text) >= 8]
    found = {*_secret_pairs(in_stages + others, passed_to), *_numeric_passwords(spec)}
    # What a pattern looks for must stay in the logs, or a number would be lost to a wrong guess.
    sought = str([keys.get("parse") for keys in _stages(spec)])
    found = {(name, text) for name, text in found if not (is_distinct(text) and text in sought)}
    return Secrets({text: mark_of(text) for _, text in found}, {name for name, _ in found if name})


def _numeric_passwords(spec: Mapping[str, Any]) -> Pairs:
    """Yield the likes of `DB_PASSWORD: 123456`. Only under `env`, where a number is text and in no table."""
    for name, value in (pair for env in _environments(spec) for pair in env.items()):
        if suspicion(str(name)) == 3 and re.fullmatch(r"\d{4,}", str(value)):
            yield name, str(value)


def _stages(spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each stage's keys. The spec may be malformed."""
    stages = spec["stages"].values() if isinstance(spec.get("stages"), dict) else ()
    return [keys for keys in stages if isinstance(keys, dict)]


def _environments(spec: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [keys["env"] for keys in _stages(spec) if isinstance(keys.get("env"), dict)]


def redacted_spec(spec: Mapping[str, Any], secrets: Secrets | None = None) -> dict[str, Any]:
    secrets = secrets_of(spec) if secrets is None else secrets
    redacted = dict(secrets.hide(spec))
    for env in _environments(redacted) if secrets else ():
        for name in secrets.names & env.keys():
            env[name] = secrets.marks.get(str(env[name]), env[name])
    return redacted


@functools.lru_cache(maxsize=4096)
def _in_variable(name: str, value: str) -> list[str]:
    found = _secret_pairs([(name, value), *credentials.named_parts(value)])
    return [text for _, text in found if is_distinct(text)]


def secrets_in(variables: Mapping[str, str], passed: Mapping[str, str] = {}) -> dict[str, str]:
    """Map each `is_distinct` secret in these variables to `REDACTED`. A `passed` one needs no telling name."""
    pairs = (*variables.items(), *passed.items(), *(("key", value) for value in passed.values()))
    return {text: REDACTED for name, value in pairs for text in _in_variable(name, value)}


class EventFilter:
    """Hides in a journal's events the secrets of the latest launch's spec. Ids, digests and folders stay."""

    def __init__(self) -> None:
        self._secrets = Secrets()

    def __call__(self, event: Any) -> Any:
        if event["event"] == "launch":
            self._secrets = secrets_of(event.get("spec") or {})
        if not self._secrets:
            return event
        hide = self._secrets.hide
        fields = ("grid", "definitions", "run", "values", "metrics")
        changed = {key: hide(event[key]) for key in fields if key in event}
        if event["event"] == "launch":
            provenance = event["provenance"] | {"command": hide(event["provenance"].get("command", []))}
            changed |= {"spec": redacted_spec(event["spec"], self._secrets), "provenance": provenance}
        elif event["event"] in ("runs", "draw"):
            changed["rows"] = [
                [row[0], hide(row[1]), row[2], hide(row[3]), *row[4:]] for row in event["rows"]
            ]
        elif event["event"] in ("end", "reread"):
            changed["replicas"] = [
                each | {key: hide(each[key]) for key in ("error", "warnings") if key in each}
                for each in event["replicas"]
            ]
        return {**event, **changed}


_met = [Secrets()]  # those of the specs that this process has read


def remember(secrets: Secrets) -> None:
    """Have `shown` hide these from now on."""
    _met[0] |= secrets
    known.cache_clear()


@functools.cache
def known() -> Secrets:
    """Return the secrets of this process: those of its environment, and of the specs that it has read."""
    return Secrets(secrets_in(os.environ)) | _met[0]


def shown(text: str, secrets: Secrets | None = None) -> str:
    """Return a text for people: without the known secrets, and without whatever else looks like one."""
    text = str((known() if secrets is None else secrets).hide(text))
    for found in set(credentials.written_in(text)):
        old, new = (found, REDACTED) if is_distinct(found) else (f":{found}@", f":{REDACTED}@")
        text = text.replace(old, new)
    return text
