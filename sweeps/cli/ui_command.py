"""`sweeps ui`."""

import os
import socket
import sys
import threading
import warnings
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweeps.errors import SweepError


def ui(
    dirs: Annotated[
        list[Path] | None,
        Argument(metavar="[DIR]...", help="A results folder, or a folder of them. Default: results."),
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="Default: 8420, or any if that is in use.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Serve a live page on sweeps, running or finished, until Ctrl-C."""
    places = [place.expanduser() for place in dirs or ()]
    if missing := [place for place in places if not place.is_dir()]:
        raise SweepError(
            f"{missing[0]} is not a folder. Give a results folder, or the folder that holds them."
        )
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # it gives memory back
    from aiohttp import web

    from sweeps.ui.server import Server, listening_socket

    warnings.simplefilter("ignore")  # the page shows those that matter
    server, listener = Server(places or [Path("results")]), listening_socket(port)
    port = listener.getsockname()[1]
    print(f"http://127.0.0.1:{port}/?token={server.token}", flush=True)
    if "SSH_CONNECTION" in os.environ:
        tunnel = f"ssh -L {port}:127.0.0.1:{port} {socket.gethostname()}"
        print(f"To open it from your own machine, first run there: {tunnel}", file=sys.stderr)
    if not no_browser and (sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
        first_visit = f"http://127.0.0.1:{port}/?ticket={server.ticket}"
        threading.Thread(target=webbrowser.open, args=[first_visit], daemon=True).start()
    os.nice(10)  # stages on this machine come first
    web.run_app(server.app, sock=listener, print=None, access_log=None, shutdown_timeout=1)
