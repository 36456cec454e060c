"""Time series for the forecaster, cut into windows."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from sweeps import SweepError
from tasks.settings import require_whole


def load(data: str, series: int, length: int, seed: int) -> NDArray[np.float32]:
    """A row a series. `data` is "synthetic", or a .npy or .csv file of numbers with a column a series."""
    if data == "synthetic":
        return synthetic(series, length, seed)
    path = Path(str(data)).expanduser()
    if path.suffix not in (".npy", ".csv") or not path.is_file():
        raise SweepError(
            f"`data` is '{data}'. Use 'synthetic', or a .npy or .csv file with a column a series."
        )
    try:
        table = np.load(path) if path.suffix == ".npy" else np.loadtxt(path, delimiter=",", ndmin=2)
        values: NDArray[np.float32] = np.ascontiguousarray(table.reshape(len(table), -1).T, dtype=np.float32)
    except (ValueError, EOFError) as error:
        raise SweepError(f"{path} must hold numbers only, without a header: {error}") from None
    if not np.isfinite(values).all():
        raise SweepError(f"{path} has missing or infinite values. Fill or drop them.")
    return values


def synthetic(series: int, length: int, seed: int) -> NDArray[np.float32]:
    """Three seasons, a random walk and noise."""
    require_whole("series", series)
    require_whole("length", length)
    random = np.random.default_rng(seed)
    ranges = [(6.0, 96.0), (0.0, 1.0), (0.3, 1.0)]
    periods, phases, sizes = (random.uniform(low, high, (3, series, 1)) for low, high in ranges)
    seasons = (sizes * np.sin(2 * np.pi * (np.arange(length) / periods + phases))).sum(0)
    walk, noise = random.standard_normal((2, series, length))
    return np.asarray(seasons + 0.02 * walk.cumsum(1) + 0.1 * noise, dtype=np.float32)


class Windows(Dataset[tuple[Tensor, Tensor]]):
    """A forecast origin an item: the values before it and after it, both scaled by those before."""

    def __init__(self, values: NDArray[np.float32], context: int, horizon: int) -> None:
        require_whole("context", context, 2)
        require_whole("horizon", horizon)
        self.values, self.context, self.span = values, context, context + horizon
        self.per_series: int = values.shape[1] - self.span + 1
        if self.per_series < 1:
            raise SweepError(f"series of {values.shape[1]} values are shorter than `context` + `horizon`.")

    def __len__(self) -> int:
        return len(self.values) * self.per_series

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        row, start = divmod(index, self.per_series)
        window = self.values[row, start : start + self.span]
        past = window[: self.context]
        scaled = torch.from_numpy((window - past.mean()) / (past.std() + 1e-5))
        return scaled[: self.context], scaled[self.context :]
