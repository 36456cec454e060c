"""Warns of what is valid but seldom meant: habits from the shell and from Python."""

import re
from typing import Any

from sweeps.spec.model import Grid
from sweeps.spec.problems import Key, Problems
from sweeps.spec.templates import leaves

_NUMBER = r"[-+]?[\d.]+(e[-+]?\d+)?"
_SHELL_HABITS = {
    r"\$\{?[A-Z_][A-Z\d_]*\b\}?|(?<![^\s=])~/": (
        "no shell runs, so '{}' reaches the program as it stands. Write the value out, or quote it to keep it."
    ),
    r"(?<=\s)\\ ": (
        "a backslash before a space makes that space part of the next word. YAML has joined the lines already, "
        "so remove it."
    ),
    r"(?<=\n)[ \t]*(python[\d.]*|bash|sh|torchrun)(?=\s)": (
        "the lines are one command, so '{}' is an argument of the first. For two programs use two stages; "
        "for one, end the line before with a backslash."
    ),
}


def warn_of_shell_habits(key: Key, line: str, problems: Problems) -> None:
    unquoted = re.sub(r"""\\[^ ]|'[^']*'|"(?:\\.|[^"\\])*\"""", "_", line.strip())
    for pattern, message in _SHELL_HABITS.items():
        if match := re.search(pattern, unquoted):
            problems.warn(key, message.format(match[0].strip()))


def warn_of_none_as_text(grid: Grid, points: list[dict[str, Any]], problems: Problems) -> None:
    """Warn of the text `none` where null was meant. Only among numbers: `none` is a fine name for an activation."""
    numeric, texts = set(), {}
    for point in points:
        for place, value in leaves(point):
            names = tuple(part for part in place if isinstance(part, str))
            if isinstance(value, str) and value.lower() in ("none", "null", "nil"):
                texts[names] = value
            elif isinstance(value, int | float) and not isinstance(value, bool):
                numeric.add(names)
    for names in (names for names in texts if names in numeric):
        axes = (("grid", axis.name) for axis in grid.axes if names[0] in (*axis.keys, *axis.sets))
        problems.warn(
            next(axes, ("params", names[0])),
            f"'{texts[names]}' is text, while other values of '{'.'.join(names)}' are numbers. For no value "
            "write null, without quotes.",
        )


def warn_of_text_values(key: Key, value: Any, known: list[str], problems: Problems) -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            warn_of_text_values((*key, name), item, known, problems)
    elif isinstance(value, list):
        texts = [item for item in value if isinstance(item, str)]
        if len(texts) == 1 and re.fullmatch(rf"{_NUMBER}( +{_NUMBER})+", texts[0]):
            problems.warn(key, f"'{texts[0]}' is one text. Put commas between the numbers of a list.")
        for item in value:
            if isinstance(item, str | list | dict):
                warn_of_text_values(key, item, known, problems)
    elif isinstance(value, str):
        if re.fullmatch(r"(np\.|numpy\.)?(a?range|linspace|logspace)\([\d\s,.e+-]+\)", value):
            problems.warn(key, f"'{value}' is one text. Write a list, or {{range: {{from: 0, to: 2}}}}.")
        for name in re.findall(r"(?<![${])\{([^{}:]+)(?::[^{}]*)?\}", value):
            if name in known or name.startswith(("run.", "stage.")):
                message = f"{{{name}}} stays as it is here. Placeholders are filled in only within a stage."
                problems.warn(key, message)
