"""Hydra's multirun as a launch. Each run starts the app anew, with its own overrides."""

import inspect
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sweeps.bridges.hydra_job import AXES_VARIABLE
from sweeps.bridges.hydra_spec import STAGE, literally, spec_of, with_keys
from sweeps.bundle import python_command
from sweeps.errors import SweepError
from sweeps.node.process.descendants import die_with_parent
from sweeps.spec.yaml_writer import as_yaml

_OURS = ("hydra/sweeper", "hydra.sweeper", "hydra.mode", "hydra.sweep.", "hydra.run.dir")  # no run gets these
_LOCAL_LAUNCHERS = ("BasicLauncher", "JoblibLauncher")


def multirun(loader: ConfigLoader, config: DictConfig, arguments: Sequence[str]) -> int:
    """Launch the sweep that the overrides and `hydra.sweeper` describe, and return the exit status."""
    options: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=False)
    lines = [
        *(
            f"{key}={'null' if value is None else value}"
            for key, value in (options.pop("params") or {}).items()
        ),
        *arguments,
    ]
    try:
        keys: Any = OmegaConf.to_container(config.hydra.sweeper.spec, resolve=True)
        spec = with_keys(_spec(loader, config, lines), keys)
    except SweepError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    given = {key: config.hydra.sweeper[key] for key in options if key not in ("_target_", "spec")}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "hydra.sweeper.spec")).write_text(as_yaml(spec), encoding="utf-8")
        status = _wait_for(python_command("sweeps.__main__", "launch", str(path), *_options(given)))
    if status == 2:
        print("Here an option is a key: `--stale rerun` is `hydra.sweeper.stale=rerun`.", file=sys.stderr)
    return status


def _spec(loader: ConfigLoader, config: DictConfig, lines: list[str]) -> dict[str, Any]:
    if not (launcher := config.hydra.launcher._target_).endswith(_LOCAL_LAUNCHERS):
        raise SweepError(
            f"this sweeper starts the runs itself, not by {launcher.rpartition('.')[2]}. Give hydra/launcher=basic, "
            "and for a cluster hydra.sweeper.slurm or hydra.sweeper.address."
        )
    typed: Any = OmegaConf.to_container(config.hydra.overrides, resolve=False)
    own = [line for line in typed["hydra"] if not line.lstrip("+~").startswith(_OURS)]
    parse = OverridesParser.create(config_loader=loader).parse_overrides
    app, overrides = _app_words(typed["task"] + typed["hydra"]), parse(own + lines)
    spec, firsts = spec_of(app, overrides), [_first_of(override) for override in overrides]
    try:
        first = loader.load_configuration(config.hydra.job.config_name, firsts, RunMode.RUN)
    except HydraException:  # The app's config may have keys of this sweeper. If not, it is raised again.
        first = loader.load_configuration(
            config.hydra.job.config_name, ["hydra/sweeper=sweeps", *firsts], RunMode.RUN
        )
        spec = spec_of(app, parse(["hydra/sweeper=sweeps"]) + overrides)
    if "grid" in spec and "search" not in spec and _uses_job_number(first):
        spec["stages"][STAGE]["env"] = {AXES_VARIABLE: literally(json.dumps(spec["grid"]))}
    return {"name": config.hydra.job.name, "project": os.getcwd(), **spec}


def _first_of(override: Override) -> str:
    if override.is_interval_sweep():
        return f"{override.get_key_element()}={override.value().start}"  # type: ignore[union-attr]
    if override.is_sweep_override():
        return f"{override.get_key_element()}={next(override.sweep_string_iterator())}"
    return override.input_line or ""


def _uses_job_number(config: DictConfig) -> bool:
    """Tell whether the app names its job's number. Only then do results depend on a run's place in the grid."""
    own: Any = OmegaConf.to_container(config, resolve=False)
    text = repr(own | {"hydra": own["hydra"]["job"]}) + inspect.getsource(sys.modules["__main__"])
    return "job.num" in text or "job.id" in text


def _app_words(overrides: Sequence[str]) -> list[str]:
    """Return the words after `python` that started this app, without the overrides and `--multirun`."""
    words = sys.orig_argv[1:]
    at = next(
        (i for i, word in enumerate(words) if word[:1] != "-" and words[i - 1] not in ("-X", "-W")), None
    )
    if at is None or not hasattr(sys.modules["__main__"], "__file__"):
        raise SweepError("each run starts the app anew, so it has to be a script or a module.")
    is_inside = os.path.isabs(words[at]) and Path(words[at]).is_relative_to(Path.cwd())
    rest = [word for word in words[at + 1 :] if word not in ("-m", "--multirun", *overrides)]
    return [*words[:at], os.path.relpath(words[at]) if is_inside else words[at], *rest]


def _options(given: Mapping[str, Any]) -> list[str]:
    """Return the keys of `hydra.sweeper` as options of `sweeps launch`."""
    only: Any = OmegaConf.to_container(given["only"], resolve=True)
    words = [f"--only={key}={json.dumps(value)}" for key, value in only.items()]
    for key, value in {
        **given,
        "only": None,
        "dashboard": None,
        "no_dashboard": not given["dashboard"],
    }.items():
        if value is not None and value is not False:
            words.append(f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return words


def _wait_for(command: list[str]) -> int:
    """Run the launcher as if it were this process: it gets our signals, each once, and dies with us."""
    heeded = [
        each
        for each in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
        if signal.getsignal(each) != signal.SIG_IGN
    ]
    with subprocess.Popen(command, start_new_session=True, preexec_fn=die_with_parent) as launcher:
        before = {
            signum: signal.signal(signum, lambda got, _: launcher.send_signal(got)) for signum in heeded
        }
        status = launcher.wait()
    for signum, earlier in before.items():
        signal.signal(signum, earlier)
    return status if status >= 0 else 128 - status
