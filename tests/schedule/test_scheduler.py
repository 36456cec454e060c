"""The scheduler on invented clusters."""

import heapq
from collections import Counter

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from support.simulation import Simulation
from sweeps.backends.replicas import local_view
from sweeps.engine.control.attempts import first_cause
from sweeps.node.attempt import Outcome
from sweeps.node.cores import preference
from sweeps.plan.jobs import build_jobs
from sweeps.schedule.fit import explain_misfit, misfits, shape_for
from sweeps.schedule.ledger import UNIT, Ledger, Node, Shape
from sweeps.schedule.scheduler import Scheduler
from sweeps.spec.load import load_plan
from sweeps.spec.model import Need
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status


def nodes_of(*sizes):
    return [Node(str(i), (f"node{i}",), {"CPU": cpus, "GPU": gpus}) for i, (cpus, gpus) in enumerate(sizes)]


def simulate(spec, nodes, seconds=lambda job: 1, status=lambda job: "ok"):
    """Each attempt's (start, end, job), and the jobs that were skipped. Checks the rules at every step."""
    launch = Simulation(spec, nodes)
    shapes = {
        shape_for(setup_of(job.stage, job.unit.params), launch.gpus): "" for job in launch.jobs.values()
    }
    if misfits(shapes, nodes):
        return None
    ends, attempts = [], []
    launch.add(launch.jobs.values())
    while not launch.controller.is_done:
        for job in launch.started[len(attempts) :]:
            assert all(launch.status(other).is_finished for other in job.after or ())
            attempts.append((launch.now, launch.now + seconds(job), job))
            heapq.heappush(ends, (attempts[-1][1], len(attempts), job))
        assert ends, "deadlock"
        launch.now, _, job = heapq.heappop(ends)
        launch.end(job.key, Status(status(job)))
    skipped = [job for job in launch.jobs.values() if launch.status(job) == Status.SKIPPED]
    assert all(launch.status(job).is_finished for job in launch.jobs.values())
    assert all(any(launch.status(need) != Status.OK for need in job.needs) for job in skipped)
    return attempts, skipped


stages = st.fixed_dictionaries(
    {"command": st.just("echo {args}")},
    optional={
        "cpus": st.sampled_from([0.5, 1, 2]),
        "gpus": st.sampled_from([0.5, 1, "auto"]),
        "exclusive": st.booleans(),
        "replicas": st.sampled_from([2, 3, [{"cpus": 2}, {"gpus": 1}]]),
        "per": st.sampled_from([[], ["a"], ["b"]]),
        "retries": st.integers(0, 1),
    },
)


@settings(max_examples=300)
@given(
    st.lists(stages, min_size=1, max_size=4),
    st.fixed_dictionaries(
        {},
        optional={
            "reference": st.sampled_from([{"a": 3}, {"a": 1, "b": 2}]),
            "max_parallel": st.integers(1, 3),
            "repeats": st.just(2),
            "order": st.sampled_from(["shuffled", "listed"]),
        },
    ),
    st.lists(st.tuples(st.integers(2, 4), st.integers(0, 2)), min_size=1, max_size=3),
    st.randoms(use_true_random=True),
)
def test_every_schedule_finishes_within_its_means(stages, keys, sizes, random):
    spec = {
        "grid": {"a": [1, 2, 3], "b": [1, 2]},
        "stages": {f"s{i}": s for i, s in enumerate(stages)},
        **keys,
    }
    statuses = ["ok"] * 8 + ["failed", "lost"]
    assume(
        simulate(spec, nodes_of(*sizes), lambda _: random.randint(1, 5), lambda _: random.choice(statuses))
    )


def starts(stage, sizes, values):
    spec = {"grid": {"z": {"zip": {"i": list(range(len(values))), "v": values}}}, "stages": {"go": stage}}
    attempts, _ = simulate(spec, nodes_of(*sizes), lambda job: 3 if job.unit.params["i"] == 0 else 1)
    return [start for start, _, _ in sorted(attempts, key=lambda attempt: attempt[2].priority)]


def test_a_wide_or_exclusive_stage_is_not_overtaken():
    assert starts({"command": "echo", "cpus": "{v}"}, [(2, 0)], [1, 2, 1, 1]) == [0, 3, 4, 4]
    assert starts({"command": "echo", "exclusive": "{v}"}, [(2, 0)], [False, True, False]) == [0, 3, 4]
    assert starts({"command": "echo", "gpus": "{v}"}, [(9, 1)], [0.5, 1, 0.5]) == [0, 3, 4]


def test_later_work_fills_what_the_head_of_the_queue_does_not_need():
    assert starts({"command": "echo", "gpus": "{v}", "cpus": 1}, [(3, 1)], [1, 1, 0, 0]) == [0, 3, 0, 1]


