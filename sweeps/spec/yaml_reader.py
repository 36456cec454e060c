"""Reads YAML 1.2 into plain data, and notes the line of each key. Size, depth and aliases are limited."""

import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sweeps.errors import SweepError
from sweeps.spec.problems import Key, Problems
from sweeps.values import KeptFloat
from sweeps.wording import suggest

MOST_BYTES = 10_000_000
MOST_DEPTH = 32
MOST_EXPANDED = 20_000_000  # characters, once every alias is written out

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+")
_FLOAT = re.compile(rf"[-+]?(\.{_DIGITS}|{_DIGITS}(\.({_DIGITS})?)?)([eE][-+]?[0-9]+)?")
_ONLY_IN_1_1 = re.compile(r"yes|no|on|off|[-+]?[0-9]{1,20}(:[0-5]?[0-9]){1,9}|0b[01]{1,64}", re.IGNORECASE)
_STANDARD_TAG = "tag:yaml.org,2002:"


class Unquoted(str):
    """A `{lr}` without quotes: YAML makes it a mapping, but the user meant a placeholder."""


class _Node(NamedTuple):
    value: Any
    size: int
    depth: int


def read_file(path: Path, problems: Problems, *, yaml_1_1: bool = False) -> Any:
    """Read a YAML file. With `yaml_1_1`, `no` is false and `1:30` is 90, as for programs that read with PyYAML."""
    try:
        with open(path, "rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except IsADirectoryError:
        raise SweepError(f"{path} is a folder. Name the spec file, such as {path / 'grid.yaml'}.") from None
    except OSError as error:
        specs = [str(other) for ending in ("yaml", "yml") for other in path.parent.glob(f"*.{ending}")]
        hint = f" {suggest(path, sorted(specs))}" if specs and isinstance(error, FileNotFoundError) else ""
        raise SweepError(f"cannot read the spec {path}: {error.strerror}.{hint}") from None
    if len(raw) > MOST_BYTES:
        size = max(path.stat().st_size, len(raw))
        raise SweepError(
            f"{path} has {size:,} bytes; a spec may have {MOST_BYTES:,}. Use `range` for long axes."
        )
    return read_text(raw, problems, yaml_1_1)


def read_text(source: str | bytes, problems: Problems, yaml_1_1: bool = False) -> Any:
    try:
        text = yaml.reader.Reader(source).prefix(len(source)).strip("\ufeff\0")
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode" and error.character:
            message = f"YAML cannot hold the character {chr(error.character)!r}. Remove it."
            source = source if isinstance(source, str) else source.decode(errors="replace")
        else:
            message = f"byte 0x{error.character:02x} is not UTF-8 text. Save the file as UTF-8."
        problems.error((), message, len(source[: error.position + 1].splitlines()))
        raise problems.failure() from None
    if text.lstrip().startswith("{"):
        # JSON writes a character beyond the first 65,536 as two escapes, which YAML refuses.
        pair = r"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
        text = re.sub(pair, lambda match: json.loads(f'"{match[0]}"'), text, flags=re.IGNORECASE)
    try:
        return _Builder(text, problems, yaml_1_1).document()
    except yaml.MarkedYAMLError as error:
        _explain_syntax(error, text.splitlines(), problems)
    raise problems.failure()


def _explain_syntax(error: yaml.MarkedYAMLError, lines: list[str], problems: Problems) -> None:
    number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    line = lines[number]
    advice = "Check the indentation, brackets and quotes on this line and the one before."
    if "nesting depth" in (error.problem or ""):
        advice = f"Values may not be nested more than {MOST_DEPTH} deep."
    elif "\t" in line[: len(line) - len(line.lstrip())]:
        advice = "The line is indented with a tab, and YAML allows only spaces."
    elif line.startswith("```"):
        advice = "This is a Markdown fence. Remove it, and the one at the end."
    elif odd := [n for n, text in enumerate(lines[: number + 1], 1) if re.search("^ *\xa0|[:-]\xa0", text)]:
        advice = f"Line {odd[-1]} holds a no-break space. Replace it with an ordinary one."
    elif re.search(r"\{[\w.+/-]+(:[^\s}]+)?\}", line):
        advice = 'YAML takes this "{" for the start of a mapping. Put a value with a placeholder in quotes.'
    elif re.search(r"[:\[,-]\s*\*", line):
        advice = 'YAML takes this "*" for an alias. Put the value in quotes.'
    elif "mapping values" in (error.problem or "") and line.count(": ") > 1:
        advice = 'A value that holds ": " needs quotes.'
    problems.error((), f"not valid YAML ({error.problem}). {advice}", number + 1)


def scalar(text: str) -> Any:
    """Return the meaning of a scalar without quotes. Raises ValueError where that would be a guess."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        if len(text) > 1000:
            raise ValueError("a number may have 1,000 digits. Put it in quotes if it is text.")
        if re.match(r"[-+]?0[0-9_]", text):
            raise ValueError(
                f'{text} is ambiguous. Write {int(text)} for the number, or "{text}" for the text.'
            )
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        if math.isinf(float(text)):
            raise ValueError(f'{text} is too large for a number. Write "{text}" for the text.')
        return KeptFloat(text) if float(text).is_integer() and "e" not in text.lower() else float(text)
    return text


class _Builder:
    """Builds plain data from the parser's events, so that it can stop at a limit before paying for it."""

    def __init__(self, text: str, problems: Problems, yaml_1_1: bool) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self.events: Iterator[Any] = iter(yaml.parse(text, Loader=loader))
        self.text, self.problems, self.yaml_1_1 = text, problems, yaml_1_1
        self.anchors: dict[str, _Node] = {}

    def document(self) -> Any:
        documents = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, ()).value) is not None:
                documents.append(value)
                if len(documents) > 1:
                    self._stop((), event, "a second document starts here. Keep one spec to a file.")
        return documents[0] if documents else None

    def _until(self, end: type) -> Iterator[Any]:
        return itertools.takewhile(lambda event: not isinstance(event, end), self.events)

    def _has_colon(self, key: Any) -> bool:
        return bool(re.compile(r"\s*:").match(self.text, key.end_mark.index))

    def _stop(self, key: Key, event: Any, message: str) -> None:
        self.problems.error(key[:3], message, event.start_mark.line + 1)
        raise self.problems.failure()

    def _node(self, event: Any, key: Key) -> _Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                self._stop(key, event, f"no anchor &{event.anchor} is complete before this alias.")
            node = self.anchors[event.anchor or ""]
        elif isinstance(event, yaml.ScalarEvent):
            node = _Node(self._scalar(event, key), len(event.value) + 1, 0)
        elif len(key) >= MOST_DEPTH:
            node = _Node(None, 0, 1)
        elif event.tag not in (None, _STANDARD_TAG + "seq", _STANDARD_TAG + "map"):
            self._stop(key, event, f"the tag {event.tag} is not supported. Remove it.")
        else:
            node = (
                self._list(key) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(event, key)
            )
        if len(key) + node.depth > MOST_DEPTH:
            self._stop(key, event, f"values are nested more than {MOST_DEPTH} deep.")
        if node.size > MOST_EXPANDED:
            self._stop(
                key, event, f"aliases expand to {node.size:,} characters; the limit is {MOST_EXPANDED:,}."
            )
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, key: Key) -> Any:
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        try:
            if tag in ("str", "!") or (event.style and not tag):
                return event.value
            if tag not in ("", "int", "float", "bool", "null"):
                raise ValueError(
                    f"the tag {event.tag} is not supported. Put the value in quotes if it is text."
                )
            if re.fullmatch(r"[“‘„].*[”’“]", event.value):  # noqa: RUF001
                raise ValueError(f"{event.value} has typographic quotes. Use straight ones.")
            if event.value.startswith("\xa0") or re.fullmatch("\u2212[0-9.e-]+", event.value):
                raise ValueError(f"{event.value!a} holds a typographic space or minus. Type it again.")
            if self.yaml_1_1 and _ONLY_IN_1_1.fullmatch(event.value):
                return yaml.safe_load(event.value)
            return KeptFloat(event.value) if tag == "float" else scalar(event.value)
        except ValueError as error:
            self.problems.error(key, str(error), event.start_mark.line + 1)
            return event.value

    def _list(self, key: Key) -> _Node:
        items: list[Any] = []
        size = depth = 0
        for event in self._until(yaml.SequenceEndEvent):
            if len(items) < 1000:
                self.problems.lines[(*key, len(items))] = event.start_mark.line + 1
            node = self._node(event, (*key, len(items)))
            items.append(node.value)
            size, depth = size + node.size, max(depth, node.depth)
        return _Node(items, size + 1, depth + 1)

    def _mapping(self, start: Any, key: Key) -> _Node:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        bare: list[str] = []
        size = depth = 0
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                self._stop(key, event, "a key must be a plain name. If this holds a placeholder, add quotes.")
            name, line, value_event = event.value, event.start_mark.line + 1, next(self.events)
            if name in own:
                first = self.problems.lines[(*key, name)]
                self.problems.error(
                    (*key, name), f"this key is on line {first} already. Keep one of them.", line
                )
            self.problems.lines[(*key, name)] = line
            node = self._node(value_event, (*key, name))
            size, depth = size + len(name) + node.size, max(depth, node.depth)
            if name == "<<" and not event.style:
                for source in node.value if isinstance(node.value, list) else [node.value]:
                    if not isinstance(source, dict):
                        self._stop(key, event, "`<<` merges a mapping, or a list of mappings.")
                    merged = merged | {k: v for k, v in source.items() if k not in merged}
                continue
            own[name] = node.value
            if start.flow_style and getattr(value_event, "value", None) == "" and not self._has_colon(event):
                bare.append(name)
        if bare and len(own) == 1:
            return _Node(Unquoted(f"{{{bare[0]}}}"), size, 0)
        for name in bare:
            self.problems.error(
                (*key, name), "this has no value. Write `key: value`, with a space after the colon."
            )
        return _Node(merged | own, size + 1, depth + 1)
