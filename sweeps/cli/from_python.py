"""The launcher's side of `sweeps.run`: it reads the arguments from standard input, and answers on a pipe."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable

from sweeps.cli.app import exit_after
from sweeps.cli.detach import launch_detached
from sweeps.cli.display.terminal_view import TerminalView
from sweeps.cli.launch_command import options_from, plan_from
from sweeps.cli.steer import hand_over
from sweeps.engine.launch import launch
from sweeps.engine.prepare.preview import Preview
from sweeps.errors import SweepError
from sweeps.redaction import shown
from sweeps.spec import floats


def _stop_with_caller() -> None:
    sys.stdin.read()
    for _ in range(2):
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(2)


def _go_on_alone(work: Callable[[], int], answer_fd: int) -> None:
    os.close(answer_fd)  # the caller reads it to its end
    exit_after(work)


def main() -> None:
    exit_after(_serve)


def _serve() -> int:
    answer_fd, order = int(sys.argv.pop()), json.loads(sys.stdin.readline())
    os.set_inheritable(answer_fd, False)
    sys.argv.append("run")
    view = TerminalView()
    try:
        options = options_from(order["wait_for_nodes"], **order["options"])
        with Preview(options, view) as preview:
            plan = plan_from(order["spec"], floats.from_python(order["set"]), order["repeats"], preview)
        answer = {"folder": str(options.results_folder(plan))}
        if options.update and hand_over(plan, options, view):
            status = 0
        elif order["detach"]:
            status = launch_detached(plan, options, lambda work: _go_on_alone(work, answer_fd))
            answer = {"error": "the sweep did not start; the reason is above."} if status == 2 else answer
        else:
            threading.Thread(target=_stop_with_caller, daemon=True).start()
            status = launch(plan, options, view)
    except SweepError as error:
        status, answer = 2, {"error": shown(str(error))}
    sys.stdout.flush()
    os.closerange(1, 3)  # the caller reads our output to its end before it reads the answer
    with open(answer_fd, "w") as pipe:
        json.dump(answer, pipe)
    return status
