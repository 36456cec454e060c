"""Which devices a stage may use, in their maker's variables. Ray sets those only for its own worker."""

import os

import ray
from ray._private.accelerators import get_accelerator_manager_for_resource

from sweeps.node.attempt import AttemptRequest
from sweeps.node.hardware import ids_in


def _mask_of(resource: str) -> str | None:
    """Return the variable that masks a resource, such as `HIP_VISIBLE_DEVICES` for AMD's GPUs. Apple's have none."""
    manager = get_accelerator_manager_for_resource(resource)
    return manager.get_visible_accelerator_ids_env_var() if manager else None


def gpu_ids(count: int) -> list[str]:
    """Return the ids of this machine's GPUs, of which Ray has counted `count`. Ray takes the mask `-1` for one."""
    mask = os.environ.get(_mask_of("GPU") or "")
    return [str(index) for index in range(count)] if mask is None else ids_in(mask)[:count]


def with_devices(request: AttemptRequest) -> AttemptRequest:
    """Return the request with the devices that the calling task holds, unless the launcher has picked its GPUs."""
    held = ray.get_runtime_context().get_accelerator_ids()
    request, env = request.on_gpus(request.gpus or held.get("GPU", [])), {}
    if mask := _mask_of("GPU"):
        env[mask] = ",".join(request.visible_gpus)
    for resource, ids in held.items():
        if ids and resource != "GPU" and (mask := _mask_of(resource)):
            family = mask.partition("_")[0] + "_"  # a TPU's mask comes with its bounds
            env |= {name: value for name, value in os.environ.items() if name.startswith(family)}
    return request._replace(env=env | request.env)
