"""What runs in place of Linux's own calls. `test_faults.py` has a whole sweep without them."""

import os
import subprocess
import sys

import pytest

from sweeps import measure
from sweeps.node import hardware
from sweeps.node.process import descendants


@pytest.mark.parametrize("use", ["from sweeps.__main__ import main; main()", "sweeps.run", "sweeps.load"])
def test_windows_users_get_a_clear_word(use):
    code = f"import sys; sys.platform = 'win32'; import sweeps; {use}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode and "WSL" in done.stderr.splitlines()[-1]


def test_ps_tells_whether_the_holder_of_a_lock_still_lives(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as holder:
        monkeypatch.setattr(sys, "platform", "darwin")
        assert ":" in descendants.birth_of(holder.pid)  # a time of day, where Linux counts ticks
    assert descendants.birth_of(holder.pid) is None


def test_memory_and_cores_are_found_without_proc(monkeypatch):
    usual = measure.rss_bytes()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert measure.rss_bytes() == pytest.approx(usual, rel=0.1)
    assert hardware.usable_cpus() == os.cpu_count()