def test_longest_first_reaches_the_least_possible_time():
    times = [44.5, 59.6, 74.4, 88.7, 116.7, 59.9, 75.4, 90.1, 118.3]
    spec = {"grid": {"t": times}, "stages": {"go": {"command": "echo {t}", "gpus": 1}}}
    for keys, expected in (({}, 162.8), ({"cost": "t"}, 118.3)):
        attempts, _ = simulate(spec | keys, nodes_of((8, 8)), lambda job: job.unit.params["t"])
        assert round(max(end for _, end, _ in attempts), 1) == expected


def test_a_failed_reference_skips_the_audits_that_wait_for_it_and_no_training():
    spec = {
        "grid": {"a": [1, 2]},
        "reference": {"a": 2},
        "stages": {s: {"command": "echo {a}"} for s in "ta"},
    }
    attempts, skipped = simulate(
        spec, nodes_of((1, 0)), status=lambda job: "lost" if job.name == "a=2:t" else "ok"
    )
    assert Counter(job.name for _, _, job in attempts) == {"a=1:t": 1, "a=2:t": 4}
    assert sorted(job.name for job in skipped) == ["a=1:a", "a=2:a"]


def test_replicas_that_first_fit_would_strand_are_placed():
    ledger = Ledger(nodes_of((4, 1), (1, 1)))
    assert [allocation.node.id for allocation in ledger.take(Shape((Need(cpus=4), Need(gpus=1))), {})] == [
        "0",
        "1",
    ]


def test_a_misfit_says_what_would_fit():
    assert "at most 3 replicas" in explain_misfit(Shape((Need(),) * 5), nodes_of((2, 0), (1, 0)))
    assert "`gpus: auto`" in explain_misfit(Shape((Need(gpus=1),)), nodes_of((2, 0)))


def test_cores_are_shared_with_a_hyperthread_as_late_as_possible():
    cores = [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert preference(cores, 1)[:4] == [0, 1, 2, 3] and preference(cores, 4)[:4] == [3, 2, 1, 0]


def test_cuda_local_rank_is_each_replicas_own_gpu():
    assert local_view([["5", "6"], [], ["2", "3"]]) == (["5", "2", "6", "3"], [0, 2, 1])
    assert local_view([["1"], ["1"]]) == (["1"], [0, 0])


def test_a_replica_that_only_lost_its_peer_is_not_the_cause():
    ends = [
        ("cancelled", "stopped", 0),
        ("failed", "Connection closed by peer", 1),
        ("failed", "NaN", 3),
        ("failed", "bug", 2),
    ]
    assert first_cause([Outcome(Status(s), e, failed_at=t) for s, e, t in ends]) == 3


def test_a_failure_is_tried_again_as_often_as_retries_says():
    spec = {"stages": {"go": {"command": "echo", "retries": 1}}}
    assert len(simulate(spec, nodes_of((1, 0)), status=lambda _: "failed")[0]) == 2


def test_what_another_job_holds_is_not_given_out():
    nodes = nodes_of((1, 0), (1, 0))
    nodes[0].foreign = {"CPU": UNIT}
    assert Ledger(nodes).take(Shape((Need(),)), {})[0].node is nodes[1]


def test_a_runs_next_stage_prefers_the_node_of_its_last():
    plan = load_plan({"grid": {"a": [1, 2]}, "stages": {name: {"command": "echo {a}"} for name in "ta"}})
    scheduler = Scheduler(Ledger(nodes_of((1, 0), (1, 0))), lambda _: Shape((Need(),)))
    scheduler.add(build_jobs(plan)[0])
    for job in scheduler.start_next():
        scheduler.finish(job, ok=job.name == "a=1:t")
    (audit,) = scheduler.start_next()
    assert scheduler.allocations[audit][0].node.id == "0"


def test_ray_gets_a_bounded_number_of_task_names_as_it_keeps_metrics_for_each():
    from sweeps.backends.ray.backend import task_name

    spec = {"grid": {"n": {"range": {"from": 1, "to": 6000}}}, "stages": {"work": {"command": "true {n}"}}}
    jobs, given = build_jobs(load_plan(spec))[0], set()
    names = [task_name(job.name, given) for job in [*jobs, jobs[0]]]
    assert names[4999:5001] == ["n=5000:work", "*:work"] and len(set(names)) == 5001
    assert names[-1] == "n=1:work"  # a retry keeps its name


def test_a_head_without_cpus_is_told_so_and_not_blamed_on_labels():
    assert "no node of the cluster has CPUs" in explain_misfit(Shape((Need(),)), [])
