"""From a command's placeholders to its words, in the style of `{args}` that the program's parser needs."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sweeps.node.argcheck import SENT_VARIABLE
from sweeps.spec import templates
from sweeps.spec.hydra import as_override
from sweeps.values import as_argument, as_word

STYLES = ("", "flags", "switches", "python", "hydra")
Style = Callable[[str, Any, str], list[str]]

_MOST_CHECKED = 32_000  # characters; Linux starts no program with a variable of over 128 kB


class Sent(NamedTuple):
    """A parameter that a command passes as an option, for `sweeps.node.argcheck` to follow."""

    name: str
    value: Any
    option: str
    words: list[str]


def render_word(word: str, scope: Mapping[str, Any]) -> list[str]:
    """One word, or several if it is a list's placeholder alone. No text is split, or read by a shell."""
    value = templates.render(word, scope, as_argument)
    return [as_argument(item) for item in (value if isinstance(value, list) else [value])]


def render_command(
    words: list[str], scope: Mapping[str, Any], params: Mapping[str, Any], style: Style
) -> tuple[list[str], list[Sent]]:
    """`{args}` stands for those `params` that have no placeholder of their own."""
    command: list[str] = []
    sent = []
    placed = {field.name for field in templates.fields_in(words)} - {"args"}
    for before, word in zip(["", *words], words, strict=False):
        *prefix, last = templates.parse(word) or [""]
        if not prefix and isinstance(last, templates.Field) and last.name == "args":
            for name, value in params.items():
                if name not in placed:
                    command += (own := style(name, value, last.format))
                    sent += [Sent(name, value, f"--{name}", own)] if last.format != "hydra" else []
            continue
        command += (own := render_word(word, scope))
        if isinstance(last, templates.Field) and last.name in params:
            option = "".join(map(str, prefix)) or f"{before}="
            if re.fullmatch(r"--?\w[\w.-]*=", option):
                sent.append(
                    Sent(last.name, params[last.name], option[:-1], own if prefix else [before, *own])
                )
    return command, sent


def for_argcheck(sent: list[Sent]) -> dict[str, str]:
    """The variable that tells the check what was sent. Of a value, it needs only a boolean or null."""
    brief = (entry if isinstance(entry.value, bool | None) else entry._replace(value="") for entry in sent)
    texts = [json.dumps(entry._asdict()) for entry in brief]
    if sum(map(len, texts)) > _MOST_CHECKED:
        texts = [text for text in texts if len(text) <= _MOST_CHECKED / len(texts)]
    return {SENT_VARIABLE: f"[{','.join(texts)}]"} if texts else {}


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
    """Whether both `ast.literal_eval` and fire leave it alone. To fire, `a,b` is a tuple and `a#b` is `a`."""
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
    """The words that a results folder of format 1 was made with, to tell whether they differ from today's."""
    if style == "hydra":
        return (
            [] if value is None else [f"{key}={value if isinstance(value, str) else _format1_hydra(value)}"]
        )
    return words_for(key, value, style)


def _format1_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_format1_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_format1_hydra, value)) + "]"
    return as_word(value) if isinstance(value, float) and not math.isfinite(value) else as_word([value])[1:-1]
