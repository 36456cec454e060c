"""Ends a command's Python process when its argparse has got another value than was sent.

The user's interpreter loads this, so it keeps to the syntax of Python 3.8, and it never imports argparse.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

# A JSON list with a mapping for each parameter: its `name`, `value`, `option`, and the `words` that carry it.
SENT_VARIABLE = "SWEEPS_ARGS"
# A JSON list of the words of `resume_args`, if the command got them. They may override any parameter.
RESUME_VARIABLE = "SWEEPS_RESUME_ARGS"
VERDICTS_FILE = ".argcheck.jsonl"

_SECONDS_TO_MEND = 2  # for a default, which a config file may set before the words are parsed again
_MEANT_AS_FALSE = ("false", "0", "0.0", "no", "off", "none", "null")


def install() -> None:
    if SENT_VARIABLE not in os.environ:
        return
    if "argparse" in sys.modules:
        _watch(sys.modules["argparse"])
    else:
        sys.meta_path.insert(0, _AwaitArgparse())


class _AwaitArgparse:
    """An import finder that has argparse watched once the program imports it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "argparse":
            return None
        import importlib.util

        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        spec: Any = importlib.util.find_spec(name)
        if spec and hasattr(spec.loader, "path"):  # a loader that serves this module alone
            usual = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                usual(module)
                _watch(module)

            spec.loader.exec_module = exec_module
        return spec


def _watch(argparse: Any) -> None:
    """Wrap two private methods of argparse, which every way of parsing goes through, from Python 3.8 to 3.14."""
    parser_class = getattr(argparse, "ArgumentParser", None)
    if not hasattr(parser_class, "_parse_known_args") or not hasattr(parser_class, "_get_values"):
        return
    usual_parse, usual_values = argparse.ArgumentParser._parse_known_args, argparse.ArgumentParser._get_values
    parsers: list[Any] = []  # the parser at work, and the subparsers that it has called
    taken: dict[int, list[list[str]]] = {}  # by the id of an action, the words that it got each time
    told: set[str] = set()
    everything = json.loads(os.environ[SENT_VARIABLE])

    def get_values(self: Any, action: Any, words: list[str]) -> Any:
        taken.setdefault(id(action), []).append([word for word in words if word != "--"])
        return usual_values(self, action, words)

    def parse(self: Any, words: list[str], *rest: Any, **named: Any) -> Any:
        parsers.append(self)
        if len(parsers) > 1:
            return usual_parse(self, words, *rest, **named)
        taken.clear()
        try:
            result = usual_parse(self, words, *rest, **named)
            _record(everything, parsers, words, taken, result[0], told)
            return result
        finally:
            parsers.clear()

    argparse.ArgumentParser._parse_known_args, argparse.ArgumentParser._get_values = parse, get_values


def _record(
    everything: list[Any],
    parsers: list[Any],
    words: list[str],
    taken: dict[int, Any],
    parsed: Any,
    told: set[str],
) -> None:
    try:
        given, settled = set(sys.argv[1:]), []
        # A program may also parse words of its own making, or start another program.
        if not given.issuperset(words) or (given and not words):
            return
        arrived = [given.issuperset(sent["words"]) for sent in everything if sent["words"]]
        if arrived and not any(arrived):
            return
        actions = [action for parser in reversed(parsers) for action in parser._actions]
        resumed = [word for word in json.loads(os.environ.get(RESUME_VARIABLE, "[]")) if word in words]
        overridden = {action.dest for word in resumed for action in _actions_named_by(word, actions)}
        for sent in everything:
            action = _action_for(sent["option"], actions)
            if action is None or not set(sent["words"]) <= set(words):
                continue
            if action.dest in overridden:
                settled.append(sent)
                continue
            fault = _fault(sent, action, taken.get(id(action), []), getattr(parsed, action.dest, None))
            others = [other for other in actions if other is not action and other.dest == action.dest]
            if sent["words"] and id(action) not in taken and any(id(other) in taken for other in others):
                fault = fault or _fault_of_subcommand(sent, action, getattr(parsed, action.dest, None))
            settled += [] if fault else [sent]
            if fault or sent["name"] in told:  # a later parse, as with a config file's defaults, may be right
                told.add(sent["name"])
                with open(os.path.join(os.environ["SWEEPS_DIR"], VERDICTS_FILE), "a") as file:
                    file.write(json.dumps([sent["name"], fault, sent["value"] is None]) + "\n")
            if fault and sent["words"] and sent["value"] is not None:
                raise SystemExit(f"ray-sweeps: the parameter '{sent['name']}' {fault}")
        # What this program passes on to another is its own affair.
        os.environ[SENT_VARIABLE] = json.dumps([sent for sent in everything if sent not in settled])
    except Exception:  # a parser may hold anything, which must not end the program
        return


