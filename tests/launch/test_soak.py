import subprocess
import sys

import pytest

from support.launches import ROOT

pytestmark = pytest.mark.slow


def test_a_short_soak_loses_nothing():
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/soak.py", "--kills", "6"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "equal an unbroken sweep's" in done.stdout, done.stdout + done.stderr
