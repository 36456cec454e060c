"""A launch as it happens: a live display on a terminal, plain lines in a pipe or a batch log."""

import json
import os
import shlex
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeps.cli.display.text import STYLES, brief, make_console, say, short_path
from sweeps.engine.control.progress import LiveStatus, Progress
from sweeps.metrics.output.terminal import cause_of, last_lines
from sweeps.metrics.own_files import own_file
from sweeps.redaction import known
from sweeps.status import Status
from sweeps.store.journal.state import Attempt
from sweeps.values import printable
from sweeps.wording import duration

_LINE_EACH_UP_TO = 1000  # stages; beyond that, a line of progress now and then
_LINE_SECONDS = 10
_MOST_IN_FULL = 50


class TerminalView:
    def __init__(self) -> None:
        self._out, self._errors = make_console(), make_console(stderr=True)
        self._live: Live | None = None
        self._progress: Progress | None = None
        self._seen: Counter[str] = Counter()
        self._last_line = time.time()
        self._dashboard: str | None = None

    @property
    def is_live(self) -> bool:
        return self._out.is_terminal and not self._out.is_dumb_terminal

    def say(self, text: str) -> None:
        say(self._out, text)

    def warn(self, text: str) -> None:
        say(self._out if self._live else self._errors, text, "warning: ", "bold yellow")

    def page(self, folder: Path) -> None:
        self.say(f"live page: sweeps ui {shlex.quote(short_path(folder))}")

    def dashboard(self, address: str) -> None:
        self._dashboard = address
        token = "$RAY_AUTH_TOKEN" if "RAY_AUTH_TOKEN" in os.environ else os.environ.get("RAY_AUTH_TOKEN_PATH")
        self.say(f"dashboard: {address} (it asks for the token in {token or '~/.ray/auth_token'})")

    def started(self, name: str) -> None:
        pass

    def show(self, progress: Progress | None) -> None:
        self._progress = progress
        if self._live:
            self._live.stop()
            self._live = None
        if progress and self.is_live:
            self._live = Live(
                console=self._out,
                get_renderable=lambda: display(progress.live_status(), self._dashboard),
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def ended(self, name: str, attempt: Attempt, folder: Path, again: bool) -> None:
        progress = self._progress
        assert progress
        for warning in (text for replica in attempt.replicas for text in replica.warnings or ()):
            self._seen[warning] += 1
            if self._seen[warning] == 1 and len(self._seen) < 10 * _MOST_IN_FULL:
                self.warn(f"{printable(name)}: {warning}")
        took = "" if attempt.seconds is None else f" in {duration(attempt.seconds)}"
        label = f"[{progress.ended.total()}/{progress.total}] {attempt.status} "
        line = f"{printable(name)}{took}{'; trying again' if again else ''}"
        line += f": {printable(attempt.error or '')}" if attempt.status == Status.STOPPED else ""
        if attempt.status.is_failure:
            say(self._out, line + self._details(attempt, folder), label, STYLES[attempt.status])
        elif not self._live and progress.total <= _LINE_EACH_UP_TO:
            say(self._out, line, label)
        elif not self._live and time.time() - self._last_line > _LINE_SECONDS:
            self._last_line = time.time()
            self.say(counts_in(progress.live_status()))

    def _details(self, attempt: Attempt, folder: Path) -> str:
        logs, error = folder / attempt.replicas[attempt.cause].dir, (attempt.error or "").splitlines()
        log, printed = (Path(own_file(logs, name)) for name in ("stderr.log", "stdout.log"))
        if not last_lines(log, 1) and last_lines(printed, 1):
            log = printed
        self._seen[attempt.error or ""] += 1
        if len(error) == 1 and attempt.status != Status.LOST:
            lines = [*last_lines(log, 6), *error]
        elif self._seen[attempt.error or ""] > 1 or len(self._seen) > _MOST_IN_FULL:
            lines = [cause_of(attempt.error or "")]  # a mistake that all runs share is told in full once
        else:
            lines = error if len(error) <= 12 else [error[0], "...", *error[-10:]]
        return "".join(f"\n    {line[:500]}" for line in lines) + f"\n    log: {short_path(log)}"

    def results(self, folder: Path) -> None:
        from sweeps.cli.display.results_table import print_results
        from sweeps.store.snapshot import Snapshot

        self.say("")
        print_results(self._out, Snapshot(folder))


class QuietEndView(TerminalView):
    """A view without the table of results, for a command that has a table of its own to end with."""

    def results(self, folder: Path) -> None:
        pass


class DebugView(TerminalView):
    """The view of `sweeps debug`, where the terminal is the stage's."""

    def show(self, progress: Progress | None) -> None:
        pass

    def started(self, name: str) -> None:
        self.say(f"== {name}")

    def ended(self, name: str, attempt: Attempt, folder: Path, again: bool) -> None:
        for warning in attempt.replicas[0].warnings or ():
            self.warn(warning)
        if attempt.status == Status.OK:
            self.say(f"== ok {json.dumps(attempt.metrics or {}, ensure_ascii=False)}")
        elif code := attempt.replicas[attempt.cause].returncode:
            self.warn(f"{name} ended with code {code}.")
        else:
            self.warn(f"{name}: {attempt.error}")


def counts_in(live: LiveStatus) -> str:
    parts = [f"{sum(live.ended.values()):,}/{live.total:,} stages"]
    parts += [f"{count:,} {status}" for status, count in live.ended.items() if status != Status.OK]
    left = live.seconds_left
    return ", ".join(parts if left is None else [*parts, f"about {duration(round(left))} left"])


def rows_in(live: LiveStatus) -> Iterator[list[str]]:
    for seconds, name, where, latest in live.running:
        metrics = ", ".join(f"{key} {brief(value)[:30]}" for key, value in known().hide(latest).items())
        yield [duration(int(seconds)), *map(printable, (name, metrics, where))]


def display(live: LiveStatus, dashboard: str | None = None) -> RenderableType:
    bar, rows = Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
    bar.add_row(ProgressBar(live.total, sum(live.ended.values()), width=30), Text(counts_in(live)))
    rows.add_column(justify="right", min_width=8, no_wrap=True)
    rows.add_column(overflow="fold")
    for cells in rows_in(live):
        rows.add_row(*map(Text, cells, ("", "cyan", "", "dim")))
    notes = live.notes + ([f"dashboard: {dashboard}"] if dashboard else [])
    return Group(bar, rows, *(Text(printable(note), "dim") for note in notes))
