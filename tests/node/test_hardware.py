"""Which hardware a result is put down to, on machines that a stand-in for `nvidia-smi` describes."""

import os

import pytest

from support.launches import write
from sweeps.node import hardware

SIZES = {"T4": 16 << 10, "A100": 40 << 10, "GB10": "[N/A]"}


@pytest.fixture
def node(tmp_path, monkeypatch):
    def describe(*models, order="FASTEST_FIRST"):
        lines = "".join(
            f"echo 'GPU-{n}abc, 580.1, {SIZES[model]}, {model}'\n" for n, model in enumerate(models)
        )
        write(tmp_path, {"nvidia-smi": f"#!/bin/sh\n{lines}"})
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
        return hardware.describe() | {"cpu": "CPU"}

    return describe


def test_gpus_of_one_model_are_the_same_hardware(node):
    alike = node("A100", "A100")
    assert hardware.used_by(alike, ["1"]) == {"gpu": 1, "hardware": "CPU + A100"}
    assert hardware.used_by(alike, ["0", "1"]) == {"gpu": 0, "hardware": "CPU + A100"}
    assert hardware.used_by(alike, None) == {"hardware": "CPU"}


def test_among_mixed_gpus_a_model_is_named_only_where_the_id_settles_it(node):
    assert hardware.used_by(node("T4", "A100"), ["0"])["hardware"] == "CPU + GPU 0 of A100 and T4"
    assert hardware.used_by(node("T4", "A100"), ["GPU-1a"]) == {"gpu": 1, "hardware": "CPU + A100"}
    in_order = node("T4", "A100", order="PCI_BUS_ID")
    assert hardware.used_by(in_order, ["0"])["hardware"] == "CPU + T4"
    assert hardware.used_by(in_order, ["0", "1"])["hardware"] == "CPU + A100 and T4"


def test_a_gpu_that_the_driver_does_not_list_has_no_model(node):
    assert hardware.used_by(node(), ["3"]) == {"gpu": 3, "hardware": "CPU + GPU"}


def test_a_gpu_counts_as_the_smallest_unless_its_id_settles_which_it_is(node):
    def gibibytes(described, *ids):
        return [size >> 30 for size in hardware.gpu_sizes(described, ids)]

    assert gibibytes(node("T4", "A100"), "0", "1", "GPU-1a", "MIG-1abc") == [16, 16, 40, 0]
    assert gibibytes(node("T4", "A100", order="PCI_BUS_ID"), "1", "0") == [40, 16]
    assert gibibytes(node("GB10"), "0") == gibibytes(node(), "0") == [0]


def test_a_mask_is_read_as_cuda_reads_it():
    masks = {"": [], "-1": [], "NoDevFiles": [], "2, 0": ["2", "0"], "1,-1,0": ["1"]}
    masks["GPU-1a,MIG-GPU-2b/1/0"] = ["GPU-1a", "MIG-GPU-2b/1/0"]
    assert {mask: hardware.ids_in(mask) for mask in masks} == masks
