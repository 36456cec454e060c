"""The sweep's progress as Ray metrics, for Prometheus and the dashboard's graphs."""

from collections.abc import Mapping

from ray.util.metrics import Gauge


class Counters:
    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._gauge = Gauge("sweeps_stages", "Stages of this launch, by status.", ("sweep", "status"))

    def publish(self, counts: Mapping[str, int]) -> None:
        for status, count in counts.items():
            self._gauge.set(count, {"sweep": self._sweep, "status": status})
