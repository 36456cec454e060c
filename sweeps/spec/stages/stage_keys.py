"""Checks a spec's stages: their keys, and the placeholders in them."""

import re
import shlex
from typing import Any

from sweeps.credentials import is_credential, suspicion
from sweeps.node.attempt import is_python_script
from sweeps.spec import templates
from sweeps.spec.grid.grid_keys import check_name
from sweeps.spec.lint.habits import warn_of_shell_habits
from sweeps.spec.model import Grid, StageSpec
from sweeps.spec.problems import Key, Problems
from sweeps.spec.stages import arguments
from sweeps.spec.stages.resolve import SETUP_KEYS
from sweeps.values import as_argument, as_word
from sweeps.wording import suggest

_RUN_FIELDS = ("run.name", "run.id", "run.repeat")
_STAGE_FIELDS = ("stage.dir", "stage.checkpoint_dir", "stage.params_file", "stage.cpus", "stage.gpu_ids")
_FOLDERS = ("dir", "checkpoint_dir")  # of an earlier stage
_ARGS = "{args}, {args:flags}, {args:switches}, {args:python} or {args:hydra}"
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|\d?>>?.*|&>.*|<")
_SHELL_ADVICE = (
    "no shell runs, so '{}' would reach the program as an argument. Its output is logged already, and `parse` "
    'reads it; for two programs use two stages, or [sh, -c, \'... "$1"\', sh, "{{value}}"].'
)


def read_stages(
    document: dict[str, Any], grid: Grid, known: list[str], problems: Problems
) -> list[StageSpec]:
    stages: list[StageSpec] = []
    names = list(document.get("stages") or ())
    for name, written in (document.get("stages") or {}).items():
        key = ("stages", name)
        if not re.fullmatch(r"\w[\w-]{0,63}", name) or name in ("stage", "reference"):
            problems.error(
                key, "a stage's name is up to 64 letters, digits, _ and -, and not 'stage' or 'reference'."
            )
        if name.lower() in (stage.name.lower() for stage in stages):
            problems.error(
                key, "another stage has this name but for case, and would share its folders on macOS."
            )
        keys = _normalized(key, written, problems)
        per = _per(key, keys, grid, known, problems)
        stage = StageSpec(name, keys, per, [], keys.get("command"))
        if isinstance(written.get("command"), list):
            stage.command = [as_argument(word) for word in written["command"]]
        try:
            _check_placeholders(stage, stages, names, grid, known, problems)
        except ValueError as error:
            problems.error(key, str(error))
        stages.append(stage)
    return stages


def sees(stage: StageSpec, earlier: StageSpec) -> bool:
    """Tell whether a stage may read an earlier one. With `per`, only if that is the same for all its runs."""
    return stage.per is None or (earlier.per is not None and set(earlier.per) <= set(stage.per))


def _normalized(key: Key, written: dict[str, Any], problems: Problems) -> dict[str, Any]:
    keys = {name: value for name, value in written.items() if value is not None}
    for name in ("per", "inputs", "collect", "preload", "pass_env", "read"):
        if isinstance(keys.get(name), str):
            keys[name] = [keys[name]]
    if "command" in keys:
        keys["command"] = _words((*key, "command"), keys["command"], problems)
        if keys.get("preload") and not is_python_script(keys["command"]):
            problems.error(
                (*key, "preload"), "only `python script.py` and `python -m module` can preload. Remove it."
            )
    if "resume_args" in keys:
        keys["resume_args"] = _resume_words((*key, "resume_args"), keys["resume_args"], problems)
        if "call" in keys:
            problems.error(
                (*key, "resume_args"),
                "only a `command` takes more words. Remove it, and have the function look into "
                "`sweeps.current().checkpoint_dir`.",
            )
    if keys.get("parse") in (["csv"], ["jsonl"]):
        keys["parse"] = keys["parse"][0]
    if keys.get("parse") not in (None, "csv", "jsonl"):
        keys["parse"] = [keys["parse"]] if isinstance(keys["parse"], str) else keys["parse"]
        for pattern in keys["parse"]:
            _check_pattern((*key, "parse"), pattern, problems)
    for pattern in keys.get("read", ()):
        _check_glob((*key, "read"), pattern, problems)
    for name in keys.get("params", ()):
        check_name((*key, "params", name), name, problems)
    _check_variables(key, keys.get("env", {}), keys.get("pass_env", []), problems)
    return keys


