import pytest

from sweeps.errors import SweepError
from sweeps.spec.load import load_plan

ECHO = {"go": {"command": "echo {args}"}}


@pytest.fixture
def plan():
    """The plan of a search with these keys; `spec` has the other keys of the spec."""

    def plan(space, spec=None, **keys):
        search = {"space": space, "metric": "go.loss", "goal": "min", "trials": 20, **keys}
        return load_plan(
            {"search": {k: v for k, v in search.items() if v is not None}, "stages": ECHO, **(spec or {})}
        )

    return plan


@pytest.fixture
def error(plan):
    def error(*arguments, **keys):
        with pytest.raises(SweepError) as raised:
            plan(*arguments, **keys)
        return str(raised.value)

    return error
