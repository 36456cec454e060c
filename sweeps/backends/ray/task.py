"""The body of the Ray task that stands for one process of an attempt."""

from typing import Any

import ray

from sweeps.backends.ray.accelerators import with_devices
from sweeps.node import client
from sweeps.node.attempt import AttemptRequest, Outcome


class StageFailed(Exception):
    """Raised so that Ray's dashboard shows the task as failed, with the reason. It carries the outcome."""

    def __str__(self) -> str:
        return str(self.args[0].error)


def run(request: dict[str, Any] | None, server: str) -> Outcome | list[str]:
    """Return a request's outcome, or raise StageFailed with it if it failed. For None, return this task's GPU ids."""
    if request is None:
        return [str(gpu) for gpu in ray.get_gpu_ids()]
    outcome = client.execute(with_devices(AttemptRequest(**request)), server, relay=True)
    if outcome.status.is_failure:  # one that was stopped early or cancelled has not failed
        raise StageFailed(outcome)
    return outcome
