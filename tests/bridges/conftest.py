import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.launches import LOCAL, ROOT

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture
def shell(tmp_path):
    """Runs a line as a user would type it in `tmp_path`, on the local backend."""

    def shell(line, status=0, **variables):
        env = (
            os.environ
            | LOCAL
            | {"PATH": f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"}
            | variables
        )
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return shell


@pytest.fixture
def blocks():
    return lambda page, language: re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL
    )
