"""Stage code that reports what it finds of the GPU, or leaves it in a mess."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import torch

import sweeps


def look():
    """What CUDA itself shows this process, after computing on the stage's device."""
    device = sweeps.current().device
    return {
        "sum": torch.ones(8, device=device).sum().item(),
        "available": torch.cuda.is_available(),
        "count": torch.cuda.device_count(),
        "driver_sees": _driver_sees(),
        "uuid": "none" if device == "cpu" else f"GPU-{torch.cuda.get_device_properties(device).uuid}",
        "forked": _command_line(os.getpid()) == _command_line(os.getppid()),
        "ancestors_on_gpu": sum(map(_has_opened_cuda, _fork_servers())),
        "itself_on_gpu": _has_opened_cuda(os.getpid()),
    }


def _driver_sees():
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _command_line(pid):
    with open(f"/proc/{pid}/cmdline") as file:
        return file.read()


def _fork_servers():
    """This stage's supervisor, and the fork server that made it."""
    with open(f"/proc/{os.getppid()}/stat") as file:
        return [os.getppid(), int(file.read().rpartition(")")[2].split()[1])]


def _has_opened_cuda(pid):
    """CUDA opens this device when it starts. NVML, which is harmless to forks, does not map it."""
    with open(f"/proc/{pid}/maps") as file:
        return "/dev/nvidia-uvm" in file.read()


def hog(end):
    """Take over half of the card, which works only if the last hog's memory is back, and end badly."""
    if end == "orphan":
        child = subprocess.Popen(
            [sys.executable, __file__], stdout=subprocess.PIPE, start_new_session=True, text=True
        )
        assert child.stdout.readline() == "holding\n"
    else:
        held = _take_most()
    sweeps.current().log(held=True)
    if end == "timeout":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            held.add_(1)[0].item()
    if end == "sigkill":
        os.kill(os.getpid(), signal.SIGKILL)
    if end == "oom":
        _take_most()


def _take_most():
    return torch.zeros(int(0.55 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")


def hold(share):
    held = torch.zeros(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
    time.sleep(3)
    return {"reserved": torch.cuda.memory_reserved(held.device)}


def over_nccl():
    """Replicas that share a card cannot use NCCL together, so the second makes a group of one."""
    from tasks.group import joined

    stage = sweeps.current()
    with joined(stage, torch.device(stage.device)) as group:
        alone, total = torch.distributed.new_group([1], backend="nccl"), torch.ones(4, device=stage.device)
        if stage.rank == 1:
            torch.distributed.all_reduce(total, group=alone)
            time.sleep(2)  # NCCL's watchdog asks the store every second
        return {"sum": group.gather(total.sum().item())[1]}


if __name__ == "__main__":
    held = _take_most()
    print("holding", flush=True)
    time.sleep(600)
