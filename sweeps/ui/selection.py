"""What a view's address asks for, and the runs that it comes to."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl, urlencode

import numpy as np

from sweeps.errors import SweepError
from sweeps.report.folders import Folders
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import SWEEP
from sweeps.stats.design.main_metrics import main_metrics, ranking_metric
from sweeps.stats.intervals import Mask
from sweeps.store.journal.state import RunRow
from sweeps.ui.reading.catalogue import Catalogue, Opened
from sweeps.ui.reading.live_sweep import Moment
from sweeps.ui.run_filter import matching

Change = str | int | Sequence[str] | None


def address(**values: Change) -> str:
    """Return the link to a view."""
    return "#" + urlencode({name: value for name, value in values.items() if value}, doseq=True)


@dataclass(frozen=True)
class Query:
    """The part of the address after `#`."""

    text: str

    def all(self, name: str) -> list[str]:
        return list(dict.fromkeys(value for key, value in parse_qsl(self.text) if key == name))

    def get(self, name: str) -> str:
        return dict(parse_qsl(self.text, keep_blank_values=True)).get(name, "")

    def choice(self, name: str, options: Iterable[str], default: str | None = None) -> str:
        """Return the value if it is among the options; else the default, or the first of those."""
        options = list(options)
        return value if (value := self.get(name)) in options else default or next(iter(options), "")

    def number(self, name: str, default: int, most: int) -> int:
        return min(int(value), most) if (value := self.get(name)[:9]).isdecimal() else default

    def link(self, **changes: Change) -> str:
        return address(**{key: self.all(key) for key, _ in parse_qsl(self.text)} | changes)


class Joined:
    """The tables of one sweep or several at one moment, with what is slow to find out about them."""

    def __init__(self, moments: tuple[Moment, ...]) -> None:
        self.folders = Folders([each.snapshot for each in moments]) if moments[1:] else moments[0].folders
        self.data = self.folders.data() if moments[1:] else moments[0].data
        self.matching = functools.lru_cache(8)(functools.partial(matching, self.data))

    @cached_property
    def main(self) -> list[str]:
        """Return the main metrics' columns, with the one that ranks runs first."""
        first = ranking_metric(self.data) if self.data.has_results else None
        return [*dict.fromkeys(m.column for m in (first, *main_metrics(self.data)) if m)] if first else []

    @cached_property
    def metrics(self) -> list[str]:
        """Return the columns of all metrics that have numbers, the main ones first."""
        runs = self.data.runs
        return [
            *dict.fromkeys(
                [*self.main, *(c for c in self.data.metric_columns if np.isfinite(numbers(runs[c])).any())]
            )
        ]

    @cached_property
    def parameters(self) -> list[str]:
        """Return the columns of the axes that vary, seeds and folds last."""
        grid = self.data.grid
        return self.data.varying([*grid.factors, *grid.random])


_joined = functools.lru_cache(4)(Joined)


class Selection:
    """The sweeps that an address names, as they are now. Raises SweepError if one cannot be shown."""

    def __init__(self, catalogue: Catalogue, query: Query, token: str) -> None:
        self.catalogue, self.query, self._token = catalogue, query, token
        self.opened = [catalogue.open(name) for name in query.all("sweep")]
        self.moments = tuple(each.sweep.moment() for each in self.opened)

    @property
    def names(self) -> list[str]:
        return [each.sweep.name for each in self.opened]

    @property
    def is_live(self) -> bool:
        return any(each.sweep.is_live for each in self.opened)

    @cached_property
    def joined(self) -> Joined:
        if not self.moments:
            raise SweepError("this address names no sweep.")
        return _joined(self.moments)

    @property
    def data(self) -> Data:
        return self.joined.data

    @property
    def metric(self) -> str:
        return self.query.choice("metric", self.joined.metrics)

    @cached_property
    def filtered(self) -> tuple[Mask, str]:
        """Return the runs that are asked for by id, or else meet the filter; and any error in that."""
        if ids := self.query.all("run"):
            return self.data.runs["run_id"].isin(ids).to_numpy(), ""
        try:
            return self.joined.matching(self.query.get("filter")), ""
        except SweepError as error:
            return np.zeros(len(self.data.runs), bool), str(error)

    @property
    def chosen(self) -> Mask:
        return self.filtered[0]

    def homes(self, data: Data) -> list[tuple[Opened, RunRow]]:
        """Return each run's sweep, and its row in the journal."""
        labels, runs = list(self.joined.folders.snapshots), data.runs
        places = map(labels.index, runs[SWEEP]) if labels[1:] else [0] * len(runs)
        return [
            (self.opened[i], self.moments[i].rows[run]) for i, run in zip(places, runs["run_id"], strict=True)
        ]

    def file_address(self, sweep: str, path: str, changed: int = 0) -> str:
        return "api/file?" + urlencode(
            {"sweep": sweep, "path": path, "at": changed, "token": self._token}, errors="replace"
        )
