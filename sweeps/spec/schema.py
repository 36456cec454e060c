"""The spec's JSON Schema. Editors complete from it, and the launcher checks a spec's structure with it.

Each `title` completes the sentence "This must be ...".
"""

from typing import Any

from sweeps.metrics.declared import TAKES

Schema = dict[str, Any]

MOST_SEARCHES = 1000

_PLACEHOLDER = r"\{.+\}"
DURATION = r"^\s*(?:[0-9.]+\s*(?:ms|s|min|m|h|d)\s*)+$|^[0-9.]+$"
MEMORY = r"^\s*([0-9.]+)\s*([kKmMgGtT])(i?)[bB]?\s*$"


def _value(kinds: str, title: str, description: str = "", **rules: Any) -> Schema:
    return {"type": kinds.split(), "title": title, "description": description or title, **rules}


def _templated(kinds: str, title: str, description: str, literal: str = "", **rules: Any) -> Schema:
    pattern = "|".join(filter(None, (_PLACEHOLDER, literal)))
    return _value(f"{kinds} string", title, description, pattern=pattern, **rules)


def _record(title: str, properties: Schema, **rules: Any) -> Schema:
    return _value("object", title, properties=properties, additionalProperties=False, **rules)


def _mapping(title: str, description: str = "", values: Schema | bool = True, **rules: Any) -> Schema:
    return _value("object null", title, description, additionalProperties=values, **rules)


def _words(title: str, description: str) -> Schema:
    return _value(
        "string array", title, description, items=_value("string", "text", minLength=1), minLength=1
    )


_NUMBER = _value("number", "a number")
_POSITIVE = _value("number", "a number above 0", exclusiveMinimum=0)
_SCALAR = _value("string number boolean", "text, a number or a boolean")
_VALUES = _mapping("a mapping of parameters to values, such as {width: 64}")
_LABELLED = _value("object", "a mapping of labels to values", additionalProperties=_VALUES, minProperties=1)
_LISTS = _value(
    "object",
    "a mapping of parameters to lists",
    additionalProperties=_value("array", "a list of at least one value", minItems=1),
    minProperties=1,
)
_POINTS = _value(
    "array null",
    "a list of mappings, such as [{width: 64}]",
    items=_VALUES | {"type": ["object"], "minProperties": 1},
)

AXIS_KINDS = {
    "range": _record(
        "a mapping such as {from: 1, to: 4, step: 1}",
        {"from": _NUMBER, "to": _NUMBER, "step": _NUMBER},
        required=["from", "to"],
    ),
    "logspace": _record(
        "a mapping such as {from: 1e-4, to: 1e-1, count: 4}",
        {"from": _POSITIVE, "to": _POSITIVE, "count": _value("integer", "a whole number from 2", minimum=2)},
        required=["from", "to", "count"],
    ),
    "cases": _LABELLED,
    "ladder": _LABELLED,
    "zip": _LISTS,
    "one_at_a_time": _LISTS,
}
_AXIS = _value(
    "array object string number boolean",
    f"a list of at least one value, or a mapping with one of the keys {', '.join(AXIS_KINDS)}",
    properties=AXIS_KINDS,
    additionalProperties=False,
    minItems=1,
    minProperties=1,
    maxProperties=1,
)

