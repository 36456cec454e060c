"""ray-sweeps: run a grid of experiments on Ray, and read the results."""

# Nothing is imported here: stages import this package on nodes that have only the standard library,
# and `python -m sweeps.launch` imports it while a user's `random.py` can still shadow the real one.
TYPE_CHECKING = False

__version__ = "0.3.0"
__all__ = ["Results", "Stage", "SweepError", "current", "load", "run"]

_HOMES = {
    "Results": "sweeps.report.results",
    "Stage": "sweeps.stage",
    "SweepError": "sweeps.errors",
    "current": "sweeps.stage",
    "load": "sweeps.report.results",
    "run": "sweeps.api",
}

if TYPE_CHECKING:
    from sweeps.api import run
    from sweeps.errors import SweepError
    from sweeps.report.results import Results, load
    from sweeps.stage import Stage, current
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'sweeps' has no attribute {name!r}")
        if __import__("sys").platform == "win32" and name in ("Results", "load", "run"):
            from sweeps.errors import NOT_ON_WINDOWS, SweepError

            raise SweepError(NOT_ON_WINDOWS)
        globals()[name] = getattr(__import__(_HOMES[name], fromlist=[name]), name)
        return globals()[name]

    def __dir__():
        return __all__
