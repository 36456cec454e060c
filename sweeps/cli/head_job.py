"""What a submitted sweep's head runs: the arguments are the results folder and the submission's tag."""

import sys
from pathlib import Path

from sweeps.cli.app import exit_after
from sweeps.cli.display.terminal_view import TerminalView
from sweeps.engine.submitted.going_on import be_head


def main() -> None:
    exit_after(lambda: be_head(Path(sys.argv[1]), sys.argv[2], TerminalView()))