def _action_for(option: str, actions: list[Any]) -> Any:
    by_option = [action for action in actions if option in action.option_strings]
    by_name = [action for action in actions if action.option_strings and action.dest == _dest(option)]
    return next(iter(by_option or by_name), None)


def _actions_named_by(word: str, actions: list[Any]) -> list[Any]:
    """Return the actions that a word sets off: by an option's name, the start of it, or as in `-rlast`."""
    name = word.partition("=")[0]
    options = [(option, action) for action in actions for option in action.option_strings]
    exact = [action for option, action in options if option == name]
    if exact or not name.strip("-"):
        return exact
    return [action for option, action in options if option.startswith(name) or option == word[:2]]


def _dest(option: str) -> str:
    return option.lstrip("-").replace("-", "_")


def _fault(sent: dict[str, Any], action: Any, taken: list[list[str]], got: Any) -> str | None:
    """Return what went wrong, if anything, and the remedy. Words are compared, as a program may convert values."""
    option, value, words = sent["option"], sent["value"], sent["words"]
    if not words:
        return _fault_of_omission(option, value, action, got)
    meant = words[1:] or words[0].split("=", 1)[1:]
    if action.type is bool and any(word.lower() in _MEANT_AS_FALSE for each in taken for word in each):
        return (
            f"is false, but the program got True: `type=bool` takes any text for true. Give {option} "
            "`action=argparse.BooleanOptionalAction`, and use {args:switches}"
        )
    if action.type in (list, tuple) and meant in taken:
        return f"was split into characters by `type={action.type.__name__}`. Give {option} `nargs='+'`"
    if type(action).__name__ == "_StoreAction":
        taken = taken[-1:]
    if taken and meant not in taken:
        if len(taken[-1]) > len(meant) and taken[-1][: len(meant)] == meant:
            return f"took in the command's next word, '{taken[-1][len(meant)]}'. Move that word before the options"
        if taken[-1] == meant[: len(taken[-1])]:
            return (
                f"is a list, but {option} took only {len(taken[-1])} of its words. Give it `nargs='+'`, or use "
                "{args:python} and `type=ast.literal_eval`"
            )
        return f"was overridden by a later {option} in the command. Remove that one"
    if type(value) is bool and got is (not value) and action.dest == _dest(option):
        return f"is {json.dumps(value)}, but the program got {got}. Check the `action` of {option}"
    return None


def _fault_of_subcommand(sent: dict[str, Any], action: Any, got: Any) -> str | None:
    if got != action.default or got == sent["value"] or sent["option"] not in action.option_strings:
        return None
    return f"was overridden by the subcommand's default, {got!r:.60}. Put it after the subcommand"


def _fault_of_omission(option: str, value: Any, action: Any, got: Any) -> str | None:
    if value is None and got and isinstance(got, (int, float, str, list, tuple)):
        return (
            f"is null, which is left out, so the program used its default, {got!r:.60}. Write that value in the "
            "spec, or make the default None"
        )
    # `--no-cuda` may store False as `cuda`, and then True is right for `no-cuda: false`.
    is_flipped = value is False and got in (True, "true", "True")
    if is_flipped and (action.dest == _dest(option) or action.const is True):
        remedy = "{args}" if action.nargs != 0 else f"{{args:switches}}, which sends --no-{option[2:]}"
        return "is false, which {args:flags} leaves out, so the program used its default, True. Use " + remedy
    return None


def verdicts(folder: str) -> tuple[list[str], list[str]]:
    """Return the errors and the warnings of the attempt in this folder. A null may be meant as the default."""
    try:
        with open(os.path.join(folder, VERDICTS_FILE)) as file:
            faults = {name: (fault, is_null) for name, fault, is_null in map(json.loads, file)}
    except (OSError, ValueError):
        return [], []
    errors, warnings = [], []
    for name, (fault, is_null) in faults.items():
        if fault and is_null:
            warnings.append(f"the parameter '{name}' {fault}")
        elif fault:
            errors.append(
                f"the parameter '{name}' {fault}. If the program is right, write `check_args: false`"
            )
    return errors, warnings


def has_lasting_error(folder: str) -> bool:
    """Tell whether a running attempt has an error that no second parse has mended."""
    try:
        age = time.time() - os.stat(os.path.join(folder, VERDICTS_FILE)).st_mtime
    except OSError:
        return False
    return age > _SECONDS_TO_MEND and bool(verdicts(folder)[0])
