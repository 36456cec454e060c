"""Time series for the forecaster, cut into windows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from sweeps import SweepError
from tasks.settings import require_whole

# A number, or what programs write for a missing one. A row with neither is a title or a header.
_VALUE = re.compile(r"(?i)\s*([-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?|[-+]?inf|nan|#?n/?a|null|none|#\S+[!?])\s*$")


def load(data: str, series: int, length: int, seed: int) -> NDArray[np.float32]:
    """A row a series. `data` is "synthetic", or a .npy or .csv file of numbers with a column a series."""
    if data == "synthetic":
        return synthetic(series, length, seed)
    path = Path(str(data)).expanduser()
    if path.suffix.lower() not in (".npy", ".csv") or not path.is_file():
        raise SweepError(
            f"`data` is '{data}'. Use 'synthetic', or a .npy or .csv file with a column a series."
        )
    try:
        cells = _csv_cells(path) if path.suffix.lower() == ".csv" else _npy_cells(path)
    except (ValueError, EOFError) as error:
        raise SweepError(f"{path} must be a table of numbers: {str(error).strip()}") from None
    if cells.empty:
        raise SweepError(f"{path} has no rows of numbers.")
    with np.errstate(over="ignore"):
        values = cells.apply(pd.to_numeric, errors="coerce").to_numpy(np.float32)
    for row, column in np.argwhere(~np.isfinite(values))[:1]:
        text = str(cells.iat[row, column])
        raise SweepError(
            f"{path}, row {cells.index[row] + 1}, column {cells.columns[column] + 1}: "
            f"{f'{text!r} is not a finite number' if text else 'the cell is empty'}. "
            "A series can have no gap. Write numbers as 1234.5, and remove columns that are no series."
        )
    return np.ascontiguousarray(values.T)


def _npy_cells(path: Path) -> pd.DataFrame:
    table = np.load(path)
    return pd.DataFrame(table.reshape(len(table), -1))


def _csv_cells(path: Path) -> pd.DataFrame:
    """As text, indexed by the file's own rows. Only titles, a header and what surrounds the table are left out."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").rstrip().split("\n")
    if lines == [""]:
        return pd.DataFrame()
    separator = next((mark for mark in "\t;,| " if mark in lines[-1].strip(" ")), ",")
    cells = pd.read_csv(
        path,
        sep=separator,
        names=range(max(line.count(separator) for line in lines) + 1),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding_errors="replace",
    ).fillna("")
    filled = cells.map(str.strip) != ""
    first = next((row for row, *texts in cells.itertuples() if any(map(_VALUE.match, texts))), len(cells))
    if "." in lines[-1] and cells[first : first + 1].to_numpy().tolist() == [list(map(str, cells.columns))]:
        first += len(cells.columns) > 1  # the header that pandas gives columns without names
    last = filled.any(axis=1)[::-1].idxmax()
    headed = filled[max(0, first - 1) : first].sum(axis=1).sum() > 1
    return cells.loc[first:last, filled[first - headed :].any()]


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
