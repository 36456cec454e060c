"""What the runs logged, thinned so that any number of rows fits in a picture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import SweepError
from sweeps.metrics.steps import TIME
from sweeps.report.frames import join, to_frame
from sweeps.stats.design import metric_names
from sweeps.stats.design.conditions import FAILURES, identity
from sweeps.stats.design.data import Data, numbers
from sweeps.stats.design.grid_columns import SWEEP, group_ids
from sweeps.stats.intervals import Floats, Mask
from sweeps.status import Status
from sweeps.store.snapshot import Snapshot
from sweeps.wording import suggest

MOST_RUNS = 48
MOST_AVERAGED_RUNS = 2000
MOST_KEYS = 40  # the table has a cell for each row and key, and some programs log thousands of keys
MOST_ROWS = 500  # of one run in one batch of the table
_BUILT_IN = {SWEEP, "run", "run_id", "repeat", "stage", "attempt", "rank", "index", "superseded"}


@dataclass(frozen=True)
class ThinnedCurve:
    """The rows of one logged key, ready to draw against `x`."""

    data: Data
    rows: pd.DataFrame
    stage: str
    key: str
    x: str
    out_of: int
    thinned: bool
    window: int = 1  # how many rows each value is the mean of

    @property
    def smoothing(self) -> str:
        return f"Smoothed: each value is the mean of its run's last {self.window:,} rows." * (self.window > 1)

    @property
    def label(self) -> str:
        """Return the label of a declared metric which is made from this key, else its name."""
        metrics = (one for one in self.data.grid.intent.declared.values() if not one.get("expr"))
        made = (metric for metric in metrics if (metric["stage"], metric["key"]) == (self.stage, self.key))
        return next((declared["label"] for declared in made if declared["label"]), f"{self.stage}.{self.key}")

    @property
    def broken(self) -> Mask:
        """Return the runs that failed, or whose last value is not finite."""
        runs, column = self.data.runs, f"{self.stage}.{self.key}"
        # pandas reads a logged NaN as no value, so the last value is taken from the table of runs.
        finite = np.isfinite(numbers(runs[column])) if column in runs else np.ones(len(runs), dtype=bool)
        failed = runs["status"].isin(FAILURES).to_numpy()
        return np.asarray(failed | (self.data.counted[self.stage] & ~finite))


@dataclass(frozen=True)
class Logged:
    """Logged rows, as `read_logged` gives them."""

    data: Data  # the runs that were read
    rows: pd.DataFrame  # with `row`, the run's position in `data`
    out_of: int
    thinned: bool
    window: int = 1

    def curves(self) -> list[str]:
        """Return, as `<stage>.<key>`, each key for which some run has two numbers or more."""
        run = group_ids(self.rows, ["row", "stage"])
        found: list[str] = []
        for key in [column for column in _keys_in(list(self.rows.columns)) if column != "row"]:
            has = ~np.isnan(numbers(self.rows[key]))
            several = has & (np.bincount(run, has)[run] > 1)
            found += [f"{stage}.{key}" for stage in self.rows["stage"][several].unique()]
        return found

    def curve(self, metric: str, x: str | None = None) -> ThinnedCurve:
        """Return the curve with this name, in which the stage can be left out."""
        known = self.curves()
        found = [metric] if metric in known else [c for c in known if self.data.split(c)[1] == metric]
        if len(found) > 1:
            raise SweepError(f"metric: several stages logged '{metric}'. Name one: {', '.join(found)}.")
        if not found:
            raise SweepError(f"metric: no run logged '{metric}' more than once. {suggest(metric, known)}")
        stage, key = self.data.split(found[0])
        rows = self.rows[(self.rows["stage"] == stage) & self.rows[key].notna()]
        x = x or counter(rows, key)
        if x not in rows or rows[x].isna().all():
            beside = [column for column in rows.columns[rows.notna().any()] if column not in ("row", x)]
            raise SweepError(f"x: '{x}' was not logged in the same rows as '{key}'. {suggest(x, beside)}")
        if metric_names.is_counter(x):  # a last value that goes back is no part of the curve
            goes_back = pd.Series(numbers(rows[x])).groupby(rows["row"].to_numpy()).diff().to_numpy() < 0
            rows = rows[~goes_back | rows.duplicated("row", keep="last")]
        return ThinnedCurve(self.data, rows, str(stage), key, x, self.out_of, self.thinned, self.window)


def _keys_in(columns: list[str]) -> list[str]:
    ours = {*_BUILT_IN, TIME if TIME in columns else "time"}
    return [column for column in columns if column not in ours]


def logged_keys(snapshots: dict[str, Snapshot]) -> list[str]:
    return [*dict.fromkeys(c for s in snapshots.values() for c in _keys_in(s.metric_columns))]


def read_logged(
    snapshots: dict[str, Snapshot],
    data: Data,
    order: Callable[[list[str]], list[str]],
    every_run: bool = False,
    panels: Sequence[str] = (),
    smooth: tuple[str, int] = ("", 1),
    most: int = MOST_RUNS,
) -> Logged:
    """Read rank 0's rows, thinned, for some runs or `every_run`. Of over 40 keys, counters and 40 by `order` are read.

    There are at `most` so many runs for each value of `panels`. `smooth` is a curve's name, and a moving mean's rows.
    """
    keys = logged_keys(snapshots)
    wanted = keys if len(keys) <= MOST_KEYS else order(keys)[:MOST_KEYS]
    counters = [key for key in keys if metric_names.is_counter(key)]
    columns = {*_BUILT_IN, "time", TIME, *wanted, *counters[:MOST_KEYS]}
    started = np.flatnonzero(data.runs["status"] != Status.PENDING)
    if every_run and len(data.runs) > MOST_AVERAGED_RUNS:
        raise SweepError(
            f"band: {len(data.runs):,} runs are too many (the most is {MOST_AVERAGED_RUNS:,}). "
            "Narrow them with `where`."
        )
    chosen = np.full(len(data.runs), every_run)
    # At random, since an even stride could meet the same value of the last axis every time.
    shuffled = pd.Series(np.random.default_rng(0).permutation(started))
    chosen[shuffled.groupby(group_ids(data.runs, panels)[shuffled]).head(most)] = True
    data, ids = data.subset(chosen), identity(data.grid)
    tables, thinned = [], False
    for label, snapshot in snapshots.items():
        pieces, runs = [], data.runs[data.runs[SWEEP] == label] if len(snapshots) > 1 else data.runs
        means = [_MovingMean(key, smooth[1]) for key in wanted if smooth[1] > 1 and _names(smooth[0], key)]
        for batch in snapshot.metric_batches(set(runs["run_id"]), columns):
            own = batch.filter((pc.field("rank") == 0) & ~pc.field("superseded"))
            if len(wanted) < len(keys):
                has_value = [own[key].is_valid() for key in wanted if key in own.column_names]
                own = own.filter(reduce(pc.or_, has_value)) if has_value else own[:0]
            for mean in means:
                own = mean.of(own)
            pieces.append(_thin(own))
            thinned |= len(pieces[-1]) < len(own)
        tables.append(pa.concat_tables(pieces))
    rows = to_frame(join(tables, list(snapshots), "metrics.")).rename(columns={"row": "metrics.row"})
    rows = rows.merge(data.runs[ids].assign(row=range(len(data.runs))), on=ids)
    return Logged(data, _numbered_through(rows), len(started), thinned, smooth[1])


class _MovingMean:
    """Smooths one key before its rows are thinned. A run's rows may come in several batches."""

    def __init__(self, key: str, window: int) -> None:
        self._key, self._window = key, window
        self._before: dict[object, Floats] = {}

    def of(self, batch: pa.Table) -> pa.Table:
        """Return the batch with the mean of each finite value and those before it. Others stay as they are."""
        if self._key not in batch.column_names:
            return batch
        frame = to_frame(batch.select(["run_id", "stage", self._key]))
        values = numbers(frame[self._key]).copy()
        finite = np.flatnonzero(np.isfinite(values))
        for run, rows in frame.iloc[finite].groupby(["run_id", "stage"], observed=True).indices.items():
            known = np.append(self._before.get(run, []), values[finite[rows]])
            self._before[run] = known[1 - self._window :]
            values[finite[rows]] = pd.Series(known).rolling(self._window, 1).mean().to_numpy()[-len(rows) :]
        column = pa.array(values, mask=batch[self._key].is_null().to_numpy(zero_copy_only=False))
        return batch.set_column(batch.column_names.index(self._key), self._key, column)


