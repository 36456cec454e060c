"""GPUs that are only folders, behind stand-ins for `nvidia-smi` and NVML. A process holds memory by a file."""

import os
import shutil
import subprocess

import pytest

from support.launches import write

NVML = r"""
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
typedef struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } Process;
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = COUNT; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return index && getenv("LOST"); }
int nvmlDeviceGetUUID(long card, char *text, unsigned size) { snprintf(text, size, "GPU-%ld", card - 1); return 0; }
int nvmlDeviceGetName(long card, char *text, unsigned size) { snprintf(text, size, "Fake"); return 0; }
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { rates[0] = rates[1] = 10; return 0; }
int nvmlDeviceGetMemoryInfo(long card, long *memory) { memory[2] = getenv("USED") ? atol(getenv("USED")) : 0; return 0; }
int nvmlDeviceGetComputeRunningProcesses_v2(long card, unsigned *count, Process *found) {
    char path[4096];
    snprintf(path, sizeof path, FOLDER "/%ld", card - 1);
    static int calls;
    if (getenv("FLAKY") && ++calls == 3) return 999;
    DIR *folder = opendir(path);
    int shift = getenv("HOST_PIDS") ? 1 << 23 : 0;
    *count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        Process *next = found + *count;
        if (sscanf(entry->d_name, "%u-%llu", &next->pid, &next->bytes) == 2 && kill(next->pid, 0) == 0)
            next->pid += shift, ++*count;
    }
    closedir(folder);
    return 0;
}
"""

STAGE = """
import os, pathlib, sys, time
gibibytes, seconds = map(float, sys.argv[1:3])
card = pathlib.Path(os.environ["FAKE_GPUS"], os.environ["CUDA_VISIBLE_DEVICES"])
time.sleep(0.3)  # as CUDA takes to start
(card / f"{os.getpid()}-{int(gibibytes * 2**30)}").touch()
time.sleep(seconds)
held = [file.name.split("-") for file in card.glob("*-*")]
if sum(int(size) for pid, size in held if os.path.exists(f"/proc/{pid}")) > int((card / "size").read_text()):
    sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
"""


def install(folder, *gibibytes):
    """The variables under which this machine has GPUs of these sizes. `folder/hold.py GIB SECONDS` uses one."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, for a stand-in for NVML")
    lines = "".join(f"echo 'GPU-{n}, 580.1, {size << 10}, Fake'\n" for n, size in enumerate(gibibytes))
    sizes = {f"{n}/size": str(size << 30) for n, size in enumerate(gibibytes)}
    write(folder, {"nvidia-smi": f"#!/bin/sh\n{lines}", "nvml.c": NVML, "hold.py": STAGE, **sizes})
    (folder / "nvidia-smi").chmod(0o755)
    defined = [f"-DCOUNT={len(gibibytes)}", f'-DFOLDER="{folder}"']
    subprocess.run(
        ["cc", "-shared", "-fPIC", *defined, "nvml.c", "-o", "libnvidia-ml.so.1"], cwd=folder, check=True
    )
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "LD_LIBRARY_PATH": str(folder), "FAKE_GPUS": str(folder)}
