"""The launcher's side of `sweeps.run`: it reads the arguments from standard input, and answers on a pipe."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable

from sweeps.cli.app import exit_after
from sweeps.cli.display.terminal_view import TerminalView
from sweeps.cli.launch_command import options_from, plan_from, slurm_request
from sweeps.cli.starting import start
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
        slurm = slurm_request(
            order["slurm"], order["slurm_head"], order["max_jobs"], options, order["options"]["address"]
        )
        with Preview(options, view) as preview:
            plan = plan_from(order["spec"], floats.from_python(order["set"]), order["repeats"], preview)
        answer = {"folder": str(options.results_folder(plan))}
        if not order["detach"] and not slurm:
            threading.Thread(target=_stop_with_caller, daemon=True).start()
        detached = (lambda work: _go_on_alone(work, answer_fd)) if order["detach"] else None
        if (status := start(plan, options, view, slurm, detached)) == 2:
            answer = {"error": "the sweep did not start; the reason is above."}
    except SweepError as error:
        status, answer = 2, {"error": shown(str(error))}
    sys.stdout.flush()
    os.closerange(1, 3)  # the caller reads our output to its end before it reads the answer
    with open(answer_fd, "w") as pipe:
        json.dump(answer, pipe)
    return status
