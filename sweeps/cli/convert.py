"""`sweeps convert`."""

from typing import Annotated, Any

import typer

from sweeps.cli.launch_command import Program, Sets
from sweeps.errors import SweepError


def convert(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A Weights & Biases sweep file.")],
    sets: Sets = None,
    program: Program = None,
) -> None:
    """Print a W&B sweep file as a spec, to be saved in the same folder."""
    from pathlib import Path

    from sweeps.cli.display.text import make_console, say
    from sweeps.spec import yaml_reader
    from sweeps.spec.load import load_plan
    from sweeps.spec.overrides import parse_pairs
    from sweeps.spec.problems import Problems
    from sweeps.spec.wandb.wandb_file import is_wandb_file

    if not is_wandb_file(yaml_reader.read_file(Path(file).expanduser(), Problems(file))):
        raise SweepError(f"{file} is not a W&B sweep file: those have the key `parameters`, and no `stages`.")
    plan = load_plan(file, dict(parse_pairs("--set", sets or ())), program=program, on_cluster=True)
    for warning in plan.warnings:
        say(make_console(stderr=True), warning, "warning: ", "yellow")
    print(_as_yaml(plan.document), end="")


def _as_yaml(document: dict[str, Any]) -> str:
    """Return YAML that our reader, which follows YAML 1.2, reads back as this very document."""
    import yaml

    from sweeps.spec.yaml_reader import scalar
    from sweeps.values import KeptFloat

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        try:
            is_plain = scalar(value) is value
        except ValueError:
            is_plain = False
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')

    def number(dumper: Dumper, value: float) -> yaml.Node:
        if value.is_integer() and not isinstance(value, KeptFloat):  # with a point it would be a `KeptFloat`
            return dumper.represent_scalar("tag:yaml.org,2002:float", f"{int(value)}.0e+0")
        return dumper.represent_float(value)

    Dumper.add_multi_representer(str, text)
    Dumper.add_representer(str, text)
    Dumper.add_representer(float, number)
    Dumper.add_representer(KeptFloat, number)
    return yaml.dump(
        document, Dumper=Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
