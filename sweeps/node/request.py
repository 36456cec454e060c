"""What the driver asks of a node for one process of one attempt."""

import sys
from typing import Any, TypedDict

# Ray picks the GPUs, so the driver leaves this mark for `{stage.gpu_ids}` and the node fills it in.
GPU_IDS = "\0gpu_ids\0"

DEFAULT_PRELOAD = ("numpy", "torch")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Request(TypedDict):
    """All paths are the node's own."""

    token: str  # names the attempt in a request to stop it
    server: str  # the socket of the fork server
    dir: str
    checkpoint_dir: str
    project: str
    bundle: str
    results: str
    call: str | None
    bundled: bool
    fresh: bool  # a new interpreter for `call`, not a fork
    command: list[str] | None
    params: dict[str, Any]
    env: dict[str, str]
    inputs: list[str]
    parse: str | list[str] | None
    timeout: float | None
    cpus: float
    gpus: list[str]  # its own
    visible_gpus: list[str]  # its group's on this node
    rank: int
    weights: list[float]
    earlier: dict[str, dict[str, Any]]


def torchrun_variables(
    rank: int, size: int, local_rank: int, local_size: int, master: str, port: int
) -> dict[str, str]:
    variables = {
        "RANK": str(rank),
        "WORLD_SIZE": str(size),
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(local_size),
        "MASTER_ADDR": master,
        "MASTER_PORT": str(port),
    }
    if master.startswith("127."):  # gloo would pick the interface that the host's name points to
        variables["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    return variables


def with_gpu_ids(request: Request) -> Request:
    ids = ",".join(request["gpus"])
    filled = request.copy()
    filled["command"] = _filled(request["command"], ids)
    filled["env"] = _filled(request["env"], ids)
    filled["params"] = _filled(request["params"], ids)
    return filled


def _filled(value: Any, ids: str) -> Any:
    if isinstance(value, str):
        return value.replace(GPU_IDS, ids)
    if isinstance(value, list):
        return [_filled(item, ids) for item in value]
    if isinstance(value, dict):
        return {key: _filled(item, ids) for key, item in value.items()}
    return value
