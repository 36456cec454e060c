"""The report's account of what made the numbers: command, code, versions and hardware."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from sweeps.wording import and_more, compute_of, duration

MOST_LAUNCHES = 10
LONGEST_SPEC = 100_000


def provenance(header: Mapping[str, Any]) -> dict[str, Any]:
    facts, launches = header["provenance"], header["launches"]
    lines = {
        "Command": shlex.join(facts["command"]),
        "Code": _commit(facts["git"]),
        "Project": "the copy bundled with ray-sweeps" if facts["bundled"] else "",
        "Versions": ", ".join(f"{name} {version}" for name, version in facts["versions"].items() if version),
        "Started": _moment(header["started_utc"]),
        "Finished": _moment(header["finished_utc"]),
        "Compute": compute_of(header),
    }
    if len(launches) > 1:
        lines[f"Launches ({len(launches)})"] = "\n".join(map(_launch, launches[-MOST_LAUNCHES:]))
    nodes: dict[str, list[str]] = {}
    for name, node in facts["nodes"].items():
        nodes.setdefault(_hardware(node), []).append(name)
    for hardware, alike in nodes.items():
        lines[f"Node {alike[0]}{and_more(len(alike) - 1)}"] = hardware
    spec = json.dumps(header["spec"], indent=2, ensure_ascii=False)
    return {
        "lines": {title: text for title, text in lines.items() if text},
        "spec": spec if len(spec) <= LONGEST_SPEC else f"{spec[:LONGEST_SPEC]}\n…",
    }


def _commit(git: Mapping[str, Any] | None) -> str:
    if not git:
        return "not in git"
    return f"commit {git['commit']}{', with uncommitted changes' if git['dirty'] else ''}"


def _launch(launch: Mapping[str, Any]) -> str:
    commit = f", commit {launch['git']['commit'][:10]}" if launch["git"] else ""
    return f"{_moment(launch['started_utc'])}, {duration(launch['wall_seconds'])}{commit}"


def _moment(utc: str | None) -> str:
    return f"{utc[:19].replace('T', ' ')} UTC" if utc else ""


def _hardware(node: Mapping[str, Any]) -> str:
    gpus = node.get("gpus") or []
    parts = [
        node.get("cpu"),
        node.get("cores") and f"{node['cores']} cores",
        node.get("memory_bytes") and f"{node['memory_bytes'] / 2**30:.0f} GiB",
        *(f"{gpus.count(name)} x {name}" for name in dict.fromkeys(gpus)),
        node.get("os"),
        node.get("python") and f"Python {node['python']}",
        node.get("torch") and f"torch {node['torch']}",
    ]
    return ", ".join(filter(None, parts))
