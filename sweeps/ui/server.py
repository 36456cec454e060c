"""The page's server. It listens on loopback, which the machine's other users reach too, so all needs a token."""

import asyncio
import contextlib
import errno
import hashlib
import importlib.util
import secrets
import socket
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from aiohttp import web

from sweeps.bundle import python_command
from sweeps.errors import SweepError
from sweeps.redaction import shown
from sweeps.ui.charts.parallel_chart import brushed
from sweeps.ui.reading.catalogue import Catalogue
from sweeps.ui.reading.run_files import PICTURES, open_shown
from sweeps.ui.rendering import PANELS, Renderer

USUAL_PORT = 8420

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html"}
_HOSTS = ("127.0.0.1", "localhost", "::1")  # with any port, which a tunnel may change
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_FILE_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"  # a stage's SVG runs nothing
)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_PIECE = 1 << 20

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def listening_socket(port: int | None) -> socket.socket:
    """Listen on that port of loopback; by default on the usual one, or else on any. Raises SweepError."""
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listening_socket(0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise SweepError(f"--port {port}: {reason}. Choose another, or leave it out.") from None


class Server:
    def __init__(self, places: Sequence[Path]) -> None:
        self.token = secrets.token_urlsafe(24)
        self.ticket: str | None = secrets.token_urlsafe(24)  # good once: a browser's command line is public
        # Other ports of this host get our cookie too. So it opens only the page's own files, which hold no results.
        self._cookie = "sweeps-" + hashlib.sha256(self.token.encode()).hexdigest()[:32]
        self._renderer = Renderer(Catalogue(places), self.token)
        self.app = web.Application(middlewares=[self._guard])
        self.app.on_response_prepare.append(_add_headers)
        self.app.add_routes(
            [
                web.get("/", self._page),
                web.get("/static/{name}", self._static),
                web.get("/api/panel/{name}", self._panel),
                web.get("/api/brush", self._brush),
                web.get("/api/file", self._file),
                web.post("/api/cancel", self._cancel),
            ]
        )

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        own = f"http://{request.host}"
        is_local = request.host.rsplit(":", request.host[-1:] != "]")[0].strip("[]") in _HOSTS
        if not is_local or request.headers.get("Origin", own) != own:
            raise web.HTTPForbidden(text="This page answers only to itself, at 127.0.0.1 or localhost.")
        if self.ticket and _is_same(request.query.get("ticket"), self.ticket):
            self.ticket = None
            raise web.HTTPFound(f"/?token={self.token}")
        has_cookie = _is_same(request.cookies.get(_cookie_name(request)), self._cookie)
        has_token = _is_same(request.query.get("token"), self.token)
        if not (has_token or (has_cookie and not request.path.startswith("/api/"))):
            raise web.HTTPForbidden(
                text="This page needs its token. Open the address that `sweeps ui` printed; then bookmarks work again."
            )
        try:
            return await handler(request)
        except SweepError as error:
            raise web.HTTPNotFound(text=shown(str(error))) from None

    async def _page(self, request: web.Request) -> web.Response:
        response = web.Response(
            body=(_STATIC / "index.html").read_bytes(), content_type="text/html", charset="utf-8"
        )
        response.set_cookie(
            _cookie_name(request), self._cookie, max_age=30 * 86400, httponly=True, samesite="Lax"
        )
        return response

    async def _static(self, request: web.Request) -> web.StreamResponse:
        files = {path.name: path for path in _STATIC.iterdir()} | {"plotly.js": _plotly()}
        if not (path := files.get(request.match_info["name"])):
            raise web.HTTPNotFound
        headers = {"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}
        return web.FileResponse(path, headers=headers)

    async def _panel(self, request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in PANELS:
            raise web.HTTPNotFound
        digest, body = await asyncio.to_thread(self._renderer.render, name, request.query.get("view", ""))
        if digest == request.query.get("seen"):
            return web.Response(status=204)
        response = web.Response(body=body, content_type="application/json", headers={"X-Digest": digest})
        if len(body) > 20_000:  # for a tunnel
            response.enable_compression()
        return response

    async def _brush(self, request: web.Request) -> web.Response:
        try:
            left, right, bottom, top = map(float, request.query.get("box", "").split(","))
        except ValueError:
            raise web.HTTPBadRequest(text="a box has four numbers.") from None
        seen = await asyncio.to_thread(self._renderer.selection, request.query.get("view", ""))
        return web.Response(text=await asyncio.to_thread(brushed, seen, left, right, bottom, top))

    async def _file(self, request: web.Request) -> web.StreamResponse:
        """Send a picture as one, text as plain text without its secrets, and all else as a download."""
        folder = self._renderer.catalogue.open(request.query.get("sweep", "")).sweep.folder
        with open_shown(folder, path := request.query.get("path", "")) as file:
            kind, is_text = PICTURES.get(Path(path).suffix.lower()), b"\0" not in file.read(8192)
            response = web.StreamResponse(headers={"Content-Security-Policy": _FILE_POLICY})
            response.content_type = (
                f"image/{kind}" if kind else "text/plain" if is_text else "application/octet-stream"
            )
            response.charset = "utf-8" if is_text else None
            how = "inline" if kind or is_text else "attachment"
            response.headers["Content-Disposition"] = (
                f"{how}; filename*=UTF-8''{quote(Path(path).name, errors='replace')}"
            )
            await response.prepare(request)

            def piece() -> bytes:
                data = file.read(_PIECE) + file.readline(_PIECE)
                return (
                    shown(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
                    if is_text
                    else data
                )

            file.seek(0)
            with contextlib.suppress(ConnectionError):
                while data := await asyncio.to_thread(piece):
                    await response.write(data)
        return response

    async def _cancel(self, request: web.Request) -> web.Response:
        """Run `sweeps cancel`, and answer with what it says."""
        folder = self._renderer.catalogue.open(request.query.get("sweep", "")).sweep.folder
        only = [f'--only=run_id="{run}"' for run in request.query.getall("run", [])]
        if not all(run.isalnum() for run in request.query.getall("run", [])):
            raise web.HTTPBadRequest(text="a run is named by its id.")
        command = python_command("sweeps.__main__", "cancel", str(folder), *only)
        done = await asyncio.to_thread(
            subprocess.run,
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return web.Response(status=409 if done.returncode else 200, text=done.stdout.decode(errors="replace"))


def _is_same(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())


def _cookie_name(request: web.Request) -> str:
    return "sweeps-ui-" + "".join(filter(str.isdecimal, request.host.rpartition(":")[2]))


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    for name, value in {
        **_HEADERS,
        "Content-Security-Policy": _PAGE_POLICY,
        "Cache-Control": "no-store",
    }.items():
        response.headers.setdefault(name, value)


def _plotly() -> Path:
    """Return the library that the `plotly` package carries, without importing the package."""
    found = importlib.util.find_spec("plotly")
    if not found or not found.origin:
        raise SweepError("the plots need Plotly: pip install plotly")
    return Path(found.origin).with_name("package_data") / "plotly.min.js"
