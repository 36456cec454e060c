"""Joins a Ray cluster, or says in one line why that cannot be done."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

from sweeps.errors import SweepError

_PATIENCE_SECONDS = 40
_NEVER_SECONDS = 1_000_000
_SUBMIT_ADVICE = (
    "The launcher must run on a node of the cluster: start it there, or from here, through an SSH tunnel to the "
    "head's port 8265, with `ray job submit --address http://127.0.0.1:8265 --working-dir . -- sweeps launch SPEC`."
)


def check_reachable(address: str) -> None:
    """Raise SweepError for a malformed address, or a dead one, which Ray would try for minutes. `auto` passes."""
    if "://" in address:
        raise SweepError(f"--address {address}: give the head's HOST:PORT, or auto. {_SUBMIT_ADVICE}")
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdigit() or int(port) > 65535:
        raise SweepError(f"--address {address}: give the head's HOST:PORT, such as 10.0.0.1:6379, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SweepError(
            f"no Ray cluster answers at {address} ({reason}). Check --address and RAY_ADDRESS; with neither, "
            "the launcher starts a Ray of its own."
        ) from None


def connect(address: str, metadata: dict[str, str]) -> str | None:
    """Join the cluster, setting `RAY_*` variables here, and return its dashboard's URL or None. Raises SweepError."""
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray ends a driver a minute after its head has gone, and tables or a summary may take longer than that.
    os.environ["RAY_gcs_rpc_server_reconnect_timeout_s"] = str(_NEVER_SECONDS)  # noqa: SIM112
    if "RAY_AUTH_TOKEN" in os.environ or "RAY_AUTH_TOKEN_PATH" in os.environ:
        os.environ.setdefault("RAY_AUTH_MODE", "token")  # older releases ignore the token without it
    import ray
    from ray.job_config import JobConfig

    if address == "auto":
        address = _find_running()
        check_reachable(address)
    answer: list[Any] = []

    def join() -> None:
        try:
            config: Any = JobConfig(metadata=metadata) if metadata else None
            answer.append(
                ray.init(address, job_config=config, log_to_driver=False, logging_level=logging.CRITICAL)
            )
        except Exception as error:
            answer.append(error)

    # In a thread, Ray leaves our signal handlers alone, and can be given up on.
    with _outside_the_project(), _without_stderr():
        thread = threading.Thread(target=join, daemon=True)
        thread.start()
        began = time.monotonic()
        while thread.is_alive() and time.monotonic() - began < _PATIENCE_SECONDS * _slowdown():
            thread.join(1)
    if not answer:
        raise SweepError(f"{address} does not answer as a Ray head does. Check the port. {_SUBMIT_ADVICE}")
    if isinstance(answer[0], Exception):
        raise SweepError(f"cannot join the Ray cluster at {address}: {_reason(answer[0])}")
    return f"http://{answer[0].dashboard_url}" if answer[0].dashboard_url else None


def _slowdown() -> float:
    """Estimate how many times longer things take on this machine now than when it is idle."""
    return max(1, os.getloadavg()[0] / (os.cpu_count() or 1))


@contextlib.contextmanager
def _outside_the_project() -> Iterator[None]:
    """Leave the current folder for a while, since Ray puts it on its workers' path."""
    folder = os.getcwd()
    os.chdir("/")
    try:
        yield
    finally:
        os.chdir(folder)


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Silence standard error, where Ray's core would write pages about a failure, around the one line that we give."""
    with open(os.devnull, "wb") as nowhere:
        saved = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def _find_running() -> str:
    from ray._private.services import canonicalize_bootstrap_address

    with contextlib.suppress(ConnectionError):
        if address := canonicalize_bootstrap_address("auto"):
            return str(address)
    raise SweepError(
        "--address auto: no Ray cluster runs on this machine. Start one with `ray start --head`."
    )


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    if "Authentication" in type(error).__name__ or "token" in text.lower():
        return "it did not accept the token. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to the cluster's."
    if not text:  # all that older releases say to a wrong token
        return (
            "it gave no reason. Most likely it did not accept the token: set RAY_AUTH_TOKEN to the cluster's."
        )
    if "version mismatch" in text.lower():
        return f"{text} Install the cluster's versions here."
    return f"{text[:300]} {_SUBMIT_ADVICE}"
