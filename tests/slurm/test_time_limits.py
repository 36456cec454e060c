"""The controller on nodes that end, and across the heads of one submission."""

import pytest

from support.simulation import Simulation
from sweeps.backends.base import HandOver
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.orders import CancelJobs, Demand, Tick
from sweeps.node.attempt import Outcome
from sweeps.schedule.ledger import Node
from sweeps.status import Status

HOUR = 3600
SEARCH = {
    "stages": {"train": {"command": "echo {x}", "parse": "(?P<loss>.+)"}},
    "search": {"space": {"x": {"from": 0, "to": 1}}, "trials": 12, "method": "random"},
}


def worker(name, ends):
    return Node(name, (name,), {"CPU": 1}, ends=ends, fresh_seconds=0.9 * HOUR)


def sweep(runs, *nodes):
    spec = {"grid": {"n": list(range(runs))}, "stages": {"train": {"command": "true"}}}
    sim = Simulation(spec, nodes, node_seconds=HOUR)
    sim.add(sim.jobs.values())
    return sim


def at(sim, now):
    sim.now = now
    return sim.send(Tick([worker("any", now + HOUR)]))


def places(sim):
    return [attempt.allocations[0].node.id for attempt in sim.running.values()]


def test_a_stage_does_not_start_where_it_could_not_finish():
    sim = sweep(3, worker("old", HOUR))
    at(sim, 1500)
    sim.end(*sim.running, seconds=1500)
    assert places(sim) == ["old"]
    at(sim, 3000)
    sim.end(*sim.running, seconds=1500)
    assert places(sim) == []
    sim.join(worker("new", 3000 + HOUR))
    assert places(sim) == ["new"]


def test_a_stage_that_outlasts_any_worker_starts_on_a_fresh_one():
    sim = sweep(2, worker("old", HOUR))
    at(sim, 1000)
    sim.end(*sim.running, seconds=5 * HOUR)
    assert places(sim) == []
    sim.join(worker("new", 1000 + HOUR))
    assert places(sim) == ["new"]


@pytest.mark.parametrize(
    ("seconds", "saves", "steps", "count", "error"),
    [
        (3500, False, None, 3, "cut off 3 times in a row, after up to 58 min 20 s, and saved no checkpoint"),
        (60, False, None, 10, "cut off 10 times in a row"),
        (3500, True, lambda _: 900, 4, "got no further than before"),
        (3500, True, lambda count: 900 * count, 100, "was cut off 100 times."),
    ],
)
def test_cut_offs_use_no_retries_until_they_are_in_vain(seconds, saves, steps, count, error):
    sim = sweep(1, worker("a", HOUR))
    [key], made = sim.running, 0
    while sim.running:
        made += 1
        sim.checkpoints |= {sim.state.running[key].checkpoint} if saves else set()
        status = Status.LOST if made % 2 else Status.CANCELLED
        sim.end(key, status, seconds=seconds, metrics={"step": steps(made)} if steps else {})
    assert made == count and sim.state.outcome(key)[0] == Status.FAILED and error in sim.state.outcome(key)[1]


def test_the_next_head_leaves_alone_what_failed_or_was_cancelled():
    sim = sweep(4, worker("a", HOUR))
    failed, cut_off, cancelled, pending = sim.jobs
    sim.end(failed, Status.FAILED)
    sim.send(CancelJobs([cancelled]))
    sim.send(HandOver("time is up"))
    sim.end(cut_off, Status.CANCELLED)
    assert sim.controller.is_done and sim.controller.early_status == 143
    sim.goes_on = True
    sim.restart()
    assert sim.state.given_up == {failed, cancelled} and pending not in sim.state.given_up
    sim.goes_on = False  # the user submits it again
    sim.restart()
    assert not sim.state.given_up


@pytest.mark.parametrize(("more", "wanted"), [({}, 12), ({"max_parallel": 5}, 5)])
def test_the_backlog_has_the_trials_that_are_yet_to_be_drawn(more, wanted):
    sim = Simulation(SEARCH | more, [], node_seconds=HOUR)
    sim.answer()
    assert not sim.questions  # a point is drawn only once there is room
    assert [len(order.shapes) for order in at(sim, 1) if isinstance(order, Demand)] == [wanted]


def test_trials_that_wait_for_a_shared_stage_ask_for_no_workers():
    stages = {"data": {"command": "true", "per": []}} | SEARCH["stages"]
    sim = Simulation(SEARCH | {"stages": stages}, [], node_seconds=HOUR)
    sim.answer()
    assert [len(order.shapes) for order in at(sim, 1) if isinstance(order, Demand)] == [1]


@pytest.mark.parametrize(("fields", "halts"), [({}, False), ({"is_unserved": True}, True)])
def test_an_attempt_that_is_lost_before_it_reads_its_edited_script_halts_nothing(fields, halts):
    sim = sweep(1, worker("a", HOUR))
    frozen = Consistency(sim.state, unserved=list)
    outcome = Outcome(Status.LOST, "it died", files={"train.py": "edited"}, **fields)
    frozen.outcome(*sim.jobs.values(), [outcome])
    assert bool(frozen.conflict) == halts
