"""Reads the records of earlier releases, which left out of a stage's definition whatever had a secret's name."""

from collections.abc import Iterable, Mapping
from typing import Any

from sweeps.redaction import BRACES, Secrets
from sweeps.spec.templates import leaves
from sweeps.study import Launch
from sweeps.values import canonical, digest, is_secret

RECORDS_ALL = "records_secrets"  # in the provenance of a launch that has a mark for each secret

Keys = dict[str, Any]


def suspects_in(stages: Iterable[Mapping[str, Any]]) -> set[str]:
    """Return the parameters that those releases may have left out: what a variable with such a name is made of."""
    names = set[str]()
    for keys in stages:
        own = keys.get("params") or {}
        for used in (_fields(value) for name, value in (keys.get("env") or {}).items() if is_secret(name)):
            names |= used.union(*(_fields(own.get(name)) for name in used))
    return names


def _fields(value: Any) -> set[str]:
    found = BRACES.findall(value) if isinstance(value, str) else []
    names = [field.partition(":")[0] for field in found if field]
    return {name for name in names if len(names) == 1 or is_secret(name)}


def without_suspects(params: Keys, suspects: set[str]) -> Keys:
    """Return parameters as those releases recorded them. They kept numbers, and short words under harmless names."""

    def is_left_out(name: str, value: Any) -> bool:
        if name not in suspects or not isinstance(value, str) or BRACES.fullmatch(value):
            return False
        return len(value) >= (1 if is_secret(name) else 12)

    return {name: value for name, value in params.items() if not is_left_out(name, value)}


def _as_recorded_then(keys: Keys, suspects: set[str]) -> str:
    env = {name: value for name, value in keys.get("env", {}).items() if not is_secret(name)}
    return canonical(keys | {"env": env, "params": without_suspects(keys.get("params", {}), suspects)})


def completed(recorded: dict[str, Keys], launches: list[Launch], current: Iterable[Keys]) -> dict[str, Keys]:
    """Return the definitions, with each of those releases' replaced by the first later one that agrees with it.

    So such a folder resumes with nothing stale, and from then on a new value is noticed.
    """
    whole = [k for each in launches if RECORDS_ALL in each["provenance"] for k in each["definitions"]]
    later = [
        (keys, suspects_in([keys])) for keys in (*map(recorded.__getitem__, dict.fromkeys(whole)), *current)
    ]

    def complete(old: Keys) -> Keys:
        return next((new for new, s in later if _as_recorded_then(new, s) == _as_recorded_then(old, s)), old)

    return recorded | {key: complete(recorded[key]) for key in recorded.keys() - whole}


def comparable(old: Keys, new: Keys, secrets: Secrets, suspects: set[str]) -> tuple[Keys, Keys]:
    """Return two attempts' derived and implied values, marked alike, less those that the old record left out."""
    if unknown := suspects - old.get("derived", {}).keys():
        new = new | {"derived": without_suspects(new.get("derived", {}), unknown)}
    return secrets.hide(old), secrets.hide(new)


def old_mark_of(text: str) -> str:
    return f"<redacted {digest(text)[:6]}>"


def by_old_mark(spec: Mapping[str, Any]) -> dict[str, str]:
    """Return the spec's texts by the marks that those releases put in their place."""
    texts = leaves(dict(spec)) if suspects_in(spec["stages"].values()) else ()
    return {old_mark_of(text): text for _, text in texts if isinstance(text, str)}
