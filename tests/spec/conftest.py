import textwrap

import pytest

from sweeps.errors import SweepError
from sweeps.spec.load import load_plan

ECHO = "\nstages: {go: {command: 'echo {args}'}}\n"


@pytest.fixture
def plan(tmp_path):
    """The plan of YAML text; a stage that takes every parameter is added if it has none."""

    def plan(text, **sets):
        text = textwrap.dedent(text).lstrip("\n")
        (tmp_path / "s.yaml").write_text(text if "stages" in text else text + ECHO)
        return load_plan(tmp_path / "s.yaml", sets)

    return plan


@pytest.fixture
def error(plan):
    def error(text, **sets):
        with pytest.raises(SweepError) as raised:
            plan(text, **sets)
        return str(raised.value)

    return error
