"""The controller under random endings, node losses, additions, cancellations and restarts."""

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.simulation import Simulation
from sweeps.backends.base import Withdrawn
from sweeps.engine.control.controller import LOST_RETRIES
from sweeps.engine.control.orders import CancelJobs, Interrupt, KillAll, StopEarly, Tick
from sweeps.schedule.ledger import Node
from sweeps.status import Status

STAGES = {
    "data": {"command": "true", "per": []},
    "train": {"command": "true", "cpus": "{cpus}", "gpus": "{gpus}", "replicas": "{replicas}", "retries": 1},
    "audit": {"command": "true", "exclusive": "{alone}"},
}
KINDS = {
    "small": {},
    "wide": {"cpus": 2},
    "half": {"gpus": 0.5},
    "pair": {"gpus": 1, "replicas": 2},
    "alone": {"alone": True},
}
SPEC = {
    "params": {"cpus": 1, "gpus": 0, "replicas": 1, "alone": False},
    "grid": {"kind": {"cases": KINDS}, "n": [1, 2]},
    "reference": {"kind": "small"},
    "stages": STAGES,
}
NODES = [
    Node(name, (name,), {"CPU": cpus, "GPU": gpus})
    for name, cpus, gpus in (("a", 2, 2), ("b", 3, 1), ("c", 1, 0))
]
PICK = st.integers(0, 100)


def pick(items, index):
    return list(items)[index % len(items)]


class Launches(RuleBasedStateMachine):
    """`Simulation` checks each start: nothing runs twice or too early, and no resource is given out twice."""

    @initialize(max_parallel=st.sampled_from([1, 3, 100]))
    def begin(self, max_parallel):
        self.sim = Simulation(SPEC | {"max_parallel": max_parallel}, NODES)

    @rule(chosen=st.sets(PICK, min_size=1, max_size=8))
    def add(self, chosen):
        jobs = {pick(self.sim.jobs.values(), index) for index in chosen}
        for _ in STAGES:
            jobs |= {need for job in jobs for need in job.needs}
        self.sim.add(job for job in self.sim.jobs.values() if job in jobs)

    @precondition(lambda self: self.sim.running)
    @rule(index=PICK, status=st.sampled_from([Status.OK] * 4 + [Status.FAILED, Status.TIMEOUT, Status.LOST]))
    def end(self, index, status):
        self.sim.end(pick(self.sim.running, index), status)

    @precondition(lambda self: self.sim.stopping)
    @rule(index=PICK)
    def obey(self, index):
        self.sim.end(pick(sorted(self.sim.stopping), index), Status.CANCELLED)

    @precondition(lambda self: self.sim.running)
    @rule(index=PICK)
    def withdraw(self, index):
        key = pick(self.sim.running, index)
        self.sim.folders.difference_update(self.sim.running.pop(key).dirs)
        self.sim.stopping.discard(key)
        self.sim.send(Withdrawn(key))

    @rule(chosen=st.sets(PICK, max_size=4))
    def cancel(self, chosen):
        keys = [pick(self.sim.jobs, index) for index in sorted(chosen)]
        self.sim.send(CancelJobs(keys))
        assert all(key in self.sim.stopping for key in keys if key in self.sim.running)

    @precondition(lambda self: self.sim.running)
    @rule(index=PICK)
    def stop_early(self, index):
        key = pick(self.sim.running, index)
        self.sim.send(StopEarly(key, self.sim.state.running[key].number, "behind"))

    @rule(node=st.sampled_from(NODES))
    def lose_or_gain(self, node):
        self.sim.lose(node.id) if node.id in self.sim.nodes else self.sim.join(node)

    @rule(seconds=st.sampled_from([1, 100]))
    def wait(self, seconds):
        self.sim.now += seconds
        self.sim.send(Tick(list(self.sim.nodes.values())))

    @rule()
    def restart(self):
        self.sim.restart()

    @invariant()
    def nothing_is_lost(self):
        state = self.sim.replayed()
        assert {key for key in self.sim.jobs if state.outcome(key)[0] == Status.OK} == self.sim.succeeded
        assert state.jobs == self.sim.state.jobs
        assert self.sim.controller.progress.left.total() == len(self.sim.controller.unfinished)

    def teardown(self):
        """From wherever it is, it finishes once the nodes are back and nothing more goes wrong."""
        if not (sim := getattr(self, "sim", None)):
            return
        if sim.controller.halted:  # no node could hold what was left
            sim.restart()
        for node in NODES:
            node.id in sim.nodes or sim.join(node)
        for _ in range(2):  # what was being cancelled has to be asked for again
            sim.add(sim.jobs.values())
            while sim.running:
                sim.end(next(iter(sim.running)))
        assert sim.controller.is_done
        stopped = {key for key in sim.jobs if sim.status(sim.jobs[key]) == Status.STOPPED}
        for job in sim.jobs.values():
            stopped |= {job.key for need in job.needs if need.key in stopped}
        assert sim.succeeded == sim.jobs.keys() - stopped
        assert all(node.free == node.emptied().free for node in sim.nodes.values())


