"""`sweeps init` and `sweeps schema`."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from sweeps.bundle import bundle_files, bundle_root
from sweeps.cli.display.text import make_console, say
from sweeps.errors import SweepError
from sweeps.spec.schema import SCHEMA
from sweeps.wording import counted


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write it; made if need be.")],
) -> None:
    """Write a working project: a spec, its stages, and six studies."""
    copies = {folder / path.relative_to(bundle_root()): path for path in bundle_files()}
    if taken := [str(target) for target in copies if target.exists() or target.is_symlink()]:
        raise SweepError(
            f"{', '.join(taken[:3])} would be overwritten, so nothing was written. Choose another folder."
        )
    try:
        for target, source in copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        if not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_text("/results/\n__pycache__/\n")
    except OSError as error:
        raise SweepError(f"cannot write {error.filename}: {error.strerror}.") from None
    command = f"cd {shlex.quote(str(folder))} && python -m sweeps.launch grid.yaml"
    say(make_console(), f"Wrote {counted(len(copies), 'file')}. To run the first sweep:\n  {command}")


def schema() -> None:
    """Print the spec's JSON Schema, for editors."""
    print(json.dumps(SCHEMA, indent=1))
