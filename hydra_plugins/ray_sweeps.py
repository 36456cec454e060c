"""`hydra/sweeper=sweeps`. Every Hydra app imports this file, so it imports nothing of ours until it is chosen."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class SweepsConf:
    _target_: str = f"{__name__}.SweepsSweeper"
    params: dict[str, Any] | None = None  # overrides, as for Hydra's own sweeper
    spec: dict[str, Any] = field(default_factory=dict)
    # The options of `sweeps launch`:
    out: str | None = None
    address: str | None = None
    cpus: int | None = None
    gpus: int | None = None
    repeats: int | None = None
    only: dict[str, Any] = field(default_factory=dict)
    dry_run: bool = False
    stale: str | None = None
    rerun: str | None = None
    max_failures: int | None = None
    wait_for_nodes: str | None = None
    dashboard: bool = True
    freeze: bool = False
    detach: bool = False
    update: bool = False
    mirror: str | None = None
    on_end: str | None = None
    slurm: str | None = None
    max_jobs: int | None = None
    slurm_head: str | None = None


ConfigStore.instance().store(group="hydra/sweeper", name="sweeps", node=SweepsConf, provider="ray-sweeps")


class SweepsSweeper(Sweeper):
    def __init__(self, **_: Any) -> None:
        """Ignore the keys, which are read from the config."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._loader, self._config = hydra_context.config_loader, config

    def sweep(self, arguments: list[str]) -> None:
        from sweeps.bridges.hydra_multirun import multirun

        if status := multirun(self._loader, self._config, arguments):
            raise SystemExit(status)
