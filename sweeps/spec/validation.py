"""Checks data against the schema, and words what is wrong for someone who has never seen a JSON Schema."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator, ValidationError, validators

from sweeps.spec.problems import Key
from sweeps.spec.schema import SEARCH_KEYS, SPEC_KEYS, STAGE_KEYS, Schema
from sweeps.values import as_text
from sweeps.wording import suggest


def _refusing_nan(keyword: str) -> Any:
    """Return the check of a bound, made to refuse NaN, which is below no bound, and would pass them all."""

    def check(validator: Any, bound: Any, value: Any, schema: Schema) -> Any:
        if value != value:
            return [ValidationError("NaN")]
        return Draft7Validator.VALIDATORS[keyword](validator, bound, value, schema)

    return check


_Validator = validators.extend(
    Draft7Validator, {key: _refusing_nan(key) for key in ("minimum", "exclusiveMinimum")}
)


def violations(data: Any, schema: Schema) -> Iterator[tuple[Key, str]]:
    for error in _Validator(schema).iter_errors(data):
        key, rule = tuple(error.absolute_path), error.schema
        if error.validator == "additionalProperties":
            for name in error.instance.keys() - rule["properties"].keys():
                yield (*key, name), _unknown_key(name, rule)
        elif error.validator == "required":
            missing = [name for name in error.validator_value if name not in error.instance]
            yield key, f"`{missing[0]}` is missing. This must be {rule['title']}."
        else:
            found = "empty" if error.instance in (None, [], {}, "") else as_text(error.instance)[:60]
            may_be_secret = not {"env", "pass_env"}.isdisjoint(key[2:3])
            yield key, f"this must be {rule['title']}{'' if may_be_secret else f', but is {found}'}."


def _unknown_key(name: str, rule: Schema) -> str:
    known = rule["properties"]
    if known is SPEC_KEYS and name in STAGE_KEYS:
        return "this key belongs inside a stage. Check the indentation."
    if known is SPEC_KEYS and name in SEARCH_KEYS:
        return "this key belongs under `search`. Check the indentation."
    if known is STAGE_KEYS and name in SPEC_KEYS:
        return "this key belongs at the top level. Check the indentation."
    return f"unknown key. {suggest(name, known)}"
