"""What a change to the spec or the disk does to finished results."""

import pytest

from sweeps.plan.jobs import build_jobs
from sweeps.project.definitions import definition_of, values_of
from sweeps.project.staleness import DiskView, assess
from sweeps.spec.load import load_plan
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.values import digest

STAGES = {"train": {"command": "echo {args}"}, "audit": {"command": "echo"}}
SPEC = {
    "params": {"p": 0},
    "implied": {"p": 0},
    "grid": {"n": [1, 2]},
    "derive": {"d": "2 * n"},
    "reference": {"n": 1},
    "stages": STAGES,
}
WORLD = DiskView(lambda name: "same", lambda folder: True, lambda folder: False)


def finished():
    plan, state = load_plan(SPEC), State()
    definitions = {digest(d): d for d in (definition_of(plan, stage) for stage in plan.stages)}
    state.apply(
        {
            "event": "launch",
            "time": 0,
            "definitions": definitions,
            "spec": SPEC,
            "provenance": {},
            "holder": {"host": "node"},
        }
    )
    for job in build_jobs(plan)[0]:
        record(state, plan, job, 1)
    return state


def record(state, plan, job, number):
    attempt = {"job": job.key, "attempt": number, "time": 1}
    state.apply({
        "event": "start", **attempt, "run": job.unit.name, "checkpoint": "", "resumed": False,
        "replicas": [[job.name, "node"]], "definition": digest(definition_of(plan, job.stage)),
        "values": values_of(plan, job), "consumed": {need.key: state.last(need.key).number for need in job.needs},
    })  # fmt: skip
    state.apply(
        {"event": "end", **attempt, "cause": 0, "replicas": [{"status": "ok"}], "metrics": None, "code": None}
    )


def assessment(changes=None, state=None, on_disk=WORLD, **options):
    plan = load_plan(SPEC | (changes or {}))
    jobs = build_jobs(plan)[0]
    return assess(plan, jobs, set(jobs), state or finished(), on_disk, **options)


def names(jobs):
    return sorted(job.name for job in jobs)


@pytest.mark.parametrize(
    "changes",
    [
        {"stages": STAGES | {"train": STAGES["train"] | {"timeout": 5, "retries": 2}}},
        {"run_name": "other{n}", "order": "shuffled", "max_parallel": 1},
        {"params": {"p": 0, "new": 5}, "implied": {"p": 0, "new": 5}},
    ],
)
def test_these_changes_leave_results_alone(changes):
    found = assessment(changes)
    assert not (found.todo or found.undecided or found.stale)


@pytest.mark.parametrize(
    ("changes", "count", "reason"),
    [
        ({"derive": {"d": "n * n"}}, 2, "derived parameter 'd'"),
        ({"params": {"p": 1}, "implied": {"p": 1}}, 4, "implied value of 'p'"),
        ({"reference": {"n": 2}}, 2, "its reference"),
        ({"stages": STAGES | {"audit": {"command": "echo", "cpus": 2}}}, 2, "stages.audit.cpus"),
    ],
)
def test_these_keep_the_id_but_make_results_stale(changes, count, reason):
    found = assessment(changes)
    assert len(found.undecided) == count and all(reason in causes[0] for causes in found.undecided.values())


def test_what_consumed_a_replaced_attempt_simply_runs_again():
    state, plan = finished(), load_plan(SPEC)
    record(state, plan, build_jobs(plan)[0][0], 2)
    found = assessment(state=state)
    assert names(found.todo) == ["n=1:audit", "n=2:audit"] and not found.undecided


def test_a_deleted_folder_takes_its_consumers_along():
    found = assessment(on_disk=WORLD._replace(has_folder=lambda folder: folder != "n=2:train"))
    assert names(found.todo) == ["n=2:audit", "n=2:train"] and len(found.reset) == 2


def test_runs_that_left_the_grid_are_marked_when_their_code_changes():
    state = finished()
    left = [job.key for job in build_jobs(load_plan(SPEC))[0] if job.name == "n=2:train"]
    state.code["old"], state.last(left[0]).code = {"train.py": "before"}, "old"
    found = assessment({"grid": {"n": [1]}}, state)
    assert found.stale == set(left) and not found.undecided


def test_a_rerun_that_was_interrupted_is_not_forgotten():
    state = finished()
    state.apply({"event": "reset", "jobs": assessment(state=state, rerun=["audit"]).reset})
    assert names(assessment(state=state).todo) == ["n=1:audit", "n=2:audit"]


@pytest.mark.parametrize(
    "further", [{"derive": {"d": "5 * n"}}, {"stages": STAGES | {"train": STAGES["train"] | {"cpus": 2}}}]
)
def test_keeping_lasts_only_until_the_next_change(further):
    state, first = finished(), {"derive": {"d": "3 * n"}}
    state.apply({"event": "accept", "jobs": assessment(first, state, policy="keep").accept})
    assert not assessment(first, state).undecided
    assert "n=1:train" in names(assessment(first | further, state).undecided)


def test_what_was_accepted_of_one_attempt_is_not_accepted_of_the_next():
    state, plan, change = finished(), load_plan(SPEC), {"derive": {"d": "3 * n"}}
    state.apply({"event": "accept", "jobs": assessment(change, state, policy="keep").accept})
    record(state, plan, build_jobs(plan)[0][-1], 2)
    assert names(assessment(change, state).undecided) == ["n=2:audit"]


def test_a_rerun_spares_the_runs_that_were_not_asked_for():
    plan = load_plan(SPEC)
    jobs = build_jobs(plan)[0]
    assert assess(plan, jobs, {jobs[-1]}, finished(), WORLD, rerun=["audit"]).reset == [jobs[-1].key]


def test_a_checkpoint_made_from_a_replaced_attempt_is_set_aside():
    state, plan = finished(), load_plan(SPEC)
    _, train, _, audit = build_jobs(plan)[0]
    state.last(audit.key).status = Status.CANCELLED
    assert assessment(state=state).reset == []
    record(state, plan, train, 2)
    assert assessment(state=state).reset == [audit.key]


def test_a_stage_is_skipped_only_while_its_cause_stands():
    state, plan = finished(), load_plan(SPEC)
    _, train, _, audit = build_jobs(plan)[0]
    state.apply({"event": "reset", "jobs": [audit.key]})
    state.apply({"event": "skip", "jobs": [audit.key], "cause": train.key, "attempt": 1})
    assert state.outcome(audit.key)[0] == "skipped"
    record(state, plan, train, 2)
    assert state.outcome(audit.key)[0] == "pending"