def _check_variables(key: Key, env: dict[str, Any], passed: list[str], problems: Problems) -> None:
    """Check a stage's `env` and `pass_env`. No message shows a value, which may be a secret."""
    for name in passed:
        if not re.fullmatch(r"[^=$,*\0\s]+", name):
            problems.error(
                (*key, "pass_env"), "list each variable by its name alone, as in [HF_TOKEN, HF_HOME]."
            )
        elif name == "CUDA_VISIBLE_DEVICES":
            problems.error((*key, "pass_env"), f"the launcher sets {name}. Ask for devices with `gpus`.")
        elif name in env:
            problems.error((*key, "pass_env"), f"`env` sets {name} too. Keep one of the two.")
    for name, value in env.items():
        if not re.fullmatch(r"[^=\0\s]+", name):
            problems.error((*key, "env", name), "this cannot name a variable. Write `NAME: value`.")
        elif name == "CUDA_VISIBLE_DEVICES":
            problems.error((*key, "env", name), "the launcher sets this. Ask for devices with `gpus`.")
        elif is_credential(name, as_word(value)) or (
            suspicion(name) == 3 and re.match(r"\{|\d{4}", as_word(value))
        ):
            problems.warn(
                (*key, "env", name),
                "this looks like a secret, and whoever gets the spec can read it. Export it in your shell, "
                f"and write `pass_env: [{name}]`.",
            )


def _resume_words(key: Key, written: Any, problems: Problems) -> list[str]:
    words = _words(key, written, problems, is_whole=False)
    return [as_argument(word) for word in written] if isinstance(written, list) else words


