"""What a stage sees of a real GPU, and what it leaves behind there."""

import os
import shutil
from pathlib import Path

import pytest

from support.launches import write

pytestmark = pytest.mark.xdist_group("gpu")

LOOK = """
grid: {gpus: [0, auto], turn: [1, 2]}
stages:
  look: {call: "probes:look", gpus: "{gpus}"}
"""


def seen_by(launched):
    """The probe's findings, for the runs that were given a GPU and for the others."""
    assert launched.code == 0, launched.output
    runs = launched.results.runs.rename(columns=lambda name: name.removeprefix("look."))
    gpu, cpu = runs[runs.device == "cuda:0"], runs[runs.device == "cpu"]
    assert len(gpu) + len(cpu) == len(runs) and set(runs["sum"]) == {8}
    for name in ("available", "count", "driver_sees"):
        assert set(gpu[name]) <= {1} and set(cpu[name]) <= {0}, runs.to_string()
    return gpu, cpu


def test_forks_use_the_gpu_while_their_server_and_cpu_stages_never_do(on_card, card):
    launched = on_card(LOOK, mask=None)
    gpu, cpu = seen_by(launched)
    assert len(gpu) == len(cpu) == 2
    assert gpu.forked.all() and cpu.forked.all()
    assert gpu.itself_on_gpu.all() and not cpu.itself_on_gpu.any()
    assert set(gpu.ancestors_on_gpu) == set(cpu.ancestors_on_gpu) == {0}
    assert launched.results.stages.hardware.str.endswith(card["name"]).sum() == 2


def test_a_preloaded_module_that_asks_for_cuda_spoils_no_stage(on_card, tmp_path, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    asks = {
        "asks": "import torch\nHAS_GPU = torch.cuda.is_available()\n",
        "counts": "import torch\nHAS_GPU = torch.cuda.device_count() > 0\n",
        "computes": "import torch\nHAS_GPU = torch.cuda.is_available() and bool(torch.ones(1).cuda())\n",
        "asks_the_driver": "import ctypes\nHAS_GPU = ctypes.CDLL('libcuda.so.1').cuInit(0) == 0\n",
    }
    write(library, {f"{name}.py": text for name, text in asks.items()})
    stage = (
        "import probes\ndef look(module):\n    return probes.look() | {'told': __import__(module).HAS_GPU}\n"
    )
    write(tmp_path, {"told.py": stage})
    spec = f"""
    grid: {{module: {list(asks)}, gpus: [0, 1]}}
    stages:
      look: {{call: "told:look", gpus: "{{gpus}}", preload: [torch, "{{module}}"]}}
    """
    path = os.pathsep.join([str(library), *filter(None, [os.environ.get("PYTHONPATH")])])
    gpu, cpu = seen_by(on_card(spec, env={"PYTHONPATH": path}))
    # An answer from before the fork must not send a CPU stage to the GPU, nor a GPU stage to the CPU.
    assert dict(zip(gpu.module, gpu.told, strict=True)) == dict.fromkeys(asks, True)
    assert dict(zip(cpu.module, cpu.told, strict=True)) == dict.fromkeys(asks, False)


@pytest.mark.parametrize("length", [None, 12], ids=["whole", "abbreviated"])
def test_a_mask_may_name_the_gpu_by_uuid(on_card, card, length):
    launched = on_card(LOOK, mask=card["uuid"][:length])
    gpu, _ = seen_by(launched)
    assert list(gpu.uuid) == [card["uuid"]] * 2
    used = launched.results.stages.query("device != 'cpu'")
    assert list(used.gpu) == [0, 0] and used.hardware.str.endswith(card["name"]).all()


@pytest.mark.parametrize("mask", ["-1", ""])
def test_a_mask_that_hides_the_gpu_leaves_auto_on_the_cpu(on_card, mask):
    gpu, cpu = seen_by(on_card(LOOK, mask=mask))
    assert (len(gpu), len(cpu)) == (0, 4)


def test_memory_is_back_for_the_next_stage_however_the_last_one_ended(on_card):
    spec = """
    grid:
      case:
        cases:
          sigkill: {end: sigkill}
          oom: {end: oom}
          orphan: {end: orphan}
          timeout: {end: timeout, limit: 8}
          last: {end: well}
    params: {limit: 100}
    run_name: "{case}"
    stages:
      hog: {call: "probes:hog", gpus: 1, timeout: "{limit}"}
    """
    results = on_card(spec).results
    runs = results.runs.set_index("run")
    ends = {"sigkill": "failed", "oom": "failed", "orphan": "ok", "timeout": "timeout", "last": "ok"}
    assert runs.status.to_dict() == ends, runs.error.to_dict()
    assert list(results.stages.sort_values("started_utc").run) == list(ends)
    assert list(runs["hog.held"]) == [True] * 5
    assert "SIGKILL" in runs.error["sigkill"] and "CUDA out of memory" in runs.error["oom"]


def test_nccl_works_through_the_replicas_store(on_card, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "tasks", tmp_path / "tasks")
    launched = on_card("stages:\n  meet: {call: 'probes:over_nccl', replicas: 2, gpus: auto, timeout: 60}\n")
    assert launched.code == 0, launched.output
    assert list(launched.results.runs["meet.sum"]) == [4]
