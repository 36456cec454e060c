"""What an MLP run was asked to do, checked. `train` saves it beside the model for later stages."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from models.reverse import Switches
from sweeps import SweepError
from tasks.data import Dataset, load

FILE = "settings.json"
DTYPES = ("float32", "float64")
LEAST = {
    **dict.fromkeys(("width", "batch_size", "epochs", "samples", "features"), 1),
    **dict.fromkeys(("depth", "data_seed", "init_seed"), 0),
    "classes": 2,
}


def require_whole(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise SweepError(f"`{name}` is {value!r}. It must be a whole number, {least} or more.")


@dataclass(frozen=True, kw_only=True)
class Settings(Switches):
    """`tasks.train.train` describes the fields."""

    data: str
    samples: int
    features: int
    classes: int
    split: Sequence[float]
    width: int
    depth: int
    hidden: Sequence[int] | None
    batch_size: int
    dtype: str
    lr: float
    epochs: int
    data_seed: int
    init_seed: int
    autograd: bool
    traced: bool

    def __post_init__(self) -> None:
        for name, least in LEAST.items():
            require_whole(name, getattr(self, name), least)
        if not isinstance(self.hidden, list | tuple | None):
            raise SweepError(f"`hidden` is {self.hidden!r}. Give a list of widths, as [128, 64].")
        for width in self.hidden or ():
            require_whole("hidden", width)
        if self.dtype not in DTYPES:
            raise SweepError(f"`dtype` is {self.dtype!r}. Choose from: {', '.join(DTYPES)}.")
        if not isinstance(self.lr, int | float) or not 0 < self.lr < math.inf:
            raise SweepError(f"`lr` is {self.lr!r}. It must be a number above 0.")
        switches = [field.name for field in fields(Switches)]
        for name in (*switches, "autograd", "traced"):
            if not isinstance(getattr(self, name), bool):  # YAML's `no` and `off` are text, and so true
                raise SweepError(f"`{name}` is {getattr(self, name)!r}. It must be true or false.")
        if self.autograd and (on := [name for name in switches if getattr(self, name)]):
            raise SweepError(f"`{on[0]}` changes only the hand-derived pass. Turn it or `autograd` off.")

    def layer_sizes(self, dataset: Dataset) -> list[int]:
        hidden = [self.width] * self.depth if self.hidden is None else self.hidden
        return [dataset.features, *hidden, dataset.classes]

    def dataset(self) -> Dataset:
        sizes = {"samples": self.samples, "features": self.features, "classes": self.classes}
        return load(self.data, **sizes, split=self.split, seed=self.data_seed)

    def save(self, folder: Path) -> None:
        (folder / FILE).write_text(json.dumps(asdict(self), indent=2))

    @classmethod
    def read(cls, folder: Path) -> "Settings":
        return cls(**json.loads((folder / FILE).read_text()))
