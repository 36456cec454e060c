"""`sweeps logs`."""

import codecs
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweeps.cli.display.text import make_console, say
from sweeps.cli.status_command import Folder
from sweeps.errors import SweepError
from sweeps.metrics.output.screen import Line, Screen, latest_states
from sweeps.metrics.own_files import own_file
from sweeps.redaction import shown
from sweeps.status import Status
from sweeps.values import printable
from sweeps.wording import suggest

if TYPE_CHECKING:
    from sweeps.store.journal.state import State
    from sweeps.store.snapshot import Snapshot


def logs(
    folder: Folder,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name or id.")],
    stage: Annotated[str | None, typer.Argument(metavar="[STAGE]", help="Default: all its stages.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the run has ended.")
    ] = False,
) -> None:
    """Print the output of a run's latest attempts."""
    from sweeps.slurm.queue_watch import QueueWatch
    from sweeps.store.lock import is_gone
    from sweeps.store.snapshot import Snapshot

    printer, due, pending = _LogPrinter(), 0.0, True
    paths, queue = dict[Path, str](), QueueWatch(folder.expanduser())
    while pending:
        if time.monotonic() > due:
            began, snapshot = time.monotonic(), Snapshot(folder, all_runs=True)
            paths, pending = _log_files(snapshot, run, stage)
            launch = snapshot.state.launches[-1]
            is_running = not launch["finished"] and not is_gone(launch["holder"])
            pending = pending and follow and (is_running or queue.is_under_way())
            due = time.monotonic() + max(0.5, 10 * (time.monotonic() - began))
        for path, title in paths.items():
            printer.print_new(path, title, final=not pending)
        time.sleep(0.2 if pending else 0)
    if not printer.current:
        say(make_console(stderr=True), "It has printed nothing." if paths else "It has not started.")


def _log_files(snapshot: "Snapshot", name: str, only_stage: str | None) -> tuple[dict[Path, str], bool]:
    """Return each log of the run with its title, and whether more may come."""
    run = next((run for run in snapshot.rows if name in (run.name, run.id)), None)
    if run is None:
        hint = suggest(name, (run.name for run in snapshot.rows[:5000]))
        raise SweepError(f"there is no run '{name}'. {hint}")
    if only_stage not in (None, *run.stages):
        raise SweepError(f"there is no stage '{only_stage}'. {suggest(only_stage, run.stages)}")
    paths, pending = {}, False
    for stage in [only_stage] if only_stage else run.stages:
        pending = pending or _may_go_on(snapshot.state, run.key(stage))
        attempt = snapshot.state.last(run.key(stage))
        for replica in attempt.replicas if attempt else ():
            for log in ("stdout.log", "stderr.log"):
                paths[Path(own_file(snapshot.folder / replica.dir, log))] = f"{Path(replica.dir).name}/{log}"
    return paths, pending


def _may_go_on(state: "State", key: str) -> bool:
    """Tell whether a job may print more, if its sweep goes on. Only a submitted one records what it has given up."""
    status = state.outcome(key)[0]
    if "slurm" in state.launches[-1]["provenance"]:
        return not (status.is_final or status == Status.SKIPPED or key in state.given_up)
    return not status.is_finished


class _LogPrinter:
    """Prints logs: to a pipe as they are, to a terminal without escape codes and with a bar's latest state."""

    def __init__(self) -> None:
        self.console = make_console()
        self.current: Path | None = None
        self._read: dict[Path, tuple[int, codecs.IncrementalDecoder, Screen]] = {}
        self._line_open = False

    def print_new(self, path: Path, title: str, final: bool) -> None:
        if not path.exists():
            return
        fresh = codecs.getincrementaldecoder("utf-8")("replace")
        offset, decoder, screen = self._read.get(path) or (0, fresh, Screen())
        with open(path, "rb") as file:
            file.seek(offset)
            while data := file.read(1 << 20):
                if self.console.is_terminal:
                    self._print(path, title, _as_text(screen.feed(data) + screen.pause()))
                else:
                    self._print(path, title, decoder.decode(data))
            self._read[path] = (file.tell(), decoder, screen)
        if final:
            self._print(path, title, _as_text(screen.finish()))

    def _print(self, path: Path, title: str, text: str) -> None:
        if not text:
            return
        if path != self.current:
            self.current = path
            print("\n" * self._line_open + f"==> {title} <==")
        print(shown(text), end="", flush=True)
        self._line_open = not text.endswith("\n")


def _as_text(lines: list[Line]) -> str:
    return "".join(printable(text) + "\n" for text in latest_states(lines))
