"""A config of Hydra's Optuna sweeper as a spec."""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from sweeps.bridges.hydra_spec import spec_of, with_keys
from sweeps.errors import SweepError
from sweeps.spec.problems import Problems

_SWEEPER = ("hydra", "sweeper")
_METHODS = {"tpe": "tpe", "random": "random", "grid": "grid", "gp": "gp", "qmc": "sobol"}
_GOALS = {"minimize": "min", "maximize": "max"}
_CARRIED = (
    "_target_",
    "params",
    "direction",
    "n_trials",
    "n_jobs",
    "study_name",
    "sampler",
    "max_failure_rate",
)
_AS_OURS = {"n_startup_trials": 10, "multivariate": True}
_ADVICE = {
    "storage": "The results folder keeps the trials, and those of a database are not read.",
    "search_space": "Write it under `params`, as in `lr: interval(0, 1)`.",
    "custom_search_space": "Conditional parameters go under the spec's `search.space_when`.",
}


def from_optuna_sweeper(config: dict[str, Any], program: str | None, problems: Problems) -> dict[str, Any]:
    """Return the spec for the same search of the app `program`. Raises SweepError with all that cannot be kept."""
    sweeper = {key: value for key, value in config["hydra"]["sweeper"].items() if value is not None}
    for key in (key for key in sweeper if key not in _CARRIED):
        problems.error((*_SWEEPER, key), f"this cannot be carried over. {_ADVICE.get(key, 'Remove it.')}")
    sampler = dict(sweeper["sampler"]) if isinstance(sweeper.get("sampler"), dict) else {}
    kind = str(sampler.pop("_target_", None) or _chosen_sampler(config)).rpartition(".")[2]
    if not (method := _METHODS.get(kind.lower().removesuffix("sampler"))):
        problems.error(
            (*_SWEEPER, "sampler"), f"{kind} cannot be carried over. These can: {', '.join(_METHODS)}."
        )
    for key, value in sampler.items():
        if key != "seed" and value not in (None, _AS_OURS.get(key)):
            problems.error(
                (*_SWEEPER, "sampler", key), "a sampler's settings cannot be carried over. Remove it."
            )
    if not (goal := _GOALS.get(str(sweeper.get("direction", "minimize")))):
        problems.error(
            (*_SWEEPER, "direction"),
            "a search has one goal: minimize or maximize. Bound others by `search.require`.",
        )
    overrides, params = [], sweeper.get("params")
    if not isinstance(params, dict) and "search_space" not in sweeper:
        problems.error(_SWEEPER, "this has no `params` to tune.")
    for key, value in params.items() if isinstance(params, dict) else ():
        if value is None:
            problems.error((*_SWEEPER, "params", key), "this is empty. Give a sweep, such as interval(0, 1).")
        try:
            overrides.append(override := OverridesParser.create().parse_override(f"{key}={value}"))
        except HydraException as error:
            problems.error(
                (*_SWEEPER, "params", key), f"Hydra cannot read this: {str(error).splitlines()[0]}"
            )
            continue
        if override.is_sweep_override() and str(value).lstrip().startswith("glob("):
            problems.error((*_SWEEPER, "params", key), "a glob cannot be carried over. List the choices.")
    if problems.errors:
        raise problems.failure()
    if not program:
        raise SweepError("a Hydra config does not name its app. Give it, as in --program train.py.")
    keys = {"name": sweeper.get("study_name"), "max_parallel": sweeper.get("n_jobs"), "method": method}
    keys |= {"trials": sweeper.get("n_trials"), "goal": goal, "seed": sampler.get("seed")}
    return with_keys(
        spec_of([program], overrides, tunes_all=True), {key: it for key, it in keys.items() if it is not None}
    )


def _chosen_sampler(config: dict[str, Any]) -> str:
    entries = (entry for entry in config.get("defaults") or () if isinstance(entry, dict))
    chosen = [
        value for entry in entries for key, value in entry.items() if key.endswith("hydra/sweeper/sampler")
    ]
    return str(chosen[-1]) if chosen else "tpe"