_CPUS = _templated(
    "number", "a whole number, or a fraction below 1", "Cores for each replica.", exclusiveMinimum=0
)
_GPUS = _templated(
    "number", "a whole number, a fraction below 1, or auto", "GPUs for each replica.", "^auto$", minimum=0
)
_LABELS = _mapping("a mapping of Ray node labels to values", values=_SCALAR)
_REPLICA = _record(
    "a mapping with any of weight, cpus, gpus, labels and node",
    {
        "weight": _templated("number", "a number from 0", "Its share of the work.", minimum=0),
        "cpus": _CPUS,
        "gpus": _GPUS,
        "labels": _LABELS,
        "node": _value("string", "a node's host name, address or Ray id"),
    },
)
STAGE_KEYS = {
    "call": _templated(
        "", "module:function, such as tasks.train:train", "A function to call.", r"^[\w.-]+:[\w.]+$"
    ),
    "command": _value(
        "string array boolean",
        "a command line, or a list of its words",
        "A program to run; no shell.",
        items=_SCALAR,
        minItems=1,
    ),
    "resume_args": _value(
        "string array",
        "words for the command, such as --init_from=resume",
        "Added to the command when the checkpoint folder holds something.",
        items=_SCALAR,
        minItems=1,
    ),
    "params": _VALUES | {"description": "Values for this stage alone; no part of the run's id."},
    "per": _words("a list of parameters", "Execute once for each combination of these parameters."),
    "env": _mapping("a mapping of variables to values", "Extra environment variables.", _SCALAR),
    "pass_env": _words(
        "a list of variables' names, such as [HF_TOKEN]",
        "Variables taken from the launcher's environment, and never recorded.",
    ),
    "python": _value(
        "string",
        "the path of an interpreter, or the folder of a venv or conda environment",
        minLength=1,
    ),
    "cwd": _value("string", "a folder, such as '{stage.dir}' in quotes", "The working folder.", minLength=1),
    "cpus": _CPUS,
    "gpus": _GPUS,
    "gpu_memory": _templated(
        "number", "a size such as 10GiB, or auto", "Share GPUs by memory.", f"{MEMORY}|^auto$", minimum=1e6
    ),
    "memory": _templated("number", "a size such as 512MB or 4GiB", "Memory to reserve.", MEMORY, minimum=1e6),
    "resources": _mapping(
        "a mapping of Ray's custom resources to amounts",
        values=_templated("number", "a number above 0", "", exclusiveMinimum=0),
    ),
    "labels": _LABELS,
    "exclusive": _templated(
        "boolean", "true or false", "Nothing else of this sweep runs on the node meanwhile."
    ),
    "replicas": _templated(
        "integer array",
        "a count from 1 to 10,000, or a list with a mapping for each replica",
        "Processes that start together, as under torchrun.",
        minimum=1,
        maximum=10_000,
        minItems=1,
        items=_REPLICA,
    ),
    "timeout": _templated(
        "number null",
        "a time such as 90, 90s, 30m or 2h",
        "Stop it after this long.",
        DURATION,
        exclusiveMinimum=0,
    ),
    "grace": _templated(
        "number", "a time such as 30s or 5m", "The time between SIGTERM and SIGKILL.", DURATION, minimum=0
    ),
    "retries": _templated(
        "integer", "a whole number from 0", "Further attempts after a failure or timeout.", minimum=0
    ),
    "inputs": _words("a list of files or globs", "Files that the stage depends on, beyond those traced."),
    "collect": _words(
        "a list of globs", "Files to bring back from a node that cannot see the results folder."
    ),
    "preload": _words("a list of modules", "Libraries imported once and inherited by each attempt."),
    "check_args": _value("boolean", "true or false", "Fail if argparse gets another value than was sent."),
    "wandb": _value("boolean", "true or false", "Start the command as a W&B agent would, but offline."),
    "parse": _words(
        "csv, jsonl, or regular expressions with named groups", "Metrics from the program's output."
    ),
    "read": _words("a list of globs", "Files with metrics: TensorBoard events, CSV, JSON or JSON lines."),
}
_METRIC = _record(
    "a mapping such as {of: train.val_loss, take: min, goal: min}",
    {
        "of": _value("string", "<stage>.<metric>, such as train.val_loss"),
        "expr": _value("string", "an expression, such as exp(best_loss)", "Of other metrics and parameters."),
        "take": _value("string", "last, first, min, max, mean or median", enum=list(TAKES)),
        "last": _value("integer", "a whole number from 1", "Only the last N rows.", minimum=1, maximum=1e9),
        "when": _value("string", "an expression, such as val_acc >= 0.9", "Only the rows where it holds."),
        "at": _value("string", "another declared metric", "The value at the row where that one was taken."),
        "goal": _value("string", "min or max", "Which way is better.", enum=["min", "max"]),
        "label": _value("string", "text", "What plots and tables call it.", minLength=1),
        "scale": _value(
            "string", "ratio or difference", "What a verdict is on.", enum=["ratio", "difference"]
        ),
        "if_failed": _value("number", "a number", "The value that a failed or diverged run counts as."),
    },
)
_EXPRESSION = _value("string number boolean", "an expression, such as width * depth")
_COUNT = _value("integer", "a whole number from 1", minimum=1)
_METRIC_NAME = _value("string", "a declared metric, or <stage>.<metric>", minLength=1)
_DIMENSION = _value(
    "array object",
    "a list of at least one value, or a range such as {from: 1e-4, to: 1e-1, log: true}",
    minItems=1,
    additionalProperties=False,
    properties={
        **dict.fromkeys(("from", "to", "mean"), _NUMBER),
        **dict.fromkeys(("step", "round", "std"), _POSITIVE),
        **dict.fromkeys(("log", "clip"), _value("boolean", "true or false")),
        "beta": _value("array", "two numbers above 0", items=_POSITIVE, minItems=2, maxItems=2),
        "values": _value("array", "a list of at least one value", minItems=1),
        "weights": _value("array", "a list of numbers", items=_value("number", "a number from 0", minimum=0)),
    },
)
_SPACE = _value(
    "object", "a mapping of parameters to lists or ranges", additionalProperties=_DIMENSION, minProperties=1
)
SEARCH_KEYS = {
    "space": _SPACE,
    "space_when": _value(
        "object",
        "a mapping of conditions to spaces, such as {optimizer == 'sgd': {momentum: [0, 0.9]}}",
        additionalProperties=_SPACE,
        minProperties=1,
    ),
    "start": _POINTS | {"description": "Values to try first, in the arms that they match."},
    "require": _value(
        "string", "an expression, such as latency_ms <= 20", "A trial that misses it cannot win."
    ),
    "time": _value(
        "number string",
        "a time such as 30m or 2h",
        "Stages' time for each search.",
        pattern=DURATION,
        exclusiveMinimum=0,
    ),
    "metric": _METRIC_NAME,
    "goal": _value("string", "min or max", enum=["min", "max"]),
    "method": _value(
        "string", "grid, random, sobol, tpe or gp", enum=["grid", "random", "sobol", "tpe", "gp"]
    ),
    "trials": _COUNT | {"description": "How many points to try in each search of each arm."},
    "searches": _value(
        "integer",
        "a whole number from 1 to 1,000",
        "Independent searches in each arm; default 5 where arms are confirmed and compared, else 1.",
        minimum=1,
        maximum=MOST_SEARCHES,
    ),
    "seed": _value("integer", "a whole number from 0", "Of the draws.", minimum=0),
    "stop_early": _record(
        "a mapping such as {by: epoch, keep: 0.33}",
        {
            "by": _value("string", "the name of a logged counter, such as epoch", minLength=1),
            "after": _value("number", "a number from 1e-9", minimum=1e-9),
            "keep": _value("number", "a share from 0.01 to 0.9", minimum=0.01, maximum=0.9),
        },
    ),
    "confirm": _value(
        "object", "a mapping such as {seed: [100, 101, 102]}", properties={"repeats": _COUNT}, minProperties=1
    ),
}
_UNTIL_CLEAR = _record(
    "a mapping such as {metric: train.accuracy, over: seed, max: 30}",
    {
        "metric": _METRIC_NAME,
        "over": _value("string", "a parameter such as seed, or repeats, or searches", minLength=1),
        "max": _value("integer", "a whole number from 3 to 10,000", minimum=3, maximum=10_000),
        "margin": _value(
            "number", "a share between 0 and 1, such as 0.01", exclusiveMinimum=0, exclusiveMaximum=1
        ),
    },
    required=["metric"],
)
SPEC_KEYS = {
    "name": _value("string integer", "text", "The sweep's name; default: the file's stem.", minLength=1),
    "project": _value("string", "a folder", "The folder with the code, relative to this file."),
    "params": _VALUES | {"description": "Parameters that all runs share."},
    "grid": _mapping("a mapping of names to axes", "The runs are the product of these axes.", _AXIS),
    "roles": _mapping(
        "a mapping of axes to roles, such as {dataset: task}",
        "What each axis is for; by default its name decides.",
        _value("string", "seed, fold, task or factor", enum=["seed", "fold", "task", "factor"]),
    ),
    "derive": _mapping("a mapping of names to expressions", "Parameters computed from others.", _EXPRESSION),
    "where": _EXPRESSION | {"description": "Keep the points for which this holds."},
    "exclude": _POINTS | {"description": "Drop the points that match any of these."},
    "include": _POINTS | {"description": "Points to add."},
    "implied": _VALUES | {"description": "Values that are left out of a run's id."},
    "repeats": _value("integer", "a whole number from 1", "How often to run each point.", minimum=1),
    "run_name": _value("string", "text with placeholders", "How runs are named.", minLength=1),
    "reference": _VALUES | {"description": "The axis values of the run that each run is audited against."},
    "order": _value(
        "string",
        "rotated, longest_first, shuffled or listed",
        enum=["rotated", "longest_first", "shuffled", "listed"],
    ),
    "cost": _EXPRESSION | {"description": "A run's relative length, for `order: longest_first`."},
    "max_parallel": _value(
        "integer", "a whole number from 1", "The most attempts under way at once.", minimum=1
    ),
    "search": _record("a mapping with `space`, `metric` and `trials`", SEARCH_KEYS),
    "until_clear": _UNTIL_CLEAR,
    "freeze": _value("boolean", "true or false", "Stages get the code as it was at launch."),
    "stages": _value(
        "object",
        "a mapping of names to stages, such as {train: {command: python train.py}}",
        "The steps of each run, in order.",
        additionalProperties=_record("a mapping with `call` or `command`", STAGE_KEYS),
        minProperties=1,
    ),
    "metrics": _mapping("a mapping of names to metrics", "The main metrics, in this order.", _METRIC),
    "summary": _value(
        "string", "module:function", "Its result is summary.json.", pattern=r"^[\w.-]+:[\w.]+$"
    ),
}
SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    **_record("a mapping with at least the key `stages`", SPEC_KEYS, required=["stages"]),
}
