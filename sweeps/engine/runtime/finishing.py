"""Reads the output of an attempt that has ended, before the journal hears of its end."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweeps.backends.base import Ended
from sweeps.engine.control.attempts import FROM_OUTCOME
from sweeps.engine.prepare.reading import Reading, Rules, rules_of, sources_of
from sweeps.metrics.files import read_hints
from sweeps.metrics.files.logger_files import File
from sweeps.plan.jobs import Job
from sweeps.spec.model import Plan
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, State
from sweeps.store.rows import logged
from sweeps.store.rows.logged import chain_of

_log = logging.getLogger(__name__)


class Finisher:
    """Completes the outcomes of attempts that end, in threads, so that the launcher's loop goes on."""

    def __init__(self, folder: Path, state: State) -> None:
        self._folder, self._state = folder, state
        self._threads = ThreadPoolExecutor(4)
        self._plan: Plan | None = None
        self._looked_at: set[str] = set()  # the stages that have had their chance of a hint

    def work_for(self, plan: Plan, job: Job, event: Ended) -> Awaitable[Ended] | None:
        """Start reading an ended attempt's output, and return the completed event to await.

        Return None where there is nothing to do, as for most stages.
        """
        if plan is not self._plan:
            self._plan, self._rules = plan, rules_of(plan)
        first, rules = event.outcomes[0], self._rules.get(job.stage.name)
        if rules is None or first.returncode is None:
            return None
        chain = chain_of(self._state, job.key)
        wants_hint = first.status == Status.OK and not (first.metrics or rules.sources.read)
        if wants_hint := wants_hint and job.stage.name not in self._looked_at:
            self._looked_at.add(job.stage.name)
        elif not self._needs_reading(job.key, chain, rules):
            return None
        replicas = [
            dataclasses.replace(replica, **{name: getattr(outcome, name) for name in FROM_OUTCOME})
            for replica, outcome in zip(chain[-1].replicas, event.outcomes, strict=True)
        ]
        chain[-1] = dataclasses.replace(
            chain[-1], replicas=replicas, metrics=dict(first.metrics), status=first.status
        )
        earlier = {other.stage.name: chain_of(self._state, other.key) for other in job.own}
        reading = Reading(self._folder, self._state, job.key, rules, chain, earlier)
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._threads, self._finish, plan, reading, event, wants_hint)

    def _needs_reading(self, key: str, chain: list[Attempt], rules: Rules) -> bool:
        return bool(rules.basis) or len(chain) > 1 or sources_of(self._state, key, chain[-1]) != rules.sources

    def _finish(self, plan: Plan, reading: Reading, event: Ended, wants_hint: bool) -> Ended:
        outcomes, last = list(event.outcomes), reading.chain[-1]
        try:
            if self._needs_reading(event.job, reading.chain, reading.rules):
                reading.deadline = time.monotonic() + logged.PATIENCE_SECONDS * outcomes[0].status.is_final
                last = reading.run(slice(-1, None))[-1]
                outcomes = [
                    outcome._replace(reading=new.reading, returned=new.returned, warnings=new.warnings)
                    for outcome, new in zip(outcomes, last.replicas, strict=True)
                ]
                outcomes[0] = outcomes[0]._replace(metrics=last.metrics or {})
            if wants_hint:
                written = [File(f"{plan.project}/{name}", name) for name in outcomes[0].wrote]
                is_last = event.job.endswith(f"/{plan.stages[-1].name}")
                place, checkpoint = (f"{self._folder}/{d}" for d in (last.replicas[0].dir, last.checkpoint))
                if hint := read_hints.hint(place, checkpoint, written, is_last):
                    outcomes[0] = outcomes[0].warned(hint)
        except Exception as error:  # whatever its files hold, the stage's work must be recorded
            _log.exception("%s could not be read", last.replicas[0].dir)
            outcomes[0] = outcomes[0].warned(
                f"`metrics` could not be read, and the next launch tries again: {error}"
            )
        return Ended(event.job, outcomes)
