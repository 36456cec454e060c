"""Which devices a stage is given: on the embedded Ray, and in other makers' variables."""

import collections
import os
from types import SimpleNamespace

import pytest

from support.launches import write
from sweeps.node.attempt import AttemptRequest


@pytest.mark.slow
def test_the_embedded_ray_fills_each_gpu_of_a_mask_by_its_own_size(launch, tmp_path):
    cards = (
        "echo 'GPU-a, 580.1, 4096, Small'; echo 'GPU-b, 580.1, 1024, Tiny'; echo 'GPU-c, 580.1, 12288, Large'"
    )
    write(tmp_path, {"bin/nvidia-smi": f"#!/bin/sh\n{cards}\n"})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    spec = """
        grid: {n: [1, 2, 3, 4]}
        stages:
          work:
            command: [sh, -c, 'echo "sees=$CUDA_VISIBLE_DEVICES"; touch on$0; until [ -e on1 -a -e on2 -a -e on3 -a -e on4 ]; do sleep 0.1; done', "{n}"]
            gpu_memory: 4GiB
            cpus: 1
            timeout: 60
            parse: 'sees=(?P<sees>.*)'
          pair: {per: [], command: [sh, -c, 'echo "sees=$CUDA_VISIBLE_DEVICES:$LOCAL_RANK"'], replicas: 2, gpus: 1, parse: 'sees=(?P<sees>.*)'}
    """
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "GPU-c,GPU-a,-1,GPU-b"}
    done = launch(spec, "--no-dashboard", "--cpus", 4, "--gpus", 4, on="embedded", env=env)
    assert done.code == 0
    assert collections.Counter(done.results.runs["work.sees"]) == {"GPU-c": 3, "GPU-a": 1}
    assert list(done.results.metrics.query("stage == 'pair'").sees) == ["GPU-c,GPU-a:0", "GPU-c,GPU-a:1"]


@pytest.mark.parametrize(("held", "mask"), [(["3"], "3"), ([], "")])
def test_amds_mask_is_set_as_it_would_overrule_cudas(monkeypatch, held, mask):
    import ray
    from ray._private.accelerators import AMDGPUAcceleratorManager

    from sweeps.backends.ray import accelerators

    context = SimpleNamespace(get_accelerator_ids=lambda: {"GPU": held})
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(
        accelerators, "get_accelerator_manager_for_resource", lambda _: AMDGPUAcceleratorManager
    )
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,3")
    required = set(AttemptRequest._fields) - AttemptRequest._field_defaults.keys()
    request = accelerators.with_devices(AttemptRequest(**dict.fromkeys(required) | {"env": {}}))
    assert (request.env, request.gpus) == ({"HIP_VISIBLE_DEVICES": mask}, held)
    assert accelerators.gpu_ids(2) == ["2", "3"]