def _words(key: Key, command: Any, problems: Problems, *, is_whole: bool = True) -> list[str]:
    """Split a command into words. Unless it `is_whole`, the first is not a program."""
    if isinstance(command, list):
        words = [as_word(word) for word in command]
        bare = [word for word in words if word in ("|", "||", "&&", ">", ">>", "2>", "2>&1")]
    else:
        text = as_word(command).replace("\\\n", " ")
        try:
            words = shlex.split(text)
        except ValueError as error:
            problems.error(key, f"cannot be split into words: {str(error).lower()}.")
            return []
        warn_of_shell_habits(key, text, problems)
        # Quoted or escaped, these are plain text to a shell as well.
        unquoted = re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\{[^{}]*\}""", "_", text)
        bare = [word for word in unquoted.split() if _SHELL_WORD.fullmatch(word)]
        bare = bare or re.findall(r"&&|\||>|;(?=\s)", unquoted)
    if bare:
        problems.error(key, _SHELL_ADVICE.format(bare[0]))
    elif not words:
        problems.error(key, "the command is empty." if is_whole else "this has no words. Remove it.")
    elif is_whole and re.match(r"[A-Za-z_]\w*=", words[0]):
        problems.error(key, f"no shell runs, so '{words[0]}' would be the program. Set variables with `env`.")
    return words


def _check_pattern(key: Key, pattern: str, problems: Problems) -> None:
    try:
        if not re.compile(pattern).groupindex:
            problems.error(
                key, f"'{pattern}' is not csv or jsonl, and has no named group such as (?P<loss>\\S+)."
            )
    except re.error as error:
        problems.error(key, f"'{pattern}' is not a regular expression: {error}.")


def _check_glob(key: Key, pattern: str, problems: Problems) -> None:
    inside = re.sub(r"^\{stage\.(checkpoint_)?dir\}(/|$)", "", pattern)
    if "{" in inside:
        problems.error(
            key, f"'{pattern}' has braces, but only {{stage.checkpoint_dir}}/ may lead a glob. Write * there."
        )
    elif inside.startswith(("/", "~")) or ".." in inside.split("/") or "\0" in inside:
        problems.error(
            key,
            f"'{pattern}' is not inside the attempt's folder. Have the script write into {{stage.dir}}, or give "
            'the stage `cwd: "{stage.dir}"`.',
        )


def _per(
    key: Key, keys: dict[str, Any], grid: Grid, known: list[str], problems: Problems
) -> list[str] | None:
    if "per" not in keys:
        return None
    for name in keys["per"]:
        if name not in known:
            problems.error((*key, "per"), f"unknown parameter '{name}'. {suggest(name, known)}")
    brought = (name for label in keys["per"] if label in grid.labels for name in grid.labels[label].sets)
    return list(dict.fromkeys([*keys["per"], *brought]))


def _check_placeholders(
    stage: StageSpec,
    earlier: list[StageSpec],
    names: list[str],
    grid: Grid,
    known: list[str],
    problems: Problems,
) -> None:
    """Check a stage's placeholders. `names` are those of all the spec's stages, in order."""
    folders = [f"{other.name}.{kind}" for other in earlier if sees(stage, other) for kind in _FOLDERS]
    late = [*_STAGE_FIELDS, *folders]  # known only when an attempt starts
    if stage.per is None:
        late += [*_RUN_FIELDS, *(f"reference.{folder}" for folder in folders if grid.reference)]
    own = stage.keys.get("params", {})
    # A config may well have a key `train.checkpoint_dir`, and then that is meant.
    taken = {name for name in (*known, *own) if name.endswith(".checkpoint_dir")}.difference(_STAGE_FIELDS)
    late = [name for name in late if name not in taken]
    visible = known if stage.per is None else [*stage.per, *sorted(grid.constants)]
    if "project.dir" not in (*known, *own) and stage.name != "project":
        late.append("project.dir")
    for name, field in stage.fields:
        key = ("stages", stage.name, name)
        available = visible if name == "params" else [*visible, *own]
        if field.name == "args" and name == "command":
            if field.format not in arguments.STYLES or str(field) not in stage.keys[name]:
                problems.error(key, f"write {_ARGS}, as a word of its own.")
        elif field.name in late and field.name in available:
            problems.error(
                key, f"{field} could be the parameter or the built-in value. Rename the parameter."
            )
        elif field.name not in late and field.name not in available:
            problems.error(key, _unknown(field, stage, names, [*available, *late], known))
        elif name in SETUP_KEYS:
            used = templates.fields_in(own[field.name]) if field.name in own else [field]
            sources = [each.name for each in used]
            if set(sources) & set(late):
                problems.error(key, f"{field} is not known until the stage starts; use parameters here.")
            stage.setup_params += [source for source in sources if source not in stage.setup_params]


def _unknown(
    field: templates.Field, stage: StageSpec, names: list[str], available: list[str], known: list[str]
) -> str:
    if stage.per is not None and field.name in (*known, *_RUN_FIELDS):
        return f"runs share this stage, so it sees only `params` and the parameters in its `per`, and not {field}."
    if field.name.startswith("reference.") and field.name.removeprefix("reference.") in available:
        return f"{field} needs the spec to have a `reference`, and this stage to have no `per`."
    other, _, kind = field.name.removeprefix("reference.").partition(".")
    if kind in _FOLDERS and other in names:
        if other == stage.name:
            return f"{field} is not an earlier stage's folder. This stage's own is {{stage.{kind}}}."
        if names.index(other) > names.index(stage.name):
            return (
                f"{field} is not an earlier stage's folder: '{other}' comes after '{stage.name}'. Move it up."
            )
        return (
            f"runs share this stage, and '{other}' is not the same for all of them, so it cannot read {field}. "
            f"Give '{other}' a `per` within this stage's."
        )
    if field.name == "args":
        return f"{field} can stand only in `command`."
    if not re.fullmatch(r"[\w.+/@-]+", field.name):
        return f"{field} is not a placeholder. Write {{{{ and }}}} for braces."
    return f"unknown placeholder {field}. {suggest(field.name, available)}"
