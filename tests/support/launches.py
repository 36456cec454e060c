"""The launcher as users run it: a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import sweeps
from support import warm
from support.processes import eventually, kill_family

ROOT = Path(__file__).resolve().parents[2]
LOCAL = {"SWEEPS_TEST_LOCAL": "1", "SWEEPS_TEST_NO_REPORT": "1"}


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))


def sweeps_command(*arguments, cwd=None, **options):
    env = options.get("env", os.environ)
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    if options.keys() <= {"env"} and changed <= {*LOCAL, "PYTEST_CURRENT_TEST"}:
        return warm.run(arguments, env, cwd)
    command = [sys.executable, "-m", "sweeps", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300, **options)


class Launch:
    def __init__(self, spec, arguments, out, env, cwd, wrapper=()):
        self.dir = out
        self._log = tempfile.NamedTemporaryFile("a+b")  # noqa: SIM115
        if env == LOCAL and not wrapper:  # Another variable might be one that is read at an import.
            words, logs = ["launch", spec, "--out", out, *arguments], [self._log.name] * 2
            self.process = warm.WarmProcess(words, os.environ | env, cwd, logs)
            return
        command = [*wrapper, sys.executable, "-m", "sweeps.launch", spec, "--out", out, *arguments]
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
        )

    def wait(self):
        try:
            self.code = self.process.wait(timeout=400)
        finally:
            self.end()
        return self

    def until(self, check):
        """Wait for something that the launch brings about."""
        value = eventually(lambda: check() or (self.process.poll() is not None and "ended"))
        assert value != "ended", self.output
        return value

    def end(self):
        if self.process.poll() is None:
            kill_family(self.process.pid)
        self.process.wait()

    @property
    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def results(self):
        return sweeps.load(self.dir)

    @property
    def events(self):
        path = self.dir / "journal.jsonl"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    @property
    def executed(self):
        """`run:stage` of each attempt that the latest launch into the folder started, sorted."""
        names = []
        for event in self.events:
            if event["event"] == "launch":
                names = []
            elif event["event"] == "start":
                names.append(f"{event['run']}:{event['job'].partition('/')[2]}")
        return sorted(names)
