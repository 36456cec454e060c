"""A search by the real controller, with a function in the place of its stage."""

from support.simulation import Simulation
from sweeps.engine.control.orders import DrawPoint, FindUnclear
from sweeps.plan.source import RunSource
from sweeps.plan.trial_results import result_of, score
from sweeps.schedule.ledger import Node


class Searched:
    """A launch of `plan` on `state`, which may hold earlier ones. `function` gets a run's point."""

    def __init__(self, plan, function=lambda _: 0, state=None):
        self.launch, self.function = Simulation(plan, [], state), function
        self.plan, self.state = self.launch.plan, self.launch.state

    def search(self, at_once=1, most=None):
        """Go on with that many runs at once, up to the end, a look at the verdicts, or `most` trials in each arm."""
        launch, search = self.launch, self.plan.search
        if not launch.nodes:
            launch.join(Node("box", ("box",), {"CPU": at_once}))

        def is_due(question):
            is_enough = isinstance(question, DrawPoint) and len(question.arm.trials) == most
            return not is_enough and not isinstance(question, FindUnclear)

        while (has_question := any(map(is_due, launch.questions))) or launch.running:
            if has_question:
                launch.answer()
                continue
            job = launch.controller.unfinished[next(iter(launch.running))]
            value = self.function(
                {name: value for name, value in job.unit.params.items() if search and name in search.space}
            )
            launch.end(job.key, metrics={search.metric.key if search and search.metric else "value": value})
        return self

    def look(self, unclear):
        """Tell the launch which runs are unclear, once it asks."""
        if self.search().launch.questions:
            self.launch.answer(unclear)
        return self

    @property
    def source(self):
        """The arms and trials that the journal has, with their results."""
        source = RunSource(self.plan, self.state)
        for trial in (trial for arm in source.arms for trial in arm.trials):
            score(self.plan, self.state, trial)
            trial.result = result_of(self.plan, self.state, trial)
        return source

    @property
    def points(self):
        return [trial.point for arm in self.source.arms for trial in arm.trials]
