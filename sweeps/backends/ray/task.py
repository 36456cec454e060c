"""The body of the Ray task that stands for one process of an attempt."""

from typing import Any

import ray

from sweeps.node import client
from sweeps.node.request import Request


class StageFailed(Exception):
    """Raised so that Ray's dashboard shows the task as failed, with the reason. It carries the outcome."""

    def __str__(self) -> str:
        return str(self.args[0]["process"]["error"])


def gpu_ids() -> list[str]:
    return [str(gpu) for gpu in ray.get_gpu_ids()]


def run(request: Request | None) -> Any:
    """Without a request, only says which GPUs Ray has given this bundle."""
    if request is None:
        return gpu_ids()
    request["gpus"] = gpu_ids()
    request["visible_gpus"] = request["visible_gpus"] or request["gpus"]
    outcome = client.execute(request)
    if outcome["process"]["status"] != "ok":
        raise StageFailed(outcome)
    return outcome
