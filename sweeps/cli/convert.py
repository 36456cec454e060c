"""`sweeps convert`."""

from typing import Annotated, Any

import typer

from sweeps.cli.launch_command import Sets
from sweeps.errors import SweepError


def convert(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A W&B sweep file, or a config of Hydra's Optuna sweeper.")
    ],
    sets: Sets = None,
    program: Annotated[
        str | None, typer.Option(metavar="FILE", help="The script, if the file names none.")
    ] = None,
) -> None:
    """Print another tool's sweep as a spec. Save that beside a W&B file, or where a Hydra app is started."""
    from pathlib import Path

    from sweeps.cli.display.text import make_console, say
    from sweeps.spec import floats, yaml_reader
    from sweeps.spec.load import load_plan
    from sweeps.spec.overrides import parse_pairs
    from sweeps.spec.problems import Problems
    from sweeps.spec.wandb.wandb_file import is_wandb_file
    from sweeps.spec.yaml_writer import as_yaml

    written = yaml_reader.read_file(Path(file).expanduser(), problems := Problems(file))
    given = dict(parse_pairs("--set", sets or ()))
    if is_wandb_file(written):
        plan = load_plan(file, given, program=program, on_cluster=True)
    elif _has_hydra_sweeper(written):
        try:
            from sweeps.bridges.hydra_optuna import from_optuna_sweeper
        except ModuleNotFoundError:
            raise SweepError(
                f"{file} needs Hydra's own parser. Install it with: pip install hydra-core"
            ) from None
        spec = from_optuna_sweeper(written, program, problems)
        spec["params"] = spec.get("params", {}) | {
            key: None for key in given if not key.startswith("search.")
        }
        spec = {key: spec[key] for key in sorted(spec, key=lambda key: key == "stages") if spec[key]}
        plan = load_plan(spec, given, on_cluster=True, kept=floats.kept_places(spec))
    else:
        raise SweepError(
            f"{file} is not a W&B sweep file, which has the key `parameters` and no `stages`, "
            "nor a Hydra config with `hydra.sweeper`."
        )
    for warning in plan.warnings:
        say(make_console(stderr=True), warning, "warning: ", "yellow")
    print(as_yaml(plan.document), end="")


def _has_hydra_sweeper(written: Any) -> bool:
    hydra = written.get("hydra") if isinstance(written, dict) else None
    return isinstance(hydra, dict) and isinstance(hydra.get("sweeper"), dict)
