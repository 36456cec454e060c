"""Gathers the commands, and turns errors into messages and exit statuses."""

import contextlib
import importlib
import os
import shlex
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import sweeps
from sweeps.cli.display.text import make_console, say
from sweeps.errors import SweepError, Unexpected
from sweeps.redaction import shown

# Each command is the function of that name in this module of `sweeps.cli`.
_HOMES = {
    "launch": "launch_command",
    "debug": "launch_command",
    "status": "status_command",
    "ui": "ui_command",
    "logs": "logs",
    "cancel": "steer",
    "clean": "clean",
    "reproduce": "reproduce_command",
    "convert": "convert",
    **dict.fromkeys(("export", "fetch"), "copying"),
    **dict.fromkeys(("summary", "best", "compare", "table", "report"), "analysis"),
    "plot": "plot_command",
    "init": "project",
    "schema": "project",
}


def _app_for(first: str) -> typer.Typer:
    """Build the app with only the command `first`, if that is one: loading the others would delay it."""
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback(invoke_without_command=True)(_top)
    for name in [first] if first in _HOMES else _HOMES:
        app.command()(getattr(importlib.import_module(f"sweeps.cli.{_HOMES[name]}"), name))
    return app


def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Run a grid of experiments on Ray, and read the results."""
    if version:
        print(f"ray-sweeps {sweeps.__version__}")
        raise typer.Exit


def run_app() -> NoReturn:
    def command() -> int:
        if (first := next(iter(sys.argv[1:]), "")).endswith((".yaml", ".yml", ".json")):
            raise SweepError(f"a command comes first: sweeps launch {shlex.quote(first)}")
        return int(_app_for(first)(prog_name="sweeps") or 0)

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
        print(shown(traceback.format_exc()), end="", file=sys.stderr)
        code = 1
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(code)  # Ray's handlers would wait for a cluster that is gone
