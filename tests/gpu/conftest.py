"""These tests need an NVIDIA GPU that nothing else is filling, and a CUDA build of torch."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def card():
    """The first GPU's UUID and name. Asking `nvidia-smi` leaves CUDA untouched in this process."""
    if not (torch.version.cuda and torch.cuda.device_count()):
        pytest.skip("needs an NVIDIA GPU and a CUDA build of torch")
    query = ["nvidia-smi", "--id=0", "--query-gpu=uuid,name", "--format=csv,noheader"]
    return dict(
        zip(("uuid", "name"), subprocess.check_output(query, text=True).strip().split(", "), strict=True)
    )


@pytest.fixture
def on_card(launch, card, tmp_path):
    """`launch` on an embedded Ray, which has to find the GPU by itself. Other GPUs are hidden by `mask`."""
    shutil.copy(Path(__file__).with_name("probes.py"), tmp_path)

    def run(spec, *arguments, mask="0", env=None, **options):
        variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", **(env or {})}
        variables |= {} if mask is None else {"CUDA_VISIBLE_DEVICES": mask}
        return launch(spec, "--no-dashboard", *arguments, on="embedded", env=variables, **options)

    return run
