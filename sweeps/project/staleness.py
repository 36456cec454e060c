"""Which recorded results still stand, and what must therefore run."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.bundle import comes_from_bundle
from sweeps.node.sources import BUNDLED, MATCHES, is_checked
from sweeps.plan.jobs import Job
from sweeps.spec.model import Plan, StageSpec
from sweeps.store.state import Attempt, State
from sweeps.values import canonical, digest


class World(NamedTuple):
    """What is on disk now. Folders are relative to the results folder."""

    fingerprint: Callable[[str], str | None]
    has_folder: Callable[[str], bool]
    has_files: Callable[[str], bool]


@dataclass
class Verdict:
    todo: list[Job] = field(default_factory=list)
    reset: list[str] = field(default_factory=list)  # jobs whose attempts no longer count
    accept: dict[str, str] = field(default_factory=dict)
    stale: set[str] = field(default_factory=set)  # jobs whose results stay, though stale
    stale_in_grid: int = 0
    undecided: dict[Job, list[str]] = field(default_factory=dict)  # stale, with the reasons
    deleted: list[Job] = field(default_factory=list)
    restarted: dict[Job, list[str]] = field(default_factory=dict)  # their checkpoints are out of date
    continued: set[Job] = field(default_factory=set)  # the same, but told to go on from them
    standing_code: set[str] = field(default_factory=set)  # of the results that stay


def definition_of(plan: Plan, stage: StageSpec) -> dict[str, Any]:
    """Only keys that the spec gives, so that a key added in a later release makes nothing stale."""
    keys = {name: value for name, value in stage.keys.items() if name not in ("timeout", "retries")}
    if "call" in keys and comes_from_bundle(keys["call"], plan.project):
        keys["bundled"] = True
    return keys


def is_bundled(plan: Plan) -> bool:
    return any("bundled" in definition_of(plan, stage) for stage in plan.stages)


def values_of(plan: Plan, job: Job) -> dict[str, Any]:
    """The parameters that can change while the id stays the same."""
    params = job.unit.params
    groups = (("derived", plan.grid.derive), ("implied", plan.grid.implied))
    return {kind: {name: params[name] for name in names if name in params} for kind, names in groups if names}


def shown(name: str) -> str:
    if name.startswith(MATCHES):
        return f"the list of files that match {name.removeprefix(MATCHES)}"
    return f"the bundled {name.removeprefix(BUNDLED)}" if name.startswith(BUNDLED) else name


class _Judge:
    def __init__(self, plan: Plan, state: State, world: World) -> None:
        self.plan, self.state = plan, state
        self.fingerprint = functools.cache(world.fingerprint)
        self.definitions = {stage.name: definition_of(plan, stage) for stage in plan.stages}
        self.digests = {name: digest(definition) for name, definition in self.definitions.items()}
        self.changed_files = functools.cache(self._changed_files)

    def _changed_files(self, code: str | None) -> dict[str, str | None]:
        files = self.state.code.get(code or "", {}).items()
        return {
            name: now for name, then in files if is_checked(name) and (now := self.fingerprint(name)) != then
        }

    def changes(self, job: Job, attempt: Attempt) -> list[str]:
        files = self.changed_files(attempt.code).items()
        reasons = [f"{shown(name)} {'changed' if now else 'is gone'}" for name, now in files]
        if attempt.definition != self.digests[job.stage.name]:
            keys = _differing(self.state.definitions[attempt.definition], self.definitions[job.stage.name])
            reasons += [f"stages.{job.stage.name}.{key} changed in the spec" for key in keys]
        if attempt.values or self.plan.grid.derive:
            then, now = attempt.values, values_of(self.plan, job)
            names = _differing(then.get("derived", {}), now.get("derived", {}))
            reasons += [f"the derived parameter '{name}' changed" for name in names]
            before = then.get("implied", {})
            after = {name: job.unit.params[name] for name in before if name in job.unit.params}
            reasons += [
                f"the implied value of '{name}' changed"
                for name in _differing(before, after)
                if name in after
            ]
        if (attempt.consumed or job.own) and attempt.consumed.keys() != {need.key for need in job.needs}:
            reasons.append("its earlier stages or its reference are no longer the same")
        return reasons

    def basis(self, job: Job, attempt: Attempt) -> str:
        """All that `--stale keep` agrees to. Any further change gives another digest."""
        needs = sorted(need.key for need in job.needs)
        files = self.changed_files(attempt.code)
        return digest([self.digests[job.stage.name], values_of(self.plan, job), needs, files])


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [k for k in old | new if k not in old or k not in new or canonical(old[k]) != canonical(new[k])]


def assess(
    plan: Plan,
    jobs: list[Job],
    wanted: Collection[Job],
    state: State,
    world: World,
    policy: str | None = None,
    rerun: Collection[str] = (),
) -> Verdict:
    """`policy` is `--stale`; `rerun` names the stages to execute again. Both apply to `wanted` alone."""
    judge, verdict = _Judge(plan, state, world), Verdict()
    standing: dict[str, int] = {}  # the attempt of each job whose result stays
    for job in jobs:
        attempt, is_wanted = state.last(job.key), job in wanted
        if attempt is None:
            verdict.todo += [job] if is_wanted else []
            continue
        forced = is_wanted and job.stage.name in rerun
        outdated = any(
            need.key in attempt.consumed and standing.get(need.key) != attempt.consumed[need.key]
            for need in job.needs
        )
        reasons = [] if forced or outdated else judge.changes(job, attempt)
        if attempt.status != "ok":
            # Going on from a checkpoint that other code wrote would give a result of neither version.
            mixed = bool(is_wanted and reasons and world.has_files(attempt.checkpoint))
            if mixed and policy == "keep":
                verdict.continued.add(job)
            elif mixed:
                verdict.restarted[job] = reasons
            again = forced or outdated or job in verdict.restarted
        elif not all(world.has_folder(replica.dir) for replica in attempt.replicas):
            verdict.deleted.append(job)
            again = True
        else:
            again = forced or outdated or bool(reasons and is_wanted and policy == "rerun")
        if again:
            verdict.reset.append(job.key)
        if again or attempt.status != "ok":
            verdict.todo += [job] if is_wanted else []
            continue
        standing[job.key] = attempt.number
        if not reasons:
            verdict.standing_code.add(attempt.code or "")
            continue
        verdict.stale.add(job.key)
        if is_wanted and (basis := judge.basis(job, attempt)) != state.jobs[job.key].accepted:
            if policy == "keep":
                verdict.accept[job.key] = basis
            else:
                verdict.undecided[job] = reasons
    verdict.stale_in_grid = len(verdict.stale)
    for key in state.jobs.keys() - {job.key for job in jobs}:  # of runs that have left the grid
        if (attempt := state.last(key)) and (key in state.stale or judge.changed_files(attempt.code)):
            verdict.stale.add(key)
    return verdict
