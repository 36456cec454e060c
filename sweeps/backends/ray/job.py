"""Shows a launch on Ray's dashboard under its name, and with its true end.

Ray lists any driver that has exited as SUCCEEDED. A job that was submitted has a record with a status, so the launch
writes such a record for itself. Ray has no public call for that: where it fails, the dashboard goes without.
"""

import json
import logging
import os
import re
import secrets
import time
from typing import Any

_RECORDS, _NAMESPACE = "_ray_internal_job_info_", b"job"
_MARK, _DRIVER = "ray-sweeps", "ray-sweeps-driver"

_log = logging.getLogger(__name__)


class JobRecord:
    def __init__(self, sweep: str) -> None:
        name = re.sub(r"[^\w.-]+", "_", sweep)[:60]
        self._id = f"{name}-{time.strftime('%m%d-%H%M')}-{secrets.token_hex(2)}"
        self._is_ours = "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ  # `ray job submit` keeps its own
        self._record: dict[str, Any] = {"entrypoint": f"sweeps launch {sweep}", "metadata": {_MARK: sweep}}
        self.metadata = {"job_submission_id": self._id, "job_name": sweep} if self._is_ours else {}

    def begin(self) -> None:
        """Write the record, and end those of launches that were killed. This blocks while the head is silent."""
        import ray

        self._record["start_time"] = int(time.time() * 1000)
        if self._is_ours:
            self._record["metadata"][_DRIVER] = ray.get_runtime_context().get_job_id()
            _write(self._id, self._record | {"status": "RUNNING"})
            _end_those_of_the_dead()

    def end(self, status: int, counts: str) -> None:
        """Record how the launch ended. `status` is its exit status."""
        word = "STOPPED" if status > 128 else "FAILED" if status else "SUCCEEDED"
        if self._is_ours:
            ending = {"status": word, "message": counts, "end_time": int(time.time() * 1000)}
            _write(self._id, self._record | ending)


def _write(job: str, record: dict[str, Any]) -> None:
    try:
        from ray.experimental.internal_kv import _internal_kv_put

        _internal_kv_put(_RECORDS + job, json.dumps(record), namespace=_NAMESPACE)
    except Exception:
        _log.warning("the dashboard could not be told of the job %s", job, exc_info=True)


def _end_those_of_the_dead() -> None:
    try:
        from ray._private.state import jobs
        from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_list

        ends = {driver["JobID"]: driver["EndTime"] for driver in jobs() if driver["IsDead"]}
        for key in _internal_kv_list(_RECORDS, namespace=_NAMESPACE):
            record = json.loads(_internal_kv_get(key, namespace=_NAMESPACE) or "{}")
            if record.get("status") == "RUNNING" and (
                end := ends.get((record.get("metadata") or {}).get(_DRIVER))
            ):
                ending = {"status": "FAILED", "message": "the launcher died", "end_time": end}
                _write(key.decode().removeprefix(_RECORDS), record | ending)
    except Exception:
        _log.warning("the dashboard's earlier jobs could not be read", exc_info=True)
