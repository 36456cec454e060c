"""Record the kernel calls of code that works in fixed buffers, to repeat them without that code."""

import functools
from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode


class Recording(TorchFunctionMode):
    """Keeps the calls that write into an existing tensor. The recorded code must compute in no other way."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[], object]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = functools.partial(func, *args, **(kwargs or {}))
        in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        if in_place or call.keywords.keys() & {"out", "grad_input"}:
            self._calls.append(call)
        return call()

    def replay(self) -> None:
        for call in self._calls:
            call()
