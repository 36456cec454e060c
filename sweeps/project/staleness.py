"""Which recorded results still stand, and what must therefore run."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.node.tracing.dependencies import has_changed, is_checked, shown
from sweeps.node.tracing.fingerprints import has_several_versions, in_format_1, parts_of
from sweeps.plan import unrecorded
from sweeps.plan.jobs import Job
from sweeps.project.definitions import definition_of, has_spec, normal_form, public_values, values_of
from sweeps.project.kept import is_frozen
from sweeps.spec.model import Plan
from sweeps.spec.stages.resolve import respelt
from sweeps.status import Status
from sweeps.store.journal.state import Attempt, History, State
from sweeps.values import canonical, digest

_BETWEEN = "between the attempts that shared its checkpoint"


class DiskView(NamedTuple):
    """What is on disk now. Folders are relative to the results folder."""

    fingerprint: Callable[[str], str | None]
    has_folder: Callable[[str], bool]
    has_files: Callable[[str], bool]
    # What an attempt got from `metrics_of`, by "own" or "reference" and stage; see `metrics_given`.
    metrics_given: Callable[[str, bool], dict[tuple[str, str], Any]] = lambda *_: {}


@dataclass
class Assessment:
    todo: list[Job] = field(default_factory=list)
    reset: list[str] = field(default_factory=list)  # jobs whose attempts no longer count
    lifted: set[str] = field(default_factory=set)  # those of them that another rule had stopped early
    accept: dict[str, str] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)  # jobs whose results stay, though stale
    stale_in_grid: int = 0
    undecided: dict[Job, list[str]] = field(default_factory=dict)  # stale, with the reasons
    deleted: list[Job] = field(default_factory=list)
    restarted: dict[Job, list[str]] = field(default_factory=dict)  # their checkpoints are out of date
    continued: set[Job] = field(default_factory=set)  # the same, but told to go on from them
    standing_code: set[str] = field(default_factory=set)  # of the results that stay


class _Changes:
    """Compares what the journal says of an attempt with the spec and the files as they are."""

    def __init__(self, plan: Plan, state: State, on_disk: DiskView) -> None:
        self.plan, self.state = plan, state
        self.on_disk = on_disk
        self.suspects = unrecorded.suspects_in(stage.keys for stage in plan.stages)
        self.spelt_alike = [
            each["provenance"].get("spelling") and has_spec(each, plan) for each in state.launches
        ]
        self.fingerprint = functools.cache(on_disk.fingerprint)
        self.changed_files = functools.cache(self._changed_files)
        current = {stage.name: definition_of(plan, stage) for stage in plan.stages}
        self.current = {stage: digest(keys) for stage, keys in current.items()}
        recorded = {key: plan.grid.secrets.hide(normal_form(keys)) for key, keys in state.definitions.items()}
        self.definitions = unrecorded.completed(recorded, state.launches, current.values())
        self.definitions |= {digest(keys): keys for keys in current.values()}
        # For each stage, the digests of all the definitions that mean what it says.
        self.equivalent = {
            stage: [key for key, keys in self.definitions.items() if canonical(keys) == canonical(now)]
            for stage, now in current.items()
        }

    def _changed_files(self, code: str | None) -> dict[str, str | None]:
        """Return the present fingerprints of the files that are not as recorded."""
        files = self.state.code.get(code or "", {}).items()
        found = ((name, then, self.fingerprint(name)) for name, then in files if is_checked(name))
        return {name: now for name, then, now in found if has_changed(name, then, now)}

    def in_code(self, chain: list[Attempt]) -> list[str]:
        code = chain[-1].code or ""
        files = self.state.code.get(code, {})
        reasons = [
            f"{shown(name, files[name])} changed {_BETWEEN}"
            if has_several_versions(files[name])
            else f"{shown(name, files[name], now or '')} {'changed' if now else 'is gone'}"
            for name, now in self.changed_files(code).items()
        ]
        if chain[0].resumed or any(attempt.code and attempt.code not in self.state.code for attempt in chain):
            reasons.append("the journal has lost the record of its code")
        return reasons

    def in_spec(self, job: Job, attempt: Attempt) -> list[str]:
        reasons = []
        if attempt.definition not in self.definitions:
            reasons.append(f"the journal has lost the record of stages.{job.stage.name}")
        elif attempt.definition not in self.equivalent[job.stage.name]:
            keys = self._keys(job, attempt.definition, self.current[job.stage.name])
            reasons += [f"{key} changed in the spec" for key in keys]
        if attempt.values or self.plan.grid.derive or job.stage.shared:
            now = values_of(self.plan, job) | {"implied": job.unit.params}
            reasons += [f"{value} changed" for value in self._values(attempt.values, now)]
        if (attempt.consumed or job.own) and attempt.consumed.keys() != {need.key for need in job.needs}:
            reasons.append("its earlier stages or its reference are no longer the same")
        reasons += self.in_metrics(job, attempt) if job.own else ()
        if not reasons and (words := self.in_spelling(job, attempt)):
            reasons.append(f"it would now get a value in another spelling: {' '.join(words)[:200]}")
        return reasons

    def in_spelling(self, job: Job, attempt: Attempt) -> list[str]:
        """Return the words that differ, as `1` does from `1.0`. Neither ids nor definitions tell those apart."""
        if self.spelt_alike[attempt.launch - 1]:
            return []
        then = attempt.values.get("spelt", [])
        now = self.plan.grid.secrets.hide(respelt(self.plan.grid, job.stage, job.unit))
        return [word for word in (*now, *then) if (word in now) != (word in then)]

    def in_metrics(self, job: Job, attempt: Attempt) -> dict[str, Any]:
        """Map a reason to the new metrics, for each earlier stage whose metrics the attempt used and now differ."""
        groups = {"own": job.own, "reference": job.reference or ()}
        earlier = {(kind, j.stage.name): self.state.last(j.key) for kind in groups for j in groups[kind]}
        if not any(other and other.reread for other in earlier.values()):
            return {}
        is_traced = "spelling" in self.state.launches[attempt.launch - 1]["provenance"]
        return {
            f"the metrics of {whose[1]}, which it got from `metrics_of`, are now read otherwise": other.metrics
            for replica in attempt.replicas
            for whose, then in self.on_disk.metrics_given(replica.dir, is_traced).items()
            if (other := earlier.get(whose)) and canonical(other.metrics or {}) != canonical(then)
        }

    def between_attempts(self, job: Job, chain: list[Attempt]) -> list[str]:
        """List what changed in the spec since the checkpoint was begun. Only `--stale keep` goes on from there."""
        changed = []
        for earlier, later in itertools.pairwise(chain):
            if {earlier.definition, later.definition} <= self.definitions.keys():
                changed += self._keys(job, earlier.definition, later.definition)
            elif earlier.definition != later.definition:
                changed.append(f"stages.{job.stage.name}")
            changed += self._values(earlier.values, later.values)
            if earlier.consumed != later.consumed:
                changed.append("its earlier stages or its reference")
        return [f"{what} changed {_BETWEEN}" for what in dict.fromkeys(changed)]

    def _keys(self, job: Job, old: str, new: str) -> list[str]:
        keys = _differing(self.definitions[old], self.definitions[new])
        return [f"stages.{job.stage.name}.{key}" for key in keys]

    def _values(self, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
        old, new = unrecorded.comparable(old, new, self.plan.grid.secrets, self.suspects)
        derived = _differing(old.get("derived", {}), new.get("derived", {}))
        before, after = old.get("implied", {}), new.get("implied", {})
        implied = [name for name in _differing(before, after) if name in before and name in after]
        shared = _differing(old.get("shared", {}), new.get("shared", {}))
        return [
            *(f"the derived parameter '{name}'" for name in derived),
            *(f"the implied value of '{name}'" for name in implied),
            *(f"the value that it gets for '{name}'" for name in shared),
        ]

    def digests(self, job: Job, attempt: Attempt) -> Iterator[str]:
        """Yield a digest of all that `--stale keep` agrees to, then the others that format 1 may have for the same."""
        needs = sorted(need.key for need in job.needs)
        files = self.changed_files(attempt.code).items()
        hashes = {name: now and (parts_of(now)[1] or now) for name, now in files}
        hashes |= self.in_metrics(job, attempt)
        hashes |= dict.fromkeys(self.in_spelling(job, attempt))
        yield digest([self.current[job.stage.name], values_of(self.plan, job), needs, hashes])
        values = values_of(self.plan, job, with_secrets=True)
        for definition in () if self.in_metrics(job, attempt) else self.equivalent[job.stage.name]:
            yield digest([definition, values, needs, {name: now and in_format_1(now) for name, now in files}])
        for definition in self.equivalent[job.stage.name]:
            yield digest([definition, public_values(values, self.suspects), needs, hashes])


def _chain(history: History) -> list[Attempt]:
    """Return the last attempt, after those whose checkpoint it went on from."""
    return history.attempts[history.superseded() :]


def _stopped_along(state: State, job: Job, ended_early: set[str]) -> bool:
    skip = job.key in state.jobs and state.jobs[job.key].skip
    return bool(skip and skip[0] in ended_early and state.is_settled(job.key))


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [k for k in old | new if k not in old or k not in new or canonical(old[k]) != canonical(new[k])]


def assess(
    plan: Plan,
    jobs: list[Job],
    wanted: Collection[Job],
    state: State,
    on_disk: DiskView,
    policy: str | None = None,
    rerun: Collection[str] = (),
    lifted: Collection[str] = (),
) -> Assessment:
    """Decide which recorded results still stand, and which jobs must run.

    `policy` is `--stale`; `rerun` names the stages to execute again. Both apply to `wanted` alone.
    `lifted` are jobs whose early stop no longer holds, in the grid or not.
    """
    changes, assessment = _Changes(plan, state, on_disk), Assessment(lifted=set(lifted))
    standing: dict[str, int] = {}  # the attempt of each job whose result stays
    ended_early: set[str] = set()  # stopped by a search, or after such a stage
    for job in jobs:
        attempt, is_wanted = state.last(job.key), job in wanted
        if any(need.key in ended_early for need in job.needs):
            ended_early.add(job.key)
            assessment.reset += [job.key] if attempt else []
            continue
        if attempt is None:
            assessment.todo += [job] if is_wanted else []
            continue
        forced = job.key in lifted or (is_wanted and job.stage.name in rerun)
        outdated = any(
            need.key in attempt.consumed and standing.get(need.key) != attempt.consumed[need.key]
            for need in job.needs
        )
        chain = _chain(state.jobs[job.key])
        news = [] if forced or outdated else changes.in_code(chain) + changes.in_spec(job, attempt)
        reasons = [] if forced or outdated else news + changes.between_attempts(job, chain)
        if not attempt.status.is_final:
            # Going on from a checkpoint that other code wrote would give a result of neither version.
            launch, is_cut_off = (
                state.launches[attempt.launch - 1],
                attempt.status in (Status.LOST, Status.CANCELLED),
            )
            is_far = attempt.status == Status.LOST and attempt.replicas[0].node != launch["holder"]["host"]
            mixed = bool(is_wanted and reasons and (is_far or on_disk.has_files(attempt.checkpoint)))
            if mixed and policy == "keep":
                assessment.continued.add(job)
            elif mixed and is_cut_off and not policy and is_frozen(launch) and changes.in_code(chain):
                assessment.undecided[job] = (
                    reasons  # that launch invited edits, so they must not cost its work
                )
            elif mixed:
                assessment.restarted[job] = reasons
            # A node may hold a checkpoint of which the results folder has nothing yet.
            may_be_mixed = attempt.status == Status.LOST and is_wanted and reasons and policy != "keep"
            again = bool(forced or outdated or may_be_mixed or job in assessment.restarted)
        elif not all(on_disk.has_folder(replica.dir) for replica in attempt.replicas):
            assessment.deleted.append(job)
            again = True
        else:
            again = forced or outdated or bool(reasons and is_wanted and policy == "rerun")
        if again:
            assessment.reset.append(job.key)
        if again or not attempt.status.is_final:
            assessment.todo += [job] if is_wanted else []
            continue
        standing[job.key] = attempt.number
        ended_early.update([job.key] if attempt.status == Status.STOPPED else [])
        if not reasons:
            assessment.standing_code.add(attempt.code or "")
            continue
        assessment.stale.add(job.key)
        if is_wanted and news and (state.jobs[job.key].accepted or "") not in changes.digests(job, attempt):
            if policy == "keep":
                assessment.accept[job.key] = next(changes.digests(job, attempt))
            else:
                assessment.undecided[job] = reasons
    # The runs of a trial that were stopped along with another stay so for as long as that one does.
    assessment.todo = [job for job in assessment.todo if not _stopped_along(state, job, ended_early)]
    assessment.stale_in_grid = len(assessment.stale)
    for key in state.jobs.keys() - {job.key for job in jobs}:  # of runs that have left the grid
        if key in lifted:
            assessment.reset.append(key)
        elif state.last(key) and (key in state.stale or changes.in_code(_chain(state.jobs[key]))):
            assessment.stale.add(key)
    return assessment
