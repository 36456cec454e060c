"""Gathers the commands, and turns errors into messages and exit statuses."""

import contextlib
import os
import shlex
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import sweeps
from sweeps.cli import analysis, clean, convert, launch_command, logs, project, reproduce, status, steer
from sweeps.cli.text import make_console, say
from sweeps.errors import SweepError, Unexpected

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    launch_command.launch,
    launch_command.debug,
    status.status,
    logs.logs,
    steer.cancel,
    clean.clean,
    reproduce.reproduce,
    convert.convert,
    *analysis.COMMANDS,
    project.init,
    project.schema,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Run a grid of experiments on Ray, and read the results."""
    if version:
        print(f"ray-sweeps {sweeps.__version__}")
        raise typer.Exit


def run_app() -> NoReturn:
    def command() -> int:
        if (first := next(iter(sys.argv[1:]), "")).endswith((".yaml", ".yml", ".json")):
            raise SweepError(f"a command comes first: sweeps launch {shlex.quote(first)}")
        return int(app(prog_name="sweeps") or 0)

    exit_after(command)


def exit_after(work: Callable[[], int]) -> NoReturn:
    try:
        code = work()
    except SystemExit as request:
        code = request.code if isinstance(request.code, int) else int(bool(request.code))
    except (SweepError, Unexpected) as error:
        say(make_console(stderr=True), str(error), "error: ", "bold red")
        code = 2 if isinstance(error, SweepError) else 1
    except KeyboardInterrupt:
        code = 130
    except Exception:
        traceback.print_exc()
        code = 1
    leave(code)


def leave(code: int) -> NoReturn:
    """Exit without Ray's handlers, which would wait for a cluster that is gone."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)
