"""Arrow tables as DataFrames that keep their types, alone or joined across sweeps."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from sweeps.stats.design.grid_columns import SWEEP
from sweeps.values import as_text


def to_frame(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({name: _series(table[name]) for name in table.column_names}, copy=False)


def _series(column: pa.ChunkedArray) -> "pd.Series":
    kind = column.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pd.Series(column.to_pylist(), dtype=object)
    if pa.types.is_dictionary(kind):
        column = column.cast(kind.value_type)
    # Left alone, pandas makes floats of integers with gaps, which rounds a large seed.
    nullable: pd.api.extensions.ExtensionDtype | None = None
    if column.null_count and pa.types.is_integer(kind):
        nullable = pd.Int64Dtype()
    elif column.null_count and pa.types.is_boolean(kind):
        nullable = pd.BooleanDtype()
    series: pd.Series = column.to_pandas(types_mapper=lambda _: nullable)
    return series


def join(tables: Sequence[pa.Table], labels: Sequence[str], prefix: str) -> pa.Table:
    """Stack the tables, each with its label in a `sweep` column. A single table is returned unchanged, without one.

    A column already called `sweep` gets the prefix, and one whose types clash between tables becomes text.
    """
    if len(tables) == 1:
        return tables[0]
    tables = [t.rename_columns([prefix + n if n == SWEEP else n for n in t.column_names]) for t in tables]
    for name in {name for table in tables for name in table.column_names}:
        if _clash([table[name] for table in tables if name in table.column_names]):
            tables = [_with_text(table, name) for table in tables]
    labelled = [
        table.add_column(0, SWEEP, pa.repeat(label, len(table)))
        for table, label in zip(tables, labels, strict=True)
    ]
    return pa.concat_tables(labelled, promote_options="permissive")


def _clash(columns: list[pa.ChunkedArray]) -> bool:
    """Tell whether no one type holds all of these without changing a value."""
    kinds = {column.type for column in columns} - {pa.null()}
    if kinds != {pa.int64(), pa.float64()}:
        return len(kinds) > 1
    try:
        for column in columns:
            column.cast(pa.float64())
    except pa.ArrowInvalid:
        return True
    return False


def _with_text(table: pa.Table, name: str) -> pa.Table:
    if name not in table.column_names or pa.types.is_string(table[name].type):
        return table
    texts = [None if value is None else as_text(value) for value in table[name].to_pylist()]
    return table.set_column(table.column_names.index(name), name, pa.array(texts, pa.string()))
