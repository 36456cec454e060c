"""Guesses which texts and files are credentials, from a value's shape and the name that it goes by.

A guess decides only what is shown and kept. It must never decide staleness, or change a number.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from sweeps.values import is_secret

MARK = re.compile(r"<redacted(?: [0-9a-f]+)?>|redacted-[0-9a-f]{12}|REDACTEDx*")

_SURE = re.compile(
    r"PASSW|PASSPHRASE|SECRET(?!_?(WORD|BITS|MESSAGE|ID))|(API|ACCESS|PRIVATE)_?KEY"
    r"|(^|_)(HF|HUB|AUTH|ACCESS|API|SESSION|BEARER|REFRESH|GITHUB|GH|BOT)_TOKEN|(DB|SQL|SMTP)_(PASS|PWD)"
)
_LIKELY = re.compile(r"TOKEN|_PASS|_PWD|_PAT|CREDENTIAL|WEBHOOK")
_NO_VALUE = re.compile(
    r"|none|null|nil|true|false|yes|no|on|off|auto|empty|\?+|~|[-+]?[\d.]+(e[-+]?\d+)?"
    r"|\$[{(].*|\$[a-z_]+|%\(.*|<.*>|\[.*\]|\{.*\}|(~|\.\.?)/.*|(/[\w.-]+){2,}/?|[\w./-]+\.(json|txt|pem|ya?ml|key)",
    re.IGNORECASE | re.DOTALL,
)
_RANDOM = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12,}")
_EXAMPLE = re.compile(
    r"^(?:\w{2,4}[-_])?(?:x+|\*+|\.+)$|your|example|dummy|change_?-?me|placeholder|\.\.\.|[<>{}()\\]"
    r"|^(?:my|test|some)?[-_]?(?:pass(?:word|wd)?|secret|token|api[-_]?key)\d{0,3}$",
    re.IGNORECASE,
)
# Each begins with plain text, which is what makes a search quick.
_SHAPES = [
    re.compile(rf"{start}(?<![A-Za-z\d]{start}){rest}")
    for start, rest in (
        ("hf_", r"(?=[a-z\d]*[A-Z])[A-Za-z\d]{30,}"),
        ("sk-", r"(?=[\w-]*\d)(?=[\w-]*[A-Za-z\d]{20})[\w-]{20,}"),
        ("gh", r"[pousr]_[A-Za-z\d]{30,}"),
        ("github_pat_", r"\w{30,}"),
        ("glpat-", r"[\w-]{20,}"),
        ("xox", r"[abprs]-\d[\w-]{20,}"),
        ("AKIA", r"[A-Z\d]{16}\b"),
        ("AIza", r"[\w-]{35}(?![\w+/-])"),
        ("hooks.slack.com/services/", r"\w+/\w+/\w{16,}"),
        ("discord.com/api/webhooks/", r"\d+/[\w-]{30,}"),
        ("wandb_v1_", r"\w{30,}"),
        ("eyJ", r"[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}"),
        ("-----BEGIN ", r"[A-Z ]*PRIVATE KEY-----(?:\\n|\s)*[A-Za-z\d+/]{8,}(?:[\w+/=\s]|\\n)*"),
    )
]
_URL_PASSWORD = re.compile(r"://[^\s/:@'\"]*:([^\s/@'\"]+)@")
_BEARER = re.compile(r"Bearer +([^\s'\"]+)")
_WORD = r"""(?:'([^']*)'|"([^"]*)"|([^\s'"&;]+))"""
_OPTION = re.compile(rf"(?<![\w.-])(?:--?([A-Za-z][\w.-]*) +(?!-)|-*([A-Za-z][\w.-]*)=)(?={_WORD})")
_LITERAL = r"""\w{0,8}["']?\]?(?:: ?str)? *(?::=|[=:]| (?=[^\s=])) *(["']?)([^\s"',;&]{4,})"""
_ASSIGNMENTS = [
    re.compile(word + _LITERAL)
    for word in ("token", "secret", "pass", "key", "_pwd", "_pat", "_auth", "webhook", "credential")
]
# As in `setdefault("API_KEY", "X")`, `add_argument("--api-key", default="X")` and `login(key="X")`.
_ARGUMENTS = re.compile(r"""["']-*([\w.-]+)["'],\s*(?:type=\w+,\s*)?(?:default=)?["']([^\s"']{8,})["']""")
_LOGIN = re.compile(r"""login\(\s*(?:key=|token=)?["']([\w-]{16,})["']""")
_NAME_BEFORE = re.compile(r"[\w.-]*$")
_PRIVATE_FILE = re.compile(
    r"(.*/)?(\.env[^/]*|kaggle\.json|tokens?\.json|service[-_]account[^/]*\.json)"
    r"|(.*/)?([^/]{,30}(secret|credential)[^/]{,90}|(secrets?|credentials?)/.*)\.(ya?ml|toml|ini|cfg|conf|json|(ba|z)?sh)",
    re.IGNORECASE,
)
_UNQUOTED = re.compile(r".*\.(ya?ml|toml|ini|cfg|conf|txt|(ba|z|k)?sh|sbatch)|(.*/)?[^./]*", re.IGNORECASE)


