"""Holds each new result against the others: one version of the code, no shared files, one kind of value."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from sweeps.engine.control.attempts import files_read, result_of
from sweeps.node.attempt import Outcome
from sweeps.node.tracing.dependencies import is_checked, is_file, shown
from sweeps.node.tracing.fingerprints import has_several_versions, same_contents
from sweeps.plan.jobs import Job
from sweeps.project.overwrites import OWN_FOLDER, Writers
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, State
from sweeps.wording import and_more


class Consistency:
    def __init__(
        self,
        state: State,
        standing_code: Iterable[str] = (),
        excused: Collection[str] = (),
        unserved: Callable[[Mapping[str, str]], list[str]] = lambda _: [],
        cleaned: Mapping[str, list[str]] = {},
    ) -> None:
        """Start from the results so far.

        `standing_code` made the results that stay. `excused` jobs were told to go on from older code.
        `unserved` tells which of the files that an attempt met are edited, and not the frozen launch's.
        `cleaned` has the files that `sweeps clean` removed, by their attempt's folder.
        """
        self._unserved, self._cleaned = unserved, cleaned
        self.conflict: str | None = None  # why results of two versions now stand side by side
        self._state, self._excused, self._writers = state, excused, Writers(state)
        self._versions: dict[str, str] = {}  # each file as the results that count have seen it
        self._compared: set[str | None] = set()
        # By stage and metric, and whether it is text.
        self._examples: dict[tuple[str, str], dict[bool, str]] = {}
        for code in standing_code:
            self._compare_code(code)

    def outcome(self, job: Job, outcomes: list[Outcome]) -> Outcome:
        """Return rank 0's outcome, with any failure or warning that only the launcher can know of."""
        outcomes = [self._without_unreached(outcomes[0]), *outcomes[1:]]
        read = files_read(outcomes)
        first = self._after_cleaning(job, outcomes[0])
        # One that was cut off may not have got as far as being served the script that its command names.
        is_cut_off = any(outcome.status in (Status.LOST, Status.CANCELLED) for outcome in outcomes)
        has_told = not is_cut_off or any(outcome.is_unserved for outcome in outcomes)
        if has_told and not self.conflict and (edited := self._unserved(read)):
            self.conflict = (
                f"{edited[0]} has been edited, and a program other than Python reads it, which cannot be given the "
                "frozen copy. Undo the edit, or choose with --stale rerun or --stale keep"
            )
        self._writers.add(job.key, first.wrote)
        if first.status != Status.OK:
            return first
        if error := self._writers.mix_up(job, read, first.wrote):
            return first.failed(error)
        return first.warned(*self._writers.doubts(job, read, first.wrote))

    def _without_unreached(self, outcome: Outcome) -> Outcome:
        """Drop an edited script from the files of an attempt that was ended before its Python got the frozen copy."""
        is_cut_off = outcome.status in (Status.LOST, Status.CANCELLED) and not outcome.metrics
        # A stopped trial cannot win or be resumed, and its rows may all be an earlier attempt's.
        if not (is_cut_off or outcome.status == Status.STOPPED) or outcome.is_unserved:
            return outcome
        scripts = {name for name in self._unserved(outcome.files) if name.endswith(".py")}
        return outcome._replace(files={n: seen for n, seen in outcome.files.items() if n not in scripts})

    def _after_cleaning(self, job: Job, outcome: Outcome) -> Outcome:
        for need in job.needs if self._cleaned else ():
            if names := self._cleaned.get(result_of(self._state, need).replicas[0].dir):
                note = (
                    f"`sweeps clean` has removed {names[0]}{and_more(len(names) - 1)} from the folder of "
                    f"{need.stage.name}. If this stage needs that, --rerun {need.stage.name} restores it"
                )
                is_failed = outcome.status == Status.FAILED
                return (
                    outcome._replace(error=f"{outcome.error}\n{note}") if is_failed else outcome.warned(note)
                )
        return outcome

    def result(self, job: Job, attempt: Attempt) -> Iterator[str]:
        """Yield warnings for an attempt that is ok or stopped early. Iterating takes it in, and may set `conflict`."""
        if job.key not in self._excused:
            self._compare_code(attempt.code)
        for name, value in (attempt.metrics or {}).items():
            examples = self._examples.setdefault((job.stage.name, name), {})
            if type(value) in (int, float, str) and isinstance(value, str) not in examples:
                examples[isinstance(value, str)] = f"{value!r:.60} in {job.unit.name}"
                if len(examples) == 2:
                    yield (
                        f"'{job.stage.name}.{name}' is a number in some runs ({examples[False]}) and text in others "
                        f"({examples[True]}), so its whole column is text."
                    )

    def _compare_code(self, code: str | None) -> None:
        if code in self._compared or self.conflict:
            return
        self._compared.add(code)
        for name, seen in self._state.code.get(code or "", {}).items():
            agrees = same_contents(self._versions.setdefault(name, seen), seen)
            if is_checked(name) and (has_several_versions(seen) or not agrees):
                pin = "--stale pin (the code as it was at launch), " * is_file(name)
                self.conflict = (
                    f"the runs overwrite each other's {name}. {OWN_FOLDER}"
                    if self._writers.contested(name)
                    else f"{shown(name, self._versions[name], seen)} changed during the sweep, so its results come "
                    f"from two versions. Choose with {pin}--stale rerun or --stale keep"
                )
                return
