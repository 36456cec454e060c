"""The controller against an invented cluster, with a list for a journal. Every step is held to the rules."""

import dataclasses
import json
from collections import Counter
from pathlib import Path

from sweeps.backends.base import Ended, NodeJoined, NodeLeft, Notice
from sweeps.engine.control.adding import runs_event
from sweeps.engine.control.attempts import end_events
from sweeps.engine.control.consistency import Consistency
from sweeps.engine.control.controller import Controller, Limits
from sweeps.engine.control.orders import (
    AddJobs,
    Answer,
    DrawPoint,
    Question,
    ReadRows,
    Record,
    Replan,
    Rows,
    StartAttempt,
    StopAttempt,
)
from sweeps.engine.options import Options
from sweeps.engine.prepare.launch_code import LaunchCode
from sweeps.engine.prepare.preparation import prepare
from sweeps.engine.runtime.attempt_request import assignment_for
from sweeps.node.attempt import Outcome
from sweeps.node.tracing.dependencies import Paths
from sweeps.plan.description import study_of
from sweeps.project.definitions import definition_of
from sweeps.project.staleness import DiskView
from sweeps.spec.load import load_plan
from sweeps.spec.stages.resolve import setup_of
from sweeps.status import Status
from sweeps.store.journal.state import State
from sweeps.values import digest


class Simulation:
    """`spec` may be a plan. A plain grid starts only what is given to `add`. `state` may hold earlier launches."""

    def __init__(self, spec, nodes, state=None, **limits):
        self.spec_plan = load_plan(spec) if isinstance(spec, dict) else spec
        self.limits, self.now, self.goes_on = limits, 0, False
        self.nodes, self.gpus = {node.id: node for node in nodes}, sum(len(node.gpus) for node in nodes)
        self.lines, self.started, self.notices, self.joined, self.rows = [], [], [], {}, {}
        self.succeeded, self.checkpoints, self._started = set(), set(), {}
        attempts = [a for history in state.jobs.values() for a in history.attempts] if state else []
        self.folders = {replica.dir for attempt in attempts for replica in attempt.replicas}
        self.disk = DiskView(lambda _: None, self.folders.__contains__, self.checkpoints.__contains__)
        self.restart(state)

    def replayed(self):
        state = State()
        for line in self.lines:
            state.apply(json.loads(line))
        return state

    def _write(self, *events):
        for line in map(json.dumps, events):
            self.lines.append(line)
            self.state.apply(json.loads(line))

    def restart(self, state=None):
        """The launcher is killed, and a new one has only the journal."""
        self.running, self.stopping, self.questions, self.state = {}, set(), [], state or self.replayed()
        self.succeeded |= {key for key in self.state.jobs if self.state.outcome(key)[0] == Status.OK}
        for key, attempt in list(self.state.running.items()):
            lost = [Outcome(Status.LOST, "abandoned")] * len(attempt.replicas)
            self._write(*end_events(self.state, key, lost, None))
        self.controller = Controller(self.state, self.disk, Limits(self.gpus, **self.limits))
        for node in list(self.nodes.values()):
            self.join(node)
        self.update(self.spec_plan, excused=None)

    def update(self, plan, excused=frozenset()):
        """Hand the controller a plan, by way of the real `prepare`."""
        code = LaunchCode(plan.project, Path("/nowhere"), view=None)
        work = prepare(plan, Options(stale="keep"), self.state, code, self.disk, is_dry=True, excused=excused)
        assert not work.refusal
        self.spec_plan, self.plan, self.jobs = plan, work.plan, {job.key: job for job in work.jobs}
        definitions = {digest(keys): keys for keys in (definition_of(plan, stage) for stage in plan.stages)}
        launch = {
            "event": "launch",
            "time": 0,
            "holder": {"host": "box"},
            "spec": plan.document,
            "provenance": {"spelling": 2, "slurm": {"goes_on": self.goes_on}},
        }
        self._write(launch | {"definitions": definitions, "grid": study_of(plan, self.state)})
        self._write({"event": "reset", "jobs": work.assessment.reset}, runs_event(work.plan, work.chains))
        todo = work.assessment.todo if plan.grows else []
        return self.send(Replan(work.plan, work.jobs, todo, work.options, Consistency(self.state)))

    def answer(self, unclear=()):
        """Answer the oldest open question. `unclear` are the ids of the runs that need more samples."""
        question = self.questions.pop(0)
        if isinstance(question, ReadRows):
            return self.send(Answer(question, [self.rows.get(job, []) for job in question.jobs]))
        return self.send(
            Answer(question, question.arm.draw() if isinstance(question, DrawPoint) else set(unclear))
        )

    def log(self, key, row):
        self.rows[key].append(row)
        return self.send(Rows(key, self.state.running[key].number, [row], row))

    def status(self, job):
        return self.state.outcome(job.key)[0]

    def add(self, jobs):
        return self.send(AddJobs(list(jobs)))

    def join(self, node):
        self.nodes[node.id] = node = dataclasses.replace(node)
        self.joined[node.id] = NodeJoined(
            node, {"cpu": "invented"}, Paths("/project", "/bundle", "/results"), True
        )
        return self.send(self.joined[node.id])

    def lose(self, node_id):
        node = self.nodes.pop(node_id)
        self.send(NodeLeft(node_id, "it died"))
        for key, attempt in list(self.running.items()):
            if any(allocation.node is node for allocation in attempt.allocations):
                self.end(key, Status.LOST)

    def end(self, key, status=Status.OK, **fields):
        self.stopping.discard(key)
        self.succeeded |= {key} if status == Status.OK else set()
        outcome = Outcome(
            status, None if status == Status.OK else "it went wrong", 0, **{"seconds": 1, **fields}
        )
        return self.send(Ended(key, [outcome] * len(self.running.pop(key).allocations)))

    def send(self, event):
        orders = self.controller.handle(event, self.now)
        for order in orders:
            match order:
                case Record(line):
                    self.lines.append(json.dumps(line))
                case StartAttempt():
                    self._start(order)
                case StopAttempt(key):
                    assert key in self.running
                    self.stopping.add(key)
                case Notice(text):
                    self.notices.append(text)
                case _ if isinstance(order, Question):
                    self.questions.append(order)
        assert self.state.running.keys() == self.running.keys()
        return orders

    def _start(self, order):
        job, last = order.job, json.loads(self.lines[-1])
        nodes = [self.joined[allocation.node.id] for allocation in order.allocations]
        attempt = assignment_for(self.plan, self.state, order, nodes, {}, {})
        self.rows[job.key] = []
        assert (last["event"], last["job"]) == ("start", job.key), "it starts before it is in the journal"
        assert job.key not in self.running and job.key not in self.succeeded, "it runs twice"
        assert self.succeeded >= {need.key for need in job.needs}
        assert self.folders.isdisjoint(attempt.dirs), "a folder is written twice"
        assert all(
            self.nodes.get(allocation.node.id) is allocation.node for allocation in attempt.allocations
        )
        self.folders.update(attempt.dirs)
        self.running[job.key], self._started[job.key] = attempt, job
        self.started.append(job)
        assert len(self.running) <= (self.plan.max_parallel or len(self.running))
        for node in {allocation.node for allocation in attempt.allocations}:
            here = [
                (self._started[key], s)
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
