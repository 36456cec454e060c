"""From a command's placeholders to its words, in the style of `{args}` that the program's parser needs."""

import ast
import functools
import itertools
import json
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sweeps.node.hooks.argcheck import SENT_VARIABLE
from sweeps.spec import templates
from sweeps.spec.stages.hydra import as_override
from sweeps.values import as_argument, as_word

STYLES = ("", "flags", "switches", "python", "hydra")
Style = Callable[[str, Any, str], list[str]]

_MOST_CHECKED = 32_000  # characters; Linux starts no program with a variable of over 128 kB


class Sent(NamedTuple):
    """A parameter that a command passes as an option, for `sweeps.node.hooks.argcheck` to follow."""

    name: str
    value: Any
    option: str
    words: list[str]


def render_word(word: str, scope: Mapping[str, Any]) -> list[str]:
    """Fill in a word; a list's placeholder alone gives several. No text is split, or read by a shell."""
    if "{" not in word and "}" not in word:
        return [word]
    value = templates.render(word, scope, as_argument)
    return [as_argument(item) for item in (value if isinstance(value, list) else [value])]


class _Word(NamedTuple):
    """A word of a command, with what can be known before the values are."""

    text: str
    args_style: str | None = None  # of `{args}`
    parameter: str | None = None  # the placeholder that is an option's value: `--lr={lr}` or `--lr {lr}`
    option: str = ""
    follows_option: bool = False  # which is then the word before


@functools.lru_cache(maxsize=256)
def _analysed(words: tuple[str, ...]) -> tuple[list[_Word], set[str]]:
    """Return the analysed words, and the names that have a placeholder of their own."""
    found = []
    for before, word in itertools.pairwise(("", *words)):
        *prefix, last = templates.parse(word) or [""]
        option = "".join(map(str, prefix)) or f"{before}="
        if isinstance(last, templates.Field) and last.name == "args" and not prefix:
            found.append(_Word(word, last.format))
        elif isinstance(last, templates.Field) and re.fullmatch(r"--?\w[\w.-]*=", option):
            found.append(_Word(word, None, last.name, option[:-1], follows_option=not prefix))
        else:
            found.append(_Word(word))
    return found, {field.name for field in templates.fields_in(list(words))} - {"args"}


def render_command(
    words: list[str], scope: Mapping[str, Any], params: Mapping[str, Any], style: Style
) -> tuple[list[str], list[Sent]]:
    """Return a command's words, and the options sent. `{args}` stands for the `params` that have no placeholder."""
    command: list[str] = []
    sent = []
    analysed, placed = _analysed(tuple(words))
    for word in analysed:
        if word.args_style is None:
            command += (own := render_word(word.text, scope))
            if word.parameter is not None and word.parameter in params:
                own = [word.option, *own] if word.follows_option else own
                sent.append(Sent(word.parameter, params[word.parameter], word.option, own))
            continue
        for name, value in params.items():
            if name not in placed:
                command += (own := style(name, value, word.args_style))
                sent += [Sent(name, value, f"--{name}", own)] if word.args_style != "hydra" else []
    return command, sent


def for_argcheck(sent: list[Sent]) -> dict[str, str]:
    """Return the variable that tells `argcheck` what was sent, if anything. Past 32,000 characters, long entries go."""
    brief = [each._asdict() | ({} if isinstance(each.value, bool | None) else {"value": ""}) for each in sent]
    if brief and len(text := json.dumps(brief)) > _MOST_CHECKED:
        brief = [entry for entry in brief if len(json.dumps(entry)) <= _MOST_CHECKED / len(sent)]
        text = json.dumps(brief)
    return {SENT_VARIABLE: text} if brief else {}


def words_for(key: str, value: Any, style: str) -> list[str]:
    if style == "hydra":
        return [f"{key}={as_override(value)}"]
    if style == "python":
        return [f"--{key}={value if isinstance(value, str) and _stays_text(value) else _literal(value)}"]
    if style and value is True:
        return [f"--{key}"]
    if style == "switches" and value is False:
        return [f"--no-{key}"]
    if value is None or (style and value is False):
        return []
    if isinstance(value, list):
        return [f"--{key}", *map(as_argument, value)]
    return [f"--{key}={as_argument(value)}"]


def _literal(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_literal, value)) + "]"
    if isinstance(value, float):  # Python has no literal for infinity, but reads this as one
        return as_argument(value).replace("inf", "1e999")
    return repr(value)


class _NamesAsText(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(node.id)


def _stays_text(text: str) -> bool:
    """Tell whether `ast.literal_eval` and fire both leave a text alone. To fire, `a,b` is a tuple and `a#b` is `a`."""
    for transformer in (ast.NodeTransformer(), _NamesAsText()):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of Python that is not meant as such
                tree = ast.parse(text.lstrip(" \t"), mode="eval")
            if ast.literal_eval(transformer.visit(tree)) != text:
                return False
        except (SyntaxError, ValueError):
            pass
        except (TypeError, RecursionError, MemoryError):  # these would end the program
            return False
    return True


def format1_words_for(key: str, value: Any, style: str) -> list[str]:
    """Return the words that a results folder of format 1 was made with, to tell if they differ from today's."""
    if style == "hydra":
        text = value if isinstance(value, str) else _format1_hydra(value)
        return [] if value is None else [f"{key}={text}"]
    return words_for(key, value, style)


def _format1_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_format1_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_format1_hydra, value)) + "]"
    return as_word(value) if isinstance(value, float) and not math.isfinite(value) else as_word([value])[1:-1]
