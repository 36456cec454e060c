"""The few questions that we ask NVIDIA's management library. Unlike CUDA, it takes nothing of a GPU."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

_MOST_PROCESSES = 512
_UNKNOWN = 2**64 - 1


class _Process(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("bytes", ctypes.c_ulonglong), ("instances", ctypes.c_uint * 2))


def _call(function: Any, *arguments: Any) -> None:
    if code := function(*arguments):
        raise OSError(f"{function.__name__} failed with code {code}")


class Card:
    """One GPU. Each question raises OSError where the driver has no answer."""

    def __init__(self, library: ctypes.CDLL, index: int) -> None:
        self._library, self._handle = library, ctypes.c_void_p()
        _call(library.nvmlDeviceGetHandleByIndex_v2, index, ctypes.byref(self._handle))
        self.uuid, self.name = map(self._text, (library.nvmlDeviceGetUUID, library.nvmlDeviceGetName))

    def _text(self, function: Any) -> str:
        _call(function, self._handle, text := ctypes.create_string_buffer(96), 96)
        return text.value.decode()

    def processes(self) -> dict[int, int]:
        """Return the bytes of each process that computes on this GPU, by pid; 0 where the driver keeps no count."""
        count, found = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
        _call(self._library.nvmlDeviceGetComputeRunningProcesses_v2, self._handle, ctypes.byref(count), found)
        return {each.pid: 0 if each.bytes == _UNKNOWN else each.bytes for each in found[: count.value]}

    def used_bytes(self) -> int:
        """Return the memory in use by anyone, the driver and other containers included."""
        _call(self._library.nvmlDeviceGetMemoryInfo, self._handle, memory := (ctypes.c_ulonglong * 3)())
        return int(memory[2])

    def busy(self) -> float:
        """Return the share of the last second or so in which a kernel ran."""
        _call(self._library.nvmlDeviceGetUtilizationRates, self._handle, percent := (ctypes.c_uint * 2)())
        return float(percent[0] / 100)


@contextlib.contextmanager
def cards() -> Iterator[list[Card | None]]:
    """Yield this machine's GPUs in the order of the bus, whatever a mask hides. Raises OSError without a driver.

    None stands for one that is lost, or that we may not open.
    """
    library, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
    _call(library.nvmlInit_v2)
    try:
        _call(library.nvmlDeviceGetCount_v2, ctypes.byref(count))
        found: list[Card | None] = [None] * count.value
        for index in range(count.value):
            with contextlib.suppress(OSError):
                found[index] = Card(library, index)
        yield found
    finally:
        library.nvmlShutdown()
