"""Which hardware a result is put down to, on machines that a stand-in for `nvidia-smi` describes."""

import os

import pytest

from support.launches import write
from sweeps.node import hardware

SIZES = {"T4": 16 << 10, "A100": 40 << 10, "GB10": "[N/A]"}


@pytest.fixture
def node(tmp_path, monkeypatch):
    def describe(*models, order="FASTEST_FIRST", listing=""):
        lines = "".join(
            f"echo 'GPU-{n}abc, 580.1, {SIZES[model]}, {model}'\n" for n, model in enumerate(models)
        )
        script = f'#!/bin/sh\n[ "$1" = -L ] && exec cat "$0.list"\n{lines}'
        write(tmp_path, {"nvidia-smi": script, "nvidia-smi.list": listing})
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


def test_mixed_gpus_are_put_in_a_telling_order_unless_the_user_has_chosen_one(node):
    node("T4", "A100", "T4")
    assert hardware.telling_order({}) == {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1,0,2"}
    assert not hardware.telling_order({"CUDA_VISIBLE_DEVICES": "0"})
    assert not hardware.telling_order({"CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    node("T4", "T4")
    assert not hardware.telling_order({})


def test_a_mig_instance_is_named_by_its_profile_and_has_not_its_cards_memory(node):
    listing = """
        GPU 0: A100 (UUID: GPU-0abc)
        GPU 1: A100 (UUID: GPU-1abc)
          MIG 3g.20gb     Device  0: (UUID: MIG-a)
          MIG 1g.5gb      Device  1: (UUID: MIG-b)
        GPU 2: A100 (UUID: GPU-2abc)
    """
    split = node("A100", "A100", "A100", order="PCI_BUS_ID", listing=listing)
    ids = ["MIG-a", "MIG-b", "GPU-1abc", "GPU-0abc", "GPU-2abc"]
    models = ["A100 MIG 3g.20gb", "A100 MIG 1g.5gb", "A100 MIG", "A100", "A100"]
    assert [hardware.used_by(split, [gpu])["hardware"] for gpu in ids] == [f"CPU + {m}" for m in models]
    assert [size >> 30 for size in hardware.gpu_sizes(split, ids)] == [0, 0, 0, 40, 40]
    assert not hardware.telling_order({})
