"""The real controller's search, driven at random through ends, rows, slow answers, updates and kills."""

import os
from unittest import mock

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from support.searches import Searched
from support.simulation import Simulation
from sweeps.engine.control.orders import DrawPoint, FindUnclear, Interrupt
from sweeps.schedule.ledger import Node
from sweeps.spec.load import load_plan
from sweeps.status import Status

NODES = [Node("box", ("box",), {"CPU": 3})]
PICK = st.integers(0, 99)
EPOCHS = 4


def plan_of(trials=4, stops=True):
    search = {"space": {"x": {"from": 0, "to": 1}}, "metric": "go.loss", "goal": "min", "method": "random"}
    search |= {"trials": trials, "searches": 2, "confirm": {"seed": [7]}}
    search |= {"stop_early": {"by": "epoch"}} if stops else {}
    grid = {"arm": ["a", "b"], "seed": [0, 1]}
    return load_plan({"grid": grid, "search": search, "stages": {"go": {"command": "echo {args}"}}})


def advance(sim, key):
    """The attempt obeys a stop, logs an epoch, or ends."""
    loss, epoch = sim.controller.unfinished[key].unit.params["x"], len(sim.rows[key]) + 1
    if key in sim.stopping:
        sim.end(key, Status.CANCELLED)
    elif epoch <= EPOCHS:
        sim.log(key, {"epoch": epoch, "loss": loss})
    else:
        sim.end(key, metrics={"loss": loss})


def finish(sim):
    while sim.questions or sim.running:
        sim.answer() if sim.questions else advance(sim, next(iter(sim.running)))
    assert sim.controller.is_done


class Searches(RuleBasedStateMachine):
    @initialize(stops=st.booleans())
    def begin(self, stops):
        self.stops, self.sim = stops, Simulation(plan_of(stops=stops), NODES)

    @rule(picks=st.lists(PICK, min_size=5, max_size=40))
    def go_on(self, picks):
        for pick in picks:
            if choices := [*self.sim.running, *self.sim.questions[:1]]:
                choice = choices[pick % len(choices)]
                advance(self.sim, choice) if isinstance(choice, str) else self.sim.answer()

    @precondition(lambda self: self.sim.running)
    @rule(index=PICK, status=st.sampled_from([Status.FAILED, Status.LOST]))
    def fail(self, index, status):
        self.sim.end(list(self.sim.running)[index % len(self.sim.running)], status)

    @rule(trials=st.integers(2, 6))
    def update(self, trials):
        self.sim.update(plan_of(trials, self.stops))

    @rule()
    def restart(self):
        self.sim.restart()

    @invariant()
    def the_journal_has_it_all(self):
        replayed = self.sim.replayed()
        assert (replayed.jobs, replayed.grid) == (self.sim.state.jobs, self.sim.state.grid)

    def teardown(self):
        """From wherever it is, one more launch draws the whole budget, and confirms each search's best trial."""
        if not (sim := getattr(self, "sim", None)):
            return
        sim.restart()
        finish(sim)
        assert all(sim.state.run_outcome(run)[0].is_final for run in sim.state.grid)
        for arm, index in ((arm, index) for arm in "ab" for index in (0, 1)):
            runs = [run for run in sim.state.grid if (run.params["arm"], run.search_index) == (arm, index)]
            trials = [run for run in runs if run.phase == "search"]
            assert len(trials) == 2 * sim.plan.search.trials
            stopped = {run.trial for run in trials if sim.state.run_outcome(run)[0] == Status.STOPPED}
            best = min(run.params["x"] for run in trials if run.trial not in stopped)
            assert [run.params["x"] for run in runs if run.phase == "confirm"] == [best]


TestSearches = Searches.TestCase
TestSearches.settings = settings(max_examples=25, stateful_step_count=15)


def test_the_controller_touches_neither_files_nor_the_environment():
    finish(Simulation(plan_of(), NODES))  # so that all is imported
    sim, refuse = Simulation(plan_of(), NODES), mock.Mock(side_effect=AssertionError)
    handle, calls = (
        sim.controller.handle,
        dict.fromkeys(["stat", "lstat", "open", "scandir", "access"], refuse),
    )

    def sealed(event, now):
        with mock.patch.multiple(os, environ=None, **calls), mock.patch("builtins.open", refuse):
            return handle(event, now)

    with mock.patch.object(sim.controller, "handle", sealed):
        sim.update(plan_of(trials=5))
        finish(sim)
    assert Status.STOPPED in {sim.state.outcome(key)[0] for key in sim.state.jobs}


def test_a_point_that_was_being_drawn_for_an_old_plan_or_a_halted_launch_is_not_used():
    sim = Simulation(plan_of(), NODES)
    sim.update(plan_of(trials=2))
    assert [type(question) for question in sim.questions] == [DrawPoint] * 2
    assert sim.answer() == [] and not sim.state.grid
    sim.send(Interrupt(2))
    assert sim.answer() == [] and not sim.state.grid and sim.controller.is_done


def test_the_verdicts_are_looked_at_only_once_every_sample_is_in():
    spec = {"grid": {"arm": ["a", "b"], "seed": [0]}, "until_clear": {"metric": "go.loss"}}
    searched = Searched(load_plan(spec | {"stages": {"go": {"command": "echo {args}"}}}))
    assert not searched.launch.questions
    assert [type(question) for question in searched.search().launch.questions] == [FindUnclear]
    assert not searched.launch.controller.is_done and searched.look([]).launch.controller.is_done
