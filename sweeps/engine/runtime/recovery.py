"""The attempts that a launcher which died has left behind."""

import time
from collections.abc import Callable
from pathlib import Path

from sweeps.backends.base import LostAttempt
from sweeps.engine.control.attempts import end_events
from sweeps.engine.prepare.disk import with_remains
from sweeps.metrics.sources import Sources
from sweeps.node import pulse
from sweeps.node.attempt import Outcome
from sweeps.node.process.scrubbing import Scrubber
from sweeps.redaction import known
from sweeps.status import Status
from sweeps.store.journal.journal_file import Journal
from sweeps.store.journal.state import ABANDONED, State
from sweeps.store.rows.logged import stage_keys
from sweeps.wording import counted


def lost_attempts(state: State) -> list[LostAttempt]:
    """Return the lost attempts whose jobs are to go on from their checkpoints, and have not yet started again."""
    found = []
    for key, history in state.jobs.items():
        if history.last and not history.last.status.is_final and key not in state.running:
            globs = Sources.of(stage_keys(state, key)).read or []
            lost = (a for a in history.attempts[history.replaced :] if a.status == Status.LOST)
            found += [LostAttempt(a.checkpoint, [replica.dir for replica in a.replicas], globs) for a in lost]
    return found


def wait_for_abandoned(state: State, folder: Path, say: Callable[[str], None]) -> None:
    """Wait, with no time limit, until the stages that a dead launcher left running have saved and ended."""
    folders = [replica.dir for attempt in state.running.values() for replica in attempt.replicas]
    folders += [each for attempt in lost_attempts(state) for each in attempt.dirs]
    if running := [each for each in folders if pulse.is_running(f"{folder}/{each}")]:
        say(f"waiting for {counted(len(running), 'stage')} of the last launch to save and end")
    while any(pulse.is_running(f"{folder}/{each}") for each in running):
        time.sleep(0.1)


def close_abandoned(journal: Journal, folder: Path) -> None:
    """Record the attempts that a dead launcher left open as lost, and scrub secrets from their folders.

    Their traces tell which code wrote their checkpoints.
    """
    for key, attempt in list(journal.state.running.items()):
        for replica in attempt.replicas:
            Scrubber(str(folder / replica.dir), known().marks).scrub()
        outcomes = [
            with_remains(Outcome(Status.LOST, ABANDONED), str(folder / r.dir)) for r in attempt.replicas
        ]
        for event in end_events(journal.state, key, outcomes, now=None):
            journal.write(event)
