"""Finds the stages that spend most of their time importing libraries, to suggest `preload`."""

from collections import Counter, defaultdict

from sweeps.node.attempt import Outcome, is_python_script, read_at_import
from sweeps.spec.model import Plan
from sweeps.wording import duration

_LEAST_ATTEMPTS, _LEAST_SECONDS = 5, 10  # below these, there is little to save


class ImportTimes:
    def __init__(self) -> None:
        self._libraries: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by stage, in milliseconds
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._attempts: Counter[str] = Counter()

    def add(self, stage: str, outcome: Outcome) -> None:
        self._seconds[stage] += outcome.seconds or 0
        self._attempts[stage] += 1
        for module, seconds in outcome.imports.items():
            self._libraries[stage][module.partition(".")[0]] += round(seconds * 1000)

    def hints(self, plan: Plan) -> list[str]:
        lines = []
        for stage in plan.stages:
            libraries, name = self._libraries[stage.name], stage.name
            spent = libraries.total() / 1000
            names = [library for library, its in libraries.items() if its / 1000 >= spent / 50]
            can_gain = "preload" not in stage.keys and is_python_script(stage.keys.get("command", ()))
            if (
                can_gain
                and self._attempts[name] >= _LEAST_ATTEMPTS
                and spent > max(_LEAST_SECONDS, self._seconds[name] / 2)
            ):
                early = read_at_import(stage.keys.get("env", ()), names)
                lines.append(
                    f"{name} spent {duration(spent)} of its {duration(self._seconds[name])} importing libraries. "
                    f"To import them once, add to that stage: preload: [{', '.join(names)}]"
                    + f", and export {', '.join(early)} before the launch, in place of `env`"
                    * bool(early)
                )
        return lines
