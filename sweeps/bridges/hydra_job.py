"""The Hydra callback in each run's own process. It makes a single run look like a multirun's job to the app."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override

import sweeps

AXES_VARIABLE = "SWEEPS_HYDRA_AXES"


class AsMultirunJob(Callback):
    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        stage, hydra = sweeps.current(), config.hydra
        number = int(hydra.job.id[:7], 16)
        if AXES_VARIABLE in os.environ:
            number = 0
            for name, values in json.loads(os.environ[AXES_VARIABLE]).items():
                number = number * len(values) + values.index(stage.params[name])
        with flag_override(hydra, "readonly", False):
            hydra.mode, hydra.job.num, hydra.job.id = RunMode.MULTIRUN, number, str(number)
            hydra.sweep.dir, hydra.sweep.subdir = str(stage.dir.parent), stage.dir.name

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        is_further_rank = os.environ.get("LOCAL_RANK", "0") != "0"  # Lightning runs the app again for each
        if job_return.status == JobStatus.COMPLETED and not is_further_rank:
            row = _metrics_in(job_return.return_value)
            if row:
                sweeps.current().log(**row)


def _metrics_in(returned: Any) -> dict[str, Any]:
    if OmegaConf.is_config(returned):
        returned = OmegaConf.to_container(returned, resolve=True)
    if isinstance(returned, Mapping):
        return {str(key): value for key, value in returned.items()}
    if isinstance(returned, (list, tuple)):
        return {f"value.{i}": value for i, value in enumerate(returned) if hasattr(value, "__float__")}
    return {"value": returned} if hasattr(returned, "__float__") else {}
