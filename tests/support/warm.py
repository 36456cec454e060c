"""Runs the `sweeps` command in a fork of an interpreter that has imported it already, which saves most of a second.

It is still a process of its own, with its own session, folder, environment and exit status.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        __name__,
        "sweeps.__main__",
        *(
            f"sweeps.cli.{name}"
            for name in ("app", "launch_command", "terminal_view", "detach", "status_command", "analysis")
        ),
        "sweeps.report.results",
        "sweeps.report.headline",
        "sweeps.plan.learning",
        "optuna",
        "pandas",
        "pyarrow.parquet",
        "pyarrow.pandas_compat",
        "scipy.special",
    ]
)


def _main(arguments, environment, cwd, outputs):
    from sweeps.__main__ import main

    os.setsid()
    os.chdir(cwd)
    for fd, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), fd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir, sys.argv = None, ["sweeps", *arguments]
    main()


class WarmProcess:
    """The part of `subprocess.Popen` that the tests use. `outputs` are the paths of standard output and error."""

    def __init__(self, arguments, environment, cwd, outputs):
        self.args = list(map(str, arguments))
        self._process = _FORKS.Process(target=_main, args=(self.args, dict(environment), cwd, outputs))
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, signum):
        if self.poll() is None:
            os.kill(self.pid, signum)


def run(arguments, environment, cwd=None):
    """Run the command to its end, and return what `subprocess.run` would."""
    with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as err:
        process = WarmProcess(arguments, environment, cwd or os.getcwd(), [out.name, err.name])
        try:
            return subprocess.CompletedProcess(process.args, process.wait(300), out.read(), err.read())
        finally:
            process.kill()
