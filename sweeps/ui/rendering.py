"""Turns a panel's name and an address into HTML and charts, and remembers them while their sweeps stand still."""

import hashlib
import json
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from sweeps.errors import SweepError
from sweeps.redaction import shown
from sweeps.ui.panels import comparing, exploring, one_run, overview
from sweeps.ui.reading.catalogue import Catalogue
from sweeps.ui.selection import Query, Selection, address

_MOST_REMEMBERED = 64

_log = logging.getLogger(__name__)


class Panel(NamedTuple):
    make: Callable[[Selection], dict[str, Any]]
    is_of_journal: bool = False  # whether only a new line in the journal can change it
    reads: tuple[str, ...] | None = (
        None  # the keys of the address besides `sweep`, where that is not most of them
    )


PANELS = {
    panel.make.__name__: panel
    for panel in (
        *map(Panel, (overview.sweeps, overview.progress, overview.nodes, exploring.runs, exploring.curves)),
        *map(Panel, (one_run.run, one_run.log, one_run.files)),
        *(Panel(make, True) for make in (exploring.scatter, exploring.parallel, exploring.search)),
        Panel(overview.screen, True),
        Panel(overview.verdict, True, ("verdicts",)),
        Panel(overview.failures, True, ()),
        Panel(comparing.compare, True, ("metric", "baseline", "over", "tune")),
    )
}

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["commas"] = "{:,}".format
_templates.globals["address"] = address


class Rendered(NamedTuple):
    digest: str
    body: bytes  # JSON with `html` and `charts`


class Renderer:
    def __init__(self, catalogue: Catalogue, token: str) -> None:
        self.catalogue, self._token, self._lock = catalogue, token, threading.Lock()
        self._remembered: OrderedDict[tuple[Any, ...], Rendered] = OrderedDict()

    def selection(self, view: str) -> Selection:
        return Selection(self.catalogue, Query(view), self._token)

    def render(self, name: str, view: str) -> Rendered:
        """Return a panel. One that cannot be made says why, so that the others are still shown."""
        try:
            seen = self.selection(view)
            states = [
                (o.sweep.folder, o.sweep.phase, m.size, id(m))
                for o, m in zip(seen.opened, seen.moments, strict=True)
            ]
            if not PANELS[name].is_of_journal:
                return _rendered(name, seen)
            reads = PANELS[name].reads
            key = (name, view if reads is None else tuple(map(seen.query.get, reads)), *states)
            found = self._remembered.get(key) or _rendered(name, seen)
            with self._lock:
                self._remembered[key] = found
                while len(self._remembered) > _MOST_REMEMBERED:
                    self._remembered.popitem(last=False)
            return found
        except SweepError as error:
            problem = str(error)
        except Exception as error:
            _log.exception("the panel %s failed", name)
            problem = f"This part could not be made: {type(error).__name__}: {error}"
        return _packed(_templates.get_template("problem.html").render(problem=shown(problem), name=name), {})


def _rendered(name: str, seen: Selection) -> Rendered:
    values = PANELS[name].make(seen)
    html = _templates.get_template(f"{name}.html").render(values, seen=seen, query=seen.query)
    charts = {
        key: {"data": c.data, "layout": c.layout} for key, c in values.get("charts", {}).items() if c.data
    }
    return _packed(html, charts)


def _packed(html: str, charts: dict[str, Any]) -> Rendered:
    body = json.dumps({"html": html, "charts": charts}, separators=(",", ":"), allow_nan=False).encode()
    return Rendered(hashlib.sha256(body).hexdigest()[:16], body)
