"""`sweeps fetch` and `sweeps export`."""

import os
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweeps.cli.display.text import make_console, say, short_path
from sweeps.errors import SweepError
from sweeps.wording import counted


class Destination(str, Enum):
    mlflow = "mlflow"
    tensorboard = "tensorboard"


def fetch(
    url: Annotated[str, Argument(metavar="URL", help="What `launch --mirror` was given.")],
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A new folder, or an older copy of the same sweep.")
    ],
) -> None:
    """Bring a results folder back from its mirror, to go on from it."""
    from sweeps.store.remote import fetching

    is_new, where = fetching.fetch(url, folder := folder.expanduser().absolute()), short_path(folder)
    say(
        make_console(),
        f"Fetched. To resume, launch with --out {where}." if is_new else f"{where} has it all already.",
    )


def export(
    folder: Annotated[str, Argument(metavar="DIR", help="A results folder, or the URL of its mirror.")],
    to: Annotated[Destination, Option(help="Which tool is to show the runs.")],
    uri: Annotated[
        str | None, Option("--uri", metavar="URI", help="MLflow's tracking URI; default MLFLOW_TRACKING_URI.")
    ] = None,
    output: Annotated[Path | None, Option(metavar="DIR", help="TensorBoard's log folder.")] = None,
) -> None:
    """Give the runs, with their parameters and curves, to MLflow or TensorBoard. Again, it adds only what is new."""
    import sweeps

    is_mlflow, uri = to is Destination.mlflow, uri or os.environ.get("MLFLOW_TRACKING_URI")
    if is_mlflow and (output or not uri):
        raise SweepError(
            "--to mlflow takes a --uri, such as http://HOST:5000 or sqlite:///mlflow.db, and no --output."
        )
    if not is_mlflow and not output:
        raise SweepError("--to tensorboard takes an --output: the folder for `tensorboard --logdir`.")
    results = sweeps.load(folder)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        if is_mlflow:
            from sweeps.bridges.to_mlflow import export_to_mlflow
        else:
            from sweeps.bridges.to_tensorboard import export_to_tensorboard
    except ModuleNotFoundError as error:
        raise SweepError(
            f"--to {to.value} needs {error.name}. Install it with: pip install {to.value}"
        ) from None
    changed = (
        export_to_tensorboard(results, output.expanduser())
        if output
        else export_to_mlflow(results, uri or "")
    )
    say(
        make_console(),
        f"{counted(changed.count(True), 'run')} exported; {changed.count(False):,} were up to date.",
    )