TestLaunches = Launches.TestCase
TestLaunches.settings = settings(max_examples=60, stateful_step_count=50, phases=[Phase.generate])


def one_job(nodes=NODES, **keys):
    sim = Simulation({"stages": {"work": {"command": "true", **keys}}}, nodes)
    sim.add(sim.jobs.values())
    return sim, *sim.jobs


def test_a_lost_attempt_is_tried_again_on_another_node_if_there_is_one():
    for nodes, expected in ((NODES, 2), (NODES[:1], 1)):
        sim, key = one_job(nodes)
        places = []
        for _ in range(2):
            places.append(sim.running[key].allocations[0].node.id)
            sim.end(key, Status.LOST)
        assert len(set(places)) == expected


def test_losses_and_failures_have_their_own_allowances():
    sim, key = one_job(retries=1)
    for status in [Status.LOST] * LOST_RETRIES + [Status.FAILED] * 2:
        assert not sim.controller.is_done
        sim.end(key, status)
    assert sim.controller.is_done and sim.state.outcome(key)[0] == Status.FAILED


def test_a_cancelled_attempt_that_never_started_is_recorded_as_cancelled():
    sim, key = one_job()
    sim.send(CancelJobs([key]))
    sim.running.pop(key)
    sim.send(Withdrawn(key))
    assert sim.controller.is_done and sim.replayed().outcome(key)[0] == Status.CANCELLED


def test_the_first_interrupt_stops_and_the_second_kills():
    sim, key = one_job()
    assert KillAll() not in sim.send(Interrupt(2)) and sim.stopping == {key}
    assert KillAll() in sim.send(Interrupt(2))
    sim.end(key, Status.CANCELLED)
    assert sim.controller.is_done and len(sim.started) == 1


def test_a_retry_that_goes_on_from_older_code_names_both_versions_and_halts():
    sim, key = one_job(retries=1)
    sim.checkpoints.add(sim.running[key].checkpoint)
    sim.end(key, Status.FAILED, files={"train.py": "a" * 64})
    sim.end(key, files={"train.py": "b" * 64})
    assert sim.state.code[sim.state.last(key).code] == {"train.py": f"{'a' * 64} then {'b' * 64}"}
    assert sim.controller.halted and "train.py changed during the sweep" in sim.notices[0]


def test_a_job_that_is_cancelled_and_added_again_still_waits_for_all_that_it_needs():
    sim = Simulation(SPEC | {"max_parallel": 1}, NODES)
    audit = next(job for job in sim.jobs.values() if job.name.startswith("kind=wide,n=1:audit"))
    sim.add(sim.jobs.values())
    sim.send(CancelJobs([audit.key]))
    sim.add([audit])
    while sim.running:
        sim.end(next(iter(sim.running)))
    assert sim.succeeded == sim.jobs.keys()
