"""The pace at which a head submits, polls and cancels."""

from sweeps.schedule.ledger import Node, Shape
from sweeps.schedule.pool_size import pool_use
from sweeps.slurm.slurm_commands import QueuedJob
from sweeps.slurm.workers import MOST_WAITING, Workers
from sweeps.spec.model import Need


def queue(**states):
    return [QueuedJob(key, state, "", "1:00", "") for key, state in states.items()]


def with_jobs(*keys, most=16):
    workers = Workers(most)
    for key in keys:
        workers.submitted(key, 0)
    return workers


def test_few_jobs_wait_unless_one_stage_needs_more():
    workers = with_jobs("a", "b", most=8)
    assert [workers.to_submit(needed, 1, 0) for needed in (1, 3, 100)] == [0, 1, MOST_WAITING - 2]
    assert workers.to_submit(100, 6, 0) == 4
    workers.see_nodes("abcdefg", 1)
    assert workers.to_submit(100, 1, 1) == 1


def test_an_hour_of_waiting_takes_few_looks_at_the_queue_and_few_refused_submissions():
    workers, polls, tries = with_jobs("a"), 0, 0
    for now in range(3600):
        if now >= workers.poll_at:
            polls += 1
            workers.see_queue(queue(a="PENDING"), now)
        if workers.to_submit(5, 1, now):
            tries += 1
            workers.refused(now)
    assert 30 <= polls <= 36 and 6 <= tries <= 12


def test_only_jobs_that_never_became_nodes_are_failures():
    workers = with_jobs("preempted", "requeued", "broken", "needless")
    workers.see_nodes(["preempted", "requeued"], 1)
    workers.see_nodes([], 2)
    workers.cancelled("needless", 2)
    workers.see_queue(queue(requeued="PENDING"), 3)
    assert workers.failures == ["broken"] and workers.coming == ["requeued"]
    workers.see_nodes(["requeued"], 4)
    assert not workers.failures


def test_nothing_is_submitted_after_three_failures_in_a_row():
    workers = with_jobs("a", "b", "c")
    workers.see_queue(queue(c="RUNNING"), 1)
    assert workers.to_submit(5, 1, 1) and not workers.to_cancel(5, 500)
    assert workers.to_cancel(5, 700) == ["c"]
    workers.cancelled("c", 700)
    assert workers.failures == ["a", "b", "c"] and not workers.to_submit(5, 1, 10_000)


def test_a_waiting_job_keeps_its_place_through_a_lull():
    workers = with_jobs("old", "new")
    assert not workers.to_cancel(0, 0) and not workers.to_cancel(2, 50) and not workers.to_cancel(1, 100)
    assert workers.to_cancel(1, 161) == ["new"]


def test_workers_that_come_for_nothing_come_ever_more_seldom():
    workers, count = Workers(1), 0
    for now in range(3600):
        if workers.to_submit(1, 1, now):
            count += 1
            workers.submitted("a", now)
            workers.see_nodes(["a"], now)
            workers.cancelled("a", now)
            workers.see_queue([], now)
    assert 6 <= count <= 12


def test_the_pool_is_sized_by_packing_the_backlog():
    like = Node("new", ("new",), {"CPU": 8, "GPU": 1}, gpu_bytes=(40 << 30,))
    small = Shape((Need(1, 0.0001, gpu_memory=10 << 30),), seconds=60)
    assert pool_use([small] * 9, [], like, 16, 0).new == 3 and pool_use([small] * 9, [], like, 2, 0).new == 2
    idle = [Node(key, (key,), like.resources, ends=ends) for key, ends in (("late", 100), ("soon", 10))]
    pair = Shape((Need(1, 1),) * 3, seconds=60)
    assert pool_use([pair], idle, like, 16, 0) == (2, 3, {"late"}, {"late"})
