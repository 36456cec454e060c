"""The exceptions that users are meant to see."""

NOT_ON_WINDOWS = (
    "ray-sweeps needs POSIX processes and signals. On Windows, run it under WSL 2; "
    "a sweep's Parquet files also open in plain pandas."
)


class SweepError(Exception):
    """A request that cannot be carried out. The message says where, what, and how to fix it."""


class Unexpected(Exception):
    """A fault of ours. The message says where its traceback is."""