def _names(name: str, key: str) -> bool:
    """Tell whether a name, with or without its stage, is that of this key."""
    return f".{name}".endswith(f".{key}")


def _numbered_through(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with an `index` that goes on where a stage was resumed."""
    attempt = ["row", "stage", "attempt"]
    sizes = rows.groupby(attempt, observed=True)["index"].max() + 1
    before = (sizes.groupby(level=[0, 1], observed=True).cumsum() - sizes).rename("before")
    return rows.assign(index=rows["index"] + rows[attempt].join(before, on=attempt)["before"])


def _thin(batch: pa.Table) -> pa.Table:
    """Keep evenly spaced rows. Those with the same keys are thinned together, so rare validation rows stay."""
    if len(batch) <= MOST_ROWS:
        return batch
    kinds = {name: batch[name].is_valid() for name in batch.column_names if batch[name].null_count}
    frame = to_frame(pa.table({**kinds, "run_id": batch["run_id"], "stage": batch["stage"]}))
    kind = group_ids(frame, list(frame.columns))
    size, position = np.bincount(kind)[kind], frame.groupby(kind).cumcount().to_numpy()
    return batch.filter((position % -(-size // MOST_ROWS) == 0) | (position == size - 1))


def nearest(keys: list[str], *asked: str) -> list[str]:
    """Return all the keys, sorted by likeness to any of the `asked` names, which may have a stage or a typo."""
    return sorted(keys, key=lambda key: -max(_likeness(name, key) for name in asked))


def _likeness(name: str, key: str) -> float:
    return 2 if _names(name, key) else SequenceMatcher(None, name, key).ratio()


def counter(rows: pd.DataFrame, key: str) -> str:
    """Return what to draw against: the logged step or epoch that rises most steadily, else the row's number.

    A step may come twice, as for a last evaluation, and a run may go back to 0 once, for its test.
    """
    run, faults = group_ids(rows, ["row"]), {}
    for column in (column for column in rows.columns if column != key and metric_names.is_counter(column)):
        rises = (steps := pd.Series(numbers(rows[column]))).groupby(run).diff()
        is_last = ~pd.Series(run).duplicated(keep="last")
        goes_back = (rises[~is_last] < 0).any()
        if steps.notna().all() and not goes_back and (rises <= 0).sum() <= (rises > 0).sum():
            faults[column] = (rises <= 0).sum()
    return min(faults, key=faults.__getitem__, default="index")