@functools.lru_cache(maxsize=4096)
def suspicion(name: str) -> int:
    """Rate a name: 3 for `db_password`, 2 for `token`, 1 for `dataset_key`, and 0 for `pad_token` or `lr`."""
    name = re.sub(r"[^A-Za-z\d]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").upper()
    if re.search(
        r"_(ENV|VAR|TYPE|MODE|FORMAT|METHOD|ENDPOINT)$|TOKEN_UR[LI]$|(TRIGGER|SPECIAL|CLASS)_TOKEN$", name
    ):
        return 0
    if not is_secret(name):
        return int(name in ("KEY", "AUTH", "AUTHORIZATION"))
    return 3 if _SURE.search(name) else 2 if _LIKELY.search(name) else 1


def is_credential(name: str, value: str) -> bool:
    """Tell whether a value is a secret. The less its name says so, the more random it must look."""
    level = suspicion(name)
    if not level or _NO_VALUE.fullmatch(value) or "<redacted" in value or MARK.search(value):
        return False
    if re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value) and suspicion(value):  # it names a variable
        return False
    if level == 3:  # `secret: gaussian` is a setting
        return not (name.lower() == "secret" and re.fullmatch(r"[a-z]{,12}", value))
    if level == 2 and " " not in value:
        return len(value) >= 16 or (len(value) >= 8 and any(map(str.isdigit, value)))
    return len(value) >= 16 and bool(_RANDOM.search(value))


def shaped_like_tokens(text: str) -> list[str]:
    """Return the parts of a text that have the shape of a well-known service's tokens."""
    return [found for shape in _SHAPES for found in shape.findall(text)] if len(text) >= 20 else []


def named_parts(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values in a command or URL: `--api-key X`, `KEY=X`, `://user:X@`, `Bearer X`."""
    for match in _OPTION.finditer(text):
        yield match[1] or match[2], match[3] or match[4] or match[5] or ""
    yield from (("password", found) for found in _URL_PASSWORD.findall(text))
    yield from (("token", found) for found in _BEARER.findall(text))


def written_in(text: str, *, unquoted: bool = False) -> Iterator[str]:
    """Yield the credentials that code or a message spells out. `unquoted`: values need no quotes, as in YAML."""
    yield from (found for found in shaped_like_tokens(text) if not _EXAMPLE.search(found.replace("\\n", "")))
    yield from (found for found in _URL_PASSWORD.findall(text) if _is_literal("password", found, False))
    yield from (found for found in _BEARER.findall(text) if _is_literal("key", found, False))
    yield from (found for found in _LOGIN.findall(text) if _is_literal("token", found, False))
    for name, value in _ARGUMENTS.findall(text):
        yield from [value] if _RANDOM.search(value) and _is_literal(name, value, False) else ()
    for name, value, is_quoted in _assignments(text):
        if (unquoted or is_quoted) and _is_literal(name, value.rstrip("]}") if unquoted else value, unquoted):
            yield value.rstrip("]}")


def _assignments(text: str) -> Iterator[tuple[str, str, bool]]:
    lower = text.lower() if text.isascii() else text.encode("ascii", "replace").lower().decode()
    for match in (match for pattern in _ASSIGNMENTS for match in pattern.finditer(lower)):
        head = text[match.start() : match.start(1)]
        before = _NAME_BEFORE.search(text[max(match.start() - 40, 0) : match.start()])
        name = (before[0] if before else "") + re.split(r"\W", head)[0]
        if name[0] == "-" or "=" in head or ":" in head:
            is_quoted = bool(match[1]) and text[match.end() : match.end() + 1] == match[1]
            yield name, text[match.start(2) : match.end(2)], is_quoted or name[0] == "-"


def _is_literal(name: str, value: str, may_be_word: bool) -> bool:
    """Tell a credential from what else code assigns to such names: a variable's name, a label, an example."""
    if not is_credential(name, value) or _EXAMPLE.search(value) or value[0] in "$%!*":
        return False
    if re.fullmatch(r"[A-Z]+(_[A-Z\d]+)+|[\w-]+(\.[A-Za-z_-]+)+", value):
        return False
    if suspicion(name) < 3:
        is_bare = name.lower() in ("key", "auth")  # of any mapping, and often a hash
        return not is_bare and bool(_RANDOM.search(value))
    is_mixed = len(value) >= 7 and any(map(str.isdigit, value)) and any(map(str.isalpha, value))
    return is_mixed or (
        may_be_word and len(value) >= 6 and not re.search("secret|key|token|pass", value.lower())
    )


def is_named_private(path: str) -> bool:
    """Tell whether a file has a name such as `.env` or `kaggle.json`."""
    return bool(_PRIVATE_FILE.fullmatch(path))


def is_config(path: str) -> bool:
    """Tell whether a file is of a kind whose values need no quotes: a config, or a shell's script."""
    return bool(_UNQUOTED.fullmatch(path))


def holds_credential(path: str, text: str) -> bool:
    """Tell whether a source or config file holds a credential, by its path in the project and its text."""
    if is_named_private(path) or any(written_in(text, unquoted=is_config(path))):
        return True
    # A spec may hand a parameter on: `DB_PASSWORD: "{pw}"`.
    for name, value, _ in _assignments(text) if is_config(path) and "stages" in text else ():
        if field := re.fullmatch(r"\{([\w.]+)\}+", value):
            given = re.findall(rf"""\b{re.escape(field[1])}: *\[?["']?([^\s"',}}\]]+)""", text)
            if any(_is_literal(name, each, True) for each in given):
                return True
    return False
