"""The controller against an invented cluster, with a list for a journal. Every step is held to the rules."""

import json
from collections import Counter

from sweeps.backends.base import Ended, NodeJoined, NodeLeft, Notice
from sweeps.engine.control.attempts import end_events
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.control.orders import AddJobs, Record, StartAttempt, StopAttempt
from sweeps.node.attempt import Outcome
from sweeps.node.tracing.dependencies import Paths
from sweeps.plan.jobs import build_jobs
from sweeps.project.staleness import DiskView
from sweeps.spec.load import load_plan
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal.state import State

LAUNCH = json.dumps({"event": "launch", "time": 0, "definitions": {}})


class Simulation:
    def __init__(self, spec, nodes, **limits):
        self.plan, self.limits, self.now = load_plan(spec), limits, 0
        self.jobs = {job.key: job for job in build_jobs(self.plan)[0]}
        self.nodes, self.gpus = {node.id: node for node in nodes}, sum(len(node.gpus) for node in nodes)
        self.lines, self.started, self.notices = [], [], []
        self.succeeded, self.folders, self.checkpoints = set(), set(), set()
        self.restart()

    def replayed(self):
        state = State()
        for line in self.lines:
            state.apply(json.loads(line))
        return state

    def restart(self):
        """The launcher is killed, and a new one has only the journal."""
        self.running, self.stopping, state = {}, set(), self.replayed()
        for key, attempt in state.running.items():
            lost = [Outcome(Status.LOST, "abandoned")] * len(attempt.replicas)
            self.lines += map(json.dumps, end_events(state, key, lost, None))
        self.lines.append(LAUNCH)
        self.state = self.replayed()
        disk = DiskView(lambda _: None, self.folders.__contains__, self.checkpoints.__contains__)
        limits = Limits(self.gpus, self.plan.max_parallel, **self.limits)
        self.controller = Controller(self.plan, self.state, disk, {}, limits, Consistency(self.state))
        for node in list(self.nodes.values()):
            self.join(node)

    def status(self, job):
        return self.state.outcome(job.key)[0]

    def add(self, jobs):
        return self.send(AddJobs(list(jobs)))

    def join(self, node):
        self.nodes[node.id] = node = node.emptied()
        return self.send(
            NodeJoined(node, {"cpu": "invented"}, Paths("/project", "/bundle", "/results"), True)
        )

    def lose(self, node_id):
        node = self.nodes.pop(node_id)
        self.send(NodeLeft(node_id, "it died"))
        for key, attempt in list(self.running.items()):
            if any(allocation.node is node for allocation in attempt.allocations):
                self.end(key, Status.LOST)

    def end(self, key, status=Status.OK, **fields):
        self.stopping.discard(key)
        self.succeeded |= {key} if status == Status.OK else set()
        outcome = Outcome(status, None if status == Status.OK else "it went wrong", 0, seconds=1, **fields)
        return self.send(Ended(key, [outcome] * len(self.running.pop(key).allocations)))

    def send(self, event):
        orders = self.controller.handle(event, self.now)
        for order in orders:
            match order:
                case Record(line):
                    self.lines.append(json.dumps(line))
                case StartAttempt(attempt):
                    self._start(attempt)
                case StopAttempt(key):
                    assert key in self.running
                    self.stopping.add(key)
                case Notice(text):
                    self.notices.append(text)
        assert self.state.running.keys() == self.running.keys()
        return orders

    def _start(self, attempt):
        job, last = self.jobs[attempt.job], json.loads(self.lines[-1])
        assert (last["event"], last["job"]) == ("start", job.key), "it starts before it is in the journal"
        assert job.key not in self.running and job.key not in self.succeeded, "it runs twice"
        assert self.succeeded >= {need.key for need in job.needs}
        assert self.folders.isdisjoint(attempt.dirs), "a folder is written twice"
        assert all(
            self.nodes.get(allocation.node.id) is allocation.node for allocation in attempt.allocations
        )
        self.folders.update(attempt.dirs)
        self.running[job.key] = attempt
        self.started.append(job)
        assert len(self.running) <= (self.plan.max_parallel or len(self.running))
        for node in {allocation.node for allocation in attempt.allocations}:
            here = [
                (self.jobs[key], s)
                for key, a in self.running.items()
                for s in a.allocations
                if s.node is node
            ]
            assert sum(allocation.need.cpus for _, allocation in here) <= node.resources["CPU"]
            shares = Counter()
            for _, allocation in here:
                shares.update(dict.fromkeys(allocation.gpus, min(allocation.need.gpus, 1)))
            assert all(gpu < len(node.gpus) and share <= 1 for gpu, share in shares.items())
            jobs = {job for job, _ in here}
            assert len(jobs) == 1 or not any(setup_of(j.stage, j.unit.params).exclusive for j in jobs)
